"""The migration from format 1, which jostle 0.1 wrote. Files are changed only when a run goes on in their folder."""

import math
from pathlib import Path

import msgspec
import torch

from jostle.data.table_codec import Column
from jostle.engine.outcomes import NOBODY, Outcomes, Status
from jostle.evaluation.measurements import Measurements, PerInput
from jostle.evaluation.shard import Need, RadiusState, Shard, StageRun
from jostle.fingerprint import Fingerprint
from jostle.goals import Goal
from jostle.models.options import ModelOptions
from jostle.models.oracle import ModelState
from jostle.models.outputs import Reading
from jostle.report.report import Settings
from jostle.runs.files import TensorFile, damaged, decoded
from jostle.runs.schema import Identity, Plain, RunSpec, ThreatFacts
from jostle.runs.stored_goal import GoalSpec
from jostle.threats import TableThreat, Threat

_FINDERS = ["pgd", "gradient", "through", "surrogate", "scores", "labels"]
_UNBROKEN = 2**31
_FIRST_STAGES = {Need.BPDA: "through 0", Need.MEMBERS: "through 0", Need.SCORES: "scores 0", Need.LABELS: "labels"}
_Evidence = dict[str, dict[int, float] | int | str]


class _Identity(msgspec.Struct):
    model: str = msgspec.field(name="the model")
    surrogates: list[str] = msgspec.field(name="the surrogates")
    data: str = msgspec.field(name="the data")
    labels: str = msgspec.field(name="the labels")
    targets: str = msgspec.field(name="the targets")
    output: str | None = msgspec.field(name="the kind of output")


class _Run(msgspec.Struct):
    settings: Settings
    identity: _Identity
    radii: list[float]
    arrays: bool
    wide: bool
    notes: list[str]
    class_names: list[str]
    class_values: list[Plain]
    label: str | None
    files: list[str]
    table: list[Column] | None
    starts: list[int]


class _Model(msgspec.Struct):
    random: bool
    wobble: float
    reader: Reading


class _Shard(msgspec.Struct):
    evidence: list[_Evidence]
    done: list[str]
    model: _Model
    retried: int


class _Threat(msgspec.Struct):
    norm: str
    dtype: str
    confined: bool


def run_spec(path: Path, content: bytes) -> RunSpec:
    old = decoded(path, content, _Run)
    return RunSpec(
        settings=old.settings,
        identity=Identity(
            model=old.identity.model,
            surrogates=old.identity.surrogates,
            data=old.identity.data,
            labels=old.identity.labels,
            targets=old.identity.targets,
            attacks=[],
            candidates="",
        ),
        goal=GoalSpec.of(Goal(targeted=old.settings["targeted"])),
        options=ModelOptions(arrays=old.arrays, output=old.identity.output),
        radii=old.radii,
        threat=[],
        schedule=None,
        thresholds=None,
        starts=old.starts,
        arrays=old.arrays,
        byte_scale=old.wide,
        labelled=old.identity.labels != str(Fingerprint(None)),
        notes=old.notes,
        class_names=old.class_names,
        class_values=old.class_values,
        label=old.label,
        files=old.files,
        table=old.table,
    )


def threat_facts(path: Path, file: TensorFile) -> ThreatFacts:
    old = decoded(path, file.facts, _Threat)
    return ThreatFacts((TableThreat if old.confined else Threat).kind, old.norm, old.dtype)


def shard(path: Path, file: TensorFile, spec: RunSpec, threat: Threat) -> Shard:
    old = decoded(path, file.facts, _Shard)
    try:
        outcomes = _outcomes(file, spec.settings["targeted"], threat)
    except (KeyError, RuntimeError, IndexError) as error:
        raise damaged(path, error) from None
    if not outcomes.queries.all():  # the format has no checksums
        raise damaged(path, "it holds inputs that were never asked about")
    radii = [_radius_state(evidence, old.done, radius) for radius, evidence in enumerate(old.evidence)]
    model = ModelState(old.model.reader, old.model.random, old.model.wobble)
    return Shard(outcomes, model, file.tensors["clean"], radii, retried=old.retried)


