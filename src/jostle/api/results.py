"""From stored shards to a Report, and to the files in a run folder."""

import math
from typing import Any

import torch

from jostle.api.examples import write_examples
from jostle.data.table_codec import TableCodec
from jostle.errors import InputError, ModelError
from jostle.evaluation.bench import recall
from jostle.evaluation.figures import figures
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.plan import Plan
from jostle.evaluation.run_folder import RunFolder, write_atomically
from jostle.evaluation.steadiness import ModelChanged
from jostle.evaluation.store import Store
from jostle.models.oracle import Oracle
from jostle.report import Report
from jostle.report.gallery import Example

_GALLERY = 8


def conclude(
    store: Store, run: dict[str, Any], plan: Plan, oracle: Oracle, x: Any, error: ModelError | None = None
) -> Report:
    starts, values = run["starts"], math.prod(run["settings"]["shape"])
    failure = "" if error is None else str(error)
    black_box = oracle.arrays or not oracle.dtype.is_floating_point
    given = Facts(
        {},
        starts[-1],
        0,
        2,
        values,
        plan.budget,
        len(plan.threats),
        black_box,
        bool(run["table"]),
        True,
        [],
        failure,
        False,
        changed=isinstance(error, ModelChanged),
    )
    shards = [store.summary(n) for n in range(len(starts) - 1)]
    fields = figures(shards, starts, run["radii"], given, plan.targeted)
    recall(oracle, next(shard for shard in shards if shard.model))
    notes, settings = list(run["notes"]), run["settings"] | {"output": str(oracle.reader)}
    if not run["labelled"] or (oracle.reader.part and not plan.options.output_name):
        part = f"output {oracle.reader.part!r}" if oracle.reader.part else "output"
        notes.append(f"The model's {part} was read as {oracle.reader}.")
    if fields["left_out"]:
        notes.append(f"{len(fields['left_out']):,} inputs are of the target class, and are left out of every figure.")
    fields |= {"settings": settings, "notes": notes, "threat": run["threat"], "examples": None, "changed_columns": None}
    for entry in fields["by_class"]:
        entry["name"] = _class_name(run, entry["index"])
    if run["table"]:
        changes = sum((s.tensors["best"][s.broken] != s.tensors["clean"]).sum(0) for s in store.all(len(starts) - 1))
        fields["changed_columns"] = {
            column["name"]: int(n) for column, n in zip(run["table"], torch.as_tensor(changes))
        }
    if isinstance(store, RunFolder) and not failure:
        fields["examples"] = write_examples(store, run, plan, oracle, fields["queries"])
    report = as_report(fields, store, run, x)
    if isinstance(store, RunFolder):
        write_atomically(store.path / "report.html", report.html().encode(errors="replace"))
        write_atomically(store.path / "report.json", report.json().encode())
    return report


def as_report(fields: dict[str, Any], store: Store, run: dict[str, Any], x: Any = None) -> Report:
    """`x` is the user's own, if it is at hand: results go to its device, or get its index."""
    shards = len(run["starts"]) - 1

    def in_kind(values: torch.Tensor) -> Any:
        return values.numpy() if run["arrays"] else values.to(getattr(x, "device", "cpu"))

    def adversarial() -> Any:
        parts = [shard.tensors["best"] for shard in store.all(shards)]
        if len(parts) < shards:
            raise InputError("The run is not finished, so some inputs have no result. Run it again to go on.")
        points = in_kind(torch.cat(parts))
        if not run["table"]:
            return points
        frame = TableCodec.from_json(run["table"]).decode(points)
        return frame.set_axis(x.index) if hasattr(x, "iloc") else frame

    def gallery() -> list[Example]:
        examples: list[Example] = []
        for shard in () if run["table"] else store.all(shards):
            stored = shard.tensors
            for clean, row in list(zip(stored["clean"], shard.broken))[: _GALLERY - len(examples)]:
                index, truth, answer = (int(stored[name][row]) for name in ("index", "truth", "answer"))
                title = run["files"][index] if run["files"] else f"Input {index}"
                names = _class_name(run, truth), _class_name(run, answer)
                examples.append(Example(title, *names, clean, stored["best"][row]))
            if len(examples) == _GALLERY:
                break
        return examples

    typed = {name: in_kind(torch.tensor(fields[name])) for name in ("robust", "queries", "errors")}
    typed |= {"interval": tuple(fields["interval"]), "findings": [Finding(**entry) for entry in fields["findings"]]}
    added_since: dict[str, Any] = {"threat": [], "left_out": []}
    return Report(**added_since | fields | typed, _adversarial=adversarial, _gallery=gallery)


def _class_name(run: dict[str, Any], index: int) -> str:
    return str(run["class_names"][index] if index < len(run["class_names"]) else index)
