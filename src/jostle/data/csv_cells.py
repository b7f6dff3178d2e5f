"""The cells of a CSV file as text, packed so that a large file fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from jostle.data.delimited import Layout, data_records
from jostle.errors import InputError
from jostle.extras import require

_CELLS_AT_ONCE = 500_000


@dataclass(frozen=True)
class Cells:
    """One column."""

    layout: Layout
    name: str
    spellings: Any  # a pyarrow array of the different texts, in the order in which they first appear
    codes: Any  # for each row, the position of its text

    def refusal(self, spelling: int, reason: str) -> InputError:
        row = int((self.codes == spelling).argmax())
        line = next(islice(data_records(self.layout), row, None)).line
        text = self.spellings[int(spelling)].as_py()
        return InputError(f"{self.layout.path}, line {line}: {text!r} in column {self.name!r} {reason}")


def read_cells(layout: Layout, names: dict[int, str]) -> Iterator[Cells]:
    """The columns at these positions."""
    arrow = require("pyarrow", "tables")
    pool = arrow.system_memory_pool()  # so that numpy can reuse what the texts give up
    pieces: dict[int, list[Any]] = {position: [] for position in names}
    for chunk in _chunks(layout, list(names)):
        for position in names:
            texts = arrow.array(chunk[position].to_numpy(), arrow.string(), memory_pool=pool)
            pieces[position].append(_compact(texts))
    for position, name in names.items():
        yield _joined(layout, name, pieces.pop(position))
        pool.release_unused()
        arrow.default_memory_pool().release_unused()


def _joined(layout: Layout, name: str, pieces: list[Any]) -> Cells:
    arrow = require("pyarrow", "tables")
    encoded = arrow.concat_arrays([piece.cast(arrow.string()) for piece in pieces]).dictionary_encode()
    codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
    return Cells(layout, name, encoded.dictionary, codes)


def _compact(texts: Any) -> Any:
    """A byte for each cell, if there are few different ones."""
    arrow, encoded = require("pyarrow", "tables"), texts.dictionary_encode()
    return encoded.cast(arrow.dictionary(arrow.int8(), arrow.string())) if len(encoded.dictionary) < 128 else texts


def _chunks(layout: Layout, positions: list[int]) -> Iterator[Any]:
    skipped, following, rows = set[int](), 0, 0
    for record in data_records(layout):
        skipped.update(range(following, record.number))
        following, rows = record.number + 1, rows + 1
    with layout.path.open(encoding="utf-8-sig", newline="") as file:
        yield from require("pandas", "tables").read_csv(
            file,
            sep=layout.separator,
            skipinitialspace=layout.spaced_quotes,
            header=None,
            usecols=positions,
            skiprows=skipped,
            nrows=rows,
            dtype=object,
            na_filter=False,
            chunksize=max(1, _CELLS_AT_ONCE // len(layout.header)),
        )
