"""Resize and crop a picture, pixel for pixel as torchvision and timm do."""

from dataclasses import dataclass

from PIL import Image

from jostle.errors import InputError

INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
MOST_PIXELS = 80_000_000


@dataclass(frozen=True)
class Resize:
    size: tuple[int, ...] = ()  # This is the length of the shorter side, or the height and the width.
    crop: tuple[int, ...] = ()  # The centre that is kept has this height and width.
    interpolation: str = "bilinear"

    def __call__(self, image: Image.Image) -> Image.Image:
        if self.size:
            height, width = self._resized_shape(image)
            if height * width > MOST_PIXELS:
                raise InputError(f"It would be {width} by {height} pixels, past the limit of {MOST_PIXELS:,}.")
            image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        if not self.crop:
            return image
        height, width = self.crop
        if height > image.height or width > image.width:
            raise InputError(f"At {image.width} by {image.height} pixels it is smaller than the crop. Raise --resize.")
        top, left = round((image.height - height) / 2), round((image.width - width) / 2)
        return image.crop((left, top, left + width, top + height))

    def _resized_shape(self, image: Image.Image) -> tuple[int, ...]:
        if len(self.size) == 2:
            return self.size
        return tuple(self.size[0] * side // min(image.size) for side in (image.height, image.width))

    def __str__(self) -> str:
        size, crop = (" by ".join(map(str, reversed(sides))) for sides in (self.size, self.crop))
        steps = []
        if size:
            side = " on the shorter side" if len(self.size) == 1 else ""
            steps.append(f"resized to {size}{side} ({self.interpolation})")
        if crop:
            steps.append(f"cropped to the central {crop}")
        return " and ".join(steps)
