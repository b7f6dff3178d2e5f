"""Go on with the run in a folder, if it is shown to be the same run of the same model."""

import logging
from collections.abc import Callable
from typing import Any

import torch

from jostle.errors import InputError
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Shard
from jostle.models.identity.content import ModelContent, content_of
from jostle.runs import manifest
from jostle.runs.sameness import Sameness, compare, most_rows_compared
from jostle.runs.store.folder import MANIFEST, RunFolder
from jostle.runs.store.schema import RunSpec
from jostle.runs.stored_proofs import ProofChecker, has_proofs
from jostle.runs.worker import Worker
from jostle.threats import Threat

_log = logging.getLogger("jostle")

_COMPARED_AT_FIRST, _COMPARED_LATER = 16, 4  # So many inputs of the first shard are compared, and of each other one.
_THREAT = "the threat (eps, norm, bounds, mask, grid or a table's constraints)"


def resume(
    folder: RunFolder, earlier: RunSpec, spec: RunSpec, plan: Plan, worker: Worker, read: Callable[[int], Batch]
) -> None:
    """Bring `spec` in line with the work that is kept. `read` gives the earlier run's shards."""
    begun = [number for number in range(earlier.shards) if folder.summary(number) is not None]
    if not begun:
        return
    if changed := manifest.differences(earlier, spec):
        raise _refusal(folder, ", ".join(changed))
    content = spec.model_content
    is_recognised = content is not None and content.is_surely(earlier.model_content) and not spec.goal.is_users_own
    answers = _compare_answers(folder, begun, plan, worker, read, closely=not is_recognised)
    if answers is not Sameness.SAME:
        doubt = "The model's answers cannot show that it is the one of the run before"
    elif is_recognised:
        doubt = ""
    elif names := _changed_values(earlier.model_content, content, worker.model):
        doubt = f"The model differs from the one of the run before in {', '.join(names[:3])}"
    elif not _proofs_hold(folder, begun, plan, worker, read):
        doubt = "Some proofs of the run before could not be made again for this model"
    else:
        doubt = ""
    if doubt:
        spec.notes.append(f"{doubt}, so that run was moved to {folder.set_aside().name} and this one began afresh.")
    else:
        spec.starts = earlier.starts
        _keep_versions(folder, earlier, spec)


def most_rows_to_resume(folder: RunFolder, rows_to_prove_an_input: int) -> int:
    """Return the most rows that `resume` sends, for the run that the folder holds now."""
    if not (folder.path / MANIFEST).is_file():
        return 0
    rows, count = 0, _COMPARED_AT_FIRST
    for shard in folder.all(folder.spec().shards):
        inputs = len(shard.outcomes)
        if has_proofs(shard):
            rows += most_rows_compared(shard, inputs) + inputs * rows_to_prove_an_input
        else:
            rows += most_rows_compared(shard, count)
        count = _COMPARED_LATER
    return rows


def _compare_answers(
    folder: RunFolder, begun: list[int], plan: Plan, worker: Worker, read: Callable[[int], Batch], closely: bool
) -> Sameness:
    """Refuse another threat or other answers. With `closely`, all the inputs of a shard with proofs are compared."""
    threats, seen = [folder.threat(number) for number in range(len(plan.threats))], set()
    for number in begun:
        shard, batch = _stored_shard(folder, number), read(number)
        if not all(_allow_the_same(old, new, batch) for old, new in zip(threats, plan.threats)):
            raise _refusal(folder, _THREAT)
        count = _COMPARED_AT_FIRST if number == begun[0] else _COMPARED_LATER
        if closely and has_proofs(shard):
            count = len(batch.x)
        seen.add(compare(worker.subject(batch.x).oracle, plan.goal, shard, batch.x, count))
        if Sameness.DIFFERENT in seen:
            raise _refusal(folder, "the model, whose answers differ")
    return Sameness.SAME if Sameness.SAME in seen else Sameness.UNKNOWN


def _changed_values(earlier: ModelContent | None, now: ModelContent | None, model: Any) -> list[str]:
    """Name the values that make this another model. The model has been called since `now` was read."""
    if earlier is None or now is None or not now.differences(earlier):
        return []
    counters_and_caches = now.differences(content_of(model) or now)
    return sorted(now.differences(earlier) - counters_and_caches)


def _proofs_hold(folder: RunFolder, begun: list[int], plan: Plan, worker: Worker, read: Callable[[int], Batch]) -> bool:
    checker = ProofChecker(worker.model, plan, worker.strategy)
    with_proofs = [number for number in begun if (summary := folder.summary(number)) and has_proofs(summary)]
    if with_proofs:
        _log.info("proving the stored proofs again, since no fingerprint shows that the model is the same")
    return all(checker.confirms(_stored_shard(folder, number), read(number)) for number in with_proofs)


def _stored_shard(folder: RunFolder, number: int) -> Shard:
    shard = folder.get(number)
    assert shard is not None
    return shard


def _refusal(folder: RunFolder, changed: str) -> InputError:
    return InputError(
        f"{folder.path} holds a run with other settings. What changed: {changed}. Restore them to go on with it, or "
        "choose another folder."
    )


def _allow_the_same(old: Threat, new: Threat, batch: Batch) -> bool:
    index = torch.arange(len(batch.x)) + batch.start
    return (old.kind, old.name) == (new.kind, new.name) and old.allows_the_same(new, batch.x, index)


def _keep_versions(folder: RunFolder, earlier: RunSpec, spec: RunSpec) -> None:
    shards = map(folder.summary, range(earlier.shards))
    finished = all(shard is not None and shard.finished(len(spec.radii) - 1) for shard in shards)
    versions = spec.settings["versions"]
    for name, version in versions.items():
        known = earlier.settings["versions"].get(name, version)
        versions[name] = known if finished or version in known.split(" and ") else f"{known} and {version}"
