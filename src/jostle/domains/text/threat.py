"""The threat to a text: up to so many changes of each kind, in any order, each made to the result of the last."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

import torch
from torch import Tensor

from jostle.domains.text.characters import clusters
from jostle.domains.text.codec import decode, encode
from jostle.domains.text.draft import FREE, PROTECTED, Move, TextDraft
from jostle.domains.text.kinds import CHANGE_KINDS
from jostle.domains.text.kinds.edits import Edits
from jostle.domains.text.kinds.kind import ChangeKind
from jostle.domains.text.kinds.swaps import Swaps
from jostle.errors import InputError
from jostle.spaces import Ball
from jostle.spaces.choices import FiniteChoices
from jostle.threats import Threat

_STEP = 3  # A point holds three numbers for each move: its kind counted from 1, its start and its number.


@dataclass(frozen=True)
class TextThreat(Threat):
    """A point lists the moves that make an example, and then zeros. Its distance is the number of moves."""

    limits: dict[str, int]  # They are by the kinds' names.
    alphabet: list[str]
    table: dict[str, list[str]]
    protect: list[str]  # These regular expressions match the spans that stay as they are.

    kind: ClassVar[str] = "text"

    @property
    def name(self) -> str:
        return ",".join(self.limits)

    @property
    def space(self) -> type[Ball]:
        return FiniteChoices

    @property
    def most_moves(self) -> int:
        return sum(self.limits.values())

    @cached_property
    def kinds(self) -> list[ChangeKind]:
        settings: dict[str, list[Any]] = {Edits.name: [self.alphabet], Swaps.name: [self.table]}
        return [CHANGE_KINDS[name](*settings.get(name, [])) for name in self.limits]

    # Drafts

    def draft_of(self, text: str) -> TextDraft:
        characters, limits = clusters(text), tuple(self.limits.values())
        if not self.protect:
            return TextDraft(tuple(characters), bytes(len(characters)), limits)
        spans = [found.span() for pattern in self.protect for found in re.finditer(pattern, text)]
        covered = {offset for start, stop in spans for offset in range(start, stop)}
        inside = {offset for start, stop in spans for offset in range(start + 1, stop)}
        units, marks = list[str](), bytearray()
        for character, offset in zip(characters, accumulate(map(len, characters), initial=0)):
            if offset in inside:
                units[-1] += character
            else:
                units.append(character)
                marks.append(FREE if covered.isdisjoint(range(offset, offset + len(character))) else PROTECTED)
        return TextDraft(tuple(units), bytes(marks), limits)

    def moves(self, draft: TextDraft, places: Iterable[int]) -> Iterator[Move]:
        """Yield the moves that are still allowed, and start at these places."""
        for place in places:
            for position, kind in enumerate(self.kinds):
                if draft.left[position]:
                    for number, (length, new) in enumerate(kind.replacements(draft, place)):
                        yield Move(position, place, number, place + length, new)

    def after(self, draft: TextDraft, move: Move) -> TextDraft:
        return draft.after(move, self.kinds[move.kind].mark)

    def same_move(self, draft: TextDraft, move: Move, shift: int) -> Move | None:
        """Return the move that does to this draft what another did elsewhere, `shift` places on, if it is allowed."""
        start, wanted = move.start + shift, (move.stop - move.start, move.new)
        if not draft.left[move.kind] or not 0 <= start <= len(draft.characters):
            return None
        allowed = self.kinds[move.kind].replacements(draft, start)
        return Move(move.kind, start, allowed.index(wanted), move.stop + shift, move.new) if wanted in allowed else None

    def point_of(self, draft: TextDraft) -> Tensor:
        numbers = [number for move in draft.moves for number in (move.kind + 1, move.start, move.number)]
        return torch.tensor(numbers + [0] * (_STEP * self.most_moves - len(numbers)), dtype=torch.int32)

    def replayed(self, text: str, point: Tensor) -> TextDraft | None:
        """Return what a point makes of a text, or None if one of its moves is not allowed there."""
        draft = self.draft_of(text)
        for kind, start, number in point.view(-1, _STEP).tolist():
            if not kind:
                continue
            moves = self.moves(draft, [start] if 0 <= start <= len(draft.characters) else [])
            if (move := next((one for one in moves if (one.kind + 1, one.number) == (kind, number)), None)) is None:
                return None
            draft = self.after(draft, move)
        return draft

    def text_of(self, text: str, point: Tensor) -> str:
        if (draft := self.replayed(text, point)) is None:
            raise InputError("A stored example does not fit its text. Run again, into a new folder.")
        return draft.text

    # Points

    def clean_points(self, x: Tensor) -> Tensor:
        return torch.zeros(len(x), _STEP * self.most_moves, dtype=torch.int32, device=x.device)

    def around(self, clean: Tensor, index: Tensor, radii: Tensor | None = None) -> Ball:
        return FiniteChoices.at(clean)

    def parameters(self, points: Tensor, clean: Tensor) -> dict[str, Tensor]:
        return {name: (points[:, ::_STEP] == kind).sum(1) for kind, name in enumerate(self.limits, 1)}

    def distance(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        return (points[:, ::_STEP] != 0).sum(1).double()

    def allows(self, points: Tensor, clean: Tensor, index: Tensor) -> Tensor:
        """This counts the moves. `apply` and `reproduces` check each of them against the text."""
        return torch.stack([count <= self.limits[name] for name, count in self.parameters(points, clean).items()]).all(
            0
        )

    def apply(self, points: Tensor, x: Tensor, rows: Tensor) -> Tensor:
        texts = decode(x[rows])
        for position in points.any(1).nonzero()[:, 0].tolist():
            texts[position] = self.text_of(texts[position], points[position])
        return encode(texts, x.shape[1]).to(x.device)

    def reproduces(self, examples: Tensor, points: Tensor, x: Tensor) -> Tensor:
        drafts = map(self.replayed, decode(x), points)
        return torch.tensor([one is not None and one.text == text for one, text in zip(drafts, decode(examples))])

    def require_valid(self, x: Tensor, start: int = 0) -> None:
        """Any text can be changed, and the texts were checked as they were read."""

    def largest_radius(self, shape: tuple[int, ...]) -> float:
        return self.most_moves

    def usual_radius(self, clean: Tensor) -> float:
        return 1

    def nearest_possible(self, safe: Tensor) -> Tensor:
        return safe + 1

    def proved_distance(self, index: Tensor) -> Tensor:
        return torch.full(index.shape, self.most_moves, dtype=torch.float64, device=index.device)

    # Storing and comparing

    def for_inputs(self, taken: Tensor) -> "TextThreat":
        return self

    def stored(self) -> tuple[dict[str, Tensor], Any]:
        return {}, {part.name: getattr(self, part.name) for part in fields(self)}

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], settings: Any) -> "TextThreat":
        return cls(**settings)

    def differences(self, other: "TextThreat") -> list[str]:
        names = {"limits": "amounts", "alphabet": "alphabet", "table": "table", "protect": "protected spans"}
        return [words for name, words in names.items() if getattr(self, name) != getattr(other, name)]
