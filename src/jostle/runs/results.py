"""Conclude a run: check the model once more, write the examples, and make the report."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from jostle.atomic import write_atomically
from jostle.engine.meter import QueryMeter
from jostle.errors import ModelError
from jostle.evaluation.diagnostics.model_changed import ModelChanged, require_steady
from jostle.evaluation.figures import Circumstances, Figures, figures
from jostle.evaluation.findings import Finding
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Batch, Shard
from jostle.evaluation.stage import Strategy
from jostle.models.ledger import CapReached
from jostle.models.oracle import Oracle
from jostle.models.session import session
from jostle.problem.problem import Problem
from jostle.report.contents import Contents, Written
from jostle.runs.examples import ExampleWriter
from jostle.runs.store.folder import RunFolder
from jostle.runs.store.memory import Store
from jostle.runs.store.schema import RunSpec
from jostle.runs.stored_report import StoredReport, as_report

_CAP_REACHED = Finding(
    "cap_reached",
    "inconclusive",
    "The cap on queries stopped the run: rows that were sent again, or a stored run's checks, took what it needed.",
    "With a run folder, the same command goes on from here, and may spend the cap once more.",
)


class Conclusion:
    """These last queries are counted in the report but not stored, since a run that is repeated makes them again."""

    def __init__(
        self, store: Store, spec: RunSpec, problem: Problem, plan: Plan, strategy: Strategy, oracle: Oracle
    ) -> None:
        self._store, self._spec, self._problem = store, spec, problem
        self._plan, self._strategy, self._oracle = plan, strategy, oracle
        self._checks: dict[int, Tensor] = {}  # These counts, by shard, take the place of the stored ones.

    def require_steady(self, batch: Batch) -> None:
        meter = self._meter(batch.number)
        x, random = batch.x.to(self._oracle.device), self._oracle.state.random
        with session(self._oracle.model, [], self._plan.options.keep_mode, 0, self._oracle.device):
            require_steady(meter, x, self._plan.reserve - 1, random, once=True)
        self._checks[batch.number] = meter.outcomes.checks.cpu()

    def report(self, error: ModelError | CapReached | None = None) -> StoredReport:
        store, spec, oracle = self._store, self._spec, self._oracle
        examples, notes = self._write_examples(store) if isinstance(store, RunFolder) and error is None else (None, [])
        shards = [self._summary(number) for number in range(spec.shards)]
        known = Circumstances(
            starts=spec.starts,
            radii=spec.radii,
            values=math.prod(spec.settings["shape"]),
            black_box=oracle.arrays or not oracle.dtype.is_floating_point,
            class_names=spec.class_names,
            failure="" if error is None else str(error),
            changed=isinstance(error, ModelChanged),
        )
        found = figures(shards, self._plan, self._strategy.diagnostics, known)
        if isinstance(error, CapReached):  # Every input may look finished, though a further search or check was due.
            found = replace(found, verdict="inconclusive", findings=[_CAP_REACHED, *found.findings])
        first = next(shard for shard in shards if shard is not None)
        settings = spec.settings.copy()
        settings["output"] = first.model.reading.describe(spec.options.form)
        changed = (shard.adversarial[shard.outcomes.broken] != shard.broken_inputs for shard in store.all(spec.shards))
        contents = Contents(
            **vars(found),
            threat=spec.threat,
            changed_columns=spec.domain.changed_columns(changed),
            changes=self._changes(),
            parameters=self._parameters(),
            predicted=self._predicted(shards),
            examples=examples,
            settings=settings,
            notes=self._notes(found, first, settings["output"]) + notes,
        )
        report = as_report(contents, store, spec, self._problem.given)
        if isinstance(store, RunFolder):
            write_atomically(store.path / "report.html", report.html().encode(errors="replace"))
            write_atomically(store.path / "report.json", report.json().encode())
        return report

    def _meter(self, number: int) -> QueryMeter:
        stored = self._store.get(number)
        assert stored is not None
        shard = stored.copy_to(self._oracle.device)
        checks = self._checks.get(number, shard.outcomes.checks).to(self._oracle.device)
        self._oracle.recall(shard.model)
        return QueryMeter(self._oracle, self._plan.goal, replace(shard.outcomes, checks=checks))

    def _summary(self, number: int) -> Shard | None:
        shard = self._store.summary(number)
        if shard is None or number not in self._checks:
            return shard
        return replace(shard, outcomes=replace(shard.outcomes, checks=self._checks[number]))

    def _write_examples(self, folder: RunFolder) -> tuple[Written | None, list[str]]:
        writer = ExampleWriter(self._problem.domain.example_files(folder.path, self._problem), self._spec, self._plan)
        for number, shard in enumerate(folder.all(self._spec.shards)):
            if len(shard.outcomes.broken):
                meter = self._meter(number)
                with session(self._oracle.model, [], self._plan.options.keep_mode, 0, self._oracle.device):
                    writer.add(shard, meter)
                self._checks[number] = meter.outcomes.checks.cpu()
        return writer.finish(folder.path)

    def _changes(self) -> dict[int, str]:
        """Say what each example changed, by the index of its input. With no radius, the nearest come first."""
        spec, threat = self._spec, self._plan.threats[-1]
        changes, distances = dict[int, str](), dict[int, float]()
        for shard in self._store.all(spec.shards):
            outcomes, broken = shard.outcomes, shard.outcomes.broken
            words = spec.domain.changes_in_words(threat, spec.threat[-1], shard.broken_inputs, outcomes.best[broken])
            if len(broken) and not words:
                return {}
            changes.update(zip(outcomes.index[broken].tolist(), words))
            distances.update(zip(outcomes.index.tolist(), outcomes.distance.tolist()))
        return changes if spec.has_radius else dict(sorted(changes.items(), key=lambda pair: distances[pair[0]]))

    def _predicted(self, shards: list[Shard | None]) -> list[Any]:
        """An input that was never begun, or that got no usable reply, has -1."""
        predicted = torch.full((self._spec.starts[-1],), -1)
        for outcomes in (shard.outcomes for shard in shards if shard is not None):
            predicted[outcomes.index] = self._plan.goal.taken_for(outcomes.answer).where(outcomes.usable, -1)
        return list(map(self._spec.class_value, predicted.tolist()))

    def _parameters(self) -> dict[str, list[float]]:
        """Return each parameter's value at each input's best point. It is 0 for an input that was never begun."""
        threat, source = self._plan.threats[0], self._problem.source
        first = threat.clean_points(source.read(0, 1))
        found = {name: values.tolist() * source.count for name, values in threat.parameters(first, first).items()}
        if not found:
            return {}
        for shard in self._store.all(self._spec.shards):
            start, stop = int(shard.outcomes.index[0]), int(shard.outcomes.index[-1]) + 1
            clean = threat.clean_points(source.read(start, stop)).cpu()
            for name, values in threat.parameters(shard.outcomes.best, clean).items():
                found[name][start:stop] = values.tolist()
        return found

    def _notes(self, found: Figures, first: Shard, reading: str) -> list[str]:
        notes, part = list(self._spec.notes), first.model.reading.part
        if not self._spec.labelled or (part and not self._spec.options.output_name) or first.model.reading.shown:
            notes.append(f"The model's {f'output {part!r}' if part else 'output'} was read as {reading}.")
        if found.left_out:
            notes.append(f"{len(found.left_out):,} inputs are of the target class, and are left out of every figure.")
        return notes
