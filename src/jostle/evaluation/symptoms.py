"""Read the evidence. The schedule and the checks share these readings, so they cannot disagree.

Each returns the inputs that show the symptom, with their measurements, or nothing if too few do.
"""

from collections.abc import Callable

from jostle.evaluation.evidence import Evidence, measured

Sign = dict[int, float]

_CERTAIN = {"probabilities": 16.7, "logits": 100.0}  # margins at which float32 softmax gives 1, or a gradient of 0


def _widespread(evidence: Evidence, name: str, odd: Callable[[float], bool], share: float, least: int = 1) -> Sign:
    values = measured(evidence, name)
    found = {index: value for index, value in values.items() if odd(value)}
    return found if len(found) >= max(least, share * len(values)) else {}


def zero_gradient(evidence: Evidence) -> Sign:
    return _widespread(evidence, "gradient size", lambda size: size == 0, 0.25)


def wrong_gradient(evidence: Evidence) -> Sign:
    """A step along an honest gradient gains something, however curved the model is. Along noise, half do."""
    failed = _widespread(evidence, "delivered", lambda share: share <= 0, 0.25, 2)
    return failed if failed.keys() - won(evidence, "pgd", "gradient").keys() else {}


def doubtful_gradient(evidence: Evidence) -> Sign:
    """Enough to spend queries on, not enough to accuse the model: deep networks do this too."""
    return _widespread(evidence, "delivered", lambda share: not 0.03 < share < 10, 0.25)


def gradient_fails_on(evidence: Evidence) -> list[int]:
    return [i for name in ("gradient size", "delivered") for i, value in measured(evidence, name).items() if value <= 0]


def other_gradient_inside(evidence: Evidence) -> Sign:
    return _widespread(evidence, "same past the defence", lambda share: share < 0.9, 0.25)


def labels_only(evidence: Evidence) -> bool:
    return evidence.get("replies", 0) > 4 and not evidence.get("graded")


def saturated(evidence: Evidence) -> Sign:
    certain = _CERTAIN.get(evidence.get("output", ""), _CERTAIN["logits"])
    return {} if labels_only(evidence) else _widespread(evidence, "confidence", lambda gap: gap > certain, 1 / 3)


def shaped(evidence: Evidence) -> Sign:
    if "drift" in evidence or "batch effect" in evidence or labels_only(evidence):
        return {}
    jump = _widespread(evidence, "left at the boundary", lambda share: share > 0.25, 0.6, 2)
    return jump or _widespread(evidence, "zigzag", lambda laps: laps > 2.5, 0.6, 2)


def won(evidence: Evidence, *attacks: str) -> Sign:
    return {index: queries for name in attacks for index, queries in measured(evidence, f"won by {name}").items()}


def gradient_is_useless(evidence: Evidence) -> bool:
    return "no gradient" in evidence or len(zero_gradient(evidence)) == len(evidence.get("gradient size", ())) > 0


def scores_mislead(evidence: Evidence) -> bool:
    return bool(labels_only(evidence) or saturated(evidence) or shaped(evidence))


def _got_past(evidence: Evidence) -> bool:
    """A gradient from inside the defence works: it fooled the model itself on a fair share of what was left."""
    return len(won(evidence, "through")) >= max(2, 0.1 * evidence.get("outlasted gradient", 0))


def _audit_failed(evidence: Evidence, name: str) -> bool:
    """One success may be an odd input; more say that the attacks before the audit had not done the job."""
    return len(measured(evidence, f"won by {name} audit")) >= max(2, 0.02 * evidence.get(f"{name} audited", 0))


def scores_needed(evidence: Evidence) -> bool:
    """Whether the search by scores should have the budget, and not just an audit."""
    suspect = "no gradient" in evidence or zero_gradient(evidence) or doubtful_gradient(evidence)
    unaided = (suspect or scores_mislead(evidence)) and not _got_past(evidence)
    return bool(unaided) or _audit_failed(evidence, "scores")


def labels_needed(evidence: Evidence) -> bool:
    return (scores_mislead(evidence) and not _got_past(evidence)) or _audit_failed(evidence, "labels")
