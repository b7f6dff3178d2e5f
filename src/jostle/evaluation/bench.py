"""One shard at one radius, with the engine that attacks it and the record of what happens."""

from collections.abc import Callable
from dataclasses import fields

import torch
from torch import Tensor

from jostle.attacks.protocol import Method, margin
from jostle.engine import Engine, Ledger
from jostle.evaluation import steadiness
from jostle.evaluation.plan import Plan
from jostle.evaluation.shard import Shard
from jostle.models.oracle import NoGradient, Oracle, Route
from jostle.models.surrogates import Surrogates
from jostle.models.through import Through

ATTACKS = ("pgd", "gradient", "through", "surrogate", "scores", "labels")  # in the order they are tried
LEDGER_FIELDS = [part.name for part in fields(Ledger) if part.name not in ("x", "targeted")]
JUDGING_DRAWS = 64  # for a random model
_GRADIENT_DRAWS = 8


class Bench:
    def __init__(self, oracle: Oracle, surrogates: Surrogates, plan: Plan, shard: Shard, x: Tensor, radius: int):
        self.oracle, self.surrogates, self.plan, self.shard, self.radius = oracle, surrogates, plan, shard, radius
        self.threat, self.evidence = plan.threats[radius], shard.evidence[radius]
        stored = {name: shard.tensors[name].to(oracle.device, copy=True) for name in LEDGER_FIELDS}
        self.ledger = Ledger(x=x, targeted=plan.targeted, **stored)
        self.routes: dict[str, Route] = {
            "pgd": oracle.gradient,
            "gradient": oracle.gradient,
            "through": Through(oracle).gradient,
            "surrogate": surrogates.gradient,
        }
        self.checks = shard.tensors.get("checks", torch.zeros_like(self.ledger.queries)).to(oracle.device, copy=True)
        self._unchecked = 0
        self.stage = ""
        self.on_queries: Callable[[int], None] = lambda count: None

    @property
    def ceiling(self) -> int:
        """The queries an input may have had by the end of this radius. One is kept back, to check written files."""
        attacking = self.plan.budget - 1 - steadiness.reserve(self.plan.budget)
        return max(1, attacking * (self.radius + 1) // len(self.plan.threats))

    def check_steady(self) -> None:
        """Raises ModelChanged. One query of the reserve is left for the end of the whole run."""
        if self._unchecked:
            most, random = steadiness.reserve(self.plan.budget) - 1, "drift" in self.evidence
            steadiness.require_steady(self.oracle, self.ledger.x, self.ledger.clean_scores, self.checks, most, random)
        self._unchecked = 0

    def _spend(self, count: int) -> None:
        self.on_queries(count)
        self._unchecked += count
        if self._unchecked > steadiness.ROWS_BETWEEN_CHECKS and self.oracle.arrays:
            self.check_steady()

    @property
    def judging_draws(self) -> int:
        return max(1, min(JUDGING_DRAWS, self.plan.budget // len(self.plan.threats) // 4)) if self.oracle.random else 0

    @property
    def survivors(self) -> Tensor:
        return self.ledger.survivors

    @property
    def spare(self) -> int:
        """The queries that a typical survivor has left."""
        spent = self.ledger.queries[self.survivors]
        return max(0, self.ceiling - self.judging_draws - int(spent.median())) if len(spent) else 0

    def engine(self, name: str = "", early_stop: bool = True) -> Engine:
        budget = self.ceiling - self.judging_draws
        engine = Engine(
            self.oracle, self.threat, self.ledger, seed=self.plan.seed, budget=budget, early_stop=early_stop
        )
        engine.on_queries = self._spend
        engine.guide = self.surrogates.guide if self.surrogates.models else None
        if self.oracle.random:  # stopping at "mostly wrong" would overstate the expected accuracy
            engine.needed = engine.EVERY_DRAW
        if name in self.routes:
            engine.gradient = self.routes[name]
            engine.draws = _GRADIENT_DRAWS if self.oracle.random and name != "pgd" else 1
        return engine

    def attack(self, name: str, method: Method, rows: Tensor, allowance: int, **state: Tensor) -> Tensor:
        """Run an attack, and credit its successes to `name`. Returns their rows."""
        ledger, before = self.ledger, self.ledger.success.clone()
        try:
            if len(rows) and allowance > 0:
                self.engine(name).run(method, rows, self.stage, allowance, **state)
        except NoGradient as error:
            if name != "through":
                self.evidence["no gradient"] = str(error)
            return rows[:0]
        won = (ledger.success & ~before).nonzero()[:, 0]
        self.credit(name, won)
        return won

    def credit(self, name: str, rows: Tensor) -> None:
        own, stored = rows.cpu(), self.shard.tensors
        stored["broken_at"][own], stored["broken_by"][own] = self.radius, ATTACKS.index(name)
        stored["found_after"][own] = self.ledger.queries[rows].cpu()
        self.note(f"won by {name}", rows, self.ledger.queries[rows])

    def note(self, name: str, rows: Tensor, values: Tensor) -> None:
        """Add a measurement of some inputs to the evidence."""
        finite = values.isfinite()
        indices = map(str, self.ledger.index[rows[finite]].tolist())
        self.evidence.setdefault(name, {}).update(zip(indices, values[finite].tolist()))

    def count(self, name: str, amount: int = 1) -> None:
        self.evidence[name] = self.evidence.get(name, 0) + amount

    def audited(self, least: int = 4) -> Tensor:
        """Half are the survivors that came closest. Half are spread over the rest, since margins may mislead."""
        rows, count = self.survivors, max(least, round(self.plan.effort.audited * len(self.survivors) / 2))
        ranked = rows[self.ledger.margin[rows].argsort(descending=True, stable=True)]
        return torch.cat([ranked[:count], ranked[count :: max(1, len(rows) // count - 1)][:count]]).sort().values

    def gained(self, rows: Tensor) -> Tensor:
        """How much of the margin the attacks have taken so far."""
        ledger = self.ledger
        return ledger.margin[rows] - margin(ledger.clean_scores[rows], ledger.labels[rows], ledger.targeted)

    def settle(self) -> None:
        """Bring the shard up to date with the ledger and the oracle."""
        self.shard.tensors.update({name: getattr(self.ledger, name).to("cpu", copy=True) for name in LEDGER_FIELDS})
        self.shard.tensors["clean"] = self.ledger.x[self.shard.broken.to(self.oracle.device)].cpu()
        self.shard.tensors["checks"] = self.checks.to("cpu", copy=True)
        self.shard.model = remember(self.oracle)


def remember(oracle: Oracle) -> dict[str, object]:
    return {"random": oracle.random, "wobble": oracle.wobble, "reader": dict(vars(oracle.reader))}


def recall(oracle: Oracle, shard: Shard) -> None:
    """What one shard has shown of the model does not leak into another, so their order cannot matter."""
    oracle.random, oracle.wobble = shard.model["random"], shard.model["wobble"]
    vars(oracle.reader).update(shard.model["reader"])
