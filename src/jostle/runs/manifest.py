"""What a run was asked to do, so that it can be repeated, and resumed only if nothing has changed."""

import inspect
import platform
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import torch

import jostle
from jostle.attacks import is_built_in
from jostle.attacks.protocol import Method
from jostle.engine.objectives import Smallest
from jostle.evaluation.plan import Plan
from jostle.fingerprint import Fingerprint
from jostle.goals.goal import class_name
from jostle.models.identity.content import identity_of, name_of
from jostle.problem.problem import Problem
from jostle.report.contents import Settings
from jostle.runs.store.goal import GoalSpec
from jostle.runs.store.schema import DomainSpec, Identity, RunSpec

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
    """Describe a run. This also refuses data outside the bounds, before any query is spent."""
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
        threat=problem.domain.searched(problem),
        objective="smallest" if isinstance(plan.objective, Smallest) else "radius",
        inputs=DomainSpec.of(problem.domain),
        starts=starts,
        arrays=problem.source.arrays,
        labelled=problem.labels is not None,
        notes=[*_target_notes(problem), *problem.notes],
        class_names=list(problem.class_names),
        class_values=list(problem.class_values),
        files=problem.source.names,
    )


def differences(earlier: RunSpec, now: RunSpec) -> list[str]:
    """Name what differs among all that a result depends on, leaving out the threat and the model's answers."""

    def decisive(spec: RunSpec) -> dict[str, object]:
        options, settings = spec.options, spec.settings
        return {
            **{f"the {name}": value for name, value in vars(spec.identity).items()},
            "the goal": spec.goal,
            "the radii (eps)": (len(spec.radii), spec.objective),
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

    if obstacle := now.domain.obstacle_to_resuming(earlier.settings):
        return [obstacle]
    before = decisive(earlier)
    return [name for name, value in decisive(now).items() if before[name] != value]


def _settings(problem: Problem, plan: Plan, effort: str, surrogates: list[Any], name: str | None) -> Settings:
    values = problem.domain.settings(plan.threats[0], plan.options)
    return Settings(
        model=name or name_of(problem.model),
        data=problem.data_name,
        inputs=problem.source.count,
        shape=list(problem.source.read(0, 1).shape[1:]),
        norm=plan.threats[0].name,
        eps=[] if isinstance(plan.objective, Smallest) else problem.radius_names,
        bounds=values["bounds"],
        mean=values["mean"],
        std=values["std"],
        grid=values["grid"],
        targeted=plan.goal.targeted,
        effort=effort,
        budget=plan.budget,
        seed=plan.seed,
        batch_size=plan.options.batch_size,
        surrogates=[name_of(surrogate) for surrogate in surrogates],
        versions={"jostle": jostle.__version__, "torch": str(torch.__version__), "python": platform.python_version()},
    )


def _target_notes(problem: Problem) -> list[str]:
    if problem.targets is None:
        return []
    targets = problem.targets.unique().tolist()
    if len(targets) > 1:
        return [f"Each input has its own target, from {len(targets):,} classes in all."]
    return [f"The target is class {class_name(targets[0], problem.class_names)}."]


def _survey(problem: Problem, starts: list[int]) -> str:
    """Check the data, and return its fingerprint."""
    source, threat = problem.source, problem.threats[0]
    if source.identity:
        threat.require_valid(source.read(0, 1))
        return source.identity(source.names)
    fingerprint = Fingerprint(problem.domain.identity)
    for start, stop in pairwise(starts):
        x = source.read(start, stop)
        problem.domain.require_searchable(threat, x, start)
        if not start:
            fingerprint.add(x.shape[1:], x.dtype)
        fingerprint.add(x)
    return str(fingerprint)


def _identity_of_attack(method: Method) -> str:
    code = ""
    if not is_built_in(method):
        with suppress(OSError, TypeError):  # It was typed at a prompt.
            code = inspect.getsource(method.function)
    return str(Fingerprint(repr(method), code))
