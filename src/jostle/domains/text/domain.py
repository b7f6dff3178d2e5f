"""This is how the rest of jostle reads, searches and words text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from jostle.attacks import METHODS
from jostle.attacks.protocol import Method
from jostle.data.delimited import as_csv, from_csv
from jostle.domains.text.changes import marked
from jostle.domains.text.codec import decode, encode
from jostle.domains.text.files import JSON_SUFFIXES, read_corpus
from jostle.domains.text.kinds import CHANGE_KINDS
from jostle.domains.text.kinds.swaps import Swaps
from jostle.domains.text.model import TextModel
from jostle.domains.text.problem import text_problem
from jostle.domains.text.reading import Corpus, column_names, from_columns, from_list, is_list_of_texts
from jostle.domains.text.strategy import NO_OTHER_ATTACK, attack_texts, text_strategy
from jostle.domains.text.threat import TextThreat
from jostle.domains.text.threat_keywords import names_a_change_to_text
from jostle.domains.text.wording import TextWording
from jostle.errors import InputError
from jostle.evaluation.stage import Strategy, Work
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.models.card import Card
from jostle.models.options import ModelOptions
from jostle.problem.example_files import ExampleFiles, Row
from jostle.problem.options import Options
from jostle.problem.problem import BuildProblem, Domain, Labelling, Problem, ScannedThreat
from jostle.problem.wording import SearchedThreat, Wording
from jostle.threats import Threat


@dataclass(frozen=True)
class Texts(Domain):
    """An input is a row of code points, and a point lists the changes that are made to it."""

    text: str = "text"  # These name the columns of examples.csv.
    label: str | None = None

    name = "text"
    threats = (TextThreat,)

    @classmethod
    def read(cls, x: Any, card: Card, options: Options) -> Corpus | None:
        is_file = isinstance(x, str | Path)
        if is_list_of_texts(x):
            if options.text is not None:
                raise InputError(f"text names the column {options.text!r}, and x is a list of texts. Leave it out.")
            return from_list(x, options.label)
        is_meant = options.text is not None or card.takes_strings or names_a_change_to_text(options.threat.threat)
        if is_file and (is_meant or Path(x).suffix.lower() in JSON_SUFFIXES):
            return read_corpus(Path(x), options.text, options.label)
        if not is_meant:
            return None
        if column_names(x) is None:
            raise InputError(
                f"The model, the threat or text= calls for text, and x is a {type(x).__name__} with none. Pass a list "
                "of strings, a data frame, a dataset, or a CSV, TSV, JSON Lines or Parquet file."
            )
        return from_columns(x, options.text, options.label)

    @classmethod
    def claims(cls, data: Any, card: Card, options: Options) -> bool:
        return isinstance(data, Corpus)

    @classmethod
    def problem(cls, model: Any, data: Any, x: Any, options: Options, labelling: Labelling) -> Problem:
        return text_problem(model, data, options, cls(data.text_column, data.label_column))

    def candidates(self, given: Any, problem: Problem) -> Sequence[Tensor]:
        raise InputError("candidates has no meaning for text. Leave it out.")

    def scanned(self, problem: Problem, build: BuildProblem) -> list[ScannedThreat]:
        """Swaps are left out, since they need the user's table."""
        return [
            ScannedThreat(
                kind.name, f"Text with {kind.nouns[1]}", "Changes to the text", partial(build, threat=kind.name)
            )
            for kind in CHANGE_KINDS.values()
            if kind is not Swaps
        ]

    def mild_change(self, problem: Problem) -> float:
        return 1

    def strategy(self, threat: Threat, options: StrategyOptions) -> Strategy:
        return text_strategy(options)

    def own_attack(self, method: Method) -> Work | None:
        if method.search is not METHODS["auto"].search:
            raise InputError(NO_OTHER_ATTACK.format(f"method={method!r}"))
        return attack_texts

    def adapted(self, model: Any, example: Tensor, options: ModelOptions) -> Any:
        return TextModel(model)

    def wording(self, name: str) -> type[Wording]:
        return TextWording

    def settings(self, threat: Threat, options: ModelOptions) -> dict[str, Any]:
        return {"bounds": "none", "mean": None, "std": None, "grid": False}

    def as_given(self, inputs: Any, given: Any) -> Any:
        return decode(inputs)

    def changes_in_words(self, threat: Threat, searched: SearchedThreat, clean: Tensor, points: Tensor) -> list[str]:
        assert isinstance(threat, TextThreat)
        return [marked(text, threat.text_of(text, point)) for text, point in zip(decode(clean), points)]

    def example_files(self, folder: Path, problem: Problem) -> ExampleFiles:
        return _CsvFile(folder / "examples.csv", self.text, self.label or "label")


class _CsvFile(ExampleFiles):
    """The first column holds each example exactly, and the second shows it with nothing hidden."""

    def __init__(self, path: Path, text_column: str, label_column: str) -> None:
        self.path = self.listing = path
        self.columns, self.label_column = (
            [text_column, "changes_" if text_column == "changes" else "changes"],
            label_column,
        )

    def write(self, index: list[int], examples: Tensor, clean: Tensor) -> tuple[list[Row], Tensor]:
        rows: list[Row] = [[new, marked(old, new)] for old, new in zip(decode(clean), decode(examples))]
        return rows, encode([cells[0] for cells in from_csv(as_csv(rows))], examples.shape[1])
