"""`jostle.load` and `jostle.verify`: what can be done with a run folder."""

from pathlib import Path
from typing import Any

from jostle.api.results import as_report
from jostle.data.table_codec import TableCodec
from jostle.data.table_model import TableModel
from jostle.errors import InputError
from jostle.evaluation.recount import Recount, recount
from jostle.evaluation.run_folder import RunFolder, read_json
from jostle.models.borrowing import in_eval_mode, own_autograd, own_randomness
from jostle.models.card import card_of
from jostle.models.fitting import fitted
from jostle.models.loading import as_model
from jostle.models.naming import named
from jostle.models.oracle import Oracle
from jostle.report import Report


def load(folder: str | Path) -> Report:
    """The report of the run in a folder, with its examples."""
    store = RunFolder(Path(folder))
    run = store.manifest()
    if not (store.path / "report.json").is_file():
        raise InputError(f"The run in {folder} is not finished. Run the same command again, and it will go on.")
    fields = read_json(store.path / "report.json", "verdict")
    del fields["format_version"]
    return as_report(fields, store, run)


def verify(folder: str | Path, model: Any, *, batch_size: int | None = None) -> Recount:
    """Ask `model` about each example in a run folder, and check that each is within the threat. No attack runs."""
    store = RunFolder(Path(folder))
    run, total = store.manifest(), Recount([], [], [])
    threats = [store.threat(number) for number in range(len(run["radii"]))]
    model = named(as_model(model), run["class_names"] or None)
    if run["table"]:
        model = TableModel(model, TableCodec.from_json(run["table"]))
    elif card_of(model).arrays:
        model = fitted(model, tuple(run["settings"]["shape"]), threats[0].dtype, run["wide"])
    for shard in store.all(len(run["starts"]) - 1):
        points = shard.tensors["best"][shard.broken]
        oracle = Oracle(model, points, arrays=run["arrays"], batch_size=batch_size)
        if (reader := shard.model["reader"])["columns"] == 1:  # the examples alone may not show what one output means
            oracle.reader.kind, oracle.reader.classes = reader["kind"], reader["classes"]
        with own_autograd(), in_eval_mode(model), own_randomness(0, oracle.device):
            total += recount(oracle, threats, shard, run["settings"]["targeted"], points)
    return total
