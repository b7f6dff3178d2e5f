"""Read `threat=`, and say in a report what it allowed."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from jostle.domains.pictures.files import is_picture
from jostle.domains.pictures.transform_threat import TransformThreat, canvas_of
from jostle.domains.pictures.transforms import TRANSFORMS
from jostle.domains.pictures.transforms.transform import Transform
from jostle.engine.objectives import Smallest, WithinRadius
from jostle.errors import InputError, one_of
from jostle.problem.options import Options
from jostle.problem.problem import Problem
from jostle.problem.wording import Wording


def refuse_options_of_a_ball(options: Options) -> None:
    asked = options.threat
    given = {
        "eps": asked.radii[0] is not None,
        "norm": asked.norm != "linf",
        "mask": asked.mask is not None,
        "candidates": options.candidates is not None,
    }
    if unused := [name for name, is_given in given.items() if is_given]:
        raise InputError(f"{unused[0]} is for a norm ball, and threat takes the place of that. Leave one of them out.")


def with_transforms(problem: Problem, asked: Any) -> Problem:
    """Put transforms in place of the problem's ball, which then only says what values a picture may have."""
    canvas, shape = canvas_of(problem.threats[0]), tuple(problem.source.read(0, 1).shape[1:])
    if not is_picture(shape):
        raise InputError(f"threat is for pictures, and these inputs have shape {shape}. Give eps instead.")
    ends = canvas.lower, canvas.upper, canvas.mean, canvas.std
    if (
        any(len(end) > 1 for end in ends)
        or not (canvas.upper - canvas.lower).isfinite().all()
        or (canvas.upper == canvas.lower).any()
    ):
        raise InputError(
            "A transform needs to know black and white. Pass finite bounds that are the same for every input."
        )
    limits = _limits(
        {asked: TRANSFORMS[one_of("threat", asked, TRANSFORMS)].largest} if isinstance(asked, str) else asked
    )
    threat = TransformThreat(limits, replace(canvas, eps=torch.full_like(canvas.eps, math.inf)))
    return replace(
        problem,
        threats=(threat,),
        objective=Smallest() if isinstance(asked, str) else WithinRadius(),
        radii=[threat.largest_radius(shape)],
        radius_names=[", ".join(f"{amount:g}{TRANSFORMS[name].unit}" for name, amount in limits.items())],
        searched=[{"transforms": limits}],
    )


def _limits(asked: Any) -> dict[str, float]:
    if not isinstance(asked, Mapping) or not asked:
        raise InputError(
            f"threat is {asked!r}. Pass a dict such as {{'rotate': 30}}, or one name to find the smallest amount."
        )
    by_name = {one_of("A key of threat", name, TRANSFORMS): amount for name, amount in asked.items()}
    for name, amount in by_name.items():
        transform = TRANSFORMS[name]
        if not isinstance(amount, Real) or isinstance(amount, bool) or not 0 < float(amount) <= transform.largest:
            raise InputError(
                f"{name} is {amount!r}. Pass the most {transform.noun}, above 0 and up to "
                f"{transform.largest:g}{transform.unit}."
            )
    return {name: float(by_name[name]) for name in TRANSFORMS if name in by_name}


class TransformWording(Wording):
    size_name = "amount"

    @property
    def _transforms(self) -> list[Transform]:
        return [TRANSFORMS[name] for name in self.name.split(",")]

    @property
    def title(self) -> str:
        return " and ".join(transform.noun for transform in self._transforms)

    def headline(self) -> str:
        return f"{self.title} up to {self.sizes[-1]}" if self.sizes else f"smallest {self.title}"

    def what_was_searched(self) -> str:
        limits = self.searched["transforms"]
        return "; then ".join(
            f"{one.noun} by up to {limits[one.name]:g}{one.unit}, {one.method}" for one in self._transforms
        )

    def _spelt(self, distance: float, short: bool) -> str:
        return f"{distance:.3g}{self._transforms[0].unit}"

    def axis(self) -> str:
        return self.title.capitalize()
