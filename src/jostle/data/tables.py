"""CSV and Parquet files as data frames."""

import math
import re
import unicodedata
from pathlib import Path
from typing import Any

from jostle.data.delimited import Sheet, read_sheet
from jostle.errors import InputError
from jostle.extras import require

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
MOST_CELLS = 50_000_000
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
# Ways to write a number: the pattern, the mark between thousands, and the decimal mark.
_STYLES = (
    (re.compile(rf"{_PLAIN.pattern}|[+-]?[1-9]\d{{0,2}}(,\d{{3}})+(\.\d*)?"), ",", "."),
    (re.compile(r"[+-]?(\d+,?\d*|,\d+)([eE][+-]?\d+)?|[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"), ".", ","),
)


def read_table(path: Path) -> Any:
    if path.suffix.lower() != ".parquet":
        return from_sheet(read_sheet(path))
    parquet = require("pyarrow.parquet", "tables")
    try:
        facts = parquet.read_metadata(path)
        if facts.num_rows * facts.num_columns > MOST_CELLS:
            raise InputError(f"{path} has more than the limit of {MOST_CELLS:,} cells. Evaluate a sample of it.")
        return require("pandas", "tables").read_parquet(path)
    except require("pyarrow", "tables").ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error


def from_sheet(sheet: Sheet) -> Any:
    columns = dict(zip(sheet.header, zip(*sheet.rows)))
    if all(_PLAIN.fullmatch(name) for name in columns) and list(columns) != list(map(str, range(len(columns)))):
        raise InputError(f"{sheet.path} starts with numbers, not a header. Add a first line that names the columns.")
    digits = {name: [_digits(cell) for cell in cells] for name, cells in columns.items()}
    fits = {
        name: [s for s in _STYLES if all(s[0].fullmatch(cell) for cell in cells if cell)]
        for name, cells in digits.items()
    }
    # A column that can be read only one way shows how the file writes its numbers.
    shown = {styles[0] for styles in fits.values() if len(styles) == 1}
    frame = {}
    for name, styles in fits.items():
        if not styles:
            frame[name] = _text(sheet, name, columns[name])
            continue
        if len(styles) > 1 and len(shown) != 1:
            _require_unambiguous(sheet, name, digits[name])
        _, thousands, decimal = next((style for style in styles if style in shown), styles[0])
        numbers = [cell.replace(thousands, "").replace(decimal, ".") for cell in digits[name]]
        whole = all(re.fullmatch(r"[+-]?\d{1,18}", number) for number in numbers)
        frame[name] = [int(number) if whole else float(number or math.nan) for number in numbers]
    return require("pandas", "tables").DataFrame(frame)


def _digits(cell: str) -> str:
    """Without spaces or apostrophes between thousands, and with a plain minus. Empty if the cell is missing."""
    grouped = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell))
    return "" if cell.lower() in _MISSING else grouped.replace("\u2212", "-")


def _require_unambiguous(sheet: Sheet, name: str, cells: list[str]) -> None:
    doubtful = "," if sheet.separator == "," else ",."
    for line, cell in zip(sheet.lines, cells):
        if any(mark in cell for mark in doubtful):
            raise InputError(
                f"{sheet.path}, line {line}: {cell!r} in column {name!r} could have thousands or decimals. Save the "
                "file with commas between cells, and no marks between thousands."
            )


def _text(sheet: Sheet, name: str, cells: tuple[str, ...]) -> list[Any]:
    present = [(line, cell) for line, cell in zip(sheet.lines, cells) if _digits(cell)]
    odd = [(line, cell) for line, cell in present if not any(style[0].fullmatch(_digits(cell)) for style in _STYLES)]
    # A few words among many different numbers are slips. Among a few, as in 0, 1, 2, 3+, they are categories.
    if len(set(cells)) > (4 if len(odd) <= 1 else 12) and len(odd) <= max(1, 0.1 * len(present)):
        line, cell = (odd or [pair for pair in present if "," in pair[1]] or present)[0]
        raise InputError(
            f"{sheet.path}, line {line}: column {name!r} holds numbers, but {cell!r} is not like the rest."
        )
    if {cell.lower() for cell in cells} <= {"true", "false"}:
        return [cell.lower() == "true" for cell in cells]
    return [cell or math.nan for cell in cells]
