"""Where the direction of a move comes from. Most are rows of one table, so that a step only has to look them up."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.attacks.patterns import detail, waves
from jostle.attacks.protocol import Cohort
from jostle.attacks.scores.memory.bandit import choose
from jostle.attacks.scores.memory.state import SearchState
from jostle.attacks.smoothness import Smoothness
from jostle.goals import Aim
from jostle.streams import Streams

_MOST_DRAWS = 32  # of one kind, which the inputs share out among them
_DRAWN = {"belief": "smooth", "bold": "smooth", "flat": "flat", "wave": "wave", "noise": "noise", "scatter": "inside"}
_BORROWED = ("peer", "kin", "example")


class Sources:
    """The table holds the best that each input has reached, the inputs, their details, and fresh draws of each kind."""

    def __init__(self, cohort: Cohort, state: SearchState, layout: Layout, prior: Smoothness, names: list[str]) -> None:
        self._cohort, self._state, self._layout, self._prior = cohort, state, layout, prior
        s, clean, count = state, cohort.region.clean, len(cohort)
        makers: dict[str, Callable[[Streams, int], Tensor]] = {
            "smooth": prior.draw,
            "flat": self._flat,
            "wave": partial(waves, layout),
            "noise": self._noise,
            "inside": self._inside,
        }
        kinds = list(dict.fromkeys(_DRAWN[name] for name in names if name in _DRAWN and self._suits(name)))
        self._makers = [makers[kind] for kind in kinds]
        self._table = clean.new_zeros(3 * count + _MOST_DRAWS * len(kinds), *cohort.shape)
        # These outlast the inputs they came from, which is when they are of most use.
        self._bearings, inputs, softened = self._table[: 3 * count].split(count)
        self._draws = self._table[3 * count :].split(_MOST_DRAWS)
        inputs.copy_(clean)
        torch.sub(prior.draw(cohort.random).to(clean) / 3, detail(layout, clean), out=softened)
        self._worth = clean.new_zeros(count, 1, 1)

        s.slot = torch.arange(count, device=clean.device)
        wanted = cohort.labels if cohort.aim is Aim.REACH else s.rivals[:, 0]
        peers = s.slot != s.slot[:, None]
        kin, examples = peers & (cohort.labels == cohort.labels[:, None]), s.clean_scores.argmax(1) == wanted[:, None]
        s.relatives = torch.stack([peers, kin, examples], 1).float()

        # For each source: where its rows begin, and which list of positions it goes by.
        starts = {"peer": 0, "kin": 0, "example": count, "soften": 2 * count}
        starts |= {name: 3 * count + _MOST_DRAWS * kinds.index(kind) for name, kind in _DRAWN.items() if kind in kinds}
        lists = {"peer": 0, "kin": 1, "example": 2, "soften": 3}
        self._starts = s.slot.new_tensor([starts.get(name, 0) for name in names])
        self._lists = s.slot.new_tensor([lists.get(name, 4) for name in names])

    def usable(self, name: str) -> Tensor:
        if name in _BORROWED:
            relatives = self._state.relatives[:, _BORROWED.index(name)]
            return relatives.any(1)
        return torch.full_like(self._cohort.live, self._suits(name))

    def publish(self, bearings: Tensor, gain: Tensor) -> None:
        self._bearings.index_copy_(0, self._state.slot, bearings)
        self._worth.index_copy_(0, self._state.slot, gain)

    def plan(self, source: Tensor, uniform: Tensor) -> Tensor:
        """The table's row for each input and each of the next steps."""
        s, (inputs, steps) = self._state, source.shape
        count, random = min(inputs * steps, _MOST_DRAWS), self._cohort.random.for_rows(slice(1), purpose=0)
        for make, draws in zip(self._makers, self._draws):
            draws[:count] = make(random, count)
        turn = torch.arange(inputs * steps, device=source.device).view(inputs, 1, steps) % count
        worth = self._worth.view(-1).clamp(min=0)
        worth = ((worth / (worth.max() + 1e-30)).pow(4) + 1e-9).float()
        weights = s.relatives * torch.stack([worth, worth, torch.ones_like(worth)])
        lists = torch.cat([choose(weights, uniform[:, None]), s.slot.view(-1, 1, 1).expand_as(turn), turn], 1)
        rows: Tensor = self._starts[source] + lists.gather(1, self._lists[source][:, None])[:, 0]
        return rows

    def directions(self, rows: Tensor) -> Tensor:
        return self._table.index_select(0, rows)

    def beside(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """The neighbours of the changed values that are believed to do most, changed as they are."""
        held = self._state.point[rows] - self._cohort.region.clean[rows]
        noise = self._noise(self._cohort.random.for_rows(rows, purpose=1), 1)
        return self._prior.times(held * (held * gradient).clamp(min=1e-20)).add_(noise, alpha=1e-25)

    def _suits(self, name: str) -> bool:
        ordered = self._layout.ordered
        return {"wave": ordered, "soften": ordered, "beside": ordered, "scatter": not ordered}.get(name, True)

    def _flat(self, random: Streams, count: int) -> Tensor:
        """One colour, as in Square. For a table, a random corner."""
        shape = self._layout.along(self._layout.channel) if self._layout.ordered else self._layout.shape
        return random.signs(count, *shape)[0]

    def _noise(self, random: Streams, count: int) -> Tensor:
        return random.signs(count, *self._layout.shape).flatten(0, 1)

    def _inside(self, random: Streams, count: int) -> Tensor:
        """Shares of the way across the box: the leaf of a tree, or a category, may hold no corner."""
        return random.uniform(count, *self._layout.shape)[0]
