"""Read the columns of a CSV file as packed text, and then as numbers in the styles that spreadsheets write."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np

from jostle.data.delimited import CsvLayout, data_rows
from jostle.errors import InputError
from jostle.extras import require

_CELLS_AT_ONCE = 250_000
_MOST_BYTES_IN_MEMORY = 32 * 2**20
# `pandas.read_csv` takes these for an empty cell.
EMPTY = frozenset(
    ("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None", "NaN", "nan", "-NaN", "-nan")
) | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_EMPTY_AMONG_NUMBERS = EMPTY | {"na", "Na", "N/a", "#n/a", "NAN", "Nan", "Null"}


@dataclass(frozen=True)
class Cells:
    """The cells of one column hold each distinct text once, so that a large file fits in memory."""

    layout: CsvLayout
    name: str
    spellings: Any  # This pyarrow array holds the distinct texts, in the order in which they first appear.
    codes: Any  # Each row has the position of its text.
    lines: Any  # Each row starts on this line of the file.

    def refusal(self, spelling: int, reason: str) -> InputError:
        line, text = self.lines[(self.codes == spelling).argmax()], self.spellings[int(spelling)].as_py()
        return InputError(f"{self.layout.path}, line {line}: {text!r} in column {self.name!r} {reason}")


def read_cells(layout: CsvLayout, names: dict[int, str]) -> Iterator[Cells]:
    """Yield the columns at these positions. A file comes row by row, so the columns of a large one wait on disk."""
    arrow = require("pyarrow", "tables")
    schema, width = arrow.schema({"text": arrow.string()}), len(layout.header)
    rows, lines = data_rows(layout), array("I")
    spans: dict[int, list[tuple[int, int]]] = {position: [] for position in names}
    with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as store:
        while block := list(islice(rows, max(1, _CELLS_AT_ONCE // width))):
            lines.extend(line for line, _ in block)
            texts = arrow.array([cells for _, cells in block], arrow.list_(arrow.string())).flatten()
            for position in names:
                piece = arrow.record_batch([texts.take(np.arange(position, len(texts), width))], schema=schema)
                spans[position].append((store.tell(), store.write(piece.serialize())))
        for position, name in names.items():
            pieces = []
            for start, size in spans[position]:
                store.seek(start)
                pieces.append(arrow.ipc.read_record_batch(arrow.py_buffer(store.read(size)), schema).column(0))
            encoded = arrow.concat_arrays(pieces).dictionary_encode()
            codes = encoded.indices.to_numpy().astype(np.min_scalar_type(len(encoded.dictionary)))
            yield Cells(layout, name, encoded.dictionary, codes, lines)
            arrow.default_memory_pool().release_unused()


@dataclass(frozen=True)
class NumberStyle:
    thousands: str
    decimal: str

    @property
    def pattern(self) -> str:
        ungrouped = rf"(\d+[{self.decimal}]?\d*|[{self.decimal}]\d+)([eE][+-]?\d+)?"
        grouped = rf"[1-9]\d{{0,2}}([{self.thousands}]\d{{3}})+([{self.decimal}]\d*)?"
        return rf"^[+-]?({ungrouped}|{grouped}|(?i:inf|infinity))$"


_STYLES = (NumberStyle(thousands=",", decimal="."), NumberStyle(thousands=".", decimal=","))


def _digits(cells: Cells) -> Any:
    """Return each spelling with a plain minus and no spaces or apostrophes between thousands, or null if empty."""
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    digits = cells.spellings
    if _matches(digits, r"[^0-9.,eE+-]").any():
        digits = compute.utf8_trim_whitespace(compute.utf8_normalize(digits, "NFKC"))
        digits = compute.replace_substring(digits, "\u2212", "-")
        digits = compute.replace_substring_regex(digits, r"^'([+-])", r"\1")
        for _ in range(2):  # Neighbouring groups share a digit, so one pass joins only every other pair.
            digits = compute.replace_substring_regex(digits, "(\\d)[ '\u2019](\\d{3})\\b", r"\1\2")
    empty = compute.is_in(digits, arrow.array(sorted(_EMPTY_AMONG_NUMBERS)))
    return compute.if_else(empty, None, digits)


def _matches(texts: Any, pattern: str, if_empty: bool = False) -> Any:
    found = require("pyarrow.compute", "tables").match_substring_regex(texts, pattern)
    return found.fill_null(if_empty).to_numpy(zero_copy_only=False)


def styles_of(cells: Cells) -> list[NumberStyle]:
    """Return the styles in which the whole column is numbers."""
    digits = _digits(cells)
    if digits.null_count == len(digits) and not EMPTY.issuperset(cells.spellings.to_pylist()):
        return []
    return [style for style in _STYLES if _matches(digits, style.pattern, if_empty=True).all()]


def style_for(cells: Cells, shown: set[NumberStyle]) -> NumberStyle:
    """Choose the style of a column that fits both. `shown` holds those of the columns that fit only one."""
    if len(shown) == 1:
        return next(iter(shown))
    doubtful = _matches(_digits(cells), "," if cells.layout.separator == "," else "[,.]")
    if doubtful.any():
        fix = "Save the file with commas between cells, and no marks between thousands."
        raise cells.refusal(doubtful.argmax(), f"could have thousands or decimals. {fix}")
    return _STYLES[0]


def as_numbers(cells: Cells, style: NumberStyle) -> Any:
    compute, digits = require("pyarrow.compute", "tables"), _digits(cells)
    digits = compute.replace_substring(digits, style.thousands, "")
    digits = compute.replace_substring(digits, style.decimal, ".")
    if _matches(digits, r"^[+-]?\d{1,18}$").all():
        numbers = compute.utf8_ltrim(digits, "+").cast("int64").to_numpy()
        numbers = require("pandas", "tables").to_numeric(numbers, downcast="integer")
    else:
        numbers = digits.cast("float64").to_numpy(zero_copy_only=False)
    return numbers[cells.codes]


def first_non_number(cells: Cells) -> int:
    """Return the position of the first spelling that breaks with the style that most of them have."""
    digits = _digits(cells)
    fits = max((_matches(digits, style.pattern, if_empty=True) for style in _STYLES), key=np.sum)
    return int(fits.argmin())


def is_numbers_with_slips(cells: Cells) -> bool:
    """A few words among many different numbers are slips. Among a few, as in 0, 1, 2, 3+, they are categories."""
    digits = _digits(cells)
    numbers = np.any([_matches(digits, style.pattern) for style in _STYLES], axis=0)
    words = ~numbers & digits.is_valid().to_numpy(zero_copy_only=False)
    if not numbers.any():
        return False
    if _matches(digits, r"^(#.*[!?]|[?.*-]+)$")[words].all():  # These are placeholders and spreadsheet errors.
        return True
    rows = np.bincount(cells.codes)
    slips = rows[words].sum()
    return bool(len(digits) > (4 if slips <= 1 else 12) and slips <= max(1, 0.1 * rows[numbers | words].sum()))
