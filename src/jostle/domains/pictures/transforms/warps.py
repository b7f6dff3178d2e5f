"""Transforms that move a picture. Several are joined, so that the picture is resampled only once."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.domains.pictures.transforms.transform import Size, Transform

RESAMPLING = "about the centre, in one bilinear resampling, filled with black"


class Warp(Transform):
    @abstractmethod
    def undo(self, right: Tensor, down: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        """Return where some places were before the warp. Places are in pixels from the centre.

        `amounts` has the numbers of an amount on its first axis, and otherwise broadcasts against the places.
        """


class Rotate(Warp):
    """A positive amount turns the picture anticlockwise, as Pillow does."""

    name, noun, method, expected = "rotate", "rotation", "either way", "the most degrees"
    largest, usual = 180.0, 15.0

    def undo(self, right: Tensor, down: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        cos, sin = amounts[0].deg2rad().cos(), amounts[0].deg2rad().sin()
        return cos * right - sin * down, sin * right + cos * down

    def spelt(self, size: float) -> str:
        return f"{size:.3g}°"

    def in_words(self, amount: list[float]) -> str:
        return f"turned {self.spelt(abs(amount[0]))} {'anticlockwise' if amount[0] > 0 else 'clockwise'}"


class Zoom(Warp):
    """The picture is enlarged by one plus the amount."""

    name, noun, method, expected = "zoom", "zoom", "in or out", "the largest share of the size"
    largest, usual = 0.9, 0.2

    def undo(self, right: Tensor, down: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        return right / (1 + amounts[0]), down / (1 + amounts[0])

    def in_words(self, amount: list[float]) -> str:
        return f"zoomed {'in' if amount[0] > 0 else 'out'} by {self.spelt(abs(amount[0]))}"


class Shift(Warp):
    """An amount holds the pixels to the right, and the pixels down."""

    name, noun, method = "shift", "shift", "along each axis"
    expected = "the most pixels, or a share such as '10%'"
    largest, usual = 0.5, 0.1  # These two are shares of a side.

    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> "Transform":
        if isinstance(limit, str):
            right, down = (cls._number(limit, cls.largest) * side for side in (size.width, size.height))
        else:
            right = down = cls._number(limit, max(size.height, size.width))
        return cls(((-right, right), (-down, down)))

    @classmethod
    def unlimited(cls, size: Size) -> "Transform":
        return cls.limited_to(cls.largest * min(size.height, size.width), size)

    @property
    def mild(self) -> float:
        return self.limit * self.usual / self.largest

    def undo(self, right: Tensor, down: Tensor, amounts: Tensor) -> tuple[Tensor, Tensor]:
        return right - amounts[0], down - amounts[1]

    def spelt(self, size: float) -> str:
        return f"{size:.3g} px"

    def reach(self) -> str:
        right, down = (self.spelt(high) for _, high in self.ranges)
        return f"shift up to {right}" if right == down else f"shift up to {right} sideways and {down} up or down"

    def in_words(self, amount: list[float]) -> str:
        ways = ("right" if amount[0] > 0 else "left", "down" if amount[1] > 0 else "up")
        return "moved " + " and ".join(f"{self.spelt(abs(size))} {way}" for size, way in zip(amount, ways) if size)


def warped(pictures: Tensor, warps: Sequence[tuple[Warp, Tensor]]) -> Tensor:
    """Apply the warps in order. Each comes with its amounts, shaped (count, numbers)."""
    height, width = pictures.shape[2:]
    right = (torch.arange(width).to(pictures) - (width - 1) / 2).expand(len(pictures), 1, -1)
    down = (torch.arange(height).to(pictures) - (height - 1) / 2)[:, None].expand(len(pictures), -1, 1)
    for warp, amounts in reversed(warps):
        right, down = warp.undo(right, down, amounts.T[..., None, None])
    grid = torch.stack(torch.broadcast_tensors(right * (2 / width), down * (2 / height)), 3)
    return F.grid_sample(pictures, grid, mode="bilinear", padding_mode="zeros", align_corners=False)
