"""Where the table is in a CSV file, as people and spreadsheets really save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from jostle.errors import InputError

CSV_SUFFIXES = ".csv", ".tsv", ".txt"
MOST_BYTES = 256 * 2**20
_SAMPLE_CHARACTERS = 2**18
_SEPARATORS = ",;\t|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Sheet:
    """A small file as text, without spaces around its cells."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row is in the file
    separator: str


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    spaced_quotes: bool  # a space comes before the quotation mark that opens a cell
    header: list[str]  # with "" above a column that has no name
    top: int  # how many records come before the header


@dataclass(frozen=True)
class Record:
    number: int  # among all records, empty ones too
    line: int
    cells: list[str]


def plain(name: object) -> str:
    """A name without the letter case, spaces and punctuation in which copies of it differ."""
    return re.sub(r"[\s_\-.]+", "", str(name)).casefold()


def find(name: str, among: Sequence[str]) -> str | None:
    if name in among:
        return name
    alike = [other for other in among if plain(other) == plain(name)]
    # Converters put an underscore for each sign that an identifier cannot hold.
    alike = alike or [other for other in among if plain(re.sub(r"\W", "_", other)) == plain(name)]
    return alike[0] if len(alike) == 1 else None


@contextmanager
def _opened(path: Path, most: int) -> Iterator[TextIO]:
    if path.stat().st_size > most:
        raise InputError(f"{path} is larger than the limit of {most // 2**20} MiB. Evaluate a sample of it.")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 20) : error.end]
        raise InputError(f"{path} is not UTF-8 text (at {near!r}). Save it as UTF-8.") from None


def read_text(path: Path, most: int) -> str:
    with _opened(path, most) as file:
        return file.read()


def read_sheet(path: Path, most_rows: int | None = None) -> Sheet:
    """Empty rows, columns without a name, and titles above the header are dropped."""
    layout = find_layout(path)
    named = [position for position, name in enumerate(layout.header) if name]
    records = list(islice(data_records(layout), most_rows))
    rows = [[unescaped(record.cells[position].strip()) for position in named] for record in records]
    header = [layout.header[position] for position in named]
    return Sheet(path, header, rows, [record.line for record in records], layout.separator)


def find_layout(path: Path) -> Layout:
    with _opened(path, MOST_BYTES) as file:
        sample = file.readlines(_SAMPLE_CHARACTERS)
    separator = max(_SEPARATORS, key=lambda candidate: _fit(_sampled(sample, candidate)))
    rows = _sampled(sample, separator)
    spaced_quotes = rows != _sampled(sample, separator, skip_spaces=False)
    widths = Counter(sum(map(bool, cells)) for cells in rows if any(cells))
    if not widths:
        raise InputError(f"{path} has no rows under a header.")
    usual = widths.most_common(1)[0][0]
    # A header is as full as the usual row, but for the blank above an index.
    top = next(n for n, cells in enumerate(rows) if any(cells) and sum(map(bool, cells)) + (not cells[0]) >= usual)
    _require_header(path, rows[top], rows[top + 1 :])
    return Layout(path, separator, spaced_quotes, [unescaped(name) for name in rows[top]], top)


def _sampled(lines: list[str], separator: str, skip_spaces: bool = True) -> list[list[str]]:
    rows = []
    try:
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces):
            rows.append([cell.strip() for cell in cells])
    except csv.Error:  # the whole file is checked later, and the line is named then
        pass
    return rows


def _fit(rows: list[list[str]]) -> tuple[int, int]:
    """The right separator splits the most rows alike, the header among them, and into the most cells."""
    widths = Counter(len(cells) for cells in rows if len(cells) > 1 and any(cells))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _require_header(path: Path, header: list[str], below: list[list[str]]) -> None:
    names = [name for name in header if name]
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    recurring = {name for row in below if row != header for name, cell in zip(header, row) if name and name == cell}
    positions = numbers == [str(position) for position in range(len(numbers))]
    numbers_are_data = not positions and (numbers == names or repeated or recurring - set(numbers))
    words_are_data = not numbers and len(recurring) > max(1, len(set(names)) / 2)
    if numbers_are_data or words_are_data:
        raise InputError(
            f"{path} starts with values ({', '.join(map(repr, names[:4]))}), not a header. "
            "Add a first line that names the columns."
        )
    if repeated:
        raise InputError(f"{path} has more than one column named {repeated[0]!r}. Rename or remove one.")


def data_records(layout: Layout) -> Iterator[Record]:
    """The rows under the header, each checked against it. Empty rows and copies of the header are left out."""
    header, width, found = layout.header, len(layout.header), False
    last_named = max(position for position, name in enumerate(header) if name)
    for record in islice(_records(layout), layout.top + 1, None):
        cells = record.cells
        if not any(map(str.strip, cells)):
            continue
        if len(cells) <= last_named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{layout.path}, line {record.line}, has {len(cells)} cells and the header has {width}. Remove notes "
                f"and totals, and put a pair of quotation marks around cells that hold {layout.separator!r}."
            )
        if cells[last_named].strip() != header[last_named] or [cell.strip() for cell in cells] != header:
            found = True
            yield record
    if not found:
        raise InputError(f"{layout.path} has no rows under a header. Look for a quotation mark that is not closed.")


def _records(layout: Layout) -> Iterator[Record]:
    """Strictly, because pandas joins the rows between two stray quotation marks without a word."""
    with _opened(layout.path, MOST_BYTES) as file:
        reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=layout.spaced_quotes, strict=True)
        line = 1
        try:
            for number, cells in enumerate(reader):
                yield Record(number, line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{layout.path}, line {line}, has a quotation mark that is not closed at the end of its cell "
                f"({error}). Close it, or remove it."
            ) from None


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, which `unescaped` takes off again."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row] for row in rows
    )
    return text.getvalue().encode()


def from_csv(content: bytes) -> list[list[str]]:
    """The cells that `as_csv` wrote, to the letter."""
    rows = csv.reader(io.StringIO(content.decode(), newline=""))
    return [[unescaped(cell) for cell in row] for row in rows]
