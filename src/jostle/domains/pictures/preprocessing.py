"""How pictures are prepared for the model: by a preset, step by step, or as the model's file declares.

Resizing comes before the threat, so that eps is in the pixels that the model sees. The rest comes after it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jostle.arrays import as_tensor
from jostle.data.source import Source
from jostle.errors import InputError, one_of, whole_number
from jostle.models.adapters.estimators.estimator import Estimator
from jostle.models.card import Card, card_of, imagenet_synsets
from jostle.models.resizing import INTERPOLATIONS, Resize
from jostle.spec.keywords import PictureOptions, ThreatOptions

PRESETS, CHANNEL_ORDERS = ("imagenet",), ("rgb", "bgr")
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_RESIZE, _IMAGENET_CROP = 256, 224

Statistics = tuple[Sequence[float], Sequence[float]]  # These are the mean and the std.


@dataclass(frozen=True)
class Preparation:
    resize: Resize | None
    statistics: Statistics | None  # These apply where the user gave none.
    reversed_axis: int | None
    notes: list[str]


def for_reading(card: Card, asked: PictureOptions) -> Card:
    """Return the card by which image files are opened."""
    in_colour = asked.preprocess is not None or asked.channel_order is not None
    shape = card.shape or ((3, None, None) if in_colour else None)
    return replace(card, shape=shape, resize=_resize(asked, card) or card.resize)


def preparation(asked: PictureOptions, threat: ThreatOptions, model: Any, source: Source, pixels: bool) -> Preparation:
    """`pixels` says that the data is of 8 bits, and so cannot be standardised already."""
    card, example = card_of(model), source.read(0, 1)
    resize = _resize(asked, card) if source.names else None
    _require_effect(asked, model, source)
    notes = [] if resize is None else [f"The images were {resize}. eps applies after that."]
    if asked.preprocess is not None and not source.names:
        notes.append("Only image files are resized, so these arrays kept their size.")

    declared = card.channel_order if source.names else None  # An array does not say which order it is in.
    order = declared if asked.channel_order is None else one_of("channel_order", asked.channel_order, CHANNEL_ORDERS)
    axis = _colour_axis(example, "channel_order") if order == "bgr" else None
    if axis is not None:
        notes.append("Red and blue were swapped on the way to the model, which takes BGR.")
    elif card.channel_order == "bgr" and order is None:
        notes.append("The model takes BGR, and the arrays went to it as stored. If they are RGB: --channel-order bgr.")

    statistics: Statistics | None = None
    if threat.mean is not None:
        if asked.preprocess is not None and not pixels:
            raise InputError("For float data, mean and std say that it is standardised already. Leave preprocess out.")
    elif card.takes_bytes or card.pixel_range is not None:
        statistics = _to_declared_range(card, threat, pixels)
        if statistics is not None or asked.preprocess is not None:
            low, high = card.pixel_range or (0, 255)
            instead = ", and not with ImageNet's mean and std" if asked.preprocess is not None else ""
            notes.append(f"The pixels went to the model from {low:g} to {high:g}, as it declares{instead}.")
    elif asked.preprocess is not None:
        _colour_axis(example, "preprocess")
        if not pixels and not _are_pixel_bounds(threat.bounds):
            raise InputError("preprocess is for pixels from 0 to 1, or from 0 to 255. Leave it out, or correct bounds.")
        step = 1 if axis is None else -1
        statistics = _IMAGENET_MEAN[::step], _IMAGENET_STD[::step]
    return Preparation(resize, statistics, axis, notes)


def imagenet_classes(asked: PictureOptions, card: Card, labels: Any) -> tuple[str, ...]:
    """Return ImageNet's synsets, if the labels are synsets and nothing else says what the model's classes are."""
    if asked.preprocess is None or card.names or card.classes or labels is None or isinstance(labels, Tensor):
        return ()
    if not all(map(is_synset, np.ravel(labels))):
        return ()
    return imagenet_synsets()


def is_synset(label: Any) -> bool:
    return re.match(r"n\d{8}", str(label)) is not None


def _resize(asked: PictureOptions, card: Card) -> Resize | None:
    size, crop = _sides("resize", asked.resize), _sides("crop", asked.crop)
    if asked.preprocess is not None:
        one_of("preprocess", asked.preprocess, PRESETS)
        crop = crop or _declared_size(card) or (_IMAGENET_CROP,)
        size = size or (round(max(crop) * _IMAGENET_RESIZE / _IMAGENET_CROP),)
    if asked.interpolation is not None and not size:
        raise InputError("interpolation says how to resize. Give resize or preprocess too, or leave it out.")
    if not size and not crop:
        return None
    interpolation = one_of("interpolation", asked.interpolation or INTERPOLATIONS[0], INTERPOLATIONS)
    return Resize(size, crop * 2 if len(crop) == 1 else crop, interpolation)


def _sides(name: str, given: Any) -> tuple[int, ...]:
    sides = () if given is None else given if isinstance(given, list | tuple) else (given,)
    if given is not None and len(sides) not in (1, 2):
        raise InputError(f"{name} is {given!r}. Pass one number of pixels, or the height and the width.")
    return tuple(whole_number(name, side, 1) for side in sides)


def _declared_size(card: Card) -> tuple[int, ...]:
    if card.shape is None or len(card.shape) != 3:
        return ()
    height, width = card.shape[1:] if card.shape[0] in (1, 3) else card.shape[:2]
    return (height, width) if height and width else ()


def _require_effect(asked: PictureOptions, model: Any, source: Source) -> None:
    if asked.preprocess is not None:
        one_of("preprocess", asked.preprocess, PRESETS)
    resizing = [name for name in asked.given if name in ("resize", "crop", "interpolation")]
    if resizing and not source.names:
        raise InputError(
            f"{resizing[0]} is for image files. Arrays are never resampled: save them at the model's size."
        )
    colouring = [name for name in asked.given if name not in resizing]
    if colouring and card_of(model).resize:
        raise InputError(f"This model brings its own preprocessing. Leave {colouring[0]} out.")
    if asked.channel_order is not None and isinstance(model, Estimator):
        raise InputError("An estimator takes columns, and has no channel_order. Leave it out.")


def _colour_axis(example: Tensor, keyword: str) -> int:
    axis = next((axis for axis in (1, 3) if example.ndim == 4 and example.shape[axis] == 3), None)
    if axis is None:
        raise InputError(
            f"{keyword} is for colour pictures, and these inputs have shape {tuple(example.shape[1:])}. Leave it "
            "out; resize, crop, mean and std can be given one by one."
        )
    return axis


def _to_declared_range(card: Card, threat: ThreatOptions, pixels: bool) -> Statistics | None:
    """Floats with bounds of their own are taken to be in the model's range already."""
    if card.pixel_range is None or card.takes_bytes or not (pixels or _are_pixel_bounds(threat.bounds)):
        return None
    if card.pixel_range == (0, 1) and threat.bounds is None:
        return None
    low, high = card.pixel_range
    return [-low / (high - low)], [1 / (high - low)]


def _are_pixel_bounds(bounds: Any) -> bool:
    if bounds is None:
        return True
    ends = torch.cat([as_tensor("bounds", end).double().flatten() for end in bounds]).unique().tolist()
    return ends in ([0, 1], [0, 255])
