"""What can be done with a run folder afterwards."""

from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from jostle.engine.meter import QueryMeter
from jostle.goals import Goal
from jostle.models.loading import knowing_classes, load_model, output_name_left, with_class_values
from jostle.models.options import LoadOptions
from jostle.models.oracle import ModelState, Oracle
from jostle.models.session import session
from jostle.problem.earlier import EarlierExamples
from jostle.runs.recount import Recount, recount
from jostle.runs.store.extra_inputs import stored_extra_inputs
from jostle.runs.store.folder import MANIFEST, RunFolder
from jostle.runs.store.schema import RunSpec
from jostle.runs.stored_report import StoredReport, as_report
from jostle.runs.union import folders_by_threat, worst_case


def load_report(path: Path) -> StoredReport:
    if by_norm := folders_by_threat(path):
        return worst_case({norm: load_report(part) for norm, part in by_norm.items()})
    folder = RunFolder(path)
    return as_report(folder.contents(), folder, folder.spec())


def verify_examples(
    path: Path,
    given: Any,
    batch_size: int | None,
    output_name: str | None,
    loading: LoadOptions,
    given_goal: Goal | None = None,
) -> Recount:
    if by_norm := folders_by_threat(path):
        parts = (
            verify_examples(part, given, batch_size, output_name, loading, given_goal) for part in by_norm.values()
        )
        return sum(parts, Recount([], [], []))
    folder = RunFolder(path)
    folder.contents()  # This refuses a folder that is not whole.
    spec = folder.spec()
    extra = stored_extra_inputs(path, spec.options.extra_inputs)
    loaded = load_model(given, loading, output_name, () if extra is None else extra.names)
    goal = spec.goal.build(given_goal)  # This comes after the model, whose file may define it.
    model = with_class_values(loaded.model, tuple(spec.class_names))
    threats = [folder.threat(number) for number in range(len(spec.radii))]
    options = replace(
        spec.options,
        batch_size=batch_size,
        output=None,  # The model may be given in another form than in the run.
        output_name=output_name_left(given, model, output_name),
        class_names=tuple(spec.class_names),
        device=loaded.device,
        arrays=spec.options.arrays and loaded.device is None,
        extra_inputs=extra,
    )
    model = knowing_classes(model, options.class_names)
    total = Recount([], [], [])
    for number, shard in enumerate(folder.all(spec.shards)):
        points = shard.adversarial[shard.outcomes.broken]
        model = model if number else spec.domain.adapted(model, points, options)
        oracle = Oracle(model, points, options)
        _lend_knowledge(oracle, shard.model, spec)
        meter = QueryMeter(oracle, goal, shard.copy_to(oracle.device).outcomes)
        with session(model, [], options.keep_mode, 0, oracle.device):
            total += recount(meter, threats, shard, points)
    return total


def _lend_knowledge(oracle: Oracle, known: ModelState, spec: RunSpec) -> None:
    """Tell the oracle what the examples may not show: which output holds the scores, and what a lone one means."""
    reading = oracle.state.reading
    oracle.state.random = known.random
    reading.part = None if oracle.options.output_name else known.reading.part
    reading.classes = known.reading.classes
    if known.reading.columns == 1 or spec.options.form.tags:
        reading.kind = known.reading.kind


def with_runs_opened(candidates: Any) -> Any:
    """Return the candidates with each run among them, as a folder or a report, replaced by its examples."""
    if isinstance(candidates, list | tuple):
        return [with_runs_opened(one) for one in candidates]
    if isinstance(candidates, str | Path) and Path(candidates).is_dir():
        folder = Path(candidates)
        candidates = load_report(
            folder.parent if (folder.parent / MANIFEST).is_file() and folder.name == "examples" else folder
        )
    if not isinstance(candidates, StoredReport):
        return candidates
    are_amounts = any(
        shard.applied is not None for shard in islice(candidates._store.all(candidates._store.spec().shards), 1)
    )
    return EarlierExamples(
        candidates.parameters if are_amounts else candidates.adversarial, candidates.settings.get("sample")
    )
