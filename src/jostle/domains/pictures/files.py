"""Image files: one folder for each class, or a CSV that lists files and labels."""

import io
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, PngImagePlugin
from torch import Tensor

from jostle.data.delimited import Sheet, plain, read_sheet
from jostle.data.source import Source
from jostle.domains.pictures.pixels import AS_ARRAYS, UnreadablePixels, check_readable, has_16_bits, is_grey, to_8_bits
from jostle.errors import InputError
from jostle.fingerprint import Fingerprint
from jostle.models.card import Card
from jostle.models.resizing import MOST_PIXELS

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LISTING = "labels.csv"
_FINAL = "jostle-preprocessed"  # This PNG text key says that the pixels are as the model takes them.
LABEL_COLUMNS = ("label", "class", "y", "target", "category", "synset")
_RUN_MARKS, _RUN_EXAMPLES = {"run.json", ".jostle.lock"}, "examples"
_WHITE_OF_12_BITS, _WHITE_OF_14_BITS = 16, 64  # They get these 8-bit levels when they are read as 16 bits.
_FAR_DARKER = 2  # The darkest of the other files is so many times as bright as the brightest dark one.
_MOST_NAMED = 5

Content = Path | bytes | Image.Image


@dataclass(frozen=True)
class HeldImage:
    """This stands for an image that a program holds, and fetches it when it is needed."""

    name: str
    content: Callable[[], Content]

    def __str__(self) -> str:
        return self.name


ImageFile = Path | HeldImage


