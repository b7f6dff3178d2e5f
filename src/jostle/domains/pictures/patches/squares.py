"""The arithmetic of squares in pictures. A map has one value for each pixel, in the shape (inputs, height, width)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.domains.pictures.files import as_picture


def as_planes(pictures: Tensor) -> Tensor:
    """Return a view of some pictures in the shape (inputs, channels, height, width), whatever their layout."""
    if pictures.ndim == 3:
        return pictures[:, None]
    return pictures.movedim(3, 1) if _has_channels_last(pictures) else pictures


def in_layout_of(pictures: Tensor, planes: Tensor) -> Tensor:
    """Undo `as_planes`."""
    if pictures.ndim == 3:
        return planes[:, 0]
    return planes.movedim(1, 3) if _has_channels_last(pictures) else planes


def _has_channels_last(pictures: Tensor) -> bool:
    first = as_picture(torch.empty(pictures.shape[1:], device="meta"))
    return first is not None and first.shape != pictures.shape[1:]


def square_sums(values: Tensor, side: Tensor) -> Tensor:
    """Return a map's sum over the square whose top left corner is at each pixel. Each input has its own side."""
    for _ in range(2):
        totals = F.pad(values.cumsum(2), (1, 0))
        ends = (_counting(values.shape[2], side) + side[:, None]).clamp(max=values.shape[2])
        values = (totals.gather(2, ends[:, None].expand_as(values)) - totals[..., :-1]).mT
    return values


def fitting_corners(allowed: Tensor, side: Tensor) -> Tensor:
    """Return a map that is true at the top left corners of the squares that hold only allowed pixels."""
    return square_sums(allowed.long(), side) == side.square()[:, None, None]


def largest_side(allowed: Tensor) -> Tensor:
    """Return the side of the largest square of allowed pixels in each map."""
    side = allowed.new_zeros(len(allowed), dtype=torch.long)
    for bit in reversed(range(min(allowed.shape[1:]).bit_length())):
        longer = side + 2**bit
        side = torch.where(fitting_corners(allowed, longer).flatten(1).any(1), longer, side)
    return side


def highest_pixel(values: Tensor) -> Tensor:
    """Return the row and the column of each map's highest value, in the shape (inputs, 2)."""
    position, width = values.flatten(1).argmax(1), values.shape[2]
    return torch.stack([position // width, position % width], 1)


def rectangles(corner: Tensor, size: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return maps that are true in one rectangle each. `size` holds a side, or a height and a width, for each."""
    end = corner + size.view(len(size), -1)
    rows, columns = (
        (_counting(length, size) >= corner[:, axis, None]) & (_counting(length, size) < end[:, axis, None])
        for axis, length in enumerate(shape[-2:])
    )
    return rows[:, :, None] & columns[:, None]


def changed_rectangles(points: Tensor, clean: Tensor) -> Tensor:
    """Return the top, left, height and width of the rectangle that just holds each change, or zeros for no change."""
    changed = as_planes(points != clean).any(1)
    starts, lengths = [], []
    for lines in (changed.any(2).long(), changed.any(1).long()):
        starts.append(lines.argmax(1))
        lengths.append((lines.shape[1] - lines.flip(1).argmax(1) - starts[-1]) * lines.amax(1))
    return torch.stack([*starts, *lengths], 1)


def shifted(planes: Tensor, offset: Tensor) -> Tensor:
    """Move each picture down and to the right by its own offset. What leaves at one edge comes back at the other."""
    height, width = planes.shape[2:]
    rows = (_counting(height, offset) - offset[:, :1]) % height
    columns = (_counting(width, offset) - offset[:, 1:]) % width
    sources = (rows[:, :, None] * width + columns[:, None]).flatten(1)
    return planes.flatten(2).gather(2, sources[:, None].expand(-1, planes.shape[1], -1)).view(planes.shape)


def _counting(length: int, beside: Tensor) -> Tensor:
    return torch.arange(length, device=beside.device)
