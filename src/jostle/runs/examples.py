"""Write the successes as files. Each is read back, and kept only if it still fools the model."""

from collections.abc import Sequence

import torch
from torch import Tensor

from jostle.atomic import write_atomically
from jostle.data.delimited import as_csv
from jostle.engine.meter import QueryMeter
from jostle.evaluation.shard import Shard
from jostle.problem.example_files import ExampleFiles, Row
from jostle.report.contents import Written
from jostle.runs.recount import recount
from jostle.runs.store.schema import RunSpec
from jostle.threats import Threat


class ExampleWriter:
    def __init__(self, files: ExampleFiles, spec: RunSpec, threats: Sequence[Threat]) -> None:
        self._files, self._spec, self._threats = files, spec, threats
        self._rows: list[Row] = []
        self._kept: list[int] = []
        self._rejected = 0

    def add(self, shard: Shard, meter: QueryMeter) -> None:
        outcomes, broken = shard.outcomes, shard.outcomes.broken
        index, examples = outcomes.index[broken].tolist(), shard.adversarial[broken]
        rows, again = self._files.write(index, examples, shard.broken_inputs)
        if shard.model.random:  # Its examples were judged on many draws, so what matters is that nothing was lost.
            good = {
                number for number, one, other in zip(index, again, examples) if torch.allclose(one, other, atol=1e-6)
            }
        else:
            # With no radius, a rounded example lies farther out than the distance that the report gives.
            is_any_distance = bool(self._files.rounding) and not self._spec.has_radius
            good = set(recount(meter, self._threats, shard, again, is_any_distance).confirmed)
        for number, truth, row in zip(index, outcomes.truth[broken], rows):
            if number in good:
                self._rows.append([*row, self._label(truth), number])
                self._kept.append(number)
            else:
                self._files.discard(row)
        self._rejected += len(index) - len(good)

    def finish(self) -> tuple[Written, list[str]]:
        """Write the listing, and return what the report says of the files, with any note on their rounding."""
        files, kept = self._files, len(self._kept)
        own_columns = (f"{name}_" if name in files.columns else name for name in (files.label_column, "input"))
        write_atomically(files.listing, as_csv([[*files.columns, *own_columns], *self._rows]))
        written = Written(path=files.path.name, written=kept, rejected=self._rejected)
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
        return self._spec.class_values[int(truth)] if self._spec.class_values else int(truth)
