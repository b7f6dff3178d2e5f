"""Ways in which a model hides from some attacks. The figure stands: it comes from those that got through."""

from statistics import median

from jostle.evaluation import symptoms
from jostle.evaluation.evidence import measured
from jostle.evaluation.findings import Facts, Finding, Severity

_NO_PGD = "Do not quote PGD or other gradient attacks on this model; quote this figure."
_SURROGATE = "If you have the network without its defence, pass it as a surrogate to tighten the figure."


def no_gradient(facts: Facts) -> Finding | None:
    if "no gradient" not in facts.evidence:
        return None
    broken = sorted(symptoms.won(facts.evidence, "through", "surrogate", "scores", "labels"))
    numbers = {"broken_without_it": len(broken)}
    if facts.black_box:
        summary = "The model can only be called, so it was attacked through its answers."
        advice = "A differentiable copy, passed as a surrogate, may lower the figure."
        return Finding("no_gradient", "remark", summary, advice, numbers, broken)
    summary = f"The model has no gradient, so gradient attacks cannot run. Other attacks broke {len(broken)} inputs."
    return Finding("no_gradient", "masked", summary, _SURROGATE, numbers, broken)


def zero_gradient(facts: Facts) -> Finding | None:
    if not (flat := symptoms.zero_gradient(facts.evidence)) or not facts.movable:
        return None
    tried = len(facts.evidence["gradient size"])
    summary = f"The gradient is exactly zero at {len(flat)} of the {tried} inputs tried, so PGD stands still."
    return Finding("zero_gradient", "masked", summary, _NO_PGD, {"zero": len(flat), "tried": tried}, sorted(flat))


def misleading_gradient(facts: Facts) -> Finding | None:
    evidence = facts.evidence
    if symptoms.gradient_is_useless(evidence):
        return None
    beaten, left = symptoms.won(evidence, "through", "scores", "labels"), evidence.get("outlasted gradient", 0)
    numbers = {"outlasted_gradient_attacks": left, "broken_by_other_attacks": len(beaten)}
    summary = f"Of the {left} inputs that outlasted the gradient attacks, other attacks broke {len(beaten)}."
    if (wrong := symptoms.wrong_gradient(evidence)) and "drift" not in evidence and "batch effect" not in evidence:
        tried = len(evidence["delivered"])
        summary = f"A step along the gradient gained nothing at {len(wrong)} of the {tried} inputs tried. {summary}"
        numbers |= {"steps_without_gain": len(wrong), "steps_tried": tried}
        return Finding("misleading_gradient", "masked", summary, _NO_PGD, numbers, sorted(wrong | beaten))
    if len(beaten) >= max(5, 0.15 * left, 0.05 * facts.count):
        return Finding("misleading_gradient", "masked", summary, _NO_PGD, numbers, sorted(beaten))
    if len(beaten) >= max(2, 0.01 * facts.count):
        advice = "That is usual for some adversarially trained networks. The figure includes them."
        return Finding("weak_gradient", "remark", summary, advice, numbers, sorted(beaten))
    return None


def own_decision(facts: Facts) -> Finding | None:
    if not facts.overruled:
        return None
    summary = "The model's own decision is not always its highest score, as with a tuned threshold."
    return Finding("own_decision", "remark", summary, "The figures are for the decision; the scores only guided.")


def labels_only(facts: Facts) -> Finding | None:
    if not symptoms.labels_only(facts.evidence):
        return None
    replies, broken = facts.evidence["replies"], sorted(symptoms.won(facts.evidence, "through", "scores", "labels"))
    summary = f"All {replies} replies that were looked at say which class won and nothing more."
    advice = "Attacks on labels need far more queries. If the model has scores, evaluate those: the figure may fall."
    return Finding("labels_only", "masked", summary, advice, {"replies": replies, "broken": len(broken)}, broken)


def saturated_scores(facts: Facts) -> Finding | None:
    if not (sure := symptoms.saturated(facts.evidence)):
        return None
    summary = (
        f"The top probability rounds to exactly 1 on {len(sure)} of {facts.count} inputs, which blinds most attacks."
    )
    advice = "Return logits, with no temperature or scaling, and any attack can see what this one found."
    numbers = {"saturated": len(sure), "median_margin": median(sure.values())}
    if facts.table:
        advice = "Trees do this by nature, and the search allows for it."
    return Finding("saturated_scores", "remark" if facts.table else "masked", summary, advice, numbers, sorted(sure))


def shaped_scores(facts: Facts) -> Finding | None:
    evidence, advice = facts.evidence, "Trust only attacks that ignore the scores, or evaluate the raw logits."
    if facts.overruled:  # such scores were never meant to meet at the boundary
        return None
    if odd := symptoms.shaped(evidence):
        tried = len(evidence["zigzag"])
        summary = (
            f"On {len(odd)} of {tried} paths to the decision boundary, the margin did not fall steadily to zero: "
            "the scores do not show how close a mistake is."
        )
        return Finding("shaped_scores", "masked", summary, advice, {"odd_paths": len(odd), "paths": tried}, sorted(odd))
    beaten = symptoms.won(evidence, "labels")
    if len(beaten) >= max(5, 0.1 * evidence.get("survivors", 0)) and not symptoms.scores_mislead(evidence):
        summary = f"An attack that ignores the scores broke {len(beaten)} inputs that outlasted one that follows them."
        return Finding("shaped_scores", "masked", summary, advice, {"broken_by_labels": len(beaten)}, sorted(beaten))
    return None


def random_outputs(facts: Facts) -> Finding | None:
    if not facts.random:
        return None
    drift, draws = measured(facts.evidence, "drift"), int(facts.evidence.get("judging draws", 0))
    severity: Severity = "masked" if draws >= 16 or not facts.evidence.get("survivors") else "inconclusive"
    summary = (
        "The model answers the same input differently from call to call. Gradients were averaged over draws. The "
        f"figure is expected accuracy: each final point was frozen, then judged on {draws} fresh draws."
    )
    advice = "An attacker who may try many times will do better than this figure."
    numbers = {"inputs_that_changed": len(drift), "draws": draws}
    return Finding("random_outputs", severity, summary, advice, numbers, sorted(drift))
