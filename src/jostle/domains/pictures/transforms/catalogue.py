"""The transforms that `threat=` can name, in the order in which they are applied."""

from collections.abc import Mapping
from typing import Any

import msgspec

from jostle.domains.pictures.transforms import camera, colours, warps
from jostle.domains.pictures.transforms.own import OwnTransform
from jostle.domains.pictures.transforms.transform import Transform
from jostle.errors import InputError

TRANSFORMS: dict[str, type[Transform]] = {
    transform.name: transform
    for transform in (
        warps.Rotate,
        warps.Zoom,
        warps.Shift,
        colours.Brightness,
        colours.Contrast,
        colours.ColourSaturation,
        colours.Hue,
        camera.Blur,
        camera.Noise,
        camera.Jpeg,
    )
}


def stored_transforms(transforms: Mapping[str, Transform]) -> dict[str, dict[str, Any]]:
    """Return the transforms as JSON can hold them."""
    return {
        name: msgspec.to_builtins({key: value for key, value in vars(transform).items() if key != "function"})
        for name, transform in transforms.items()
    }


def restored_transforms(stored: Mapping[str, dict[str, Any]]) -> dict[str, Transform]:
    return {name: _restored(name, settings) for name, settings in stored.items()}


def _restored(name: str, settings: dict[str, Any]) -> Transform:
    ranges = tuple((low, high) for low, high in settings["ranges"])
    if "fingerprint" in settings:
        return OwnTransform(ranges, name, tuple(settings["keywords"]), settings["fingerprint"])
    if name not in TRANSFORMS:
        raise InputError(f"The run has the transform {name!r}, which this jostle does not know. Upgrade jostle.")
    return TRANSFORMS[name](ranges)
