"""From stored shards to a Report, and to the files in a run folder."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from jostle.data.table_codec import TableCodec
from jostle.engine.meter import QueryMeter
from jostle.errors import InputError, ModelError
from jostle.evaluation import steadiness
from jostle.evaluation.findings import Finding
from jostle.evaluation.metrics import Circumstances, Figures, figures
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Shard
from jostle.models.ledger import CapReached
from jostle.models.oracle import Oracle
from jostle.models.session import session
from jostle.report import Report
from jostle.report.gallery import Example
from jostle.report.report import Contents, Written
from jostle.runs.examples import ExampleWriter
from jostle.runs.files import write_atomically
from jostle.runs.folder import RunFolder
from jostle.runs.schema import RunSpec
from jostle.runs.store import Store
from jostle.runs.table_facts import changes_in_words

_GALLERY = 8
_CAP_REACHED = Finding(
    "cap_reached",
    "inconclusive",
    "The cap on queries stopped the run: rows that were sent again, or a stored run's checks, took what it needed.",
    "With a run folder, the same command goes on from here, and may spend the cap once more.",
)


class Conclusion:
    """Its own queries are counted in the report but not stored, since a run that is repeated makes them again."""

    def __init__(self, store: Store, spec: RunSpec, plan: Plan, oracle: Oracle, given: Any) -> None:
        self._store, self._spec, self._plan, self._oracle, self._given = store, spec, plan, oracle, given
        self._checks: dict[int, Tensor] = {}  # by shard, in place of those that are stored

    def require_steady(self, batch: Batch) -> None:
        meter = self._meter(batch.number)
        x, random = batch.x.to(self._oracle.device), self._oracle.state.random
        with session(self._oracle.model, [], self._plan.options.keep_mode, 0, self._oracle.device):
            steadiness.require_steady(meter, x, self._plan.reserve - 1, random, once=True)
        self._checks[batch.number] = meter.outcomes.checks.cpu()

    def report(self, error: ModelError | CapReached | None = None) -> Report:
        store, spec, oracle = self._store, self._spec, self._oracle
        examples = self._write_examples(store) if isinstance(store, RunFolder) and error is None else None
        shards = [self._summary(number) for number in range(spec.shards)]
        known = Circumstances(
            starts=spec.starts,
            radii=spec.radii,
            values=math.prod(spec.settings["shape"]),
            black_box=oracle.arrays or not oracle.dtype.is_floating_point,
            class_names=spec.class_names,
            failure="" if error is None else str(error),
            changed=isinstance(error, steadiness.ModelChanged),
        )
        found = figures(shards, self._plan, known)
        if isinstance(error, CapReached):  # Every input may look finished, though a further search or check was due.
            found = replace(found, verdict="inconclusive", findings=[_CAP_REACHED, *found.findings])
        first = next(shard for shard in shards if shard is not None)
        settings = spec.settings.copy()
        settings["output"] = first.model.reading.describe(spec.options.form)
        contents = Contents(
            **vars(found),
            threat=spec.threat,
            changed_columns=self._changed_columns(),
            changes=changes_in_words(store, spec),
            examples=examples,
            settings=settings,
            notes=self._notes(found, first, settings["output"]) + self._rounding_notes(examples),
        )
        report = as_report(contents, store, spec, self._given)
        if isinstance(store, RunFolder):
            write_atomically(store.path / "report.html", report.html().encode(errors="replace"))
            write_atomically(store.path / "report.json", report.json().encode())
        return report

    def _meter(self, number: int) -> QueryMeter:
        stored = self._store.get(number)
        assert stored is not None
        shard = stored.copy_to(self._oracle.device)
        shard.outcomes.checks = self._checks.get(number, shard.outcomes.checks).to(self._oracle.device)
        self._oracle.recall(shard.model)
        return QueryMeter(self._oracle, self._plan.goal, shard.outcomes)

    def _summary(self, number: int) -> Shard | None:
        shard = self._store.summary(number)
        if shard is None or number not in self._checks:
            return shard
        return replace(shard, outcomes=replace(shard.outcomes, checks=self._checks[number]))

    def _write_examples(self, folder: RunFolder) -> Written | None:
        writer = ExampleWriter(folder.path, self._spec, self._plan.threats)
        if not writer.has_a_form:
            return None
        for number, shard in enumerate(folder.all(self._spec.shards)):
            if len(shard.outcomes.broken):
                meter = self._meter(number)
                with session(self._oracle.model, [], self._plan.options.keep_mode, 0, self._oracle.device):
                    writer.add(shard, meter)
                self._checks[number] = meter.outcomes.checks.cpu()
        return writer.finish()

    def _changed_columns(self) -> dict[str, int] | None:
        if self._spec.table is None:
            return None
        changes = torch.zeros(len(self._spec.table), dtype=torch.long)
        for shard in self._store.all(self._spec.shards):
            changes += (shard.outcomes.best[shard.outcomes.broken] != shard.broken_inputs).sum(0)
        return {column.name: count for column, count in zip(self._spec.table, changes.tolist())}

    def _notes(self, found: Figures, first: Shard, reading: str) -> list[str]:
        notes, part = list(self._spec.notes), first.model.reading.part
        if not self._spec.labelled or (part and not self._spec.options.output_name) or first.model.reading.shown:
            notes.append(f"The model's {f'output {part!r}' if part else 'output'} was read as {reading}.")
        if found.left_out:
            notes.append(f"{len(found.left_out):,} inputs are of the target class, and are left out of every figure.")
        return notes

    def _rounding_notes(self, examples: Written | None) -> list[str]:
        if examples is None or not self._spec.off_the_grid:
            return []
        rounding = "down to whole grey levels"
        if self._spec.minimises:
            rounding = "up to whole grey levels, so the files lie farther out than the distances here"
        return [
            f"{examples['written']:,} of {examples['written'] + examples['rejected']:,} examples still fool the model "
            f"as 8-bit files, and only those were written: {examples['path']}/labels.csv lists them. Each change was "
            f"rounded {rounding}."
        ]


def as_report(contents: Contents, store: Store, spec: RunSpec, given: Any = None) -> Report:
    """`given` is the user's own x, if it is at hand: results go to its device, or get its index."""

    def in_kind(values: Tensor) -> Any:
        return values.numpy() if spec.arrays else values.to(getattr(given, "device", "cpu"))

    def adversarial() -> Any:
        parts = [shard.outcomes.best for shard in store.all(spec.shards)]
        if len(parts) < spec.shards:
            raise InputError("The run is not finished, so some inputs have no result. Run it again to go on.")
        points = in_kind(torch.cat(parts))
        if spec.table is None:
            return points
        frame = TableCodec(spec.table).decode(points)
        return frame.set_axis(given.index) if hasattr(given, "iloc") else frame

    per_input = {name: in_kind(torch.tensor(getattr(contents, name))) for name in ("robust", "queries", "errors")}
    per_input["proved"] = in_kind(torch.tensor(contents.proved or [False] * len(contents.robust)))
    if spec.minimises:
        distance = [math.inf if one is None else one for one in contents.distance]
        per_input["distance"] = in_kind(torch.tensor(distance, dtype=torch.float64))
        per_input["median_distance"] = math.inf if contents.median_distance is None else contents.median_distance
    if contents.safe_distance is not None:
        per_input["safe_distance"] = in_kind(torch.tensor(contents.safe_distance, dtype=torch.float64))
    if contents.estimated_distance is not None:
        estimated = [math.inf if one is None else one for one in contents.estimated_distance]
        per_input["estimated_distance"] = in_kind(torch.tensor(estimated, dtype=torch.float64))
    gallery = partial(_gallery, store, spec)
    return Report(**vars(contents) | per_input, _adversarial=adversarial, _gallery=gallery, _store=store)


def _gallery(store: Store, spec: RunSpec) -> list[Example]:
    """The first examples; with no radius, the nearest."""
    examples, goal = list[Example](), spec.goal.for_captions(spec.options.form.tags)
    for shard in () if spec.table else store.all(spec.shards):
        outcomes, broken = shard.outcomes, shard.outcomes.broken
        order = outcomes.distance[broken].argsort(stable=True) if spec.minimises else torch.arange(len(broken))
        for clean, row in zip(shard.broken_inputs[order[:_GALLERY]], broken[order]):
            index, distance = int(outcomes.index[row]), float(outcomes.distance[row])
            truth, answer = goal.caption(outcomes.truth[row], int(outcomes.answer[row]), spec.class_names)
            title = spec.files[index] if spec.files else f"Input {index}"
            examples.append(Example(title, truth, answer, clean, outcomes.best[row].clone(), distance))
        examples = sorted(examples, key=lambda example: example.distance) if spec.minimises else examples
        del examples[_GALLERY:]
        if len(examples) == _GALLERY and not spec.minimises:
            break
    return examples
