"""Turn a shard into the tensors and facts of its file, and back."""

from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import msgspec
from torch import Tensor

from jostle.engine.outcomes import Outcomes
from jostle.evaluation.measurements import MEASUREMENTS, Measurements
from jostle.evaluation.shard import RadiusState, SearchNotes, Shard, Witnesses
from jostle.goals.aim import leads
from jostle.runs.store.files import damaged, decoded
from jostle.runs.store.schema import RESULTS, RadiusFacts, ShardFacts

AS_INPUTS = "best", "broken_inputs", "boundary_points"  # These hold inputs, so 8-bit data in them is packed.
BULKY = *AS_INPUTS, "clean_scores", "scratch/lead"


def shard_contents(shard: Shard) -> tuple[dict[str, Tensor], ShardFacts]:
    """In the file, `best` is always what the model was given. Points that are not that go in `parameters`."""
    outcomes = shard.outcomes
    tensors = {name: getattr(outcomes, name) for name in RESULTS}
    tensors |= {"best": shard.adversarial, "broken_inputs": shard.broken_inputs, "scratch/lead": outcomes.lead}
    tensors |= {name: value for name, value in vars(shard.witnesses).items() if value is not None}
    if shard.applied is not None:
        tensors["parameters"] = outcomes.best
    radii = [RadiusFacts(_encoded(state.measured), state.history, state.met, state.finished) for state in shard.radii]
    return tensors, ShardFacts(
        shard.model, radii, outcomes.attack_names, shard.retried, [state.notes for state in shard.radii]
    )


def _encoded(measured: Measurements) -> dict[str, msgspec.Raw]:
    return {name: msgspec.Raw(msgspec.json.encode(measurement)) for name, measurement in measured.by_name.items()}


def stored_shard(path: Path, tensors: dict[str, Tensor], facts: ShardFacts) -> Shard:
    if missing := [name for name in (*RESULTS, "broken_inputs") if name not in tensors]:
        raise damaged(path, f"it has no tensor {missing[0]}")
    results = {name: tensors[name] for name in RESULTS} | {"best": tensors.get("parameters", tensors["best"])}
    lead = tensors.get("scratch/lead")
    if lead is None:
        lead = leads(results["clean_scores"], results["labels"])
    radii = [RadiusState(_decoded(path, one.measured), one.history, one.met, one.finished) for one in facts.radii]
    with suppress(msgspec.ValidationError):
        for state, notes in zip(radii, msgspec.convert(facts.scratch, list[SearchNotes])):
            state.notes = notes
    return Shard(
        outcomes=Outcomes(**results, lead=lead, attack_names=facts.attack_names),
        model=facts.model,
        broken_inputs=tensors["broken_inputs"],
        radii=radii,
        witnesses=Witnesses(**{part.name: tensors.get(part.name) for part in fields(Witnesses)}),
        retried=facts.retried,
        applied=tensors["best"] if "parameters" in tensors else None,
    )


def _decoded(path: Path, measured: dict[str, msgspec.Raw]) -> Measurements:
    return Measurements(
        {
            name: decoded(path, bytes(content), MEASUREMENTS[name])
            for name, content in measured.items()
            if name in MEASUREMENTS
        }
    )
