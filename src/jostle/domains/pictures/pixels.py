"""Bring an opened image to 8 bits for each channel, or say why its values have no such reading."""

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

_DEEP_GREY_MODES = ("I", "I;16", "I;16B", "I;16L", "I;16N")
_GREY_MODES = ("1", "L", "LA", *_DEEP_GREY_MODES)
_COLOUR_MODES = ("P", "PA", "RGB", "RGBA", "RGBX", "CMYK", "YCbCr")
_UNSIGNED, _SIGNED = 1, 2  # TIFF's sample formats
_WHITE_IS_ZERO = 0  # This is one of TIFF's photometric interpretations.
AS_ARRAYS = "Save the values as the model takes them in an .npy file, or scale the images to 8 bits."


class UnreadablePixels(Exception):
    """The message follows the file's name, and says what to do."""


def check_readable(image: Image.Image) -> None:
    """Refuse an image whose header shows that it has no reading in 8 bits."""
    if image.mode == "F":
        kind = "floating-point"
    elif _SIGNED in _tiff_tag(image, SAMPLEFORMAT, _UNSIGNED):
        kind = "signed"
    elif _bits(image) > 16:
        kind = f"{_bits(image)}-bit"
    elif image.mode in _GREY_MODES + _COLOUR_MODES:
        return
    else:
        raise UnreadablePixels(f"has {image.mode} pixels, which jostle does not read. Convert it to RGB.")
    raise UnreadablePixels(f"has {kind} pixels, and does not say which values are black and white. {AS_ARRAYS}")


def is_grey(image: Image.Image) -> bool:
    return image.mode in _GREY_MODES


def has_16_bits(image: Image.Image) -> bool:
    """Ask before the pixels are loaded."""
    return _bits(image) == 16


def to_8_bits(opened: Image.Image, mode: str) -> Image.Image:
    """Upright and without alpha, in `mode`: "L" or "RGB"."""
    white = 2 ** _bits(opened) - 1
    image = ImageOps.exif_transpose(opened) or opened
    if image.mode in _DEEP_GREY_MODES:  # Pillow would clip these, not scale them
        values = np.asarray(image, dtype=np.float32) / white
        if _WHITE_IS_ZERO in _tiff_tag(opened, PHOTOMETRIC_INTERPRETATION, 1):
            values = 1 - values
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    if image.mode in ("P", "PA", "LA", "RGBA"):
        image = image.convert("RGBA")
        _check_visible_without_alpha(image)
    return image.convert(mode)


def _check_visible_without_alpha(image: Image.Image) -> None:
    *colours_vary, alpha_varies = (least != most for least, most in (band.getextrema() for band in image.split()))
    if alpha_varies and not any(colours_vary):
        raise UnreadablePixels(
            "is drawn in its alpha channel alone, and is blank without it. Put it on the background that the model "
            "was trained with."
        )


def _bits(image: Image.Image) -> int:
    """Return the bits for each channel in the file. The mode does not tell, since Pillow opens 16-bit colour as RGB."""
    if image.format == "TIFF":
        return max(_tiff_tag(image, BITSPERSAMPLE, 1))
    if image.mode in _DEEP_GREY_MODES:
        return 16
    decoder_arguments = [tile[3] for tile in getattr(image, "tile", ())]
    if image.format == "PNG" and any(";16" in str(raw_mode) for raw_mode in decoder_arguments):
        return 16
    if image.format == "PPM" and any(arguments[-1] == 2**16 - 1 for arguments in decoder_arguments):
        return 16
    return 8


def _tiff_tag(image: Image.Image, tag: int, default: int) -> tuple[int, ...]:
    value = getattr(image, "tag_v2", {}).get(tag, default)
    return value if isinstance(value, tuple) else (value,)
