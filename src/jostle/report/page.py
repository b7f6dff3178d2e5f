"""Render report.html."""

import html
import math
from dataclasses import dataclass
from functools import cache

import jinja2

from jostle.errors import as_text
from jostle.evaluation.figures import ClassFigures
from jostle.problem.problem import Panel
from jostle.report import charts, distance_text, gates, text
from jostle.report.results import Results

_MOST_ROWS = 20


@dataclass(frozen=True)
class Example:
    title: str
    truth: str
    answer: str
    panels: list[Panel]
    distance: float
    change: str  # It is empty if the change cannot be put in words.


def _weakness(entry: ClassFigures) -> tuple[float, float]:
    if "median_distance" in entry:
        return entry["median_distance"] or math.inf, 0  # A class with no right answer has nothing to show.
    return entry["robust_accuracy"], -entry["clean_accuracy"]


def render(report: Results, gallery: list[Example], checked: list[gates.Gate]) -> str:
    classes = report.by_class
    if len(classes) > _MOST_ROWS:
        classes = sorted(classes, key=_weakness)[:_MOST_ROWS]
    columns = sorted((report.changed_columns or {}).items(), key=lambda pair: -pair[1])
    return (
        templates()
        .get_template("page.html")
        .render(
            report=report,
            text=text,
            gates=gates,
            checked=checked,
            wording=report._wording,
            changes=text.first_changes(report, _MOST_ROWS),
            layout=charts,
            charts=charts.charts_of(report),
            distances=distance_text,
            classes=classes,
            columns=columns,
            gallery=gallery,
            count=report.counted_inputs,
            broken=sum(report.broken_by.values()),
        )
    )


def in_a_frame(page: str) -> str:
    """Put the page in a frame, so that its styles stay out of a notebook."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:36em;border:0"></iframe>'


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jostle.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": as_text,
        "percent": "{:.1%}".format,
        "number": lambda value: f"{value:,.{0 if value % 1 == 0 else 3}f}",
    }
    return environment
