"""Notice a gradient that rounding or the like has flattened."""

from dataclasses import dataclass

from jostle.evaluation.diagnostics.no_gradient import MissingGradient
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, Measurements, PerInput, per_input, widespread
from jostle.evaluation.stage import Diagnostic

FAILING_SHARE = 0.25  # A gradient must fail at this share of the inputs tried, to count as failing.


@dataclass
class GradientSizes(Measurement):
    gradient_size: PerInput = per_input()

    def widespread(self) -> PerInput:
        return widespread(self.gradient_size, lambda size: size == 0, FAILING_SHARE)


def gradient_is_useless(measured: Measurements) -> bool:
    sizes = measured[GradientSizes].gradient_size
    return bool(measured[MissingGradient].no_gradient) or (bool(sizes) and not any(sizes.values()))


def finding(facts: Facts) -> Finding | None:
    if not (flat := facts.measured[GradientSizes].widespread()) or not facts.movable:
        return None
    tried = len(facts.measured[GradientSizes].gradient_size)
    summary = f"The gradient is exactly zero at {len(flat)} of the {tried} inputs tried, so PGD stands still."
    return Finding(
        "zero_gradient", "masked", summary, facts.what_to_quote, {"zero": len(flat), "tried": tried}, sorted(flat)
    )


DIAGNOSTIC = Diagnostic(finding)
