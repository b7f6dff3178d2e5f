"""Read a service's TOML file."""

from pathlib import Path

from jostle.errors import InputError
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.described.description import Description, ReplyFormat
from jostle.models.adapters.served.described.paths import Each, ReplyPath
from jostle.models.adapters.served.described.request_section import request_format
from jostle.models.adapters.served.described.sections import SECTIONS, ReplySection, RequestSection, TopSection
from jostle.toml_text import parse_toml, read_text, without_version

FORMAT_VERSION = 1


def read_description(path: Path) -> Description:
    contents = without_version(parse_toml(read_text(path), path), FORMAT_VERSION, path)
    top = TopSection.read(contents, path, SECTIONS)
    request = RequestSection.read(top.request, f"{path}, [request]", SECTIONS)
    reply = ReplySection.read(top.reply, f"{path}, [reply]", SECTIONS)
    try:
        return _description(path, top, request, reply)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _description(path: Path, top: TopSection, request: RequestSection, reply: ReplySection) -> Description:
    if top.url is None:
        raise InputError('url is missing. Add it at the top, as in url = "http://127.0.0.1:8000/predict".')
    if top.rate is not None and not top.rate > 0:
        raise InputError("rate is the most requests a second. Give a number above 0.")
    return Description(
        file=path.name,
        address=Address.parse_any(top.url),
        classes=() if top.classes is None else _classes(top.classes, path.parent),
        rate=top.rate,
        request=request_format(request),
        reply=_reply_format(reply, request.batch),
    )


def _classes(given: list[str | int] | str, folder: Path) -> tuple[str, ...]:
    if isinstance(given, str):
        names = tuple(filter(None, map(str.strip, read_text(folder / given).splitlines())))
    else:
        names = tuple(str(name).strip() for name in given)
    if len(names) < 2:
        raise InputError("classes has fewer than two names. List every class of the service; in a file, one a line.")
    return names


def _reply_format(reply: ReplySection, batch: int) -> ReplyFormat:
    scores, labels, decision = (_path(name, getattr(reply, name), batch) for name in ("scores", "labels", "decision"))
    if scores is None and (labels is None) == (decision is None):
        raise InputError(
            'Say where the answer is under [reply]: scores = "PATH", or for a label alone, decision = "PATH".'
        )
    if reply.only_top and (scores is None or decision is not None):
        raise InputError(
            "only_top needs scores, and does not combine with decision. If the service's decision is always its "
            "highest score, leave decision out; otherwise give decision alone."
        )
    if scores is None and labels is not None:
        labels, decision = None, labels
    return ReplyFormat(scores=scores, labels=labels, decision=decision, only_top=reply.only_top)


def _path(setting: str, text: str | None, batch: int) -> ReplyPath | None:
    if text is None:
        return None
    if (path := ReplyPath.parse(setting, text)) is None:
        raise InputError(f'{setting} is not a path. Join keys with dots, as in "results[0].tags[*].name".')
    if batch > 1 and Each.INPUT not in path.steps:
        raise InputError(
            f"With a batch, {path} must say which list has an entry for each input. "
            'Mark it with [input], as in "predictions[input]".'
        )
    return path
