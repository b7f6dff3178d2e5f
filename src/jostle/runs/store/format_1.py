"""The migration from format 1, which jostle 0.1 wrote. Files are changed only when a run goes on in their folder."""

import math
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from jostle.engine.outcomes import NOBODY, Outcomes, Status
from jostle.evaluation.measurements import PerInput
from jostle.evaluation.shard import Need, StageRun
from jostle.fingerprint import Fingerprint
from jostle.goals import Goal
from jostle.models.oracle import ModelState
from jostle.models.replies.reader import Reading
from jostle.runs.store import format_2
from jostle.runs.store.files import TensorFile, damaged, decoded
from jostle.runs.store.goal import GoalSpec
from jostle.runs.store.schema import RadiusFacts, ShardFacts
from jostle.threats import Threat

_ATTACKS = ["pgd", "gradient", "through", "surrogate", "scores", "labels"]
_UNBROKEN = 2**31
_FIRST_STAGES = {Need.BPDA: "through 0", Need.MEMBERS: "through 0", Need.SCORES: "scores 0", Need.LABELS: "labels"}
_Evidence = dict[str, dict[int, float] | int | str]


class _Model(msgspec.Struct):
    random: bool
    wobble: float
    reader: Reading


class _Shard(msgspec.Struct):
    evidence: list[_Evidence]
    done: list[str]
    model: _Model
    retried: int


def run_spec(old: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of run.json in format 2."""
    identity = {name: old["identity"][f"the {name}"] for name in ("model", "surrogates", "data", "labels", "targets")}
    return old | {
        "identity": identity | {"attacks": [], "candidates": ""},
        "goal": GoalSpec.of(Goal(targeted=old["settings"]["targeted"])),
        "options": {"arrays": old["arrays"], "output": old["identity"]["the kind of output"]},
        "threat": [],
        "byte_scale": old["wide"],
        "labelled": identity["labels"] != str(Fingerprint(None)),
    }


def threat_facts(old: dict[str, Any]) -> dict[str, Any]:
    """Return a threat's facts in format 2."""
    return old | {"kind": "table" if old["confined"] else "ball"}


def shard(path: Path, file: TensorFile, targeted: bool, threat: Threat) -> tuple[dict[str, Tensor], ShardFacts]:
    old = decoded(path, file.facts, _Shard)
    try:
        tensors = _results(file.tensors, targeted, threat)
    except (KeyError, RuntimeError, IndexError) as error:
        raise damaged(path, error) from None
    if not tensors["queries"].all():  # The format has no checksums.
        raise damaged(path, "it holds inputs that were never asked about")
    flats = [_measurements(evidence, _stages(old.done, radius)) for radius, evidence in enumerate(old.evidence)]
    radii = [_radius_facts(flat, _stages(old.done, radius)) for radius, flat in enumerate(flats)]
    model = ModelState(old.model.reader, old.model.random, old.model.wobble)
    return tensors, ShardFacts(
        model, radii, _ATTACKS[: int(tensors["broken_by"].max()) + 1], old.retried, scratch=flats
    )


def _results(old: dict[str, Tensor], targeted: bool, threat: Threat) -> dict[str, Tensor]:
    broken = (old["broken_at"] >= 0) & (old["broken_at"] < _UNBROKEN)
    status = torch.where(broken, Status.BROKEN, torch.where(old["broken_at"] < 0, Status.WRONG, Status.OPEN))
    left_out = (old["labels"] == old["truth"]) & targeted
    status[left_out] = Status.LEFT_OUT
    status[old["clean_scores"][:, 0].isnan()] = Status.ERROR
    distance = torch.where(status == Status.WRONG, 0, math.inf).double()
    distance[broken] = threat.distance(old["best"][broken], old["clean"], old["index"][broken])
    blank = dict(Outcomes.blank(old["index"], old["best"], old["right"].shape[1]).tensors())
    changed = {
        "status": status,
        "distance": distance,
        "reference": old["labels"].clone(),
        "clean_right": old["correct"],
        "accuracy": old["right"] * ~left_out[:, None],
        "broken_at": torch.where(broken, old["broken_at"], NOBODY),
        "broken_inputs": old["clean"],
        "scratch/lead": old["lead"],
    }
    return blank | old | changed


def _stages(done: list[str], radius: int) -> list[str]:
    return [stage.removeprefix(f"{radius} ") for stage in done if stage.startswith(f"{radius} ")]


def _radius_facts(flat: dict[str, Any], stages: list[str]) -> RadiusFacts:
    met = {need for need, first in _FIRST_STAGES.items() if first in stages}
    history = [StageRun(name, version="0.1.0") for name in stages]
    return RadiusFacts(format_2.measurements(msgspec.json.encode(flat)), history, met, finished="end" in stages)


def _measurements(evidence: _Evidence, stages: list[str]) -> dict[str, Any]:
    """Return the measurements as format 2 held them."""

    def each(key: str) -> PerInput:
        value = evidence.get(key)
        return value if isinstance(value, dict) else {}

    def number(key: str) -> int:
        value = evidence.get(key, 0)
        return 0 if isinstance(value, dict) else int(value)

    ran = {stage.split()[0] for stage in stages}
    listed = [name for name in _ATTACKS if each(f"won by {name}") or (name in ran and f"won by {name}" in evidence)]
    return dict(  # noqa: C408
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
