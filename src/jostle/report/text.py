"""The words that every form of a report shares, and the form for a terminal."""

import textwrap
from typing import Any

VERDICTS = {
    "consistent": "Every check passed.",
    "masked": "The model hides from some attacks. The figure comes from those that got through.",
    "inconclusive": "Do not rely on this figure. The findings say what to do.",
}
ATTACKS = {
    "pgd": "Plain PGD",
    "gradient": "Gradient runs toward each rival class",
    "through": "Gradients passed through the defence",
    "surrogate": "Gradients of the surrogate",
    "scores": "Search by scores, without gradients",
    "labels": "Search by labels alone",
}


def threat(report: Any) -> str:
    settings = report.settings
    return (
        f"{'L2' if settings['norm'] == 'l2' else 'Linf'} eps {settings['eps'][-1]}{', targeted' * settings['targeted']}"
    )


def rows(report: Any) -> list[tuple[str, str]]:
    """The summary table."""
    names, queries = report.settings["eps"], report.queries
    table = [("Clean accuracy", f"{report.clean_accuracy:.1%} of {len(queries):,} inputs")]
    for name, entry in zip(names, report.by_radius):
        figure = "{:.1%} (95% interval {:.1%} to {:.1%})".format(entry["robust_accuracy"], *entry["interval"])
        table.append((f"Robust accuracy{f' at {name}' * (len(names) > 1)}", figure))
    if report.pgd_accuracy is not None:
        table.append((f"Plain PGD would claim{f' at {names[0]}' * (len(names) > 1)}", f"{report.pgd_accuracy:.1%}"))
    if broken := [f"{count} by {name}" for name, count in report.broken_by.items() if count]:
        table.append(("Broken", ", ".join(broken)))
    retried = f", and {report.retried_rows:,} sent again" * bool(report.retried_rows)
    table.append(("Queries", f"{int(queries.sum()):,}, at most {int(queries.max()):,} for one input{retried}"))
    return table


def summary(report: Any) -> str:
    table = rows(report)
    width = max(len(name) for name, _ in table)
    lines = [f"{report.settings['model']}, {threat(report)}", ""]
    lines += [f"  {name:<{width}}  {value}" for name, value in table]
    lines += ["", *textwrap.wrap(f"Verdict: {report.verdict}. {VERDICTS[report.verdict]}", 100)]
    for remark in [*report.findings, *report.notes]:
        lines += textwrap.wrap(str(remark), 100, initial_indent="  - ", subsequent_indent="    ")
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)
