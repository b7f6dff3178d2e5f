"""GitHub's Markdown, for a pull request or a job's summary."""

import re
from collections.abc import Sequence

from jostle.errors import as_text
from jostle.report import gates, text
from jostle.report.results import Results

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]")
# A backslash does not stop GitHub from making a mention, an issue's number or an address into a link.
_INSIDE_A_LINK = re.compile(r"(?<=@)|(?<=#)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_WORD_JOINER = "&#8288;"


def escaped(words: str) -> str:
    one_line = " ".join(as_text(words).split())
    return _INSIDE_A_LINK.sub(_WORD_JOINER, _MARKUP.sub(r"\\\g<0>", one_line))


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row holds the headings."""
    headings, *body = ("| " + " | ".join(map(escaped, row)) + " |" for row in rows)
    return "\n".join([headings, "|" + "---|" * len(rows[0]), *body])


def bullets(items: Sequence[object]) -> str:
    return "\n".join(f"- {escaped(str(item))}" for item in items)


def document(blocks: Sequence[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def render(report: Results, checked: list[gates.Gate]) -> str:
    title = f"{report.settings['model']}, {text.headline(report)}"
    blocks = [f"### Robustness of {escaped(title)}"]
    if checked:
        blocks += [f"**Gate {gates.overall(checked)}.**", bullets(gates.lines(checked))]
    blocks += [
        table([("Figure", "Value"), *text.rows(report)]),
        f"**{report.verdict.capitalize()} measurement.** {text.verdict(report)}",
        bullets([*report.findings, *report.notes]),
    ]
    return document(blocks)
