"""Read a run folder or a report into a `Run`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import torch

from jostle.comparison.run import Question, Run, worst_case
from jostle.engine.outcomes import Outcomes, Status
from jostle.errors import InputError
from jostle.goals.goal import class_name
from jostle.report import Report, text
from jostle.report.gates import inputs_in_doubt
from jostle.runs.store.memory import Store
from jostle.runs.store.schema import RunSpec
from jostle.runs.stored import load_report
from jostle.runs.stored_report import StoredReport


def read_runs(given: Sequence[str | Path | Report], names: Sequence[str] | None) -> list[Run]:
    for one in given:
        if not isinstance(one, Report | str | os.PathLike):
            raise InputError(f"A {type(one).__name__} is not a run. Pass run folders or reports: compare(old, new).")
    if len(given) < 2:
        raise InputError("A comparison needs two runs or more. Give the old one first.")
    folders = [Path(one).resolve() for one in given if not isinstance(one, Report)]
    if twice := [folder for folder in folders if folders.count(folder) > 1]:
        raise InputError(f"{twice[0]} is given twice, and a run cannot differ from itself. Name the other run.")
    if names is not None and (isinstance(names, str) or not len(names) == len(set(names)) == len(given)):
        raise InputError(f"The names are {names!r}. Give a list of {len(given)} that differ, one for each run.")
    reports = [one if isinstance(one, Report) else load_report(Path(one)) for one in given]
    return [read_run(report, str(name)) for report, name in zip(reports, names or default_names(given))]


def default_names(given: Sequence[str | Path | Report]) -> list[str]:
    """Name a report by its model, and a folder by as little of the end of its path as tells it from the others."""
    parts = [(one.settings["model"],) if isinstance(one, Report) else Path(os.path.abspath(one)).parts for one in given]
    for length in range(1, max(map(len, parts)) + 1):
        names = ["/".join(path[-length:]) for path in parts]
        if len(set(names)) == len(names):
            return names
    return [f"{path[-1]} ({number})" for number, path in enumerate(parts, 1)]


def read_run(report: Report, name: str) -> Run:
    assert isinstance(report, StoredReport)
    if report.by_norm:
        parts = {norm: read_run(one, name) for norm, one in report.by_norm.items()}
        whole = replace(parts[min(parts)], verdict=report.verdict, headline=text.headline(report))
        return worst_case(replace(whole, in_doubt=inputs_in_doubt(report), budget=report.settings["budget"]), parts)
    store = report._store
    spec = store.spec()
    shards = [_outcomes(store, spec, number, start, stop) for number, (start, stop) in enumerate(pairwise(spec.starts))]
    status = torch.cat([outcomes.status for outcomes in shards]).tolist()
    truths = [truth for outcomes in shards for truth in outcomes.truth.tolist()]
    accuracy = torch.cat([outcomes.accuracy for outcomes in shards])
    stored = zip((accuracy[:, -1] > 0.5).tolist(), report.robust.tolist(), status)
    if report.verdict != "inconclusive" and any(now != then for now, then, state in stored if state != Status.LEFT_OUT):
        raise InputError(f"The folder of {name} no longer holds the run of its report. Give each run its own folder.")
    predictions = [None if state == Status.ERROR else truth for state, truth in zip(status, truths)]
    return Run(
        name=name,
        model=report.settings["model"],
        verdict=report.verdict,
        headline=text.headline(report),
        question=_question(store, spec, None if spec.labelled else predictions),
        titles=spec.files or [str(index) for index in range(len(status))],
        classes=[_class_of(truth, spec.class_names) for truth in truths],
        left_out=frozenset(index for index, state in enumerate(status) if state == Status.LEFT_OUT),
        clean=torch.cat([outcomes.clean_right for outcomes in shards]).double().tolist(),
        robust=dict(zip(_radius_names(report.settings["eps"]), accuracy.T.double().tolist())),
        eps=[entry["eps"] for entry in report.by_radius],
        distances=None if report.distance is None else report.distance.tolist(),
        grid_step=report._wording.grid_step,
        against_queries=report.curve,
        effort=report.settings["effort"],
        budget=report.settings["budget"],
        by_calls=any(finding.cause == "calls_alone" for finding in report.findings),
        is_partial=any(finding.cause == "partial_search" for finding in report.findings),
        to_settle=report._wording.to_settle,
        in_doubt=None if report.estimated_floor is None else inputs_in_doubt(report),
        in_doubt_elsewhere=[inputs_in_doubt(report, entry) for entry in report.by_radius[:-1]],
    )


def _outcomes(store: Store, spec: RunSpec, number: int, start: int, stop: int) -> Outcomes:
    """As in the report, no input counts as robust at a radius that its shard did not finish."""
    shard, radii = store.summary(number), len(spec.radii)
    if shard is None:
        return Outcomes.blank(torch.arange(start, stop), torch.empty(stop - start), radii)
    finished = torch.tensor([shard.finished(radius) for radius in range(radii)])
    return replace(shard.outcomes, accuracy=shard.outcomes.accuracy * finished)


def _question(store: Store, spec: RunSpec, predictions: list[object] | None) -> Question:
    settings = ", ".join(f"{name}={value}" for name, value in sorted(spec.goal.settings.items()))
    return Question(
        data=spec.identity.data,
        extra_inputs=None if spec.options.extra_inputs is None else spec.options.extra_inputs.fingerprint,
        labels=spec.identity.labels,
        targets=spec.identity.targets,
        goal=f"{spec.goal.name}({settings})",
        shape=spec.settings["shape"],
        columns=list(spec.domain.changed_columns([]) or ()),
        radii=spec.settings["eps"],
        threats=[store.threat(number) for number in range(len(spec.radii))],
        predictions=predictions,
    )


def _radius_names(names: list[str]) -> list[str]:
    """Radii that are set for each value may be spelt alike."""
    return names if len(set(names)) == len(names) else [f"{name} ({n})" for n, name in enumerate(names, 1)]


def _class_of(truth: int | list[int], names: Sequence[str]) -> str:
    indices = [index for index, tagged in enumerate(truth) if tagged] if isinstance(truth, list) else [truth]
    return ", ".join(class_name(index, names) for index in indices if index >= 0)
