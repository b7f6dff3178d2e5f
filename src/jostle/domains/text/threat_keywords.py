"""Read `threat=` for text."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jostle.data.delimited import plain
from jostle.domains.text.characters import clusters
from jostle.domains.text.files import content_of_file
from jostle.domains.text.kinds import CHANGE_KINDS
from jostle.domains.text.kinds.edits import LOWER_CASE, Edits
from jostle.domains.text.kinds.swaps import Swaps
from jostle.domains.text.reading import fault_in
from jostle.domains.text.threat import TextThreat
from jostle.errors import InputError, one_of, whole_number

MOST_WITH_NO_AMOUNT = 20  # A search for the fewest changes goes up to so many.
_LARGEST_AMOUNT = 100
_SETTINGS = "alphabet", "table", "protect"
_HEADINGS = {"word", "from", "original", "source"}, {"synonym", "synonyms", "replacement", "replacements", "to"}


class AskedThreat(NamedTuple):
    threat: TextThreat
    seeks_fewest: bool


def names_a_change_to_text(given: Any) -> bool:
    names = given if isinstance(given, Mapping) else [given]
    return any(isinstance(name, str) and name.lower() in CHANGE_KINDS for name in names)


def text_threat(given: Any) -> AskedThreat:
    """With no kind at all, the fewest edits are sought, or the fewest swaps if there is a table."""
    given = {} if given is None else {given: None} if isinstance(given, str) else given
    if not isinstance(given, Mapping):
        raise InputError(f"threat is {given!r:.80}. Pass a dict such as {{'typos': 2}}, or one name such as 'typos'.")
    asked = {one_of("A threat to text", key, [*CHANGE_KINDS, *_SETTINGS]): value for key, value in given.items()}
    amounts = {name: asked[name] for name in CHANGE_KINDS if name in asked}
    amounts = amounts or {Swaps.name if "table" in asked else Edits.name: None}
    seeks_fewest = any(amount is None for amount in amounts.values())
    if seeks_fewest and len(amounts) > 1:
        raise InputError(f"The fewest changes are sought for one kind at a time. Give {', '.join(amounts)} amounts.")
    for setting, kind in (("alphabet", Edits.name), ("table", Swaps.name)):
        if setting in asked and kind not in amounts:
            raise InputError(f"{setting} is for {kind}, and the threat has none. Add {kind}=1, or leave {setting} out.")
    threat = TextThreat(
        limits={name: MOST_WITH_NO_AMOUNT if seeks_fewest else _amount(name, one) for name, one in amounts.items()},
        alphabet=_alphabet(asked.get("alphabet", LOWER_CASE)) if Edits.name in amounts else [],
        table=_table(asked.get("table")) if Swaps.name in amounts else {},
        protect=_patterns(asked.get("protect", [])),
    )
    return AskedThreat(threat, seeks_fewest)


def _amount(name: str, given: Any) -> int:
    if isinstance(given, bool) or whole_number(name, given, 1) > _LARGEST_AMOUNT:
        raise InputError(f"{name} is {given!r}. Pass a whole number from 1 to {_LARGEST_AMOUNT}.")
    return int(given)


def _alphabet(given: Any) -> list[str]:
    letters = clusters(given) if isinstance(given, str) else given
    are_strings = isinstance(letters, list | tuple | set) and all(isinstance(one, str) for one in letters)
    if not are_strings or not letters or any(len(clusters(one)) != 1 or fault_in(one) for one in letters):
        raise InputError(
            f"alphabet is {given!r:.80}. Pass the characters as one string, such as 'abc'. On the command line, digits "
            """need quotation marks of their own: --threat "edits=1,alphabet='123'"."""
        )
    return sorted(set(letters))


def _patterns(given: Any) -> list[str]:
    patterns = list(given) if isinstance(given, list | tuple) else [given]
    for pattern in patterns:
        if not isinstance(pattern, str) or not pattern:
            raise InputError(f"protect holds {pattern!r:.80}. Pass a regular expression as text, or a list of them.")
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(f"protect holds {pattern!r}, which is no regular expression: {error}.") from None
    return patterns


def _table(given: Any) -> dict[str, list[str]]:
    if isinstance(given, str | Path):
        rows = _rows_of(Path(given))
    elif isinstance(given, Mapping):
        rows = [[word, *(new if isinstance(new, list | tuple | set) else [new])] for word, new in given.items()]
    else:
        raise InputError(
            "swaps needs a table: a dict from each word to its replacements, or a CSV file with a word and its "
            "replacements on each line, as in --threat swaps=2,table=words.csv."
        )
    table: dict[str, set[str]] = {}
    for row in rows:
        if len(row) < 2 or not all(isinstance(one, str) and one and not fault_in(one) for one in row):
            raise InputError(f"The table has the entry {row!r:.80}. Give a word and at least one replacement, as text.")
        table.setdefault(row[0].lower(), set()).update(row[1:])
    if not table:
        raise InputError("The table has no words. Give at least one, with its replacement.")
    return {word: sorted(table[word]) for word in sorted(table)}


def _rows_of(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise InputError(f"There is no file {path}, which the threat names as its table.")
    content = content_of_file(path)
    separator = "\t" if "\t" in content else max(",;", key=content.count)
    rows = []
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if len(words := [cell.strip() for cell in cells if cell.strip()]) == 1:
                raise InputError(f"{path}, line {reader.line_num}, has a word and no replacement. Add one.")
            if words:
                rows.append(words)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}, has a quotation mark out of place ({error}).") from None
    has_header = bool(rows) and all(plain(cell) in names for cell, names in zip(rows[0], _HEADINGS))
    return rows[1:] if has_header else rows
