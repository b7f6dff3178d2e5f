"""What a run was asked to do, so that it can be repeated, and resumed only if nothing has changed."""

import inspect
import platform
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch

import jostle
from jostle.attacks import METHODS
from jostle.attacks.protocol import Method
from jostle.evaluation.plan import Plan
from jostle.fingerprint import Fingerprint
from jostle.models.identity import identity_of, name_of
from jostle.problem.problem import Problem
from jostle.report.report import Settings
from jostle.runs.schema import Identity, RunSpec
from jostle.runs.searched import searched
from jostle.runs.stored_goal import GoalSpec
from jostle.threats.reach import require_resolution

_LARGEST_IN_JSON = 1e308


def describe(
    problem: Problem,
    plan: Plan,
    *,
    effort: str,
    surrogates: list[Any],
    attacks: Sequence[Method],
    name: str | None,
    starts: list[int],
) -> RunSpec:
    """Also refuses data outside the bounds, before any query is spent."""
    identity = Identity(
        model=identity_of(problem.model),
        surrogates=[identity_of(surrogate) for surrogate in surrogates],
        data=_survey(problem, starts),
        labels=str(Fingerprint(problem.labels)),
        targets=str(Fingerprint(problem.targets)),
        attacks=[_identity_of_attack(method) for method in attacks],
        candidates="" if problem.candidates is None else str(Fingerprint(problem.candidates)),
    )
    settings = _settings(problem, plan, effort, surrogates, name)
    if attacks:
        settings["attacks"] = [repr(method) for method in attacks]
    if problem.sample is not None:
        settings["sample"] = problem.sample
    if problem.unsampled_classes is not None:
        settings["unsampled_classes"] = problem.unsampled_classes
    if plan.prove is not None:
        settings["prove"] = plan.prove
    goal = GoalSpec.of(plan.goal)
    if description := plan.goal.describe():
        settings["goal"] = description
    elif goal.is_users_own:
        settings["goal"] = f"your own goal, {goal}"
    return RunSpec(
        settings=settings,
        identity=identity,
        goal=goal,
        options=plan.options,
        radii=[min(float(radius), _LARGEST_IN_JSON) for radius in problem.radii],
        threat=searched(problem),
        schedule=plan.schedule,
        thresholds=plan.thresholds,
        starts=starts,
        arrays=problem.source.arrays,
        byte_scale=problem.byte_scale,
        labelled=problem.labels is not None,
        notes=list(problem.notes),
        class_names=list(problem.class_names),
        class_values=list(problem.class_values),
        label=problem.label,
        files=problem.source.names,
        table=None if problem.table is None else problem.table.columns,
        minimises=problem.minimises,
        off_the_grid=problem.off_the_grid,
    )


def differences(earlier: RunSpec, now: RunSpec) -> list[str]:
    """Of all that a result depends on, but for the threat and the model's answers, which need the data to compare."""

    def decisive(spec: RunSpec) -> dict[str, object]:
        options, settings = spec.options, spec.settings
        return {
            **{f"the {name}": value for name, value in vars(spec.identity).items()},
            "the goal": spec.goal,
            "the radii (eps)": (len(spec.radii), spec.minimises),
            "the kind of output": options.output,
            "the output's name": options.output_name,
            "the mode": options.keep_mode,
            "mean and std": options.standardise,
            "the resize and crop": options.resize,
            "the channel order": options.reversed_axis,
            "the extra inputs": options.extra_inputs and options.extra_inputs.fingerprint,
            "the sample (limit)": settings.get("sample"),
            "the effort": settings["effort"],
            "the budget": settings["budget"],
            "the seed": settings["seed"],
            "the proofs asked for": repr(settings.get("prove")),
        }

    if earlier.minimises and earlier.settings["grid"] and now.off_the_grid:
        # Leaving the grid also turns uint8 data into floats, so the other differences may only follow from this one.
        return ["the grid, which that run kept to (for 8-bit data, pass --levels 256, or levels=256)"]
    before = decisive(earlier)
    return [name for name, value in decisive(now).items() if before[name] != value]


def _settings(problem: Problem, plan: Plan, effort: str, surrogates: list[Any], name: str | None) -> Settings:
    threat, applied = plan.threats[0], plan.options.standardise
    mean, std = (None, None) if applied is None else (list(applied.mean), list(applied.std))
    if threat.standardised:
        mean, std = threat.mean.flatten().tolist(), threat.std.flatten().tolist()
    return Settings(
        model=name or name_of(problem.model),
        data=problem.data_name,
        inputs=problem.source.count,
        shape=list(problem.source.read(0, 1).shape[1:]),
        norm=threat.norm,
        eps=[] if problem.minimises else problem.radius_names,
        bounds="set for each column" if problem.table else f"{threat.lower.min():g} to {threat.upper.max():g}",
        mean=mean,
        std=std,
        grid=bool((threat.density > 0).any()),
        targeted=plan.goal.targeted,
        effort=effort,
        budget=plan.budget,
        seed=plan.seed,
        batch_size=plan.options.batch_size,
        surrogates=[name_of(surrogate) for surrogate in surrogates],
        versions={"jostle": jostle.__version__, "torch": str(torch.__version__), "python": platform.python_version()},
    )


def _survey(problem: Problem, starts: list[int]) -> str:
    """Check the data, and return its fingerprint."""
    source, threat = problem.source, problem.threats[0]
    if source.identity:
        threat.check(source.read(0, 1))
        return source.identity(source.names)
    fingerprint = Fingerprint(problem.table)
    for start, stop in pairwise(starts):
        x = source.read(start, stop)
        threat.check(x, start)
        if not problem.table:
            require_resolution(threat, x, start)
        if not start:
            threat.check_statistics_fit(x)
            fingerprint.add(x.shape[1:], x.dtype)
        fingerprint.add(x)
    return str(fingerprint)


def _identity_of_attack(method: Method) -> str:
    search = getattr(method.search, "func", method.search)
    code = ""
    if not any(search is getattr(own.search, "func", own.search) for own in METHODS.values()):
        with suppress(OSError, TypeError):  # it was typed at a prompt
            code = inspect.getsource(search)
    return str(Fingerprint(repr(method), code))
