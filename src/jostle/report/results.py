"""A run's figures with the questions that can be asked of them. Renderers take this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, SupportsFloat

from torch import Tensor

from jostle.errors import InputError
from jostle.problem.wording import Wording
from jostle.report.contents import Contents

NO_GATE_WITHOUT_EPS = "A gate is on the accuracy at one radius, and this run has none. Give eps, as in --eps 8/255."


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Results(Contents):
    by_norm: Mapping[str, "Results"] = field(default_factory=dict)
    _kind_of_wording: type[Wording]
    _model_classes: int | None  # The model can answer so many classes, if that is known.
    _members: Callable[[], Tensor]  # It returns whether each input is of each class, shaped (inputs, classes).
    _seconds: float = 0.0  # The call to `evaluate` took so long. A run folder does not record it.

    @property
    def has_radius(self) -> bool:
        return bool(self.by_radius)

    @cached_property
    def _wording(self) -> Wording:
        settings, searched = self.settings, self.threat[-1] if self.threat else {}
        return self._kind_of_wording(
            settings["norm"], settings["eps"], searched, tuple(settings["shape"]), self.median_distance
        )

    @property
    def counted_inputs(self) -> int:
        return len(self.queries) - len(self.left_out)

    def accuracy_at(self, eps: float) -> float:
        """For a run with no eps, return the share of inputs whose nearest example lies beyond this one.

        On a grid, an eps between 0 and one step is refused, since nothing so near was searched.
        """
        return self._share_beyond(self.distance, eps, "accuracy_at")

    def estimated_floor_at(self, eps: float) -> float:
        """For a run with no eps, return how low gradients might have brought `accuracy_at(eps)`."""
        distance = self.distance if self.estimated_distance is None else self.estimated_distance
        return self._share_beyond(distance, eps, "estimated_floor_at")

    def _share_beyond(self, distance: Any, eps: float, name: str) -> float:
        if distance is None:
            raise InputError(f"{name} is for a run with no eps, in one norm. Read by_radius or by_norm.")
        return int((distance > (self._wording.farthest_within(eps) if eps > 0 else eps)).sum()) / self.counted_inputs

    def gate(self, min_robust_accuracy: float) -> str:
        """Return "passed", "failed", or "inconclusive" if the run is so or the threshold lies in its range."""
        self._require_radius()
        least = checked_share("min_robust_accuracy", min_robust_accuracy) - 1e-12
        if self.verdict == "inconclusive":
            return "inconclusive"
        if self.robust_accuracy < least:
            return "failed"
        return "inconclusive" if self.estimated_floor is not None and self.estimated_floor < least else "passed"

    def proof_gate(self, min_proved_accuracy: float) -> str:
        """Do as `gate` does, for the share that is proved. It is "inconclusive" if no prover could run."""
        self._require_radius()
        least = checked_share("min_proved_accuracy", min_proved_accuracy) - 1e-12
        if self.verdict == "inconclusive" or self.proved_accuracy is None:
            return "inconclusive"
        return "failed" if self.proved_accuracy < least else "passed"

    def passes(self, min_robust_accuracy: float) -> bool:
        return self.gate(min_robust_accuracy) == "passed"

    def _require_radius(self) -> None:
        if not self.has_radius:
            raise InputError(NO_GATE_WITHOUT_EPS)


def checked_share(name: str, value: Any) -> float:
    """Refuse what is no share. NaN and negative numbers would let every model pass."""
    is_number = isinstance(value, SupportsFloat) and not isinstance(value, bool)
    if not is_number or not 0 <= float(value) <= 1:
        raise InputError(f"{name} is {value!r}. Pass a share from 0 to 1, such as 0.45.")
    return float(value)
