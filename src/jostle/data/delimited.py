"""CSV files, as people and spreadsheets really save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jostle.errors import InputError

MOST_BYTES = 256 * 2**20
_SEPARATORS = ",;\t|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row is in the file
    separator: str


def plain(name: object) -> str:
    """A name without the letter case, spaces and punctuation in which copies of it differ."""
    return re.sub(r"[\s_\-.]+", "", str(name)).casefold()


def find(name: str, among: Sequence[str]) -> str | None:
    alike = [other for other in among if plain(other) == plain(name)]
    return name if name in among else alike[0] if len(alike) == 1 else None


def read_text(path: Path, most: int) -> str:
    if path.stat().st_size > most:
        raise InputError(f"{path} is larger than the limit of {most // 2**20} MiB. Evaluate a sample of it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None


def read_sheet(path: Path) -> Sheet:
    """Empty rows and columns, and titles above the header, are dropped."""
    text = read_text(path, MOST_BYTES)
    try:
        separator = max(_SEPARATORS, key=lambda candidate: _fit(_records(text[:65536], candidate)))
        records = _records(text, separator)
    except csv.Error as error:
        raise InputError(
            f"{path} cannot be read as CSV: {error}. Look for a quotation mark that is not closed."
        ) from None
    filled = [sum(map(bool, cells)) for _, cells in records]
    usual = Counter(filled).most_common(1)[0][0] if records else 0
    # A header is as full as the usual row, but for the blank above an index.
    full = (n for n, (_, cells) in enumerate(records) if filled[n] + (not cells[0]) >= usual)
    top = next(full, len(records))
    if top + 1 >= len(records):
        raise InputError(f"{path} has no rows under a header.")
    header, body = records[top][1], [record for record in records[top + 1 :] if record[1] != records[top][1]]
    named = [position for position, name in enumerate(header) if name]
    for line, cells in body:
        if any(cells[len(header) :]) or len(cells) <= named[-1]:
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells and the header has {len(header)}. Remove notes and "
                f"totals, and put quotation marks around cells that hold {separator!r}."
            )
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove one.")
    rows = [[_restored(cells[position]) for position in named] for _, cells in body]
    return Sheet(path, [_restored(header[position]) for position in named], rows, [line for line, _ in body], separator)


def _records(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in records if any(cells)]


def _fit(records: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """The right separator splits the most rows alike, the header among them, and into the most cells."""
    widths = Counter(len(cells) for _, cells in records if len(cells) > 1)
    return max(((rows, width) for width, rows in widths.items()), default=(0, 0))


def _restored(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_sheet` takes off again."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows
    )
    return text.getvalue().encode()