def _outcomes(file: TensorFile, targeted: bool, threat: Threat) -> Outcomes:
    old = file.tensors
    outcomes = Outcomes.blank(old["index"], old["best"], old["right"].shape[1])
    for name in ("truth", "labels", "clean_scores", "margin", "answer", "lead", "found_after", "queries", "errors"):
        setattr(outcomes, name, old[name])
    broken = (old["broken_at"] >= 0) & (old["broken_at"] < _UNBROKEN)
    outcomes.reference, outcomes.clean_right, outcomes.accuracy = old["labels"].clone(), old["correct"], old["right"]
    outcomes.broken_at = torch.where(broken, old["broken_at"], NOBODY)
    outcomes.finder, outcomes.finders = old["broken_by"], list(_FINDERS)
    outcomes.status = torch.where(broken, Status.BROKEN, torch.where(old["broken_at"] < 0, Status.WRONG, Status.OPEN))
    if targeted:
        outcomes.status[old["labels"] == old["truth"]] = Status.LEFT_OUT
        outcomes.accuracy[old["labels"] == old["truth"]] = 0
    outcomes.status[old["clean_scores"][:, 0].isnan()] = Status.ERROR
    outcomes.distance = torch.where(outcomes.status == Status.WRONG, 0, math.inf).double()
    outcomes.distance[broken] = threat.distance(old["best"][broken], old["clean"], old["index"][broken])
    outcomes.finders = _FINDERS[: int(old["broken_by"].max()) + 1]
    return outcomes


def _radius_state(evidence: _Evidence, done: list[str], radius: int) -> RadiusState:
    names = [stage.removeprefix(f"{radius} ") for stage in done if stage.startswith(f"{radius} ")]
    met = {need for need, first in _FIRST_STAGES.items() if first in names}
    history = [StageRun(name, version="0.1.0") for name in names]
    return RadiusState(_measurements(evidence, names), history, met, finished="end" in names)


def _measurements(evidence: _Evidence, stages: list[str]) -> Measurements:
    def each(key: str) -> PerInput:
        value = evidence.get(key)
        return value if isinstance(value, dict) else {}

    def number(key: str) -> int:
        value = evidence.get(key, 0)
        return 0 if isinstance(value, dict) else int(value)

    ran = {stage.split()[0] for stage in stages}
    listed = [name for name in _FINDERS if each(f"won by {name}") or (name in ran and f"won by {name}" in evidence)]
    return Measurements(
        drift=each("drift"),
        batch_effect=each("batch effect"),
        output_kind=str(evidence.get("output", "")),
        top_gap=each("confidence"),
        boundary_gap=each("left at the boundary"),
        path_variation=each("zigzag"),
        replies=number("replies"),
        graded=bool(number("graded")),
        varied=bool(number("varied")),
        no_gradient=str(evidence.get("no gradient", "")),
        gradient_size=each("gradient size"),
        finite_difference_ratio=each("delivered"),
        bpda_agreement=each("same past the defence"),
        restart_leaps={name: {n for n in range(len(stages)) if number(f"{name} wide {n}")} for name in listed},
        outlasted_gradient=number("outlasted gradient"),
        scores_audited=number("scores audited"),
        labels_audited=number("labels audited"),
        scores_audit_wins=set(each("won by scores audit")),
        labels_audit_wins=set(each("won by labels audit")),
        score_budget=number("score budget"),
        score_halfway=number("score halfway"),
        late_wins={*each("won late by scores"), *each("won late by labels")},
        wins={name: set(each(f"won by {name}")) for name in listed},
        unusable_replies=each("unusable replies"),
        moved=number("moved"),
        survivors=number("survivors"),
        final_draws=number("judging draws"),
    )
