"""What a run was asked to do, so that it can be repeated, and resumed only if nothing has changed."""

import platform
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

import torch

import jostle
from jostle.api.problem import Problem
from jostle.api.searched import searched
from jostle.errors import InputError
from jostle.evaluation.plan import Plan
from jostle.fingerprint import Fingerprint
from jostle.models.identity import identity_of, name_of
from jostle.threat.reach import require_resolution

_CHANGED = (
    "{} holds a run with other settings. What changed: {}. Restore them to go on with it, or choose another folder."
)


def survey(problem: Problem, starts: list[int]) -> str:
    """Refuse data outside the bounds before any query is spent. Returns its fingerprint."""
    source, threat = problem.source, problem.threats[0]
    if source.identity:
        threat.check(source.read(0, 1))
        return source.identity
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


def describe(
    problem: Problem, plan: Plan, effort: str, surrogates: list[Any], name: str | None, x: Any
) -> dict[str, Any]:
    options = plan.options
    threat, example = plan.threats[0], problem.source.read(0, 1)
    applied = options.standardise
    ends = [float(threat.lower.min()), float(threat.upper.max())]
    settings = {
        "model": name or name_of(problem.model),
        "data": Path(x).name if isinstance(x, str | Path) else None,
        "inputs": problem.source.count,
        "shape": list(example.shape[1:]),
        "norm": threat.norm,
        "eps": problem.radius_names,
        "bounds": "set for each column" if problem.table else "{:g} to {:g}".format(*ends),
        "mean": threat.mean.flatten().tolist() if threat.standardised else applied and list(applied.mean),
        "std": threat.std.flatten().tolist() if threat.standardised else applied and list(applied.std),
        "grid": bool((threat.density > 0).any()),
        "targeted": plan.targeted,
        "effort": effort,
        "budget": plan.budget,
        "seed": plan.seed,
        "batch_size": plan.options.batch_size,
        "surrogates": [name_of(surrogate) for surrogate in surrogates],
        "versions": {
            "jostle": jostle.__version__,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        },
    }
    identity = {
        "the model": identity_of(problem.model),
        "the surrogates": [identity_of(surrogate) for surrogate in surrogates],
        "the labels": str(Fingerprint(problem.labels)),
        "the targets": str(Fingerprint(problem.targets)),
        "the threat (eps, norm, bounds, mask or grid)": str(
            Fingerprint(*(v for t in plan.threats for v in vars(t).values()))
        ),
        "the kind of output": options.output,
        "the output's name": options.output_name,
        "the mode": options.keep_mode or None,
        "mean and std": options.standardise and repr(options.standardise),
        **{f"the {key}": settings[key] for key in ("effort", "budget", "seed")},
    }
    return {
        "settings": settings,
        "identity": identity,
        "radii": [min(radius, 1e308) for radius in problem.radii],  # JSON has no infinity
        "arrays": problem.source.arrays,
        "options": asdict(options),
        "labelled": problem.labels is not None,
        "threat": searched(problem),
        "wide": problem.wide,
        "notes": problem.notes,
        "class_names": problem.class_names,
        "class_values": problem.class_values,
        "label": problem.label,
        "files": problem.source.names,
        "table": problem.table and problem.table.to_json(),
    }


def require_same_run(folder: object, earlier: dict[str, Any], now: dict[str, Any]) -> None:
    if changed := [key for key, value in now["identity"].items() if earlier["identity"].get(key) != value]:
        raise InputError(_CHANGED.format(folder, ", ".join(changed)))


def refuse_another_model(folder: object) -> NoReturn:
    raise InputError(_CHANGED.format(folder, "the model, whose answers differ"))
