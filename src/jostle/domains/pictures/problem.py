"""Settle how pictures and other 8-bit data reach the model: their scale, layout, preprocessing and grid."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.data.source import Source
from jostle.domains.arrays.problem import OFF, Draft, settle_form
from jostle.domains.pictures.files import as_picture
from jostle.domains.pictures.grid import data_levels, grid_note, leaves_the_grid, searched_levels, within_bytes
from jostle.domains.pictures.pixel_scale import ScaleTrial
from jostle.domains.pictures.preprocessing import preparation
from jostle.errors import InputError
from jostle.models.card import Card, card_of
from jostle.models.options import ModelOptions, Standardisation
from jostle.problem.problem import Labelling
from jostle.problem.trials import CleanSample
from jostle.spec.keywords import PictureOptions, ThreatOptions
from jostle.threats.from_keywords import per_channel


def prepare_pictures(draft: Draft, pictures: PictureOptions, labelling: Labelling) -> bool:
    """Return true if the data has 8 bits and the search is to go between its levels."""
    card, asked = card_of(draft.model), draft.asked
    are_pixels = draft.source.read(0, 1).dtype == torch.uint8 or bool(draft.source.names)
    _bring_to_scale(draft)
    settle_form(draft, _other_layouts(draft.source))
    _preprocess(draft, pictures, are_pixels)
    if are_pixels and draft.source.count and not _scale_is_stated(asked, card, draft.options):
        draft.options, note = _trial(draft, labelling).settle()
        draft.notes.append(note)
    off_the_grid = leaves_the_grid(asked, card, draft.source.read(0, 1), are_pixels) and _use_floats(draft, labelling)

    dtype = draft.source.read(0, 1).dtype
    has_8_bits = dtype != torch.uint8 and (bool(draft.source.levels) or card.takes_bytes)
    own_levels = data_levels(draft.asked.bounds, draft.byte_scale) if has_8_bits else None
    draft.levels = None if off_the_grid else searched_levels(asked, dtype, own_levels)
    draft.notes.append(grid_note(asked, card, off_the_grid))
    return off_the_grid and own_levels == 256


def _bring_to_scale(draft: Draft) -> None:
    source, byte_scale, resizes = draft.source, draft.byte_scale, card_of(draft.model).resize
    if source.read(0, 1).dtype == torch.uint8 and (draft.is_from_a_file or resizes):
        note = "" if byte_scale else "The 8-bit values were divided by 255, and eps is on that scale."
        draft.source = source.mapped(lambda values: values / (1 if byte_scale else 255), levels=256, note=note)
    elif source.names and byte_scale:
        draft.source = source.mapped(lambda values: (values * 255).round())
    if resizes and byte_scale:
        raise InputError("This model scales the pixels for itself, so bounds and eps are on a scale of 0 to 1.")


def _other_layouts(source: Source) -> list[Source]:
    example = source.read(0, 1)
    picture = as_picture(example[0]) if len(example) else None
    if picture is None or picture.shape == example.shape[1:]:
        return []
    return [
        source.mapped(_channels_first, note=f"{source.note} The channel axis was put first, for the model.".strip())
    ]


def _preprocess(draft: Draft, pictures: PictureOptions, are_pixels: bool) -> None:
    asked, example = draft.asked, draft.source.read(0, 1)
    prepared = preparation(pictures, asked, draft.model, draft.source, are_pixels)
    draft.options = replace(draft.options, resize=prepared.resize, reversed_axis=prepared.reversed_axis)
    draft.notes += prepared.notes
    mean, std = prepared.statistics or (asked.mean, asked.std)
    if (are_pixels or prepared.statistics) and mean is not None:
        shape, in_bytes = (draft.source.count, *example.shape[1:]), draft.byte_scale or example.dtype == torch.uint8
        draft.options = replace(draft.options, standardise=_standardisation(mean, std, shape, in_bytes))
        draft.asked = replace(asked, mean=None, std=None)  # The threat applies before the standardising.
        if asked.mean is not None or card_of(draft.model).pixel_range is None:
            draft.notes.append("The pixels were standardised with mean and std on their way to the model.")


def _use_floats(draft: Draft, labelling: Labelling) -> bool:
    """Turn uint8 data into floats from 0 to 255. Return false if the model would then answer otherwise."""
    if draft.source.read(0, 1).dtype != torch.uint8:
        return True
    for_floats = _trial(draft, labelling).options_for_floats(draft.byte_scale)
    if for_floats is None and draft.asked.levels == OFF:
        raise InputError("levels is 'off', but the model does not answer floats as it does uint8. Leave it out.")
    if for_floats is None:
        return False
    draft.source, draft.options, draft.byte_scale = draft.source.mapped(Tensor.float, levels=256), for_floats, True
    draft.asked = replace(draft.asked, bounds=within_bytes(draft.asked.bounds))
    return True


def _trial(draft: Draft, labelling: Labelling) -> ScaleTrial:
    sample = CleanSample.of(draft.source, labelling.truth(draft.source))
    return ScaleTrial(draft.model, draft.options, labelling.goal, sample)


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


def _channels_first(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 3 else values.permute(0, 3, 1, 2).contiguous()
