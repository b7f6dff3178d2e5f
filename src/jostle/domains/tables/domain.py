"""This is how the rest of jostle reads, searches and words a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import jostle.domains.tables.search  # noqa: F401  # It registers the search under constraints.
from jostle.data.delimited import as_csv, from_csv
from jostle.domains.arrays.candidates import fitted_candidates, read_candidates
from jostle.domains.tables.codec import Column, TableCodec
from jostle.domains.tables.columns.known import conformed, known_by_name
from jostle.domains.tables.files.reading import TABLE_SUFFIXES, read_table
from jostle.domains.tables.model import TableModel
from jostle.domains.tables.problem import is_frame, table_problem
from jostle.domains.tables.scan import scanned_columns
from jostle.domains.tables.strategy import TABLE_ADDITIONS
from jostle.domains.tables.threat import TableThreat
from jostle.domains.tables.wording import BY_COLUMN, TableWording, change_in_words
from jostle.errors import InputError
from jostle.evaluation.stage import Strategy
from jostle.evaluation.strategies.ball import ball_strategy
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.models.card import Card, card_of
from jostle.models.options import ModelOptions
from jostle.problem.example_files import ExampleFiles, Row
from jostle.problem.options import Options
from jostle.problem.problem import BuildProblem, Domain, Labelling, Problem, ScannedThreat
from jostle.problem.wording import SearchedThreat, Wording
from jostle.threats import Threat


@dataclass(frozen=True)
class Tables(Domain):
    """Attacks see a row as numbers. The codec turns those back into the user's cells."""

    columns: list[Column]
    label: str | None  # This names the column of labels.

    name = "tables"
    threats = (TableThreat,)

    @property
    def codec(self) -> TableCodec:
        return TableCodec(self.columns)

    @classmethod
    def read(cls, x: Any, card: Card, options: Options) -> Any:
        if isinstance(x, str | Path) and Path(x).suffix.lower() in TABLE_SUFFIXES:
            return read_table(Path(x), card, options.label)
        return x if is_frame(x) else None

    @classmethod
    def claims(cls, data: Any, card: Card, options: Options) -> bool:
        return is_frame(data)

    @classmethod
    def problem(cls, model: Any, data: Any, x: Any, options: Options, labelling: Labelling) -> Problem:
        return table_problem(model, data, options, cls)

    def candidates(self, given: Any, problem: Problem) -> Sequence[Tensor]:
        card, names = card_of(problem.model), [column.name for column in self.columns]
        if isinstance(given, str | Path) and Path(given).is_file() and Path(given).suffix.lower() in TABLE_SUFFIXES:
            given = read_table(Path(given), card, None)
        if not is_frame(given):
            return fitted_candidates(read_candidates(given), problem.source)
        frame = given.rename(columns=str)
        if not set(names) <= set(frame):
            raise InputError(f"The candidates have the columns {list(frame)[:20]}, and the data has {names[:20]}.")
        known = known_by_name(card, names)
        frame = frame.assign(**{name: conformed(name, frame[name], known[name]) for name in names})
        return fitted_candidates(torch.from_numpy(self.codec.encode(frame)), problem.source)

    def scanned(self, problem: Problem, build: BuildProblem) -> list[ScannedThreat]:
        return scanned_columns(problem, build)

    def sample_of(self, given: Any, taken: Tensor) -> Any:
        return given.iloc[taken.numpy()] if is_frame(given) else given

    @property
    def identity(self) -> object:
        return self.codec

    def strategy(self, threat: Threat, options: StrategyOptions) -> Strategy:
        return ball_strategy(options, TABLE_ADDITIONS)

    def adapted(self, model: Any, example: Tensor, options: ModelOptions) -> Any:
        return TableModel(model, self.codec)

    def wording(self, name: str) -> type[Wording]:
        return TableWording

    def settings(self, threat: Threat, options: ModelOptions) -> dict[str, Any]:
        assert isinstance(threat, TableThreat)
        return {"bounds": BY_COLUMN, "mean": None, "std": None, "grid": bool(threat.grid_step)}

    def as_given(self, inputs: Any, given: Any) -> Any:
        frame = self.codec.decode(inputs)
        return frame.set_axis(given.index) if is_frame(given) else frame

    def changes_in_words(self, threat: Threat, searched: SearchedThreat, clean: Tensor, points: Tensor) -> list[str]:
        return [change_in_words(self.columns, searched, *rows) for rows in zip(clean.tolist(), points.tolist())]

    def changed_columns(self, changed: Iterable[Tensor]) -> dict[str, int] | None:
        counts = sum((mask.sum(0) for mask in changed), torch.zeros(len(self.columns), dtype=torch.long))
        return {column.name: count for column, count in zip(self.columns, counts.tolist())}

    def example_files(self, folder: Path, problem: Problem) -> ExampleFiles:
        return _CsvFile(folder / "examples.csv", self.codec, self.label or "label")


class _CsvFile(ExampleFiles):
    lists_files = False

    def __init__(self, path: Path, codec: TableCodec, label_column: str) -> None:
        self.path = self.listing = path
        self._codec, self.columns, self.label_column = codec, [column.name for column in codec.columns], label_column

    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        codec = self._codec
        rows = codec.as_rows(examples.numpy())
        again = codec.parse(from_csv(as_csv(rows)))
        # A file has only one way to write None and NaN.
        both_empty = codec.empty_cells(examples.numpy()) & codec.empty_cells(again)
        return rows, torch.where(torch.from_numpy(both_empty), examples, torch.from_numpy(again))
