"""Read a service's TOML file."""

from pathlib import Path
from typing import Any

from jostle.errors import InputError
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.described.description import Description, ReplyFormat
from jostle.models.adapters.served.described.paths import Each, ReplyPath
from jostle.models.adapters.served.described.request_section import request_format
from jostle.models.adapters.served.described.sections import REPLY, REQUEST, TOP, checked
from jostle.toml_text import parse_toml

FORMAT_VERSION = 1
MOST_BYTES = 2**20


def read_description(path: Path) -> Description:
    contents = parse_toml(_read_text(path), path)
    try:
        return _description(path, contents)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB. Check that it is the file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _description(path: Path, content: dict[str, Any]) -> Description:
    _require_known_version(content)  # first, as a later version may have other keys
    top = checked(content, TOP)
    _require_known_version(top)
    request, reply = checked(top.get("request", {}), REQUEST), checked(top.get("reply", {}), REPLY)
    if "url" not in top:
        raise InputError('url is missing. Add it at the top, as in url = "http://127.0.0.1:8000/predict".')
    if not top.get("rate", 1) > 0:
        raise InputError("rate is the most requests a second. Give a number above 0.")
    sent = request_format(request)
    return Description(
        file=path.name,
        address=Address.parse_any(top["url"]),
        classes=_classes(top["classes"], path.parent) if "classes" in top else (),
        rate=top.get("rate"),
        request=sent,
        reply=_reply_format(reply, sent.batch),
    )


def _require_known_version(top: dict[str, Any]) -> None:
    if top.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise InputError(f"format_version is not the number {FORMAT_VERSION}. Correct it, or upgrade jostle.")


def _classes(given: list[str | int] | str, folder: Path) -> tuple[str, ...]:
    if isinstance(given, str):
        names = tuple(filter(None, map(str.strip, _read_text(folder / given).splitlines())))
    else:
        names = tuple(str(name).strip() for name in given)
    if len(names) < 2:
        raise InputError("classes has fewer than two names. List every class of the service; in a file, one a line.")
    return names


def _reply_format(settings: dict[str, Any], batch: int) -> ReplyFormat:
    scores, labels, decision = (_path(name, settings.get(name), batch) for name in ("scores", "labels", "decision"))
    only_top = settings.get("only_top", False)
    if scores is None and (labels is None) == (decision is None):
        raise InputError(f'Say where the answer is {REPLY}: scores = "PATH", or for a label alone, decision = "PATH".')
    if only_top and (scores is None or decision is not None):
        raise InputError(
            "only_top needs scores, and does not combine with decision. If the service's decision is always its "
            "highest score, leave decision out; otherwise give decision alone."
        )
    if scores is None and labels is not None:
        labels, decision = None, labels
    return ReplyFormat(scores=scores, labels=labels, decision=decision, only_top=only_top)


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
