"""Render a comparison for a terminal, or as Markdown, LaTeX or HTML."""

import html
import textwrap

import jinja2

from jostle.comparison import curves, tables
from jostle.comparison.difference import DISTANCE, ComparedRuns, Difference
from jostle.errors import as_text
from jostle.report import charts, markdown, text

_MOST_IN_A_TERMINAL, _MOST_IN_MARKDOWN = 20, 50  # So many lost inputs are listed, and as many gained.
_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[*"},  # After the end of a row, these would be read as its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_MOST_ON_A_PAGE = 1000


def evidence(one: Difference) -> str:
    p = "p < 0.001" if one.p_value < 0.001 else f"p = {tables.p_value(one)}"
    if one.figure == DISTANCE:
        return f"the nearest example came nearer for {one.losses:,} inputs and went farther for {one.gains:,}, {p}"
    counts = f"{one.losses:,} inputs lost and {one.gains:,} gained"
    return f"{counts}, {tables.points(one.change)} points (95% interval {tables.interval(one)}), {p}"


def as_plain_text(comparison: ComparedRuns) -> str:
    lines = [tables.title(comparison), "", *aligned(tables.of_runs(comparison))]
    lines += ["", *aligned(tables.of_differences(comparison)), ""]
    for heading, indices in tables.changed_inputs(comparison).items():
        titles = ", ".join(comparison.runs[0].titles[index] for index in indices[:_MOST_IN_A_TERMINAL])
        listed = f"{heading}: {titles}, ..." if len(indices) > _MOST_IN_A_TERMINAL else f"{heading}: {titles}"
        lines += textwrap.wrap(listed, 100, initial_indent="  ", subsequent_indent="    ")
    if lines[-1]:
        lines.append("")
    lines += text.closing_lines(f"Comparison: {comparison.outcome}. {comparison.conclusion}", comparison.notes)
    return "\n".join(map(one_line, lines))


def as_markdown(comparison: ComparedRuns) -> str:
    blocks = [
        f"### Robustness compared: {markdown.escaped(tables.title(comparison))}",
        f"**Comparison {comparison.outcome}.** {markdown.escaped(comparison.conclusion)}",
        markdown.table(tables.of_runs(comparison)),
        markdown.table(tables.of_differences(comparison)),
        markdown.bullets(comparison.notes),
    ]
    for heading, indices in tables.changed_inputs(comparison).items():
        more = len(indices) - _MOST_IN_MARKDOWN
        blocks += [
            f"<details><summary>{html.escape(heading)}</summary>",
            markdown.table(tables.of_inputs(comparison, indices[:_MOST_IN_MARKDOWN])),
            f"...and {more:,} more." if more > 0 else "",
            "</details>",
        ]
    return markdown.document(blocks)


def as_latex(comparison: ComparedRuns) -> str:
    runs, counted = comparison.runs, comparison.counted
    deciding = {one.run: one for one in comparison.differences}  # Each run's last difference wins.
    change = "Change" if runs[0].distances is None else "Farther less nearer (%)"
    figures = [name.removeprefix("Robust, ") for name in tables.figures(runs[0], counted)]  # Short headings fit a page.
    headings = ["Run", *figures, change, "95% interval"]
    rows = [[*map(in_latex, headings), "$p$"]]
    for run in runs:
        name = f"{run.name} (inconclusive)" if run.verdict == "inconclusive" else run.name
        row = [in_latex(cell) for cell in (name, *tables.figures(run, counted).values())]
        if (one := deciding.get(run.name)) is None:
            rows.append([*row, "", "", ""])
        else:
            low, high = map(tables.points, one.interval)
            rows.append([*row, f"${tables.points(one.change)}$", f"$[{low}, {high}]$", f"${tables.p_value(one)}$"])
    comments = [
        f"% {one_line(tables.title(comparison))}. A radius heads its robust accuracy.",
        "% Changes are in points, from the first row, in the last figure.",
        r"% Needs \usepackage{booktabs}.",
    ]
    return tabular(comments, rows)


def tabular(comments: list[str], rows: tables.Table) -> str:
    """Return a table in the style of booktabs. Its cells are LaTeX already, and the first row holds the headings."""
    top, *body = (" & ".join(row) + r" \\" for row in rows)
    lines = [
        *comments,
        rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
        *(r"\toprule", top, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def one_line(words: str) -> str:
    return as_text(words).replace("\n", " ")


def in_latex(words: str) -> str:
    return one_line(words).translate(_LATEX)


def aligned(table: tables.Table) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table)]
    return [("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths))).rstrip() for row in table]


def templates() -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader("jostle.comparison"), jinja2.PackageLoader("jostle.report")])
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)


def as_html(comparison: ComparedRuns) -> str:
    return (
        templates()
        .get_template("comparison.html")
        .render(
            comparison=comparison,
            tables=tables,
            layout=charts,
            charts=curves.charts(comparison.runs, comparison.counted),
            most=_MOST_ON_A_PAGE,
        )
    )
