"""Bring arrays, their threat and a model together."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.arrays import as_tensor
from jostle.data.delimited import CSV_SUFFIXES
from jostle.data.source import Source
from jostle.domains.arrays.categories import with_categories_checked
from jostle.domains.arrays.extra_inputs import extra_inputs_for
from jostle.domains.arrays.radius import require_reach, spelt
from jostle.domains.arrays.unlimited import unlimited_threat
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError, ModelError
from jostle.models.card import Card, card_of
from jostle.models.input_adapter import adapted
from jostle.models.options import ModelOptions
from jostle.models.oracle import Oracle
from jostle.models.session import session
from jostle.problem.options import Options
from jostle.problem.problem import Domain, Problem
from jostle.problem.trials import may_try
from jostle.spec.keywords import ThreatOptions
from jostle.threats import BallThreat
from jostle.threats.from_keywords import ball_threat, require_growing

OFF = "off"  # As `levels`, this turns the data's grid off.
_LEAST_PART_OF_A_LEVEL = 0.1


@dataclass
class Draft:
    """A draft holds a problem while it is settled. Pictures and other 8-bit data take further steps in between."""

    model: Any
    source: Source
    asked: ThreatOptions
    options: ModelOptions
    is_from_a_file: bool
    byte_scale: bool  # The user's bounds reach past 1.
    levels: int | None  # The search keeps to a grid of so many values.
    notes: list[str] = field(default_factory=list)


def begin_draft(model: Any, source: Source, x: Any, options: Options) -> Draft:
    asked, is_from_a_file = options.threat, isinstance(x, str | Path) or bool(source.names)
    if options.label is not None and source.label_column is None and not _lists_labels(x):
        raise InputError("label names a column, and this data has none. Leave it out.")
    calling = replace(options.model, extra_inputs=extra_inputs_for(model, x, source.count, options.extra_inputs))
    _require_array_options(asked, card_of(model))
    if not source.count and is_from_a_file:
        raise InputError(f"{x} holds no inputs.")
    byte_scale = isinstance(asked.bounds, Sequence) and float(as_tensor("bounds", asked.bounds[-1]).max()) > 1
    levels = None if isinstance(asked.levels, str) else asked.levels
    return Draft(model, source, asked, calling, is_from_a_file, byte_scale, levels)


def settle_form(draft: Draft, other_layouts: Sequence[Source] = ()) -> None:
    """Settle whether the model gets tensors or arrays, and in which layout. Only a file leaves that open."""
    takes_arrays = draft.source.arrays and draft.options.device is None
    if draft.is_from_a_file and not card_of(draft.model).arrays:
        draft.source, takes_arrays = _as_the_model_takes_it(draft.model, [draft.source, *other_layouts], draft.options)
    draft.options = replace(draft.options, arrays=takes_arrays)


def ball_problem(draft: Draft, domain: Domain) -> Problem:
    asked, source, example = draft.asked, draft.source, draft.source.read(0, 1)
    model = draft.model
    if card_of(model).arrays:
        dtype = torch.float32 if draft.options.standardise else example.dtype
        model = adapted(model, tuple(example.shape[1:]), dtype, draft.byte_scale, draft.options.scale)
    limits = {"bounds": asked.bounds, "mask": asked.mask, "mean": asked.mean, "std": asked.std, "levels": draft.levels}
    if asked.radii[0] is None:
        threat, note = unlimited_threat(source, asked.norm, limits)
        threats, notes = [threat], [*draft.notes, note]
    else:
        shape = (source.count, *example.shape[1:])
        threats, notes = (
            [ball_threat(shape, example.dtype, eps, asked.norm, **limits) for eps in asked.radii],
            draft.notes,
        )
    require_growing(threats)
    for threat in threats:
        if asked.levels != OFF or _seems_meant_for_0_to_1(threat):
            require_reach(threat)
    radii = [float(threat.eps.max()) if threat.eps.numel() else 0.0 for threat in threats]
    problem = Problem(
        model=model,
        source=source,
        domain=domain,
        threats=tuple(threats),
        objective=Smallest() if asked.radii[0] is None else WithinRadius(),
        options=draft.options,
        radii=radii,
        radius_names=[
            f"up to {spelt(eps)}" if threat.eps.numel() > 1 else spelt(eps) for threat, eps in zip(threats, radii)
        ],
        notes=notes,
    )
    return with_categories_checked(problem, threats[-1])


def _require_array_options(asked: ThreatOptions, card: Card) -> None:
    if asked.features is not None or any(isinstance(eps, str) for eps in asked.radii):
        raise InputError(
            "features, and eps as text such as '10%', are for tables. For this data, give eps as a number."
        )
    if isinstance(asked.levels, str) and asked.levels != OFF:
        raise InputError(f"levels is {asked.levels!r}. Pass a whole number such as 256, or 'off'.")
    if len(asked.radii) > 1 and any(eps is None for eps in asked.radii):
        raise InputError("One of the radii is None. To search for the smallest change, leave out eps and radii.")
    if (asked.mean is None) != (asked.std is None):
        raise InputError("mean and std go together. Pass both, or neither.")
    if asked.mean is not None and (card.resize or card.takes_bytes):
        raise InputError("This model standardises its inputs for itself. Leave mean and std out.")


def _lists_labels(x: Any) -> bool:
    """Return true if the inputs are files that a CSV file lists, with their labels."""
    if not isinstance(x, str | Path):
        return False
    return (
        any(file.name.lower() == "labels.csv" for file in Path(x).iterdir())
        if Path(x).is_dir()
        else Path(x).suffix.lower() in CSV_SUFFIXES
    )


def _seems_meant_for_0_to_1(threat: BallThreat) -> bool:
    """Without the grid, a part of one level is a fair radius for data from 0 to 255, but 0.03 or 32/255 is a slip."""
    largest = float(threat.eps.max()) if threat.eps.numel() else 0.0
    return largest < _LEAST_PART_OF_A_LEVEL or spelt(largest).endswith("/255")


def _as_the_model_takes_it(model: Any, layouts: list[Source], options: ModelOptions) -> tuple[Source, bool]:
    """Try one input each way that could apply, until the model answers.

    Return its layout, and whether it was an array.
    """
    kinds = (False,) if isinstance(model, nn.Module) or options.device else (False, True)
    ways = [(layout, arrays) for layout in layouts for arrays in kinds]
    if len(ways) == 1 or not callable(model):
        return ways[0]
    if not may_try(2 * len(ways)):  # A way with tensors is tried again with an array.
        return layouts[-1], False
    works = (way for way in ways if _answers(model, way[0].read(0, 1), replace(options, arrays=way[1])))
    return next(works, (layouts[-1], False))


def _answers(model: Any, example: Tensor, options: ModelOptions) -> bool:
    """A function that takes a tensor and gives back an array has only converted it."""
    replies = []

    def watched(batch: Any, /, **extra: Any) -> Any:
        replies.append(model(batch, **extra))
        return np.zeros((len(batch), 2))

    oracle = Oracle(model, example, options)
    oracle.model = watched
    try:
        with session(model, [], options.keep_mode, 0, oracle.device):
            oracle.outputs(example.to(oracle.device), torch.arange(1))
    except ModelError:
        return False
    foreign = hasattr(replies[0], "__array__") and not isinstance(replies[0], Tensor)
    return options.arrays or not foreign or not _answers(model, example, replace(options, arrays=True))
