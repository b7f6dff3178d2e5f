"""Show a scan in a terminal, and as one page."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice, zip_longest

from jostle.evaluation.findings import Finding
from jostle.problem.wording import Section
from jostle.report import charts, text
from jostle.report.charts import Chart
from jostle.report.page import Example, templates
from jostle.report.results import Results
from jostle.report.scan_rows import LEAVE_A_RANGE, ScanRow, weakest_classes

_MOST_CLASSES, _MOST_CURVES, _MOST_EXAMPLES = 8, 18, 6


def grouped(rows: Sequence[ScanRow]) -> dict[str, list[ScanRow]]:
    return {group: list(members) for group, members in groupby(rows, lambda row: row.group)}


def headline(rows: Sequence[ScanRow]) -> str:
    """Say in one sentence what does most harm among the rows of a group."""
    worst = rows[0]
    if not worst.lost:
        return "None of these changed a right answer" + ("." if worst.mild is None else " at a mild amount.")
    if worst.mild is None:
        return f"{worst.title} does most harm: alone, it can turn {worst.lost:.0%} of the right answers wrong."
    median = worst.half_fail_by or math.inf
    half = f" Half of them fail by {worst.median_in_words}." if math.isfinite(median) else ""
    return (
        f"{worst.title} does most harm: at {worst.mild_in_words}, {worst.lost:.0%} of the right answers go wrong.{half}"
    )


def caveat(row: ScanRow) -> str:
    if row.report.verdict == "consistent":
        return "may be worse" if row.may_be_worse else ""
    return row.report.verdict


def _meaning(verdict: str, rows: Sequence[ScanRow]) -> str:
    if verdict == "consistent" and any(row.may_be_worse for row in rows):
        return "No check failed, but a stronger search may find more in the rows that are marked."
    return text.VERDICTS[verdict]


def charts_of(rows: Sequence[ScanRow]) -> list[Chart]:
    with_curves = [row for row in rows if not row.report.has_radius][:_MOST_CURVES]
    return [replace(charts.whole_curve(row.report), title=row.title) for row in with_curves]


def _findings(rows: Sequence[ScanRow]) -> list[tuple[Finding, list[str]]]:
    """Return each finding that bears on the figures once, with the threats that it was made under."""
    by_cause: dict[str, tuple[Finding, list[str]]] = {}
    for row in rows:
        for finding in row.report.findings:
            if finding.severity != "remark" or finding.cause in LEAVE_A_RANGE:
                by_cause.setdefault(finding.cause, (finding, []))[1].append(row.title)
    return list(by_cause.values())


def _subtitle(first: Results) -> str:
    right = f"{first.clean_accuracy:.1%} of {first.counted_inputs:,} clean inputs right"
    return f"{first.settings['model']} gets {right}{text.goal_suffix(first)}"


def as_plain_text(rows: Sequence[ScanRow], left_out: Mapping[str, str], verdict: str) -> str:
    lines = [f"{_subtitle(rows[0].report)}."]
    for group, members in grouped(rows).items():
        cells = [(row.title, row.median_in_words, row.mild_in_words, f"{row.lost:.0%}", caveat(row)) for row in members]
        lines += ["", *textwrap.wrap(headline(members), 100)]
        lines += text.table_lines(Section("", cells, (group, "Half fail by", "A mild change", "Go wrong there", "")))
    remarks = [f"{', '.join(titles)}: {finding}" for finding, titles in _findings(rows)]
    remarks += [f"Left out, {name}: {reason}" for name, reason in left_out.items()]
    lines += ["", *text.closing_lines(f"Verdict: {verdict}. {_meaning(verdict, rows)}", remarks)]
    return text.printable(lines)


def _worst_examples(
    groups: Mapping[str, list[ScanRow]], galleries: Mapping[str, list[Example]]
) -> list[tuple[ScanRow, Example]]:
    """Take the groups' worst threats in turn. One doubtful input falls first to all of them, so it is shown once."""
    in_turns = (row for rank in zip_longest(*groups.values()) for row in rank if row and galleries[row.name])
    shown: list[tuple[ScanRow, Example]] = []
    for row in islice(in_turns, _MOST_EXAMPLES):
        titles = {example.title for _, example in shown}
        shown.append((row, min(galleries[row.name], key=lambda example: example.title in titles)))
    return shown


def as_html(
    rows: Sequence[ScanRow], left_out: Mapping[str, str], verdict: str, galleries: Mapping[str, list[Example]]
) -> str:
    groups = grouped(rows)
    return (
        templates()
        .get_template("scan.html")
        .render(
            first=rows[0].report,
            subtitle=_subtitle(rows[0].report),
            verdict=verdict,
            meaning=_meaning(verdict, rows),
            groups=groups,
            headline=headline,
            caveat=caveat,
            layout=charts,
            charts=charts_of(rows),
            classes=weakest_classes(next(iter(groups.values())), _MOST_CLASSES),
            examples=_worst_examples(groups, galleries),
            changes=[
                (row.title, *change)
                for row in rows
                if not galleries[row.name]
                for change in islice(row.report.changes.items(), 1)
            ],
            findings=_findings(rows),
            left_out=left_out,
        )
    )
