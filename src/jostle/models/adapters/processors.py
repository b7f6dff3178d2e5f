"""Split a transformers image processor into its resize and crop, and what it then does to each pixel."""

from dataclasses import dataclass
from typing import Any

from PIL import Image
from torch import Tensor

from jostle.errors import InputError

_PROBE_SIZE = (256, 256)
_PROBE_COLOUR = (200, 120, 40)  # Its channels differ, so each can be found again.


@dataclass(frozen=True)
class SplitProcessor:
    """After resizing, the processor gives `(pixels[channel_order] - mean) / std`, for pixels in [0, 1]."""

    processor: Any
    mean: Tensor
    std: Tensor
    channel_order: list[int]

    def resize(self, image: Image.Image) -> Image.Image:
        """Return the picture that the model sees, in its true colours."""
        values = _processed(self.processor, image)
        levels = ((values * self.std + self.mean) * 255).round().clamp(0, 255).byte()
        pixels = levels.clone()
        pixels[..., self.channel_order] = levels
        return Image.fromarray(pixels.squeeze(2).contiguous().numpy())


def split_processor(processor: Any, channels: int, name: str) -> SplitProcessor:
    """Black and white images reveal the scaling. A coloured one checks it, and reveals the order of the channels."""
    advice = "Wrap the model in a module that takes pixels in [0, 1], and name that as file.py:name."
    if channels not in (1, 3):
        raise InputError(f"{name} takes {channels} channels, and image files have 1 or 3. {advice}")
    colour = _PROBE_COLOUR[:channels]
    black, white, coloured = (_flat_value(processor, flat) for flat in ((0,) * channels, (255,) * channels, colour))
    if len(black) != channels:
        raise InputError(
            f"The processor of {name} gives {len(black)} channels, and its model takes {channels}. {advice}"
        )
    std = 1 / (white - black)
    mean = -black * std
    levels = ((coloured * std + mean) * 255).round().tolist()
    if sorted(levels) != sorted(colour):
        raise InputError(f"The processor of {name} does more to a pixel than scale and reorder its channels. {advice}")
    return SplitProcessor(processor, mean, std, channel_order=[colour.index(level) for level in levels])


def _flat_value(processor: Any, colour: tuple[int, ...]) -> Tensor:
    values = _processed(processor, Image.new("L" if len(colour) == 1 else "RGB", _PROBE_SIZE, colour))
    return values[values.shape[0] // 2, values.shape[1] // 2]  # The edges may be padding.


def _processed(processor: Any, image: Image.Image) -> Tensor:
    """Return the processor's output, with its channels last."""
    values: Tensor = processor(image, return_tensors="pt")["pixel_values"][0]
    return values.permute(1, 2, 0)
