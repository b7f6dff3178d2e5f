"""The domain of arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from jostle.data.source import Source, in_memory
from jostle.domains.arrays.candidates import fitted_candidates, read_candidates
from jostle.domains.arrays.datasets import open_dataset
from jostle.domains.arrays.example_files import NpzFile
from jostle.domains.arrays.extra_inputs import by_name
from jostle.domains.arrays.files import ARRAY_SUFFIXES, open_arrays
from jostle.domains.arrays.problem import ball_problem, begin_draft, settle_form
from jostle.domains.arrays.radius import require_resolution
from jostle.domains.arrays.wording import BallWording, CountWording, LinfWording, searched_ball
from jostle.errors import InputError
from jostle.evaluation.stage import Strategy
from jostle.evaluation.strategies.ball import Additions, ball_strategy
from jostle.evaluation.strategies.options import StrategyOptions
from jostle.models.card import Card, card_of
from jostle.models.input_adapter import adapted
from jostle.models.options import ModelOptions
from jostle.problem.example_files import ExampleFiles
from jostle.problem.options import Options
from jostle.problem.problem import BuildProblem, Domain, Labelling, Panel, Problem, ScannedThreat
from jostle.problem.wording import SearchedThreat, Wording
from jostle.spaces import NORMS
from jostle.spaces.linf import LinfBall
from jostle.threats import BallThreat, Threat
from jostle.threats.count import CountThreat
from jostle.threats.from_keywords import require_fitting_statistics

ATTACKS = "Deliberate attacks"
_NORM_TITLES = {
    "linf": "Every value a little (Linf)",
    "l2": "A small total length (L2)",
    "l1": "A small sum of changes (L1)",
    "l0": "A few values a lot (L0)",
}
_MILD_SHARE = 4 / 255 / LinfBall.usual_share  # This share of a ball's usual radius is mild. In Linf, that is 4/255.
_MOST_POINTS = 200  # A line in the gallery has at most so many.


@dataclass(frozen=True)
class Arrays(Domain):
    byte_scale: bool = False  # The user's bounds reach past 1.

    name = "arrays"
    threats: ClassVar[tuple[type[Threat], ...]] = BallThreat, CountThreat

    @classmethod
    def read(cls, x: Any, card: Card, options: Options) -> Source | None:
        if isinstance(x, Dataset | DataLoader):
            return open_dataset(x)
        if not isinstance(x, str | Path):
            return in_memory(x)
        return open_arrays(Path(x), by_name(options.extra_inputs)) if Path(x).suffix.lower() in ARRAY_SUFFIXES else None

    @classmethod
    def claims(cls, data: Any, card: Card, options: Options) -> bool:
        return isinstance(data, Source)

    @classmethod
    def problem(cls, model: Any, data: Any, x: Any, options: Options, labelling: Labelling) -> Problem:
        draft = begin_draft(model, data, x, options)
        if options.threat.threat is not None:
            raise InputError(
                "threat is for pictures, and these inputs have shape "
                f"{tuple(data.read(0, 1).shape[1:])}. Give eps instead."
            )
        settle_form(draft)
        return ball_problem(draft, Arrays(draft.byte_scale))

    def candidates(self, given: Any, problem: Problem) -> Sequence[Tensor]:
        return fitted_candidates(read_candidates(given), problem.source, self.byte_scale)

    def require_searchable(self, threat: Threat, x: Tensor, start: int) -> None:
        threat.require_valid(x, start)
        if isinstance(threat, BallThreat):
            require_resolution(threat, x, start)
        if not start:
            require_fitting_statistics(self.value_limits(threat), x)

    def value_limits(self, threat: Threat) -> BallThreat:
        """Return the ball that holds the inputs' bounds, grid and standardisation."""
        assert isinstance(threat, BallThreat)
        return threat

    def strategy(self, threat: Threat, options: StrategyOptions) -> Strategy:
        return ball_strategy(options, Additions())

    def adapted(self, model: Any, example: Tensor, options: ModelOptions) -> Any:
        if not card_of(model).arrays:
            return model
        on_scale = self.byte_scale or options.standardise is not None
        return adapted(model, tuple(example.shape[1:]), example.dtype, on_scale, options.scale)

    def wording(self, name: str) -> type[Wording]:
        return {"linf": LinfWording, "l0": CountWording}.get(name, BallWording)

    def searched(self, problem: Problem) -> list[SearchedThreat]:
        """A ball is described late, since its limits may be set for each input, and a sample has only some of those."""
        return problem.searched or [searched_ball(self.value_limits(threat)) for threat in problem.threats]

    def settings(self, threat: Threat, options: ModelOptions) -> dict[str, Any]:
        limits, applied = self.value_limits(threat), options.standardise
        mean, std = (None, None) if applied is None else (list(applied.mean), list(applied.std))
        if limits.standardised:
            mean, std = limits.mean.flatten().tolist(), limits.std.flatten().tolist()
        bounds = f"{limits.lower.min():g} to {limits.upper.max():g}"
        return {"bounds": bounds, "mean": mean, "std": std, "grid": bool(limits.grid_step)}

    def example_files(self, folder: Path, problem: Problem) -> ExampleFiles:
        return NpzFile(folder, problem.source.read(0, 1).cpu())

    def scanned(self, problem: Problem, build: BuildProblem) -> list[ScannedThreat]:
        return [ScannedThreat(norm, _NORM_TITLES.get(norm, norm), ATTACKS, partial(build, norm=norm)) for norm in NORMS]

    def mild_change(self, problem: Problem) -> float | None:
        threat = problem.threats[0]
        usual = threat.usual_radius(threat.clean_points(problem.source.read(0, min(problem.source.count, 16))))
        return usual * _MILD_SHARE if type(threat) is BallThreat else usual

    def panels(self, threat: Threat, clean: Tensor, example: Tensor) -> list[Panel]:
        """The change is magnified to full contrast."""
        clean, example = clean.double(), example.double()
        least, most = map(float, torch.stack([clean, example]).aminmax())
        least, most = (0, 1) if least >= 0 and most <= 1 else (least, most)
        return [
            self._panel("Clean input", (clean - least) / (most - least + 1e-30)),
            self._panel("Perturbation", (example - clean) / (2 * (example - clean).abs().max() + 1e-30) + 0.5),
            self._panel("Result", (example - least) / (most - least + 1e-30)),
        ]

    def _panel(self, role: str, values: Tensor) -> Panel:
        """Show values from 0 to 1 as a line."""
        flat = values.flatten()
        sample = flat[torch.linspace(0, len(flat) - 1, max(2, min(len(flat), _MOST_POINTS))).long()].tolist()
        points = (f"{100 * n / (len(sample) - 1):.1f},{95 - 90 * value:.1f}" for n, value in enumerate(sample))
        return Panel(role, line=" ".join(points))
