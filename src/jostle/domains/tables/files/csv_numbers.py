"""Numbers as spreadsheets write them: with decimal commas, and marks between thousands."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jostle.domains.tables.files.csv_cells import Cells
from jostle.extras import require

# What `pandas.read_csv` takes for an empty cell.
EMPTY = frozenset(
    ("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None", "NaN", "nan", "-NaN", "-nan")
) | {"1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
_EMPTY_AMONG_NUMBERS = EMPTY | {"na", "Na", "N/a", "#n/a", "NAN", "Nan", "Null"}


@dataclass(frozen=True)
class Style:
    thousands: str
    decimal: str

    @property
    def pattern(self) -> str:
        ungrouped = rf"(\d+[{self.decimal}]?\d*|[{self.decimal}]\d+)([eE][+-]?\d+)?"
        grouped = rf"[1-9]\d{{0,2}}([{self.thousands}]\d{{3}})+([{self.decimal}]\d*)?"
        return rf"^[+-]?({ungrouped}|{grouped}|(?i:inf|infinity))$"


STYLES = (Style(thousands=",", decimal="."), Style(thousands=".", decimal=","))


def digits_of(cells: Cells) -> Any:
    """Each spelling without spaces or apostrophes between thousands, and with a plain minus. Null if it is empty."""
    arrow, compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
    digits = cells.spellings
    if _matches(digits, r"[^0-9.,eE+-]").any():
        digits = compute.utf8_trim_whitespace(compute.utf8_normalize(digits, "NFKC"))
        digits = compute.replace_substring(digits, "\u2212", "-")
        digits = compute.replace_substring_regex(digits, r"^'([+-])", r"\1")
        for _ in range(2):  # neighbouring groups share a digit, so one pass joins every other pair
            digits = compute.replace_substring_regex(digits, "(\\d)[ '\u2019](\\d{3})\\b", r"\1\2")
    empty = compute.is_in(digits, arrow.array(sorted(_EMPTY_AMONG_NUMBERS)))
    return compute.if_else(empty, None, digits)


def _matches(texts: Any, pattern: str, if_empty: bool = False) -> Any:
    found = require("pyarrow.compute", "tables").match_substring_regex(texts, pattern)
    return found.fill_null(if_empty).to_numpy(zero_copy_only=False)


def styles_of(cells: Cells) -> list[Style]:
    """The styles in which the whole column is numbers."""
    digits = digits_of(cells)
    if digits.null_count == len(digits) and not EMPTY.issuperset(cells.spellings.to_pylist()):
        return []
    return [style for style in STYLES if _matches(digits, style.pattern, if_empty=True).all()]


def style_for(cells: Cells, shown: set[Style]) -> Style:
    """For a column that fits both. `shown` holds the styles of the file's columns that fit only one."""
    if len(shown) == 1:
        return next(iter(shown))
    doubtful = _matches(digits_of(cells), "," if cells.layout.separator == "," else "[,.]")
    if doubtful.any():
        fix = "Save the file with commas between cells, and no marks between thousands."
        raise cells.refusal(doubtful.argmax(), f"could have thousands or decimals. {fix}")
    return STYLES[0]


def as_numbers(cells: Cells, style: Style) -> Any:
    """One for each row."""
    compute, digits = require("pyarrow.compute", "tables"), digits_of(cells)
    digits = compute.replace_substring(digits, style.thousands, "")
    digits = compute.replace_substring(digits, style.decimal, ".")
    if _matches(digits, r"^[+-]?\d{1,18}$").all():
        numbers = compute.utf8_ltrim(digits, "+").cast("int64").to_numpy()
        numbers = require("pandas", "tables").to_numeric(numbers, downcast="integer")
    else:
        numbers = digits.cast("float64").to_numpy(zero_copy_only=False)
    return numbers[cells.codes]


def first_non_number(cells: Cells) -> int:
    """The position of the first spelling that breaks with the style that most of them have."""
    digits = digits_of(cells)
    fits = max((_matches(digits, style.pattern, if_empty=True) for style in STYLES), key=np.sum)
    return int(fits.argmin())


def is_numbers_with_slips(cells: Cells) -> bool:
    """A few words among many different numbers are slips. Among a few, as in 0, 1, 2, 3+, they are categories."""
    digits = digits_of(cells)
    numbers = np.any([_matches(digits, style.pattern) for style in STYLES], axis=0)
    words = ~numbers & digits.is_valid().to_numpy(zero_copy_only=False)
    if not numbers.any():
        return False
    if _matches(digits, r"^(#.*[!?]|[?.*-]+)$")[words].all():  # placeholders, and a spreadsheet's errors
        return True
    rows = np.bincount(cells.codes)
    slips = rows[words].sum()
    return bool(len(digits) > (4 if slips <= 1 else 12) and slips <= max(1, 0.1 * rows[numbers | words].sum()))
