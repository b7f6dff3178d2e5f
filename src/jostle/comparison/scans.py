"""Compare two scans, threat by threat."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jostle.comparison import formats, tables
from jostle.comparison.comparison import Comparison, compare_runs
from jostle.comparison.reading import default_names, read_runs
from jostle.comparison.statistics import ALPHA
from jostle.errors import InputError
from jostle.report import markdown, page, text
from jostle.report.scan import Scan
from jostle.runs.scan import is_scan, load_scan


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ScanComparison:
    """This holds the comparison of a new scan with an old one.

    Attributes:
        outcome: "failed" if the new model is significantly worse under some threat, allowing for how many there are;
            else "inconclusive" if any threat's comparison is so or could not be made; else "passed".
        conclusion: Why, in words.
        by_threat: The `Comparison` under each threat, by its name.
        better_in, worse_in: The names of the threats under which the new model is significantly so.
    """

    by_threat: Mapping[str, Comparison]
    better_in: list[str]
    worse_in: list[str]
    outcome: str
    conclusion: str
    notes: list[str]
    table: list[list[str]]  # The first row holds the headings.

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    def markdown(self) -> str:
        conclusion = f"**Comparison {self.outcome}.** {markdown.escaped(self.conclusion)}"
        blocks = "### Robustness compared, threat by threat", conclusion, markdown.table(self.table)
        return markdown.document([*blocks, markdown.bullets(self.notes)])

    def latex(self) -> str:
        """Return a `tabular`, which needs the package booktabs."""
        rows = [[formats.in_latex(cell) for cell in row] for row in self.table]
        return formats.tabular(["% Changes are in inputs lost and gained, from the first scan."], rows)

    def html(self) -> str:
        """Return one self-contained page."""
        return formats.templates().get_template("scans.html").render(comparison=self)

    def __repr__(self) -> str:
        closing = text.closing_lines(f"Comparison: {self.outcome}. {self.conclusion}", self.notes)
        return "\n".join(map(formats.one_line, [*formats.aligned(self.table), "", *closing]))

    def _repr_html_(self) -> str:
        return page.in_a_frame(self.html())


def are_scans(given: Sequence[Any]) -> bool:
    scans = [isinstance(one, Scan) or (isinstance(one, str | os.PathLike) and is_scan(Path(one))) for one in given]
    if any(scans) and scans != [True, True]:
        raise InputError("A scan is compared with one other scan. To compare it with a run, name one of its folders.")
    return any(scans)


def compare_scans(given: Sequence[Any], names: Sequence[str] | None) -> ScanComparison:
    old, new = (one if isinstance(one, Scan) else load_scan(Path(one)) for one in given)
    if not any(isinstance(one, Scan) for one in given) and Path(given[0]).resolve() == Path(given[1]).resolve():
        raise InputError(f"{given[0]} is given twice, and a scan cannot differ from itself. Name the other scan.")
    names = names or default_names(
        [next(iter(one.reports.values())) if isinstance(one, Scan) else one for one in given]
    )
    by_threat, skipped = _compare_each_threat(old, new, names)

    # With so many threats, each must be so much clearer, or chance alone would often fail an equal model.
    clear = {name: one for name, one in by_threat.items() if one.difference.p_value < ALPHA / len(by_threat)}
    worse_in = [name for name, one in clear.items() if one.outcome == "failed"]
    better_in = [name for name, one in clear.items() if one.passed and one.difference.change > 0]
    unsettled = [name for name, one in by_threat.items() if one.outcome == "inconclusive"]
    standing = dict.fromkeys(better_in, "better") | dict.fromkeys(worse_in, "worse")
    standing |= dict.fromkeys(unsettled, "inconclusive")
    notes = [f"{name} was not compared. {reason}" for name, reason in skipped.items()]
    notes += [f"{name}: {by_threat[name].conclusion}" for name in (*worse_in, *unsettled)]
    notes.append("An input is lost if it now fails at a smaller change, and gained if it takes a larger one.")
    return ScanComparison(
        by_threat=by_threat,
        better_in=better_in,
        worse_in=worse_in,
        outcome="failed" if worse_in else "inconclusive" if unsettled or skipped else "passed",
        conclusion=_conclusion(names, better_in, worse_in, len(unsettled) + len(skipped)),
        notes=notes,
        table=_table(old, new, names, by_threat, standing),
    )


def _compare_each_threat(old: Scan, new: Scan, names: Sequence[str]) -> tuple[dict[str, Comparison], dict[str, str]]:
    """Return the comparison under each threat that allows one, and why the others do not."""
    by_threat = {}
    skipped = dict.fromkeys(sorted(old.reports.keys() ^ new.reports.keys()), "Only one of the scans has it.")
    for name in (row.name for row in new.rows if row.name in old.reports):
        try:
            by_threat[name] = compare_runs(read_runs([old.reports[name], new.reports[name]], names))
        except InputError as error:
            skipped[name] = str(error)
    if not by_threat:
        raise InputError(f"The scans have no threat in common that can be compared. {next(reversed(skipped.values()))}")
    return by_threat, skipped


def _table(
    old: Scan, new: Scan, names: Sequence[str], by_threat: Mapping[str, Comparison], standing: Mapping[str, str]
) -> list[list[str]]:
    before, after = ({row.name: row for row in scan.rows} for scan in (old, new))
    table = [["Threat", *(f"Half fail by: {name}" for name in names), "Lost", "Gained", "p", ""]]
    for name, comparison in by_threat.items():
        change = comparison.difference
        medians = before[name].median_in_words, after[name].median_in_words
        counts = f"{change.losses:,}", f"{change.gains:,}", tables.p_value(change)
        table.append([after[name].title, *medians, *counts, standing.get(name, "")])
    return table


def _conclusion(names: Sequence[str], better_in: list[str], worse_in: list[str], undecided: int) -> str:
    worse = (
        f"significantly worse than {names[0]} under {', '.join(worse_in)}"
        if worse_in
        else f"not significantly worse than {names[0]}"
    )
    better = f" It is significantly better under {', '.join(better_in)}." if better_in else ""
    open_rows = f" For {undecided} of the threats, that could not be settled." if undecided else ""
    return f"{names[1]} is {worse}.{better}{open_rows}"
