"""The words that every form of a report shares, and the form for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice

from jostle.evaluation.figures import RadiusFigures
from jostle.problem.wording import Section
from jostle.report import distance_text
from jostle.report.results import Results

# A terminal shows at most so many rows of a table, rows of a list, changes, and lines for each.
_MOST_IN_A_TABLE, _MOST_IN_A_LIST, _MOST_CHANGES, _MOST_LINES = 100, 30, 5, 3

VERDICTS = {
    "consistent": "Every check passed.",
    "masked": "The model hides from some attacks. The figure comes from those that got through.",
    "inconclusive": "Do not rely on this figure. The findings say what to do.",
}
ATTACKS = {
    "pgd": "plain PGD",
    "candidates": "points from another tool",
    "gradient": "longer runs along the gradient",
    "through": "a gradient passed through the defence",
    "surrogate": "the surrogate's gradient",
    "prover": "the prover",
    "guided": "changes where they matter most",
    "enumeration": "trying every allowed change",
    "cover": "trying amounts across the range",
    "scores": "a search by scores, without gradients",
    "labels": "a search by labels alone",
}


def headline(report: Results) -> str:
    threats = " or ".join(one._wording.headline() for one in report.by_norm.values() or [report])
    return threats + goal_suffix(report)


def goal_suffix(report: Results) -> str:
    """Return the words that end a heading if the goal is not the usual one."""
    targeted = ", targeted" if report.settings["targeted"] else ""
    goal = f"; {report.settings['goal']}" if "goal" in report.settings else ""
    return targeted + goal


def searched(report: Results) -> str | None:
    """Say what was searched at the largest radius. Reports of format 1 do not record it."""
    return report._wording.what_was_searched() if report.threat and not report.by_norm else None


def verdict(report: Results) -> str:
    if report.verdict != "inconclusive" and report.proved_accuracy == report.robust_accuracy:
        return "The figure is exact: each input is broken or proved robust."
    if report.verdict == "consistent" and any(finding.cause == "partial_search" for finding in report.findings):
        return "No check failed, but only some of the allowed changes were tried, and the true figure may be lower."
    if report.verdict == "inconclusive" or not any(finding.cause == "calls_alone" for finding in report.findings):
        return VERDICTS[report.verdict]
    opening = "No check failed, but" if report.verdict == "consistent" else "The model hides from some attacks, and"
    return f"{opening} the figure rests on calls alone, and the true one may be lower."


def estimated_range(entry: RadiusFigures, by: str = "gradients") -> str:
    """Return the range at one radius in words, or nothing if it is a single point."""
    floor, figure = entry.get("estimated_floor", 1), entry["robust_accuracy"]
    return f"{floor:.1%} to {figure:.1%}: how low {by} might have brought it" if floor < figure else ""


def both_bounds(entry: RadiusFigures) -> str:
    """Return both bounds at one radius in words, or nothing if no prover ran."""
    proved, figure = entry.get("proved_accuracy"), entry["robust_accuracy"]
    if proved is None:
        return ""
    return (
        f"{proved:.1%}, so the figure is exact"
        if proved == figure
        else f"at least {proved:.1%} proved, at most {figure:.1%}"
    )


def proof_gate(report: Results, least: float) -> str:
    asked = f"Gate on proofs: {report.proof_gate(least)}. At least {least:.1%} proved was asked for."
    may_be_there = report.proved_accuracy is not None and report.proved_accuracy < least <= report.robust_accuracy
    return f"{asked} More seconds for --prove may reach it." if may_be_there else asked


def gate(report: Results, least: float) -> str:
    outcome = report.gate(least)
    asked = f"Gate: {outcome}. At least {least:.1%} was asked for"
    if outcome != "inconclusive" or report.verdict == "inconclusive":
        return f"{asked}."
    return f"{asked}, which lies inside the estimated range. {report._wording.to_settle}"


def rows(report: Results) -> list[tuple[str, str]]:
    """Return the rows of the summary table."""
    names, queries = report.settings["eps"], report.queries

    def at(radius: str) -> str:
        return f" at {radius}" if len(names) > 1 else ""

    table = [("Searched", words)] if (words := searched(report)) else []
    table.append(("Clean accuracy", f"{report.clean_accuracy:.1%} of {report.counted_inputs:,} inputs"))
    if report.clean_rejected is not None:
        table.append(("Clean inputs rejected", f"{report.clean_rejected:.1%}"))
    for one in report.by_norm.values():
        own = distance_text.rows(one)[0][1] if one.distance is not None else f"{one.robust_accuracy:.1%}"
        kind = "Robust accuracy" if one.has_radius else "Median"
        table.append((f"{kind}, {one._wording.headline()}", own))
    if report.distance is not None:
        table += distance_text.rows(report)
    for name, entry in zip(names, report.by_radius):
        figure = "{:.1%} (95% interval {:.1%} to {:.1%})".format(entry["robust_accuracy"], *entry["interval"])
        where = ", worst case" if report.by_norm else at(name)
        table.append((f"Robust accuracy{where}", figure))
        if bounds := both_bounds(entry):
            table.append(("  Proved", bounds))
        if estimate := estimated_range(entry, report._wording.stronger_search):
            table.append(("  Estimated range", estimate))
    if report.pgd_accuracy is not None:
        table.append((f"Plain PGD would claim{at(names[0])}", f"{report.pgd_accuracy:.1%}"))
    if broken := [f"{count} by {ATTACKS.get(name, name)}" for name, count in report.broken_by.items() if count]:
        table.append(("Broken" if report.has_radius else "Nearest examples", "; ".join(broken)))
    retried = f", and {report.retried_rows:,} sent again" if report.retried_rows else ""
    table.append(("Queries", f"{int(queries.sum()):,}, at most {int(queries.max()):,} for one input{retried}"))
    return table


def first_changes(report: Results, most: int) -> list[tuple[str, ...]]:
    sample = report.settings.get("sample")

    def title(index: int) -> str:
        return f"Input {index} ({sample[index]} in the data)" if sample else f"Input {index}"

    rows: list[tuple[str, ...]] = [(title(index), words) for index, words in islice(report.changes.items(), most)]
    if len(report.changes) > most:
        rows.append(("", f"...and {len(report.changes) - most:,} more, under changes in report.json"))
    return rows


def _shortened(rows: Sequence[tuple[str, ...]], most: int) -> Sequence[tuple[str, ...]]:
    return (
        rows
        if len(rows) <= most
        else [*rows[:most], ("", f"...and {len(rows) - most} more, on the page and in report.json")]
    )


def table_lines(section: Section) -> list[str]:
    if not section.rows:
        return []
    shown = [section.headings, *section.rows[:_MOST_IN_A_TABLE]]
    widths = [max(map(len, column)) for column in zip(*shown)]
    lines = ["", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in shown)]
    return lines + [f"  {words}" for _, words in _shortened(section.rows, _MOST_IN_A_TABLE)[_MOST_IN_A_TABLE:]]


def _list_lines(rows: Sequence[tuple[str, ...]], most_lines: int | None = _MOST_LINES) -> list[str]:
    if not rows:
        return []
    width, lines = max(len(name) for name, _ in rows), [""]
    for name, words in rows:
        lead = f"  {name:<{width}}  "
        lines += textwrap.wrap(words, 100, initial_indent=lead, subsequent_indent=" " * len(lead), max_lines=most_lines)
    return lines


def summary(report: Results) -> str:
    lines = [f"{report.settings['model']}, {headline(report)}", *_list_lines(rows(report), most_lines=None)]
    for section in report._wording.sections():
        lines += table_lines(section) if section.headings else _list_lines(_shortened(section.rows, _MOST_IN_A_LIST))
    lines += _list_lines(first_changes(report, _MOST_CHANGES))
    lines += ["", *closing_lines(f"Verdict: {report.verdict}. {verdict(report)}", [*report.findings, *report.notes])]
    return printable(lines)


def printable(lines: Iterable[str]) -> str:
    """Join the lines, and drop any control characters, which a terminal would act on."""
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def closing_lines(conclusion: str, remarks: Iterable[object]) -> list[str]:
    """Wrap a conclusion for a terminal, and list the remarks under it."""
    lines = textwrap.wrap(conclusion, 100)
    for remark in remarks:
        lines += textwrap.wrap(str(remark), 100, initial_indent="  - ", subsequent_indent="    ")
    return lines
