"""What a camera and its file do to a picture: blur, noise and compression."""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from jostle.arrays import spread_over
from jostle.domains.pictures.transforms.transform import Filter, Size, Transform
from jostle.errors import InputError

_SIGMAS = 3  # A Gaussian kernel is cut off after so many.
_USUAL_SIDE = 224


class Blur(Filter):
    name, noun, method = "blur", "blur", "a Gaussian cut off at three sigmas, with the edges mirrored"
    expected = "the largest sigma in pixels"
    largest, usual = 0.1, 1.5 / _USUAL_SIDE  # These two are shares of the shorter side.

    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> Transform:
        return cls(((0.0, cls._number(limit, (min(size.height, size.width) - 1) / _SIGMAS)),))

    @classmethod
    def unlimited(cls, size: Size) -> Transform:
        return cls.limited_to(cls.largest * min(size.height, size.width), size)

    @property
    def mild(self) -> float:
        """On a small picture, a sigma under half a pixel would change next to nothing."""
        return min(self.limit, max(0.5, self.limit * self.usual / self.largest))

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        return torch.stack([_blurred(picture, sigma) for picture, sigma in zip(pictures, amounts[:, 0])])

    def spelt(self, size: float) -> str:
        return f"{size:.3g} px"

    def in_words(self, amount: list[float]) -> str:
        return f"blurred with a sigma of {self.spelt(amount[0])}"


def _blurred(picture: Tensor, sigma: Tensor) -> Tensor:
    channels, height, width = picture.shape
    reach = min(math.ceil(_SIGMAS * sigma.item()), height - 1, width - 1)
    weights = (-((torch.arange(-reach, reach + 1).to(picture) / sigma.clamp(min=1e-3)) ** 2) / 2).softmax(0)
    padded = F.pad(picture, [reach] * 4, mode="reflect")
    across = F.conv2d(padded, weights.expand(channels, 1, 1, -1), groups=channels)
    return F.conv2d(across, weights[:, None].expand(channels, 1, -1, 1), groups=channels)


class Noise(Filter):
    name, noun = "noise", "noise"
    method = "the standard deviation of one Gaussian draw, which is the same for every picture"
    expected = "the largest standard deviation, as a share of the range from black to white"
    largest, usual = 0.5, 0.05

    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> Transform:
        return cls(((0.0, cls._number(limit, cls.largest)),))

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        return pictures + spread_over(amounts, pictures) * _draw(tuple(pictures.shape[1:])).to(pictures)

    def in_words(self, amount: list[float]) -> str:
        return f"noise of {self.spelt(amount[0])} added"


@lru_cache(maxsize=1)
def _draw(shape: tuple[int, ...]) -> Tensor:
    """numpy promises that this generator never changes, so a stored example can always be made again."""
    return torch.from_numpy(np.random.RandomState(0).standard_normal(shape)).float()


class Jpeg(Filter):
    """An amount is what the quality lacks of 100, so that 0 can mean no compression."""

    name, noun, method, expected = (
        "jpeg",
        "JPEG compression",
        "by Pillow, with its default settings",
        "the lowest quality",
    )
    largest, usual, step = 99.0, 70.0, 1.0

    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> Transform:
        if (quality := cls._number(limit, cls.largest)) % 1:
            raise InputError(f"jpeg is {limit!r}. Pass the lowest quality, as a whole number from 1 to 99.")
        return cls(((0.0, 100 - quality),))

    @classmethod
    def unlimited(cls, size: Size) -> Transform:
        return cls.limited_to(1, size)

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        pixels = (pictures.detach() * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        qualities = self.reported(amounts).tolist()
        compressed = np.stack([_through_jpeg(one, round(quality)) for one, quality in zip(pixels, qualities)])
        # Gradients pass straight through, for the transforms that come before.
        return pictures - pictures.detach() + torch.from_numpy(compressed).permute(0, 3, 1, 2).to(pictures) / 255

    def spelt(self, size: float) -> str:
        return f"quality {100 - size:.0f}" if size else "none"

    def reach(self) -> str:
        return f"JPEG down to {self.spelt(self.limit)}"

    def in_words(self, amount: list[float]) -> str:
        return f"saved as JPEG at {self.spelt(amount[0])}"

    def reported(self, amounts: Tensor) -> Tensor:
        return 100 - amounts[:, 0]

    def from_reported(self, reported: Tensor) -> Tensor:
        return 100 - reported[:, None]


def _through_jpeg(pixels: Any, quality: int) -> Any:
    file = io.BytesIO()
    Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels).save(file, "JPEG", quality=quality)
    return np.array(Image.open(file)).reshape(pixels.shape)
