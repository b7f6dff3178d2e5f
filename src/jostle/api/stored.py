"""`jostle.load` and `jostle.verify`: what can be done with a run folder."""

from pathlib import Path
from typing import Any

from jostle.api.results import as_report
from jostle.data.table_codec import TableCodec
from jostle.data.table_model import TableModel
from jostle.errors import InputError
from jostle.evaluation.recount import Recount, recount
from jostle.evaluation.run_folder import RunFolder, read_json
from jostle.models.borrowing import borrowed
from jostle.models.card import card_of
from jostle.models.fitting import fitted
from jostle.models.loading import as_model, knowing_classes, output_name_left
from jostle.models.options import ModelOptions, Standardisation
from jostle.models.oracle import Oracle
from jostle.report import Report


def load(folder: str | Path) -> Report:
    """The report of the run in a folder, with its examples."""
    store = RunFolder(Path(folder))
    run = store.manifest()
    return as_report(_report_fields(store, run), store, run)


def _report_fields(store: RunFolder, run: dict[str, Any]) -> dict[str, Any]:
    if not (store.path / "report.json").is_file():
        raise InputError(f"The run in {store.path} is not finished. Run the same command again, and it will go on.")
    fields = read_json(store.path / "report.json", "verdict")
    del fields["format_version"]
    store.require_whole(run["starts"], fields["queries"])
    return fields


def verify(folder: str | Path, model: Any, *, batch_size: int | None = None, output_name: str | None = None) -> Recount:
    """Ask `model` about each example in a run folder, and check that each is within the threat. No attack runs."""
    store = RunFolder(Path(folder))
    run, total = store.manifest(), Recount([], [], [])
    _report_fields(store, run)
    threats = [store.threat(number) for number in range(len(run["radii"]))]
    given, model, stored = model, as_model(model, output_name), run.get("options", {"arrays": run["arrays"]})
    options = ModelOptions(
        arrays=stored["arrays"],
        batch_size=batch_size,
        output_name=output_name_left(given, model, output_name),
        class_names=tuple(run["class_names"]),
        standardise=Standardisation(**stored["standardise"]) if stored.get("standardise") else None,
        keep_mode=stored.get("keep_mode", False),
    )
    model = knowing_classes(model, options.class_names)
    if run["table"]:
        model = TableModel(model, TableCodec.from_json(run["table"]))
    elif card_of(model).arrays:
        model = fitted(
            model, tuple(run["settings"]["shape"]), threats[0].dtype, run["wide"] or bool(options.standardise)
        )
    for shard in store.all(len(run["starts"]) - 1):
        points = shard.tensors["best"][shard.broken]
        oracle, reader = Oracle(model, points, options), shard.model["reader"]
        oracle.reader.part = None if output_name else reader.get("part")
        if reader["columns"] == 1:  # the examples alone may not show what one output means
            oracle.reader.kind, oracle.reader.classes = reader["kind"], reader["classes"]
        with borrowed(model, [], options.keep_mode, 0, oracle.device):
            total += recount(oracle, threats, shard, run["settings"]["targeted"], points)
    return total
