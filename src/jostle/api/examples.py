"""Write the successes as PNG files or CSV rows. Each is read back, and kept only if it still fools the model."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from jostle.data import images
from jostle.data.delimited import as_csv, from_csv
from jostle.data.table_codec import TableCodec
from jostle.evaluation.bench import recall
from jostle.evaluation.plan import Plan
from jostle.evaluation.recount import recount
from jostle.evaluation.run_folder import RunFolder, write_atomically
from jostle.evaluation.shard import Shard
from jostle.models.borrowing import borrowed
from jostle.models.oracle import Oracle
from jostle.threat import Threat


def write_examples(folder: RunFolder, run: dict[str, Any], plan: Plan, oracle: Oracle, queries: list[int]) -> Any:
    """What was written, for the report; None if this data has no such form. The checks are added to `queries`."""
    threat, written, rejected = plan.threats[0], list[list[Any]](), 0
    table = run["table"] and TableCodec.from_json(run["table"])
    if not table and not _are_pictures(threat, run["settings"]["shape"]):
        return None
    path = folder.path / ("examples.csv" if table else "examples")
    for shard in _with_successes(folder, len(run["starts"]) - 1):
        index, truth = (shard.tensors[name][shard.broken].tolist() for name in ("index", "truth"))
        points = shard.tensors["best"][shard.broken]
        if table:
            rows, again = _through_csv(path, table, points)
        else:
            rows, again = _through_png(path, [_file_name(run, number) for number in index], points, threat)
        if shard.model["random"]:  # its examples were judged on many draws: what matters is that nothing was lost
            good = {number for number, one, other in zip(index, again, points) if torch.allclose(one, other, atol=1e-6)}
        else:
            recall(oracle, shard)
            with borrowed(oracle.model, [], plan.options.keep_mode, 0, oracle.device):
                good = set(recount(oracle, list(plan.threats), shard, plan.targeted, again).confirmed)
        for number, label, row in zip(index, truth, rows):
            queries[number] += not shard.model["random"]
            if number in good:
                written.append([*row, run["class_values"][label] if run["class_values"] else label, number])
            elif not table:
                (path / row[0]).unlink()
        rejected += len(index) - len(good)
    names = [column.name for column in table.columns] if table else ["file"]
    extras = [name + "_" * (name in names) for name in (run["label"] if table and run["label"] else "label", "input")]
    if not table:
        path.mkdir(exist_ok=True)
    write_atomically(path if table else path / "labels.csv", as_csv([names + extras, *written]))
    return {"path": path.name, "written": len(written), "rejected": rejected}


def _with_successes(folder: RunFolder, shards: int) -> Iterator[Shard]:
    return (shard for shard in folder.all(shards) if len(shard.broken))


def _are_pictures(threat: Threat, shape: list[int]) -> bool:
    eight_bits = ((threat.upper - threat.lower) * threat.density - 255).abs().max() < 1e-6
    return (
        bool(eight_bits)
        and len(threat.lower) == len(threat.upper) == 1
        and images.as_picture(torch.empty(shape)) is not None
    )


def _file_name(run: dict[str, Any], index: int) -> str:
    stem = PurePosixPath(run["files"][index]).stem if run["files"] else ""
    return "-".join(filter(None, [f"{index:06}", re.sub(r"[^\w.-]", "_", stem, flags=re.ASCII)[:80]])) + ".png"


def _through_png(folder: Path, names: list[str], points: Tensor, threat: Threat) -> tuple[list[list[Any]], Tensor]:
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


def _through_csv(path: Path, table: TableCodec, points: Tensor) -> tuple[list[list[Any]], Tensor]:
    rows = table.as_rows(points.numpy())
    write_atomically(path, as_csv(rows))
    again = torch.from_numpy(table.parse(from_csv(path.read_bytes())))
    both_empty = torch.from_numpy(table.empty_cells(points.numpy()) & table.empty_cells(again.numpy()))
    return rows, torch.where(both_empty, points, again)  # a file has one way to write None and NaN
