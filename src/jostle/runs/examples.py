"""Write the successes as PNG files or CSV rows. Each is read back, and kept only if it still fools the model."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from jostle.data import images
from jostle.data.delimited import as_csv, from_csv
from jostle.data.table_codec import TableCodec
from jostle.engine.judge import is_allowed, still_fools
from jostle.engine.meter import QueryMeter
from jostle.evaluation.distances import GRID_SLACK
from jostle.evaluation.shard import Shard
from jostle.report.report import Written
from jostle.runs.files import write_atomically
from jostle.runs.recount import recount
from jostle.runs.schema import RunSpec
from jostle.threats import Threat

Row = list[object]


class ExampleWriter:
    def __init__(self, folder: Path, spec: RunSpec, threats: Sequence[Threat]) -> None:
        self._spec, self._threats = spec, threats
        self._table = None if spec.table is None else TableCodec(spec.table)
        self._path = folder / ("examples.csv" if self._table else "examples")
        self._rows: list[Row] = []
        self._rejected = 0
        self._kept: list[int] = []
        self._grid = threats[0]
        if spec.off_the_grid:
            self._grid = replace(self._grid, density=255 / (self._grid.upper - self._grid.lower))

    @property
    def has_a_form(self) -> bool:
        return self._table is not None or _are_pictures(self._grid, self._spec.settings["shape"])

    def add(self, shard: Shard, meter: QueryMeter) -> None:
        outcomes, broken = shard.outcomes, shard.outcomes.broken
        index, points = outcomes.index[broken].tolist(), outcomes.best[broken]
        if self._table:
            rows, again = _through_csv(self._path, self._table, points)
        else:
            names = [_file_name(self._spec.files, number) for number in index]
            rounded = self._on_the_grid(points, shard.broken_inputs) if self._spec.off_the_grid else points
            rows, again = _through_png(self._path, names, rounded, self._grid)
        if shard.model.random:  # its examples were judged on many draws: what matters is that nothing was lost
            good = {number for number, one, other in zip(index, again, points) if torch.allclose(one, other, atol=1e-6)}
        elif self._spec.off_the_grid and self._spec.minimises:
            good = self._fooling_at_any_distance(meter, shard, again)
        else:
            good = set(recount(meter, self._threats, shard, again).confirmed)
        for number, truth, row in zip(index, outcomes.truth[broken], rows):
            if number in good:
                self._rows.append([*row, self._label(truth), number])
                self._kept.append(number)
            elif not self._table:
                (self._path / str(row[0])).unlink()
        self._rejected += len(index) - len(good)

    def finish(self) -> Written:
        names = [column.name for column in self._table.columns] if self._table else ["file"]
        label = self._spec.label if self._table and self._spec.label else "label"
        header: Row = [*names, *(name + "_" * (name in names) for name in (label, "input"))]
        if not self._table:
            self._path.mkdir(exist_ok=True)
        write_atomically(self._path if self._table else self._path / "labels.csv", as_csv([header, *self._rows]))
        written = Written(path=self._path.name, written=len(self._rows), rejected=self._rejected)
        if self._spec.off_the_grid:
            written["inputs"] = self._kept
        return written

    def _on_the_grid(self, points: Tensor, clean: Tensor) -> Tensor:
        """Round each change to whole levels: down to stay within eps, and with no eps up, or it would vanish."""
        density, lower = self._grid.density, self._grid.lower
        change = (points.double() - clean.double()) * density
        size = (change.abs() - GRID_SLACK).ceil() if self._spec.minimises else (change.abs() + GRID_SLACK).floor()
        levels = ((clean.double() - lower) * density).round() + change.sign() * size
        return (levels / density + lower).to(points.dtype)

    def _fooling_at_any_distance(self, meter: QueryMeter, shard: Shard, points: Tensor) -> set[int]:
        """A rounded example lies farther out than the distance that the report gives for its input."""
        rows, device = shard.outcomes.broken, meter.oracle.device
        index = shard.outcomes.index[rows]
        allowed = is_allowed(self._threats[0], shard.broken_inputs, index, points)
        fooled = still_fools(meter, rows.to(device), points.to(device)).cpu()
        return set(index[allowed & fooled].tolist())

    def _label(self, truth: Tensor) -> object:
        if truth.ndim:
            return " ".join(map(str, truth.tolist()))
        return self._spec.class_values[int(truth)] if self._spec.class_values else int(truth)


def _are_pictures(threat: Threat, shape: list[int]) -> bool:
    eight_bits = ((threat.upper - threat.lower) * threat.density - 255).abs().max() < 1e-6
    return (
        bool(eight_bits)
        and len(threat.lower) == len(threat.upper) == 1
        and images.as_picture(torch.empty(shape)) is not None
    )


def _file_name(files: list[str], index: int) -> str:
    stem = PurePosixPath(files[index]).stem if files else ""
    return "-".join(filter(None, [f"{index:06}", re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:80]])) + ".png"


def _through_png(folder: Path, names: list[str], points: Tensor, threat: Threat) -> tuple[list[Row], Tensor]:
    folder.mkdir(exist_ok=True)
    levels = ((points.double() * threat.std + threat.mean - threat.lower) * threat.density).round().clamp(0, 255).byte()
    for name, values in zip(names, levels):
        picture = images.as_picture(values)  # a view, so the file's pixels are read back into `levels`
        assert picture is not None
        write_atomically(folder / name, images.as_png(picture))
        picture.copy_(images.read_image(folder / name, "L" if len(picture) == 1 else "RGB"))
    again = (levels / threat.density + threat.lower - threat.mean) / threat.std
    rounding = (again - points).abs() * threat.std * threat.density < 1e-3  # of the same level, in another order
    return [[name] for name in names], torch.where(rounding, points, again.to(points.dtype))


def _through_csv(path: Path, table: TableCodec, points: Tensor) -> tuple[list[Row], Tensor]:
    rows = table.as_rows(points.numpy())
    write_atomically(path, as_csv(rows))
    again = torch.from_numpy(table.parse(from_csv(path.read_bytes())))
    both_empty = torch.from_numpy(table.empty_cells(points.numpy()) & table.empty_cells(again.numpy()))
    return rows, torch.where(both_empty, points, again)  # a file has one way to write None and NaN
