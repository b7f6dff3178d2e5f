"""Why there is no proof, or why the proofs cannot stand."""

from jostle.evaluation.findings import Facts, Finding


def broken_proof(facts: Facts) -> Finding | None:
    measured = facts.measured
    advice = "No proof of this run counts. Run again with prove=False (--no-prove), and report this as a fault."
    if broken := measured.proved_and_broken:
        summary = f"An attack broke {len(broken)} inputs that the prover called robust."
        return Finding("broken_proof", "inconclusive", summary, advice, {"inputs": len(broken)}, sorted(broken))
    if measured.no_proof and measured.proved > len(measured.enumerated):
        summary = f"{measured.proved} inputs were proved and searched no further, and then {measured.no_proof}."
        return Finding("broken_proof", "inconclusive", summary, advice, {"inputs": measured.proved})
    return None


def no_proof(facts: Facts) -> Finding | None:
    all_tried = facts.measured.enumerated and not facts.measured.survivors
    if not (reason := facts.measured.no_proof) or all_tried:
        return None
    advice = "The figure from the attacks stands, as an upper bound."
    beyond = " but by trying every row that can be reached" if facts.measured.enumerated else ""
    return Finding("no_proof", "remark", f"Nothing is proved{beyond}: {reason}.", advice)
