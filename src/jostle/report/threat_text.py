"""The threat as it was searched, in words."""

from typing import Any

from jostle.report import table_text
from jostle.report.distance_text import counted_things

COLUMN_HEADINGS = ("Column", "May move by", "Bounds")


def headline(report: Any) -> str:
    settings = report.settings
    goal = f"; {settings['goal']}" if "goal" in settings else ""
    threats = " or ".join(map(ball, report.by_norm.values() or [report]))
    return f"{threats}{', targeted' * settings['targeted']}{goal}"


def ball(report: Any) -> str:
    norm, radii = report.settings["norm"].capitalize(), report.settings["eps"]
    return f"{norm} eps {radii[-1]}" if radii else f"smallest {norm} change"


def searched(report: Any) -> str | None:
    """For the largest radius. Reports of format 1 do not record it."""
    if not report.threat or report.by_norm:
        return None
    threat = report.threat[-1]
    if "columns" in threat:
        return table_text.searched(threat)
    radius = _span(threat["radius"])
    if "steps" in threat:
        unit = "grey levels" if threat["levels"] == 256 else f"steps of a grid of {threat['levels']} values"
        radius = f"{_span(threat['steps'])} {unit}" if threat["norm"] == "linf" else f"{radius}, on whole {unit}"
    reach = f"each value moved by up to {radius}" if threat["norm"] == "linf" else f"changes of length up to {radius}"
    if threat["norm"] == "l0":
        reach = f"up to {radius} {counted_things(report)}s changed, each by any amount"
    if report.distance is not None:
        reach = "changes of any size"
        if "levels" in threat:
            reach = f"changes of one step or more, on a grid of {threat['levels']} values"
    low, high = ("no limit" if end is None else f"{end:g}" for end in threat["bounds"])
    bounds = "with no bounds" if threat["bounds"] == [None, None] else f"within {low} to {high}"
    fixed = f"; {threat['fixed_share']:.1%} of the values fixed" * (threat["fixed_share"] > 0)
    return f"{reach}, {bounds}{fixed}"


def column_rows(report: Any) -> list[tuple[str, str, str]]:
    columns = report.threat[-1].get("columns", []) if report.threat else []
    columns = [column for column in columns if column["fixed"] or not column.get("one_hot")]  # their groups are listed
    return [(column["name"], _movement(column), _bounds(column)) for column in columns]


def _span(ends: list[float | None]) -> str:
    least, most = ("any amount" if end is None else f"{end:.4g}" for end in ends)
    return most if least == most else f"between {least} and {most}"


def _movement(column: dict[str, Any]) -> str:
    if column.get("computed"):
        return f"computed as {column['computed']}"
    if column["fixed"]:
        return f"fixed ({column['radius_from']})" if column["radius_from"] else "fixed"
    if column["kind"] == "category":
        return f"any of {column['categories']} values"
    sign = "+" if column["increase_only"] else "-" if column.get("decrease_only") else "±"
    return f"{sign}{column['radius']:.6g} ({column['radius_from']})"


def _bounds(column: dict[str, Any]) -> str:
    bounds_bind = not column["fixed"] or (column.get("computed") and column["bounds_from"] == "features")
    if not bounds_bind or column["bounds"] is None:
        return ""
    low, high = ("no limit" if end is None else f"{end:.6g}" for end in column["bounds"])
    return f"{low} to {high} (from the {column['bounds_from']})"
