"""Report why nothing is proved, or why the proofs cannot stand."""

from dataclasses import dataclass

from jostle.engine.objectives import Smallest
from jostle.evaluation.context import StageContext
from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.measurements import Measurement, anywhere, first_said, input_set, summed
from jostle.evaluation.stage import Diagnostic


@dataclass
class Proofs(Measurement):
    prover_ran: bool = anywhere()
    no_proof: str = first_said()  # This says why the prover gave up.
    fooled_at_corners: set[int] = input_set()  # These fell while the prover was compared with the model.
    undecided_by_prover: int = summed()
    proved: int = summed()  # So many inputs are proved, at this radius or a smaller one.
    proved_and_broken: set[int] = input_set()


@dataclass
class Enumerated(Measurement):
    enumerated: set[int] = input_set()  # These were proved by trying every allowed point, and by no prover since.

    holds_at_every_radius = True


def _compare_with_the_attacks(context: StageContext) -> None:
    outcomes, proofs = context.outcomes, context.measured[Proofs]
    if isinstance(context.plan.objective, Smallest):
        proofs.proved = int((outcomes.safe_distance > 0).sum())
        proofs.proved_and_broken |= outcomes.indices(outcomes.distance < outcomes.safe_distance * (1 - 1e-6))
    else:
        proved = outcomes.proved_radii > context.radius
        proofs.proved = int((outcomes.proved_radii > 0).sum())
        proofs.proved_and_broken |= outcomes.indices(proved & outcomes.fooled)
        proofs.proved_and_broken |= outcomes.indices(proved) & proofs.fooled_at_corners


def _broken_proof(facts: Facts) -> Finding | None:
    measured = facts.measured
    advice = "No proof of this run counts. Run again with prove=False (--no-prove), and report this as a fault."
    if broken := measured[Proofs].proved_and_broken:
        summary = f"An attack broke {len(broken)} inputs that the prover called robust."
        return Finding("broken_proof", "inconclusive", summary, advice, {"inputs": len(broken)}, sorted(broken))
    if measured[Proofs].no_proof and measured[Proofs].proved > len(measured[Enumerated].enumerated):
        summary = (
            f"{measured[Proofs].proved} inputs were proved and searched no further, and then "
            f"{measured[Proofs].no_proof}."
        )
        return Finding("broken_proof", "inconclusive", summary, advice, {"inputs": measured[Proofs].proved})
    return None


def _no_proof(facts: Facts) -> Finding | None:
    all_tried = facts.measured[Enumerated].enumerated and not facts.survivors
    if not (reason := facts.measured[Proofs].no_proof) or all_tried:
        return None
    advice = "The figure from the attacks stands, as an upper bound."
    beyond = " but by trying every row that can be reached" if facts.measured[Enumerated].enumerated else ""
    return Finding("no_proof", "remark", f"Nothing is proved{beyond}: {reason}.", advice)


BROKEN_PROOF = Diagnostic(_broken_proof, at_close=_compare_with_the_attacks)
NO_PROOF = Diagnostic(_no_proof)
