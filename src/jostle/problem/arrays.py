"""Bring arrays or images, their threat and a model together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jostle.arrays import as_tensor
from jostle.data import images
from jostle.data.source import Source
from jostle.errors import InputError, ModelError
from jostle.goals import Goal
from jostle.models.card import Card, card_of
from jostle.models.input_adapter import adapted
from jostle.models.options import ModelOptions, Standardisation
from jostle.models.oracle import Oracle
from jostle.models.session import session
from jostle.problem.grid import OFF, data_levels, grid_note, leaves_the_grid, searched_levels, within_bytes
from jostle.problem.options import PictureOptions, ThreatOptions
from jostle.problem.pixel_scale import ScaleTrial
from jostle.problem.preprocessing import preparation
from jostle.problem.problem import Problem
from jostle.problem.trials import CleanSample, may_try
from jostle.problem.unlimited import unlimited_threat
from jostle.threats import Threat
from jostle.threats.reach import require_reach, spelt
from jostle.threats.threat import per_channel

_LEAST_PART_OF_A_LEVEL = 0.1


@dataclass(frozen=True)
class Labelling:
    """What it takes to say whether the model's answers on clean inputs are right."""

    goal: Goal
    truth: Callable[[Source], Tensor | None]


def array_problem(
    model: Any,
    source: Source,
    x: Any,
    asked: ThreatOptions,
    options: ModelOptions,
    pictures: PictureOptions,
    labelling: Labelling,
) -> Problem:
    card, stored = card_of(model), isinstance(x, str | Path)
    _require_array_options(asked, card)
    if not source.count and stored:
        raise InputError(f"{x} holds no inputs.")
    byte_scale = isinstance(asked.bounds, Sequence) and float(as_tensor("bounds", asked.bounds[-1]).max()) > 1
    bytes_given = source.read(0, 1).dtype == torch.uint8
    if bytes_given and (stored or card.resize):
        note = "" if byte_scale else "The 8-bit values were divided by 255, and eps is on that scale."
        source = source.mapped(lambda values: values / (1 if byte_scale else 255), levels=256, note=note)
    elif source.names and byte_scale:
        source = source.mapped(lambda values: (values * 255).round())
    if card.resize and byte_scale:
        raise InputError("This model scales the pixels for itself, so bounds and eps are on a scale of 0 to 1.")
    takes_arrays = source.arrays and options.device is None
    if stored and not card.arrays:
        source, takes_arrays = _as_the_model_takes_it(model, source, options)
    example = source.read(0, 1)
    shape, options = (source.count, *example.shape[1:]), replace(options, arrays=takes_arrays)

    threats: tuple[Threat, ...]
    pixels = bytes_given or bool(source.names)
    prepared = preparation(pictures, asked, model, source, pixels)
    options = replace(options, resize=prepared.resize, reversed_axis=prepared.reversed_axis)
    (mean, std), notes = prepared.statistics or (asked.mean, asked.std), prepared.notes
    if (pixels or prepared.statistics) and mean is not None:
        options = replace(
            options, standardise=_standardisation(mean, std, shape, byte_scale or example.dtype == torch.uint8)
        )
        mean = std = None
        if asked.mean is not None or card.pixel_range is None:
            notes.append("The pixels were standardised with mean and std on their way to the model.")
    if pixels and source.count and not _scale_is_stated(asked, card, options):
        options, note = _trial(model, options, source, labelling).settle()
        notes.append(note)
    off_the_grid = leaves_the_grid(asked, card, example, pixels)
    if off_the_grid and example.dtype == torch.uint8:
        for_floats = _trial(model, options, source, labelling).options_for_floats(byte_scale)
        if for_floats is None and asked.levels == OFF:
            raise InputError("levels is 'off', but the model does not answer floats as it does uint8. Leave it out.")
        if for_floats is None:
            off_the_grid = False
        else:
            source, example = source.mapped(Tensor.float, levels=256), example.float()
            asked, options, byte_scale = replace(asked, bounds=within_bytes(asked.bounds)), for_floats, True
    eight_bits = example.dtype != torch.uint8 and (bool(source.levels) or card.takes_bytes)
    own_levels = data_levels(asked.bounds, byte_scale) if eight_bits else None
    levels = None if off_the_grid else searched_levels(asked, example.dtype, own_levels)
    notes.append(grid_note(asked, card, off_the_grid))
    if card.arrays:
        dtype = torch.float32 if options.standardise else example.dtype
        model = adapted(model, tuple(example.shape[1:]), dtype, byte_scale, options.scale)
    limits = {"bounds": asked.bounds, "mask": asked.mask, "mean": mean, "std": std, "levels": levels}
    if minimises := asked.radii[0] is None:
        threat, note = unlimited_threat(source, asked.norm, limits)
        threats, notes = (threat,), [*notes, note]
    else:
        threats = tuple(Threat.of(shape, example.dtype, eps, asked.norm, **limits) for eps in asked.radii)
    for threat in threats:
        if asked.levels != OFF or _seems_meant_for_0_to_1(threat):
            require_reach(threat)
    radii = [float(threat.eps.max()) if threat.eps.numel() else 0.0 for threat in threats]
    names = ["up to " * (threat.eps.numel() > 1) + spelt(eps) for threat, eps in zip(threats, radii)]
    return Problem(
        model=model,
        source=source,
        threats=threats,
        minimises=minimises,
        options=options,
        radii=radii,
        radius_names=names,
        byte_scale=byte_scale,
        off_the_grid=off_the_grid and own_levels == 256,
        notes=notes,
    )