def _is_image(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES and not Path(name).name.startswith(".")


def lists_images(sheet: Sheet) -> bool:
    """Return true for a list of files. A table with more columns may have an id that happens to name pictures."""
    may_hold_ids = sheet.path.name.lower() == _LISTING or len(sheet.header) == 2
    return _column_of_names(sheet) is not None or (may_hold_ids and _column_of_ids(sheet) is not None)


def _column_of_names(sheet: Sheet) -> int | None:
    return next((n for n in range(len(sheet.header)) if all(_is_image(row[n]) for row in sheet.rows)), None)


def _column_of_ids(sheet: Sheet, label: str | None = None) -> int | None:
    """Return the column in which most cells are an image's name without its suffix."""
    files, labels = _FilesById(sheet.path.parent), [plain(label)] if label else LABEL_COLUMNS
    # Repeats count once, since labels such as 0 and 1 may also be the names of files.
    found = {
        column: sum(bool(files.named(cell)) for cell in {row[column] for row in sheet.rows})
        for column, name in enumerate(sheet.header)
        if plain(name) not in labels
    }
    most = max(found.values(), default=0)
    best = [column for column, count in found.items() if count == most]
    if most <= len(sheet.rows) / 2:
        return None
    if len(best) > 1:
        raise InputError(
            f"In {sheet.path}, the columns {[sheet.header[column] for column in best]} could each name the images. "
            "Add the suffix to the file names, or say which column holds the labels, with --label."
        )
    return best[0]


class _FilesById:
    """This finds the image files under a folder by their paths without the suffix."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[str, dict[str, list[str]]] = {}

    def named(self, cell: str) -> list[str]:
        if _is_image(cell):
            return [cell]
        folder, slash, stem = cell.replace("\\", "/").rpartition("/")
        if folder not in self._folders:
            by_stem = self._folders[folder] = {}
            with suppress(OSError, ValueError):  # A cell of another column names no folder.
                for name in filter(_is_image, sorted(os.listdir(self._root / folder))):
                    by_stem.setdefault(Path(name).stem, []).append(name)
        return [folder + slash + name for name in self._folders[folder].get(stem, [])]


def _file_names(sheet: Sheet, column: int) -> list[str]:
    files, names = _FilesById(sheet.path.parent), []
    for row, line in zip(sheet.rows, sheet.lines):
        found = files.named(row[column])
        if len(found) != 1:
            seen = " and ".join(found) or "no image file"
            raise InputError(f"{sheet.path}, line {line}: {row[column]!r} fits {seen}. Give the file's whole name.")
        names.append(found[0].replace("\\", "/"))
    return names


def open_folder(folder: Path, card: Card, label: str | None) -> Source:
    listing = next((file for file in sorted(folder.iterdir()) if file.name.lower() == _LISTING), None)
    if listing is not None:
        return open_listed(read_sheet(listing), card, label)
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        # A run folder may also be the data's folder, or a class's, so only the images that the run wrote are left out.
        if _RUN_MARKS.intersection(names) and _RUN_EXAMPLES in folders:
            folders.remove(_RUN_EXAMPLES)
        files += [Path(parent, name).relative_to(folder) for name in names if _is_image(name)]
    files.sort()
    if not files:
        raise InputError(f"{folder} holds no image files. Give it one folder for each class, or a labels.csv.")
    loose = [file for file in files if len(file.parts) == 1]
    if 0 < len(loose) < len(files):
        raise InputError(f"{folder / loose[0]} is in no class's folder, so it has no label. Move it into one, or out.")
    return _source(folder, [file.as_posix() for file in files], None if loose else [f.parts[0] for f in files], card)


def open_listed(sheet: Sheet, card: Card, label: str | None) -> Source:
    files = _column_of_names(sheet)
    if files is None:
        files = _column_of_ids(sheet, label)
    if files is None:
        raise InputError(
            f"{sheet.path} has no column that names the image files beside it, with or without their suffixes."
        )
    if _FilesById(sheet.path.parent).named(sheet.header[files]):
        raise InputError(f"{sheet.path} has no header. Add a first line such as: file,label")
    others = {plain(name): n for n, name in enumerate(sheet.header) if n != files}
    wanted = [plain(label)] if label else [*LABEL_COLUMNS, *(others if len(others) == 1 else ())]
    column = next((others[name] for name in wanted if name in others), None)
    if column is None:
        raise InputError(f"{sheet.path} has the columns {sheet.header}. Say which holds the labels, with --label.")
    return _source(sheet.path.parent, _file_names(sheet, files), [row[column] for row in sheet.rows], card)


def _content(file: ImageFile) -> Content:
    return file if isinstance(file, Path) else file.content()


def _open(content: Content) -> AbstractContextManager[Image.Image]:
    if isinstance(content, Image.Image):
        return nullcontext(content)  # It is the caller's to close.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        return Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=_FORMATS)


def _as_bytes(file: ImageFile) -> bytes:
    """Return bytes that differ if the picture does."""
    content = _content(file)
    if isinstance(content, Image.Image):
        return read_image(file, "RGB").numpy().tobytes() + repr(content.size).encode()
    return content if isinstance(content, bytes) else content.read_bytes()


@contextmanager
def _opened(path: ImageFile) -> Iterator[Image.Image]:
    try:
        with _open(_content(path)) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError(f"it has {image.width} by {image.height} pixels")
            check_readable(image)
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is past the limit of {MOST_PIXELS:,} pixels: {error}. Shrink it.") from None
    except UnreadablePixels as error:
        raise InputError(f"{path} {error}") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{path} cannot be read as an image: {error}. Replace or remove it.") from error


def _source(root: Path, names: list[str], labels: list[str] | None, card: Card) -> Source:
    return image_source(names, root.joinpath, labels, card)


def image_source(names: list[str], file_of: Callable[[str], ImageFile], labels: list[str] | None, card: Card) -> Source:
    """Every header is read now, so that a bad file stops the run before it starts. Pixels wait for their shard."""
    grey, deep_files = True, []
    for name in names:
        with _opened(file_of(name)) as image:
            grey &= is_grey(image)
            if has_16_bits(image):
                deep_files.append(file_of(name))
    note = _check_16_bits_are_used(deep_files)
    if card.shape is not None and len(card.shape) == 3:
        grey = 1 in (card.shape[0], card.shape[-1])
    mode = "L" if grey else "RGB"
    first = read_image(file_of(names[0]), mode, card.resize).shape

    def read(start: int, stop: int) -> Tensor:
        images = [read_image(file_of(name), mode, card.resize) for name in names[start:stop]]
        for name, pixels in zip(names[start:stop], images):
            if pixels.shape != first:
                raise InputError(
                    f"{name} is {pixels.shape[2]} by {pixels.shape[1]} pixels and {names[0]} is {first[2]} by "
                    f"{first[1]}. Bring the images to one size with --preprocess, or with --resize and --crop."
                )
        return torch.stack(images) / 255

    def identity(taken: list[str]) -> str:
        fingerprint = Fingerprint(taken)
        for name in taken:
            fingerprint.add(_as_bytes(file_of(name)))
        return str(fingerprint)

    return Source(len(names), read, labels, levels=256, identity=identity, names=names, note=note)


def _check_16_bits_are_used(files: list[ImageFile]) -> str:
    """Refuse files that seem to store 10, 12 or 14 bits in 16, as cameras and scanners do without saying so.

    Return a note that names the files which may do so, but may as well be dark pictures.
    """
    extremes = {file: read_image(file, "RGB").aminmax() for file in files}
    if files and not any(most > _WHITE_OF_14_BITS for _, most in extremes.values()):
        raise InputError(
            f"The 16-bit images, such as {files[0]}, use at most a quarter of their range, so they would be nearly "
            f"black. They may hold 12 or 14 bits. {AS_ARRAYS}"
        )
    # A blank frame shows nothing of its depth.
    peaks = {file: int(most) for file, (least, most) in extremes.items() if least < most}
    if odd := _far_darker(peaks, _WHITE_OF_12_BITS):
        raise InputError(
            f"These 16-bit images use at most a sixteenth of their range, unlike the rest: {_some_of(odd)}. They may "
            f"hold 12 bits or fewer, and would be nearly black. {AS_ARRAYS}"
        )
    doubtful = [file for file, peak in peaks.items() if peak <= _WHITE_OF_12_BITS]
    doubtful = doubtful or _far_darker(peaks, _WHITE_OF_14_BITS)
    if not doubtful:
        return ""
    return f"These dark images were read as 16 bits, which is wrong if they hold 12 or 14: {_some_of(doubtful)}."


def _far_darker(peaks: dict[ImageFile, int], white: int) -> list[ImageFile]:
    """Return the files that stay under `white`, if a clear gap parts them from all the others."""
    dark = {file: peak for file, peak in peaks.items() if peak <= white}
    rest = [peak for peak in peaks.values() if peak > white]
    return list(dark) if dark and rest and min(rest) >= _FAR_DARKER * max(dark.values()) else []


def _some_of(files: list[ImageFile]) -> str:
    names = [f"{file.parent.name}/{file.name}" if isinstance(file, Path) else file.name for file in files]
    named = ", ".join(names[:_MOST_NAMED])
    return named if len(files) <= _MOST_NAMED else f"{named} and {len(files) - _MOST_NAMED} more"


def read_image(path: ImageFile, mode: str, resize: Callable[[Any], Any] | None = None) -> Tensor:
    """Return a picture as uint8, with its channels first."""
    with _opened(path) as opened:
        image = to_8_bits(opened, mode)
    if resize is not None and _FINAL not in opened.info:
        try:
            image = resize(image)
        except InputError as error:
            raise InputError(f"{path} cannot be used. {error}") from None
    return torch.from_numpy(np.array(image)).view(image.height, image.width, -1).permute(2, 0, 1)


def as_png(pixels: Tensor) -> bytes:
    """`pixels` are uint8, channels first."""
    file, text = io.BytesIO(), PngImagePlugin.PngInfo()
    text.add_text(_FINAL, "1")
    Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).contiguous().numpy()).save(file, "PNG", pnginfo=text)
    return file.getvalue()


def as_picture(values: Tensor) -> Tensor | None:
    """Return one input with its channels first, if it has the shape of a picture."""
    if values.ndim == 2 and min(values.shape) > 4:
        return values[None]
    if values.ndim == 3 and values.shape[0] in (1, 3) and min(values.shape[1:]) > 1:
        return values
    return values.permute(2, 0, 1) if values.ndim == 3 and values.shape[2] in (1, 3) and len(values) > 4 else None


def is_picture(shape: Sequence[int]) -> bool:
    return as_picture(torch.empty(tuple(shape), device="meta")) is not None
