"""Read `threat={"patch": …}`, and refuse what does not go with it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from jostle.domains.pictures.files import as_picture
from jostle.domains.pictures.patches.threat import PATCH, PatchThreat, most_sides
from jostle.domains.pictures.patches.wording import pixels
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError
from jostle.problem.options import Options
from jostle.problem.problem import Problem
from jostle.problem.wording import SearchedThreat
from jostle.threats import BallThreat

_SLACK = 1e-6  # This keeps a share that is exactly a square from rounding down to the next.
_FORMS = "Pass its side as a whole number of pixels, such as 5, or its share of the area, such as '2%' or 0.02."


def asks_for_a_patch(threat: Any) -> bool:
    kinds = threat if isinstance(threat, Mapping) else [threat]
    return any(isinstance(kind, str) and kind.lower() == PATCH for kind in kinds)


def refuse_what_a_patch_excludes(options: Options) -> None:
    asked = options.threat
    if isinstance(asked.threat, Mapping) and len(asked.threat) > 1:
        raise InputError(
            f"threat has {' and '.join(map(str, asked.threat))}, but a patch does not combine with other kinds. "
            "Evaluate it in a run of its own."
        )
    if asked.radii[0] is not None or asked.norm != "linf":
        given = "norm" if asked.radii[0] is None else "eps"
        raise InputError(
            f"{given} is for a norm ball, and a patch may have any content. Leave it out, and give the patch's size "
            "as in threat={'patch': 5}."
        )


def with_a_patch(problem: Problem, asked: Any) -> Problem:
    """Put a patch in place of the problem's ball, from which it takes the bounds, the mask and the grid."""
    ball, example = problem.threats[0], problem.source.read(0, 1)
    assert isinstance(ball, BallThreat)
    shape = tuple(example.shape[1:])
    if (picture := as_picture(torch.empty(shape, device="meta"))) is None:
        raise InputError(f"A patch is for pictures, and these inputs have shape {shape}. Give eps instead.")
    if not (ball.upper - ball.lower).isfinite().all():
        raise InputError("A patch may have any value within the bounds. Pass finite bounds=.")
    height, width = picture.shape[1:]
    side = None if isinstance(asked, str) else _side(next(iter(asked.values())), height, width)
    eps = torch.full_like(ball.eps, side or math.inf)
    threat = PatchThreat(**vars(replace(ball, norm=PATCH, eps=eps)))
    _require_room(threat, shape, side or 1)
    searched = SearchedThreat(
        side=side,
        share=side and side**2 / (height * width),
        masked=not threat.movable.all(),
        bounds=[float(ball.lower.min()), float(ball.upper.max())],
    )
    return replace(
        problem,
        threats=(threat,),
        objective=WithinRadius() if side else Smallest(),
        radii=[side or math.inf],
        radius_names=[pixels(side) if side else "any side"],
        searched=[searched],
    )


def _side(size: Any, height: int, width: int) -> int:
    """Return the side in pixels. For a share, it is that of the largest square that covers no more."""
    number, is_a_share = _number(size)
    if not 0 < number < math.inf or (not is_a_share and number % 1):
        raise InputError(f"patch is {size!r}. {_FORMS}")
    side = int(math.sqrt(number * height * width) + _SLACK if is_a_share else number)
    if not side:
        raise InputError(f"patch is {size!r}, which is under one pixel of these {height} by {width} pictures. {_FORMS}")
    if side > min(height, width):
        raise InputError(
            f"patch is {size!r}, and a square of {pixels(side)} does not fit in these {height} by {width} pictures. "
            f"Pass a side of at most {min(height, width)}."
        )
    return side


def _number(size: Any) -> tuple[float, bool]:
    """Return the number that was given, or NaN if it is none, and whether it is a share."""
    if isinstance(size, str) and size.strip().endswith("%"):
        with suppress(ValueError):
            return float(size.strip()[:-1]) / 100, True
    if isinstance(size, Real) and not isinstance(size, bool):
        return float(size), float(size) < 1
    return math.nan, False


def _require_room(threat: PatchThreat, shape: tuple[int, ...], side: int) -> None:
    """An input with no room for the square would count as robust without having been searched."""
    for index, movable in enumerate(threat.movable.split(1)):
        if (most := int(most_sides(movable, shape))) < side:
            whose = f"the mask of input {index}" if len(threat.movable) > 1 else "the mask"
            smaller = f", or pass a side of at most {most}" if most else ""
            raise InputError(f"No square of {pixels(side)} lies wholly inside {whose}. Widen the mask{smaller}.")
