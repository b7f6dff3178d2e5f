"""The cells of a CSV file as text, packed so that a large file fits in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from jostle.data.delimited import Layout, data_records
from jostle.errors import InputError
from jostle.extras import require

_CELLS_AT_ONCE = 500_000
_MOST_BYTES_IN_MEMORY = 32 * 2**20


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
    """The columns at these positions. A file comes row by row, so the columns of a large one wait on disk."""
    arrow = require("pyarrow", "tables")
    schema = arrow.schema({"text": arrow.string()})
    spans: dict[int, list[tuple[int, int]]] = {position: [] for position in names}
    with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as store:
        for chunk in _chunks(layout, list(names)):
            for position in names:
                piece = arrow.record_batch([chunk[position].to_numpy()], schema=schema).serialize()
                spans[position].append((store.tell(), store.write(piece)))
        for position, name in names.items():
            pieces = []
            for start, size in spans[position]:
                store.seek(start)
                pieces.append(arrow.ipc.read_record_batch(arrow.py_buffer(store.read(size)), schema).column(0))
            encoded = arrow.concat_arrays(pieces).dictionary_encode()
            codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
            yield Cells(layout, name, encoded.dictionary, codes)
            arrow.default_memory_pool().release_unused()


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
