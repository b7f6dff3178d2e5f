"""Bring a table, its constraints and a model together."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import nn

from jostle.data.delimited import find
from jostle.data.source import Source
from jostle.domains.tables.codec import Column, TableCodec
from jostle.domains.tables.columns.doubts import assumed_code_notes, column_doubts
from jostle.domains.tables.columns.known import check_categories, conformed, known_by_name, unboxed
from jostle.domains.tables.columns.limits import (
    FIXED_AS_ASKED,
    ColumnLimits,
    Eps,
    column_limits,
    computed_limits,
    table_threats,
)
from jostle.domains.tables.columns.settled import settled
from jostle.domains.tables.columns.types import column_of
from jostle.domains.tables.features import FOR_NUMBERS, Features, is_zero, read_features, share
from jostle.domains.tables.files.reading import PACKED, lines_of
from jostle.domains.tables.model import TableModel
from jostle.domains.tables.rules.constraints import Constraints
from jostle.domains.tables.rules.from_features import broken_rows, broken_rows_note, table_constraints
from jostle.domains.tables.wording import BY_COLUMN, searched_table
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError
from jostle.extras import require
from jostle.models.adapters.onnx.model import Onnx
from jostle.models.card import card_of
from jostle.problem.options import Options
from jostle.problem.problem import Domain, Problem
from jostle.threats.from_keywords import require_growing

_SHARES = (
    "A distance is the least share of each column's range that, given as eps, allows the example. Any share allows a "
    "change of category, and one step of a whole number."
)


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def split_label(frame: Any, label: str | None) -> tuple[Any, Any]:
    """Return the table without its label column, and that column."""
    frame = frame.copy(deep=False)
    frame.columns = list(map(str, frame.columns))
    if not len(frame) or frame.columns.has_duplicates:
        raise InputError("The table has no rows, or two columns of the same name.")
    if label is None:
        return frame, None
    if (column := find(label, list(frame))) is None:
        raise InputError(
            f"The table has no column {label!r}. Its header names these: {', '.join(list(frame)[:30])}. Choose one, "
            "or add a header if those are values."
        )
    if (empty := frame[column].isna()).any():
        raise InputError(
            f"Column {column!r} has no label in row {int(empty.argmax()) + 1}. Fill it in, or drop the row."
        )
    labels = unboxed(frame.pop(column))
    return frame, labels


def table_problem(
    model: Any, frame: Any, options: Options, domain: Callable[[list[Column], str | None], Domain]
) -> Problem:
    """`domain` makes the problem's domain from the table's columns and the name of its label column."""
    _refuse_unused(model, options)
    threat = options.threat
    given = [_as_eps(eps) for eps in threat.radii]
    every, packed, lines = list(map(str, frame)), PACKED in frame.attrs, lines_of(frame)
    frame, labels = split_label(frame, options.label)
    if not len(frame.columns):
        raise InputError("The table has no column besides the label. Check the separator between its cells.")

    known = settled(known_by_name(card_of(model), list(frame)), frame, packed)
    cells = {name: conformed(name, frame[name], known[name]) for name in known}
    frame = require("pandas", "tables").DataFrame(cells, copy=False)
    notes = [check_categories(name, frame[name], known[name]) for name in known]
    features = read_features(threat.features, list(frame), every)
    codec = TableCodec([column_of(name, frame[name], features, known[name], packed) for name in known])
    table_model = TableModel(model, codec)

    constraints = table_constraints(frame, codec, features, every)
    unset = given == [None] and features.defaults.eps is None
    columns = _limits(frame, codec, features, constraints, ["100%"] if unset else given)
    threats = table_threats(frame, columns, constraints)
    require_growing(threats)
    scaled = torch.tensor([[_takes_the_common_eps(limits, features) for limits in columns[-1]]])
    if seeks_a_share := unset and bool(scaled.any()):
        threats = tuple(replace(one, scaled=scaled) for one in threats)
        notes.append(_SHARES)
    _require_settings_to_count(columns, features, given, has_features=threat.features is not None)
    doubts = column_doubts(frame, codec.columns, columns[-1], features, known, packed)
    table_model.card = replace(table_model.card, doubt=doubts.reason)
    notes += [*_notes(columns[-1], features), *assumed_code_notes(codec.columns, frame, known), doubts.note]
    if broken := broken_rows_note(broken_rows(frame, codec, constraints), lines):
        # `attack` has no report, and a long run should not keep this until its end.
        warnings.warn(broken, stacklevel=6)
        notes.append(broken)
    source = Source(
        count=len(frame),
        read=lambda start, stop: torch.from_numpy(codec.encode(frame.iloc[start:stop])),
        labels=labels,
        arrays=True,
        is_best_read_whole=True,
        note=" ".join(filter(None, notes)),
    )
    return Problem(
        model=table_model,
        options=replace(options.model, arrays=True),
        source=source,
        threats=threats,
        objective=Smallest() if seeks_a_share else WithinRadius(),
        radii=[_as_number(eps) for eps in given],
        radius_names=[_spelt(eps) for eps in given],
        searched=[searched_table(limits, constraints) for limits in columns],
        domain=domain(codec.columns, getattr(labels, "name", None)),
    )


def _as_eps(eps: Any) -> Eps:
    if eps is None or share(eps) is not None:
        return eps and str(eps).strip()
    if not isinstance(eps, Real) or isinstance(eps, bool):
        raise InputError(
            "For a table, eps is one number, or a share such as '10%'. Give each column's own in features=."
        )
    if not float(eps) >= 0:
        raise InputError(f"eps is {eps}. It is a radius: pass 0 or more.")
    return eps if isinstance(eps, int) else float(eps)


def _as_number(eps: Eps) -> float:
    return 1.0 if eps is None else (share(eps) or 0.0) if isinstance(eps, str) else eps


def _spelt(eps: Eps) -> str:
    return BY_COLUMN if eps is None else f"{eps} of the range" if isinstance(eps, str) else str(eps)


def _limits(
    frame: Any, codec: TableCodec, features: Features, constraints: Constraints, given: list[Eps]
) -> list[list[ColumnLimits]]:
    """Return the limits of each column, for each radius."""
    radii = [features.defaults.eps if eps is None else eps for eps in given]
    formulas = {formula.column: formula for formula in constraints.formulas}
    members = {member for group in constraints.one_hot for member in group}
    by_column = []
    for position, column in enumerate(codec.columns):
        cells, feature = frame[column.name], features.of(column.name, column.categories is None)
        if position in formulas:
            by_column.append([computed_limits(column, cells, feature, formulas[position])] * len(radii))
        else:
            by_column.append(column_limits(column, cells, feature, radii, one_hot=position in members))
    return [list(at_radius) for at_radius in zip(*by_column)]


def _require_settings_to_count(
    columns: list[list[ColumnLimits]], features: Features, given: list[Eps], has_features: bool
) -> None:
    widest, eps = columns[-1], given[-1]
    if eps is not None and is_zero(eps):
        if not any(limits.radius_from == "eps is 0" for limits in widest):
            raise _no_effect(eps)
        return
    if all(limits.fixed for limits in widest):
        reasons = ", ".join(f"{limits.name!r} ({limits.radius_from})" for limits in widest[:10])
        raise InputError(f"No column can change: {reasons}. Let one change in the features.")
    numbers = [limits for limits in widest if limits.kind != "category"]
    inheriting = [limits for limits in numbers if _takes_the_common_eps(limits, features)]
    # Without features, an eps above 0 is how the user lets categories change.
    frees_categories = not has_features and sum(not is_zero(one or 0) for one in given) == 1
    if eps is not None and not inheriting and not frees_categories:
        raise _no_effect(eps)
    idle = [name for name in FOR_NUMBERS if getattr(features.defaults, name)]
    if idle and not numbers:
        raise InputError(
            f"[defaults] gives {idle[0]}, which is for numbers, and every column is a category. Remove it."
        )


def _takes_the_common_eps(limits: ColumnLimits, features: Features) -> bool:
    return limits.kind != "category" and not limits.fixed and features.columns[limits.name].eps is None


def _no_effect(eps: Eps) -> InputError:
    return InputError(
        f"eps is {eps}, and would take effect on no column: each is immutable, has its own eps, or holds categories, "
        "which have no distance. Leave eps out, or remove a column's own from the features."
    )


def _notes(columns: list[ColumnLimits], features: Features) -> list[str]:
    stuck = [limits for limits in columns if limits.fixed and limits.radius_from not in FIXED_AS_ASKED]
    notes = [f"Column {limits.name!r} could not change: {limits.radius_from}." for limits in stuck]
    if features.ignored:
        notes.append(f"The model does not take the columns {features.ignored[:10]}, so their features were not used.")
    if all(limits.kind == "category" for limits in columns) and not all(limits.fixed for limits in columns):
        notes.append("Every column holds categories and may become any of them, so the size of eps plays no part.")
    return notes


def _refuse_unused(model: Any, options: Options) -> None:
    unused = list(options.pictures.given)
    if options.extra_inputs is not None:
        unused.append("extra_inputs")
    if options.model.device is not None and not isinstance(model, nn.Module | Onnx):
        unused.append("device")
    if unused:
        raise InputError(f"{unused[0]} does not apply to this model on a table. Leave it out.")
    of_arrays = ("bounds", "mask", "mean", "std", "levels", "threat")
    unused = [name for name in of_arrays if getattr(options.threat, name) is not None]
    if str(options.threat.norm).lower() != "linf":
        unused.append("norm")
    if unused:
        raise InputError(f"{unused[0]} does not apply to a table. Set each column's limits in its features.")
