"""A source gives a move its direction. Most are rows of one table, so that a step only has to look them up."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from jostle.attacks.layout import Layout
from jostle.attacks.patterns import detail, waves
from jostle.attacks.protocol import Cohort, State
from jostle.attacks.scores.memory.bandit import choose
from jostle.attacks.scores.memory.position import Position
from jostle.attacks.smoothness import Smoothness
from jostle.goals import Aim
from jostle.streams import Streams

_MOST_DRAWS = 32  # The inputs share out so many draws of each kind.
_DRAWN = {"belief": "smooth", "wide": "smooth", "flat": "flat", "wave": "wave", "noise": "noise", "scatter": "inside"}
_BORROWED = ("peer", "same_class", "example")


class Sources(State):
    """The table holds the best that each input has reached, the inputs, their details, and fresh draws of each kind."""

    def __init__(self, cohort: Cohort, position: Position, layout: Layout, prior: Smoothness, names: list[str]) -> None:
        self._cohort, self._position, self._layout, self._prior = cohort, position, layout, prior
        clean, count = cohort.region.clean, len(cohort)
        makers: dict[str, Callable[[Streams, int], Tensor]] = {
            "smooth": prior.draw,
            "flat": partial(_flat, layout),
            "wave": partial(waves, layout),
            "noise": partial(_noise, layout),
            "inside": partial(_inside, layout),
        }
        kinds = list(dict.fromkeys(_DRAWN[name] for name in names if name in _DRAWN and self._suits(name)))
        self._makers = [makers[kind] for kind in kinds]
        self._table = clean.new_zeros(3 * count + _MOST_DRAWS * len(kinds), *cohort.shape)
        # These outlast the inputs they came from, which is when they are of most use.
        self._reached, inputs, softened = self._table[: 3 * count].split(count)
        self._draws = self._table[3 * count :].split(_MOST_DRAWS)
        inputs.copy_(clean)
        torch.sub(prior.draw(cohort.random).to(clean) / 3, detail(layout, clean), out=softened)
        self._worth = clean.new_zeros(count, 1, 1)

        self.slot = torch.arange(count, device=clean.device)  # This is each input's row in the table.
        wanted = cohort.labels if cohort.aim is Aim.REACH else position.rivals[:, 0]
        peers = self.slot != self.slot[:, None]
        same_class = peers & (cohort.labels == cohort.labels[:, None])
        examples = cohort.clean_scores.argmax(1) == wanted[:, None]
        self.donors = torch.stack([peers, same_class, examples], 1).float()

        # Each source has a row at which it begins, and a list of positions that it goes by.
        starts = {"peer": 0, "same_class": 0, "example": count, "soften": 2 * count}
        starts |= {name: 3 * count + _MOST_DRAWS * kinds.index(kind) for name, kind in _DRAWN.items() if kind in kinds}
        lists = {"peer": 0, "same_class": 1, "example": 2, "soften": 3}
        self._starts = self.slot.new_tensor([starts.get(name, 0) for name in names])
        self._lists = self.slot.new_tensor([lists.get(name, 4) for name in names])

    def usable(self, name: str) -> Tensor:
        if name in _BORROWED:
            return self.donors[:, _BORROWED.index(name)].any(1)
        return torch.full_like(self._cohort.live, self._suits(name))

    def publish(self, reached: Tensor, gain: Tensor) -> None:
        self._reached.index_copy_(0, self.slot, reached)
        self._worth.index_copy_(0, self.slot, gain)

    def plan(self, source: Tensor, uniform: Tensor) -> Tensor:
        """Return the table's row for each input and each of the next steps."""
        inputs, steps = source.shape
        count, random = min(inputs * steps, _MOST_DRAWS), self._cohort.random.for_rows(slice(1), purpose=0)
        for make, draws in zip(self._makers, self._draws):
            draws[:count] = make(random, count)
        turn = torch.arange(inputs * steps, device=source.device).view(inputs, 1, steps) % count
        worth = self._worth.view(-1).clamp(min=0)
        worth = ((worth / (worth.max() + 1e-30)).pow(4) + 1e-9).float()
        weights = self.donors * torch.stack([worth, worth, torch.ones_like(worth)])
        lists = torch.cat([choose(weights, uniform[:, None]), self.slot.view(-1, 1, 1).expand_as(turn), turn], 1)
        rows: Tensor = self._starts[source] + lists.gather(1, self._lists[source][:, None])[:, 0]
        return rows

    def directions(self, rows: Tensor) -> Tensor:
        return self._table.index_select(0, rows)

    def beside(self, rows: Tensor, gradient: Tensor) -> Tensor:
        """Change the neighbours of the changed values that are believed to do most, in the same way as those."""
        held = self._position.point[rows] - self._cohort.region.clean[rows]
        noise = _noise(self._layout, self._cohort.random.for_rows(rows, purpose=1), 1)
        return self._prior.times(held * (held * gradient).clamp(min=1e-20)).add_(noise, alpha=1e-25)

    def _suits(self, name: str) -> bool:
        if name in ("wave", "soften", "beside"):
            return self._layout.ordered
        return name != "scatter" or not self._layout.ordered


def _flat(layout: Layout, random: Streams, count: int) -> Tensor:
    """Return one colour, as in Square. For a table, return a random corner."""
    shape = layout.along(layout.channel) if layout.ordered else layout.shape
    return random.signs(count, *shape)[0]


def _noise(layout: Layout, random: Streams, count: int) -> Tensor:
    return random.signs(count, *layout.shape).flatten(0, 1)


def _inside(layout: Layout, random: Streams, count: int) -> Tensor:
    """Return shares of the way across the box, since a tree's leaf or a category may hold no corner."""
    return random.uniform(count, *layout.shape)[0]
