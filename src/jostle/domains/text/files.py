"""Read texts from CSV, TSV, JSON Lines and Parquet files, as people really save them."""

import codecs
import csv
import io
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from jostle.data.delimited import CSV_SUFFIXES, MOST_BYTES, find, unescaped
from jostle.domains.text.reading import LONGEST_TEXT, Corpus, chosen_columns, from_columns
from jostle.errors import InputError
from jostle.extras import require

JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
TEXT_SUFFIXES = (*CSV_SUFFIXES, *JSON_SUFFIXES, ".parquet")
_SEPARATORS = "\t,;|"


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read_corpus(path: Path, text: str | None, label: str | None) -> Corpus:
    suffix = path.suffix.lower()
    if suffix not in TEXT_SUFFIXES or not path.is_file():
        raise InputError(f"{path} is of no kind that holds texts. Give one of: {', '.join(TEXT_SUFFIXES)}.")
    if suffix == ".parquet":
        return _from_parquet(path, text, label)
    content = content_of_file(path)
    if not content.strip():
        raise InputError(f"{path} is empty.")
    if suffix in JSON_SUFFIXES:
        return _from_json(path, content, text, label)
    if suffix == ".txt" and text is None and label is None:
        lines = list(_unquoted_lines(content, "\n"))
        return _from_lines(path, ["text"], lines, None, None)
    return _from_delimited(path, content, text, label)


def content_of_file(path: Path) -> str:
    """Excel saves "Unicode text" as UTF-16, with a mark at its start."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_BYTES // 2**20} MiB. Evaluate a sample of it.")
    raw = path.read_bytes()
    try:
        return raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text. Save the file as UTF-8.") from None


def _from_parquet(path: Path, text: str | None, label: str | None) -> Corpus:
    parquet = require("pyarrow.parquet", "tables")
    try:
        names = [name for name in parquet.read_schema(path).names if not name.startswith("__index_level_")]
        text, label = chosen_columns(names, text, label)
        table = parquet.read_table(path, columns=[text] if label is None else [text, label])
    except require("pyarrow", "tables").ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from error
    return from_columns(table, text, label, lambda row: f"{path}, row {row + 1}")


def _from_json(path: Path, content: str, text: str | None, label: str | None) -> Corpus:
    """The file has one record on each line, or else one list of records."""

    def parsed(part: str, first_line: int) -> Any:
        try:
            return json.loads(part)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {first_line + error.lineno - 1}, is not JSON: {error.msg}.") from None
        except RecursionError:
            raise InputError(f"{path}, line {first_line}, is nested too deeply to be a record.") from None

    if content.lstrip().startswith("["):
        records = {f"record {number}": record for number, record in enumerate(parsed(content, 1), 1)}
    else:
        records = {f"line {one.number}": parsed(one.cells[0], one.number) for one in _unquoted_lines(content, "\n")}
    places = [f"{path}, {place}" for place in records]
    rows = [{text or "text": record} if isinstance(record, str) else record for record in records.values()]
    for place, row in zip(places, rows):
        if not isinstance(row, dict):
            raise InputError(f'{place}, is no record. Write each as in {{"text": "...", "label": 0}}.')
    if not rows:
        raise InputError(f"{path} holds no records.")
    return from_columns(rows, text, label, places.__getitem__)


def _from_delimited(path: Path, content: str, text: str | None, label: str | None) -> Corpus:
    """Sentences are full of commas, so the separator is found from the first line and from the columns' names."""
    first = next(_unquoted_lines(content, "\n")).cells[0]
    wanted = [str(name) for name in (text, label) if name is not None]

    def fit(separator: str) -> tuple[int, bool, int]:
        cells = [cell.strip(' "') for cell in first.split(separator)]
        named = sum(find(name, cells) is not None for name in wanted)
        return named, separator == "\t" and len(cells) > 1, len(cells)

    separator = max(_SEPARATORS, key=fit)
    if separator not in first:
        separator = "\t" if path.suffix.lower() != ".csv" else ","
    lines, note = _split(path, content, separator)
    header = [unescaped(name.strip()) for name in lines[0].cells]
    if all(map(str.isdecimal, wanted)) and not set(wanted) <= set(header):  # The file has no header.
        header = [str(number) for number in range(1, len(header) + 1)]
    else:
        lines = lines[1:]
    return replace(_from_lines(path, header, lines, text, label), note=note)


def _split(path: Path, content: str, separator: str) -> tuple[list[_Line], str]:
    """Return the rows, and a note if quotation marks were kept as text.

    A TSV file often has no quoting, and its texts may still begin with a quotation mark. Read with quoting, such a file
    fails, or has rows swallowed into one cell. A CSV file's texts hold commas, so it always has quoting.
    """
    if separator != "\t" or '"' not in content:
        return list(_quoted_lines(path, content, separator)), ""
    unquoted = list(_unquoted_lines(content, separator))
    is_regular = len({len(line.cells) for line in unquoted}) == 1
    try:
        quoted = list(_quoted_lines(path, content, separator))
    except InputError:
        if not is_regular:
            raise
        quoted = []
    if len(quoted) == len(unquoted) or not is_regular:
        return quoted, ""
    return unquoted, f"The quotation marks in {path.name} were read as a part of its texts."


def _unquoted_lines(content: str, separator: str) -> Iterator[_Line]:
    """Only a line feed or a carriage return ends a line, since texts may hold Unicode's other line breaks."""
    for number, line in enumerate(io.StringIO(content, newline=None), 1):
        if line.strip():
            yield _Line(number, line.removesuffix("\n").split(separator))


def _quoted_lines(path: Path, content: str, separator: str) -> Iterator[_Line]:
    reader, number = csv.reader(io.StringIO(content, newline=""), delimiter=separator, strict=True), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or len(cells) == 1:
                yield _Line(number, cells)
            number = reader.line_num + 1
    except csv.Error as error:
        fault = "has a quotation mark that is not closed at the end of its cell. Close it, or double it."
        if "field larger" in str(error):
            fault = f"has a text of over {LONGEST_TEXT:,} characters, or a quotation mark that is not closed. Mend it."
        raise InputError(f"{path}, line {number}, {fault}") from None


def _from_lines(path: Path, header: list[str], lines: list[_Line], text: str | None, label: str | None) -> Corpus:
    text, label = chosen_columns([name for name in header if name], text, label)
    for line in lines:
        if any(map(str.strip, line.cells[len(header) :])):
            raise InputError(
                f"{path}, line {line.number}, has {len(line.cells)} cells and the first line has {len(header)}. Put a "
                "pair of quotation marks around each text that holds the separator."
            )

    def column(name: str) -> list[str]:
        if header.count(name) > 1:
            raise InputError(f"{path} has more than one column named {name!r}. Rename or remove one.")
        place = header.index(name)
        return [unescaped(line.cells[place]) if place < len(line.cells) else "" for line in lines]

    columns = {text: column(text)}
    if label is not None:
        columns[label] = [cell.strip() for cell in column(label)]
    return from_columns(columns, text, label, lambda row: f"{path}, line {lines[row].number}")
