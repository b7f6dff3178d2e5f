"""A patch as the searches hold it, and the ways in which they make one from another."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import State
from jostle.domains.pictures.patches.space import PatchBox
from jostle.domains.pictures.patches.squares import as_planes, in_layout_of, rectangles, shifted
from jostle.streams import Streams


@dataclass
class Patch(State):
    """Each input has a sheet as large as the picture, of which only the square at `place` shows.

    So the square can slide, grow and shrink, and what it showed before stays where it was.
    """

    sheet: Tensor  # Its shape is (inputs, channels, height, width), with 0 for the lower bound and 1 for the upper.
    place: Tensor
    margin: Tensor  # This is minus infinity until the model has been asked.

    @staticmethod
    def untried(sheet: Tensor, place: Tensor) -> "Patch":
        return Patch(sheet, place, sheet.new_full((len(sheet),), -math.inf))

    @staticmethod
    def in_points(points: Tensor, box: PatchBox) -> "Patch":
        return Patch.untried(as_sheet(points, box), box.place_of(points))

    @staticmethod
    def striped(box: PatchBox, random: Streams) -> "Patch":
        """Return stripes in two full colours at a random place. The widest stripes are a plain square."""
        channels, height, width = as_planes(box.clean).shape[1:]
        ink, paper = random.uniform(2, channels, 1, 1).round().to(box.clean).unbind(1)
        down, across, coarseness, phase = random.uniform(4, 1, 1).unbind(1)
        rows, columns = (torch.arange(length, device=down.device) for length in (height, width))
        along = (2 * down - 1) * rows[:, None] + (2 * across - 1) * columns
        waves = (math.pi * (along / box.side[:, None, None] ** coarseness + 2 * phase)).sin()
        return Patch.untried(torch.where(waves[:, None] > 0, ink, paper), box.random_place(random))

    def points(self, box: PatchBox) -> Tensor:
        return box.pasted(torch.lerp(box.low, box.high, in_layout_of(box.clean, self.sheet)), self.place)

    def moved_to(self, place: Tensor) -> "Patch":
        return Patch.untried(shifted(self.sheet, place - self.place), place)

    def flipped(self, corner: Tensor, size: Tensor, channels: Tensor) -> "Patch":
        """Fill some channels of a rectangle with the bound that is farther from the value at its corner.

        The corner is counted from that of the square.
        """
        corner = self.place + corner
        old = self.sheet[torch.arange(len(corner), device=corner.device), :, corner[:, 0], corner[:, 1]]
        chosen = rectangles(corner, size, self.sheet.shape)[:, None] & channels[:, :, None, None]
        return Patch.untried(torch.where(chosen, (old < 0.5).to(old)[:, :, None, None], self.sheet), self.place)

    def take(self, other: "Patch", chosen: Tensor) -> None:
        """Replace the patches of the chosen inputs."""
        self.sheet = torch.where(spread_over(chosen, self.sheet), other.sheet, self.sheet)
        self.place = torch.where(chosen[:, None], other.place, self.place)
        self.margin = torch.where(chosen, other.margin.to(self.margin), self.margin)


def as_sheet(points: Tensor, box: PatchBox) -> Tensor:
    return as_planes(((points - box.low) / (box.high - box.low)).nan_to_num(0, 0, 0)).contiguous()
