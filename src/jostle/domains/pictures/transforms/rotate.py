"""Turn a picture about its centre."""

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.domains.pictures.transforms.transform import Transform


class Rotate(Transform):
    """A positive amount turns the picture anticlockwise, as Pillow and torchvision do."""

    name, noun, unit = "rotate", "rotation", "°"
    largest, usual = 180.0, 15.0
    method = "either way about the centre, bilinear, filled with black"

    def apply(self, pictures: Tensor, amounts: Tensor) -> Tensor:
        height, width = pictures.shape[2:]
        cos, sin, zero = amounts.deg2rad().cos(), amounts.deg2rad().sin(), torch.zeros_like(amounts)
        # The grid runs from -1 to 1 along both sides, so the ratio of the sides keeps the turn from shearing.
        matrices = torch.stack([cos, -sin * height / width, zero, sin * width / height, cos, zero], 1).view(-1, 2, 3)
        grid = F.affine_grid(matrices, list(pictures.shape), align_corners=False)
        return F.grid_sample(pictures, grid, mode="bilinear", padding_mode="zeros", align_corners=False)

    def in_words(self, amount: float) -> str:
        return f"turned {abs(amount):.3g}° {'anticlockwise' if amount > 0 else 'clockwise'}"
