"""Read `threat=`, and put its transforms in place of a problem's ball."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.domains.pictures.files import as_picture
from jostle.domains.pictures.transforms.catalogue import TRANSFORMS, stored_transforms
from jostle.domains.pictures.transforms.own import OwnTransform
from jostle.domains.pictures.transforms.threat import TransformThreat, canvas_of
from jostle.domains.pictures.transforms.transform import Size, Transform
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError, one_of
from jostle.problem.options import Options
from jostle.problem.problem import Problem
from jostle.spaces import NORMS


def refuse_options_of_a_ball(options: Options) -> None:
    asked = options.threat
    given = {"eps": asked.radii[0] is not None, "norm": asked.norm != "linf", "mask": asked.mask is not None}
    if unused := [name for name, is_given in given.items() if is_given]:
        raise InputError(f"{unused[0]} is for a norm ball, and threat takes the place of that. Leave one of them out.")


def with_transforms(problem: Problem, asked: Any) -> Problem:
    """The problem's ball is kept only to say what values a picture may have."""
    canvas, size = canvas_of(problem.threats[0]), _size(problem.source.read(0, 1))
    span = canvas.upper - canvas.lower
    if any(len(end) > 1 for end in (span, canvas.mean, canvas.std)) or not (span.isfinite() & (span > 0)).all():
        raise InputError("A transform needs to know black and white. Pass finite bounds, the same for every input.")
    if isinstance(asked, str):
        kind = TRANSFORMS[one_of("threat", asked, TRANSFORMS)]
        transforms = {kind.name: kind.unlimited(size)}
    else:
        transforms = _transforms(asked, size)
    threat = TransformThreat(transforms, replace(canvas, eps=torch.full_like(canvas.eps, math.inf)))
    return replace(
        problem,
        threats=(threat,),
        objective=Smallest() if isinstance(asked, str) else WithinRadius(),
        radii=[threat.largest_radius(())],
        radius_names=[", ".join(transform.spelt(transform.limit) for transform in transforms.values())],
        searched=[{"transforms": stored_transforms(transforms)}],
    )


def _size(example: Tensor) -> Size:
    picture = as_picture(torch.empty(example.shape[1:], device="meta"))
    if picture is None:
        raise InputError(
            f"threat is for pictures, and these inputs have shape {tuple(example.shape[1:])}. Give eps instead."
        )
    return Size(*picture.shape)


def _transforms(asked: Any, size: Size) -> dict[str, Transform]:
    """The user's own come last, in the order given."""
    if not isinstance(asked, Mapping) or not asked:
        raise InputError(
            f"threat is {asked!r}. Pass a dict such as {{'rotate': 30}}, or one name to find its smallest amount."
        )
    own = {
        name: given for name, given in asked.items() if isinstance(given, tuple | list) and given and callable(given[0])
    }
    if taken := [name for name in own if not str(name).isidentifier() or name in TRANSFORMS or name in NORMS]:
        raise InputError(f"{taken[0]!r} cannot name a transform of your own. Choose one word that jostle does not use.")
    limits = {one_of("A key of threat", name, TRANSFORMS): limit for name, limit in asked.items() if name not in own}
    transforms = {name: kind.limited_to(limits[name], size) for name, kind in TRANSFORMS.items() if name in limits}
    return transforms | {name: OwnTransform.of(name, given) for name, given in own.items()}