def _require_array_options(asked: ThreatOptions, card: Card) -> None:
    if asked.features is not None or any(isinstance(eps, str) for eps in asked.radii):
        raise InputError(
            "features, and eps as text such as '10%', are for tables. For this data, give eps as a number."
        )
    if len(asked.radii) > 1 and any(eps is None for eps in asked.radii):
        raise InputError("One of the radii is None. To search for the smallest change, leave out eps and radii.")
    if (asked.mean is None) != (asked.std is None):
        raise InputError("mean and std go together. Pass both, or neither.")
    if asked.mean is not None and (card.resize or card.takes_bytes):
        raise InputError("This model standardises its inputs for itself. Leave mean and std out.")


def _trial(model: Any, options: ModelOptions, source: Source, labelling: Labelling) -> ScaleTrial:
    return ScaleTrial(model, options, labelling.goal, CleanSample.of(source, labelling.truth(source)))


def _seems_meant_for_0_to_1(threat: Threat) -> bool:
    """Without the grid, a part of one level is a fair radius for data from 0 to 255, but 0.03 or 32/255 is a slip."""
    largest = float(threat.eps.max()) if threat.eps.numel() else 0.0
    return largest < _LEAST_PART_OF_A_LEVEL or spelt(largest).endswith("/255")


def _scale_is_stated(asked: ThreatOptions, card: Card, options: ModelOptions) -> bool:
    declared = card.takes_bytes or card.pixel_range is not None or card.resize is not None
    return declared or asked.bounds is not None or options.standardise is not None


def _standardisation(mean: Any, std: Any, shape: tuple[int, ...], byte_scale: bool) -> Standardisation:
    """Statistics are quoted for pixels from 0 to 1, or from 0 to 255, and their size says which."""
    mean, std = torch.broadcast_tensors(per_channel("mean", mean, shape), per_channel("std", std, shape))
    if len(mean) > 1:
        raise InputError("For 8-bit data, mean and std are the same for every input. Give one for each channel.")
    quoted_in_bytes = max(float(mean.max()), float(std.max())) > 1
    scale = (255 if byte_scale else 1) / (255 if quoted_in_bytes else 1)
    return Standardisation.of(mean * scale, std * scale)


def _as_the_model_takes_it(model: Any, source: Source, options: ModelOptions) -> tuple[Source, bool]:
    """A file does not say whether the model wants tensors or arrays, nor where a picture's channels go.

    One input is tried each way that could apply, until the model answers.
    """
    example = source.read(0, 1)
    picture = images.as_picture(example[0])
    layouts = [source]
    if picture is not None and picture.shape != example.shape[1:]:
        note = f"{source.note} The channel axis was put first, for the model.".strip()
        layouts.append(source.mapped(_channels_first, note=note))
    kinds = (False,) if isinstance(model, nn.Module) or options.device else (False, True)
    ways = [(layout, arrays) for layout in layouts for arrays in kinds]
    if len(ways) == 1 or not callable(model):
        return ways[0]
    if not may_try(2 * len(ways)):  # A way with tensors is tried again with an array.
        return layouts[-1], False
    works = (way for way in ways if _answers(model, way[0].read(0, 1), replace(options, arrays=way[1])))
    return next(works, (layouts[-1], False))


def _channels_first(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 3 else values.permute(0, 3, 1, 2).contiguous()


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
