"""Write the successes as files. Each is read back, and kept only if it still fools the model."""

from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.atomic import write_atomically
from jostle.data.delimited import as_csv
from jostle.engine.meter import QueryMeter
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Shard
from jostle.problem.example_files import ExampleFiles, Row
from jostle.report.contents import Written
from jostle.runs.recount import recount
from jostle.runs.store.schema import RunSpec


class ExampleWriter:
    def __init__(self, files: ExampleFiles, spec: RunSpec, plan: Plan) -> None:
        self._files, self._spec, self._threats, self._goal = files, spec, plan.threats, plan.goal
        self._truth: list[Any] = []
        self._beside: dict[str, list[Any]] = {}  # These further columns of the listing say what each example is.
        self._rows: list[Row] = []
        self._kept: list[int] = []
        self._rejected = 0

    def add(self, shard: Shard, meter: QueryMeter) -> None:
        outcomes, broken = shard.outcomes, shard.outcomes.broken
        index, examples = outcomes.index[broken].tolist(), shard.adversarial[broken]
        rows, again = self._files.write(index, examples, shard.broken_inputs)
        if self._files.is_lossless:
            good = set(index)
        elif shard.model.random:  # Its examples were judged on many draws, so what matters is that nothing was lost.
            good = {
                number for number, one, other in zip(index, again, examples) if torch.allclose(one, other, atol=1e-6)
            }
        else:
            # With no radius, a rounded example lies farther out than the distance that the report gives.
            is_any_distance = bool(self._files.rounding) and not self._spec.has_radius
            good = set(recount(meter, self._threats, shard, again, is_any_distance).confirmed)
        kept = [number in good for number in index]
        self._files.keep_only(kept)
        for number, truth, row in compress(zip(index, outcomes.truth[broken], rows), kept):
            self._rows.append([*row, self._label(truth), number])
            self._truth.append(truth.tolist())
            self._kept.append(number)
        self._rejected += len(index) - len(good)
        if self._files.lists_files:
            self._describe(shard, torch.tensor(kept))

    def _describe(self, shard: Shard, kept: Tensor) -> None:
        threat, rows = self._threats[0], shard.outcomes.broken[kept]
        clean = threat.clean_points(shard.broken_inputs[kept])
        predicted = self._goal.taken_for(shard.outcomes.answer[rows])
        columns = {"predicted": [self._label(answer) for answer in predicted]}
        for name, amounts in threat.parameters(shard.outcomes.best[rows], clean).items():
            columns[name] = [" ".join(map(str, one)) if isinstance(one, list) else one for one in amounts.tolist()]
        for name, cells in columns.items():
            self._beside.setdefault(name, []).extend(cells)

    def finish(self, folder: Path) -> tuple[Written, list[str]]:
        """Write the listing, and return what the report says of the files, with any note on their rounding."""
        files, kept = self._files, len(self._kept)
        files.close(self._truth)
        own_columns = (f"{name}_" if name in files.columns else name for name in (files.label_column, "input"))
        rows = ([*row, *more] for row, *more in zip(self._rows, *self._beside.values()))
        write_atomically(files.listing, as_csv([[*files.columns, *own_columns, *self._beside], *rows]))
        written = Written(path=files.path.relative_to(folder).as_posix(), written=kept, rejected=self._rejected)
        if not files.rounding:
            return written, []
        written["inputs"] = self._kept
        note = (
            f"{kept:,} of {kept + self._rejected:,} examples still fool the model as 8-bit files, and only those were "
            f"written: {files.path.name}/{files.listing.name} lists them. Each change was rounded {files.rounding}."
        )
        return written, [note]

    def _label(self, truth: Tensor) -> object:
        if truth.ndim:
            return " ".join(map(str, truth.tolist()))
        return self._spec.class_value(int(truth))
