"""CSV and Parquet files as data frames."""

from pathlib import Path
from typing import Any

from jostle.data.delimited import CSV_SUFFIXES
from jostle.domains.tables.columns.known import unboxed
from jostle.domains.tables.files.csv_table import read_csv_table
from jostle.errors import InputError
from jostle.extras import require
from jostle.models.card import Card

TABLE_SUFFIXES = (*CSV_SUFFIXES, ".parquet")
MOST_CELLS = 50_000_000


def read_table(path: Path, card: Card | None = None, label: str | None = None) -> Any:
    if path.suffix.lower() != ".parquet":
        return read_csv_table(path, card or Card(), label)
    parquet = require("pyarrow.parquet", "tables")
    try:
        facts = parquet.read_metadata(path)
        if facts.num_rows * facts.num_columns > MOST_CELLS:
            raise InputError(f"{path} has more than the limit of {MOST_CELLS:,} cells. Evaluate a sample of it.")
        frame = require("pandas", "tables").read_parquet(path)
    except require("pyarrow", "tables").ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    for name in frame:
        cells = unboxed(frame[name])
        frame[name] = cells.where(cells.notna()) if cells.dtype == object else cells  # a file keeps no None
    return frame
