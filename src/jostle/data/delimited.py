"""Read CSV files as people and spreadsheets really save them.

The layout is found from the start of a file, and the `csv` module then parses the file once. It is used for tables too,
because it knows each row's line and refuses a stray quotation mark, where pandas would silently join rows.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from jostle.errors import InputError

CSV_SUFFIXES = ".csv", ".tsv", ".txt"
MOST_BYTES = 256 * 2**20
_SAMPLE_CHARACTERS = 2**18
_SEPARATORS = ",;\t|"
# A spreadsheet may pass over direction marks and other characters of no width on its way to a formula's first sign.
_FORMULA = re.compile(r"'*[\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Sheet:
    """A sheet holds a small file's cells as text, without the spaces around them."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]  # Each row starts on this line of the file.
    separator: str


@dataclass(frozen=True)
class CsvLayout:
    path: Path
    separator: str
    spaced_quotes: bool  # A space comes before the quotation mark that opens a cell.
    header: list[str]  # A column that has no name has "" here.
    top: int  # So many rows, such as titles, come before the header.


def plain(name: object) -> str:
    """Return a name without the letter case, spaces and punctuation in which copies of it differ."""
    return re.sub(r"[\s_\-.]+", "", str(name)).casefold()


def find(name: str, among: Sequence[str]) -> str | None:
    """Return the name itself, or else the only one that differs from it in nothing but spelling."""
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


def read_sheet(path: Path, most_rows: int | None = None) -> Sheet:
    """Empty rows, columns without a name, and titles above the header are dropped."""
    layout = find_layout(path)
    named = [position for position, name in enumerate(layout.header) if name]
    sheet = Sheet(path, [layout.header[position] for position in named], [], [], layout.separator)
    for line, cells in islice(data_rows(layout), most_rows):
        sheet.rows.append([unescaped(cells[position].strip()) for position in named])
        sheet.lines.append(line)
    return sheet


def find_layout(path: Path) -> CsvLayout:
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
    return CsvLayout(path, separator, spaced_quotes, [unescaped(name) for name in rows[top]], top)


def _sampled(lines: list[str], separator: str, skip_spaces: bool = True) -> list[list[str]]:
    rows = []
    with suppress(csv.Error):  # The line is named later, when the whole file is parsed.
        for cells in csv.reader(lines, delimiter=separator, skipinitialspace=skip_spaces):
            rows.append([cell.strip() for cell in cells])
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


def data_rows(layout: CsvLayout) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's line, and a cell for each column. Empty rows and copies of the header are left out."""
    header, width, found = layout.header, len(layout.header), False
    last_named = max(position for position, name in enumerate(header) if name)
    for line, cells in islice(_all_rows(layout), layout.top + 1, None):
        if not any(map(str.strip, cells)):
            continue
        if len(cells) <= last_named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{layout.path}, line {line}, has {len(cells)} cells and the header has {width}. Remove notes "
                f"and totals, and put a pair of quotation marks around cells that hold {layout.separator!r}."
            )
        if len(cells) != width:
            cells = (cells + [""] * width)[:width]
        if cells[last_named].strip() != header[last_named] or [cell.strip() for cell in cells] != header:
            found = True
            yield line, cells
    if not found:
        raise InputError(f"{layout.path} has no rows under a header. Look for a quotation mark that is not closed.")


def _all_rows(layout: CsvLayout) -> Iterator[tuple[int, list[str]]]:
    with _opened(layout.path, MOST_BYTES) as file:
        reader = csv.reader(file, delimiter=layout.separator, skipinitialspace=layout.spaced_quotes, strict=True)
        line = 1
        try:
            for cells in reader:
                yield line, cells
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
    """Return exactly the cells that `as_csv` wrote."""
    rows = csv.reader(io.StringIO(content.decode(), newline=""))
    return [[unescaped(cell) for cell in row] for row in rows]
