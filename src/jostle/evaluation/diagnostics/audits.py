"""Measure whether short searches without gradients win inputs that the attacks before them had left."""

from dataclasses import dataclass

from jostle.engine.objectives import Objective, Smallest, WithinRadius
from jostle.evaluation.measurements import Measurement, input_set, summed

# A full search follows if an audit wins this share of its inputs. With no radius, every input is at its boundary, so
# an audit wins far more often.
_TELLING_SHARE = {WithinRadius: 0.02, Smallest: 0.3}


@dataclass
class Audits(Measurement):
    scores_audited: int = summed()
    labels_audited: int = summed()
    scores_audit_wins: set[int] = input_set()
    labels_audit_wins: set[int] = input_set()


def failed_audit(wins: set[int], audited: int, objective: Objective) -> str | None:
    """One success may be an odd input, but more say that the attacks before the audit had not done the job."""
    failed = len(wins) >= max(2, _TELLING_SHARE[type(objective)] * audited)
    return f"an audit broke {len(wins)} of {audited} inputs" if failed else None
