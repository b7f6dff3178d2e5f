"""A geometry says how the default attack moves within one kind of ball."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.spaces import Ball
from jostle.spaces.l2 import L2Ball, unit
from jostle.spaces.linf import LinfBall


class Geometry:
    """These moves suit any norm. A subclass can do better for its own."""

    def direction_of(self, region: Ball, points: Tensor) -> Tensor:
        """Return the direction in which points lie, in a form that means the same around another input."""
        return region.in_radii(points - region.clean)

    def extreme(self, region: Ball, direction: Tensor) -> Tensor:
        """Return the goal with which `turn` goes as far as it can in a direction."""
        return direction

    def turn(self, region: Ball, points: Tensor, goal: Tensor, window: Tensor, share: Tensor) -> Tensor:
        """Move points toward the offset `goal`, in radii, by about `share` of the ball, which `window` covers."""
        step = region.steepest(goal * window) * spread_over(share, points).to(points.dtype).sqrt()
        return region.pull_in(torch.where(spread_over(share >= 1, points), region.clean, points) + step)


class _Box(Geometry):
    def direction_of(self, region: Ball, points: Tensor) -> Tensor:
        return points - region.middle

    def extreme(self, region: Ball, direction: Tensor) -> Tensor:
        return direction.sign()

    def turn(self, region: Ball, points: Tensor, goal: Tensor, window: Tensor, share: Tensor) -> Tensor:
        """Only the values in the window change. If they are at the goal already, they go to the opposite corner."""
        corner = torch.addcmul(region.clean, goal, region.radius).clamp_(region.low, region.high)
        moved = (corner - points).abs_().mul_(window).amax(tuple(range(1, points.ndim)), keepdim=True)
        corner = torch.addcmul(region.clean, goal, region.radius * moved.sign_().mul_(2).sub_(1))
        return region.pull_in(torch.lerp(points, corner, window))


class _Sphere(Geometry):
    def turn(self, region: Ball, points: Tensor, goal: Tensor, window: Tensor, share: Tensor) -> Tensor:
        """Turn along the sphere, by an angle that grows with the share. A full share goes all the way."""
        here, share = self.direction_of(region, points), spread_over(share, points).to(points.dtype)
        blocked = ((points <= region.low) & (goal < 0)) | ((points >= region.high) & (goal > 0))
        free = goal * ~blocked
        across = free - here * spread_over((free * here).flatten(1).sum(1), here)
        turned = torch.lerp(here + unit(across) * share.sqrt(), unit(goal), (share >= 1).to(here.dtype))
        offset = turned * region.radius
        for _ in range(2):  # Use the whole radius again, after the bounds have cut the offset.
            offset = region.cut(offset)
            offset = offset / spread_over(region.length(offset).clamp(min=1e-12), offset)
        return region.clean + offset


def geometry_of(region: Ball) -> Geometry:
    if isinstance(region, LinfBall):
        return _Box()
    return _Sphere() if isinstance(region, L2Ball) else Geometry()
