"""Changes of light and colour, with the meanings of torchvision's `ColorJitter`."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.domains.pictures.transforms.transform import Filter, Size, Transform
from jostle.errors import InputError

_GREY = 0.2989, 0.587, 0.114  # Red, green and blue add so much to the brightness.


class _Blend(Filter):
    """The picture's distance from a duller one is multiplied by one plus the amount."""

    method, expected = "either way, as in ColorJitter", "the largest share by which it may change"
    largest = 1.0

    @abstractmethod
    def _dull(self, pictures: Tensor) -> Tensor: ...

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        return pictures + spread_over(amounts, pictures) * (pictures - self._dull(pictures))

    def in_words(self, amount: list[float]) -> str:
        return f"{self.spelt(abs(amount[0]))} {'more' if amount[0] > 0 else 'less'} {self.noun}"


class _InColour(Filter):
    @classmethod
    def limited_to(cls, limit: Any, size: Size) -> Transform:
        if size.channels != 3:
            raise InputError(f"{cls.name} is for colour pictures, and these are grey. Leave it out.")
        return super().limited_to(limit, size)


class Brightness(_Blend):
    name = noun = "brightness"
    usual = 0.4

    def _dull(self, pictures: Tensor) -> Tensor:
        return pictures.new_zeros(())


class Contrast(_Blend):
    name = noun = "contrast"
    usual = 0.4

    def _dull(self, pictures: Tensor) -> Tensor:
        return _grey(pictures).mean((1, 2, 3), keepdim=True)


class ColourSaturation(_Blend, _InColour):
    name = noun = "saturation"
    usual = 0.4

    def _dull(self, pictures: Tensor) -> Tensor:
        return _grey(pictures)


class Hue(_InColour):
    """An amount is a share of a full turn round the colour wheel."""

    name = noun = "hue"
    method, expected = "either way, as in ColorJitter", "the largest share of the colour wheel"
    largest, usual = 0.5, 0.05

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        value, strongest = pictures.max(1, keepdim=True)
        chroma = value - pictures.amin(1, keepdim=True)
        following, preceding = (pictures.gather(1, (strongest + turn) % 3) for turn in (1, 2))
        # The hue is counted in sixths of the wheel, on which red lies at 0, green at 2 and blue at 4.
        hue = 2 * strongest + (following - preceding) / chroma.clamp(min=1e-12) + 6 * spread_over(amounts, value)
        sixths = (hue + pictures.new_tensor([5, 3, 1])[:, None, None]) % 6
        return value - chroma * torch.minimum(sixths, 4 - sixths).clamp(0, 1)

    def in_words(self, amount: list[float]) -> str:
        return f"hue turned by {'-' if amount[0] < 0 else ''}{self.spelt(abs(amount[0]))}"


def _grey(pictures: Tensor) -> Tensor:
    if pictures.shape[1] == 1:
        return pictures
    return (pictures * pictures.new_tensor(_GREY)[:, None, None]).sum(1, keepdim=True)
