"""What a model's file, hub or server says about it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from jostle.models.cut_categories import CutCategories
from jostle.models.pandas_categoricals import Placement

_PRECEDENCE = ("anything", "numbers", "text", "categories")


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


@dataclass(frozen=True)
class HiddenCategories:
    """The categories of an encoder that stands behind a step whose code cannot be read."""

    categories: tuple[Any, ...]
    name: str | None  # of the value that the encoder takes
    same_place: bool  # that value comes out of the step in the place where this column went in


@dataclass(frozen=True)
class KnownColumn:
    """What a model shows of a column that it was fitted on."""

    holds: Literal["numbers", "text", "categories", "anything"] = "anything"
    categories: tuple[Any, ...] = ()  # with None or NaN, if it met empty cells
    dtype: Literal["object", "category"] | None = None  # where it needs one
    refuses_unknown: bool = False  # it raises on a value that is not among the categories
    codes: tuple[int, ...] = ()  # the numbers that its trees split as categories
    assumed_code: int | None = None  # the one among them that stands for all those that the model does not name
    placements: tuple[Placement, ...] = ()  # the model's pandas categoricals that this column could be
    cut: CutCategories | None = None  # all of its categories, where `categories` holds only those that were kept whole
    hidden_by: str = ""  # the step that takes the column and does not show what it knows of it
    hidden: tuple[HiddenCategories, ...] = ()

    @property
    def present(self) -> list[Any]:
        return [value for value in self.categories if not is_empty(value)]

    @property
    def holds_words(self) -> bool:
        return self.holds == "text" or any(isinstance(value, str) for value in self.categories)

    def as_categorical(self, categories: tuple[Any, ...]) -> "KnownColumn":
        return replace(self, holds="categories", categories=categories, dtype="category")

    def joined(self, other: "KnownColumn") -> "KnownColumn":
        """Return what two steps that both take the column show of it together."""
        return KnownColumn(
            holds=max(self.holds, other.holds, key=_PRECEDENCE.index),
            categories=tuple(dict.fromkeys(self.categories + other.categories)),
            dtype=self.dtype or other.dtype,
            refuses_unknown=self.refuses_unknown or other.refuses_unknown,
            codes=tuple(sorted({*self.codes, *other.codes})),
            assumed_code=other.assumed_code if self.assumed_code is None else self.assumed_code,
            placements=self.placements or other.placements,
            cut=self.cut or other.cut,
            hidden_by=self.hidden_by or other.hidden_by,
            hidden=self.hidden + other.hidden,
        )


@dataclass(frozen=True)
class Card:
    """Adapters carry one as `.card`. Whatever is unknown stays at its default."""

    name: str = ""
    identity: str = ""  # changes when the model does
    arrays: bool = False  # it takes numpy arrays, and so has no gradient
    output: str | None = None
    batch_size: int | None = None
    shape: tuple[int | None, ...] | None = None  # of one input; None for an axis of any size
    takes_bytes: bool = False  # its inputs are uint8
    pixel_range: tuple[float, float] | None = None  # the values of black and white that it takes
    channel_order: str | None = None  # "rgb" or "bgr"
    columns: tuple[str, ...] = ()
    known: tuple[KnownColumn, ...] = ()  # one for each column in order, named or not
    any_column: KnownColumn | None = None  # for an estimator that does not say which columns it takes
    takes_frames: bool = False  # it needs a data frame, even if it does not say the columns' names
    doubt: str = ""  # why the search may not cover all that the model knows of its columns, so that nothing is proved
    classes: tuple[Any, ...] = ()  # the label value of each output column, where labels are not indices
    names: tuple[str, ...] = ()  # of the classes, for people
    synsets: tuple[str, ...] = ()
    resize: Callable[[Any], Any] | None = None  # the model's own resize and crop, from one PIL image to another
    note: str = ""  # for the report


def card_of(model: Any) -> Card:
    card = getattr(model, "card", None)
    return card if isinstance(card, Card) else Card()


class Wrapper:
    """Changes the rows on their way to the user's model."""

    def __init__(self, inner: Any, card: Card) -> None:
        self.inner, self.card = inner, card


def unwrapped(model: Any) -> Any:
    return unwrapped(model.inner) if isinstance(model, Wrapper) else model
