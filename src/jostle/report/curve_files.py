"""Save curves of accuracy as SVG and as CSV."""

import math
from collections.abc import Mapping, Sequence

from jostle.data.delimited import as_csv
from jostle.report import charts
from jostle.report.charts import Chart
from jostle.report.page import templates
from jostle.report.results import Results

_WIDTH, _HEIGHT, _MOST_COLUMNS = 420, 260, 3
_COLUMNS = "threat", "eps", "robust_accuracy", "interval_low", "interval_high", "estimated_floor", "proved_accuracy"


def as_svg(shown: Sequence[Chart]) -> str:
    columns = min(max(1, len(shown)), _MOST_COLUMNS)
    places = [(_WIDTH * (number % columns), _HEIGHT * (number // columns)) for number in range(len(shown))]
    size = _WIDTH * columns, _HEIGHT * math.ceil(len(shown) / columns)
    return templates().get_template("curves.svg").render(layout=charts, charts=zip(shown, places), size=size)


def as_csv_text(by_threat: Mapping[str, Results]) -> str:
    rows: list[Sequence[object]] = [_COLUMNS]
    for name, report in by_threat.items():
        for point in report.by_radius or report.distance_curve:
            known = point.get("estimated_floor"), point.get("proved_accuracy")
            rows.append([name, point["eps"], point["robust_accuracy"], *point["interval"], *known])
    return as_csv(rows).decode()
