"""Ways in which a model hides from some attacks. The figure stands: it comes from those that got through."""

from statistics import median

from jostle.engine.judge import DRAWS, SINGLE_ATTACK
from jostle.evaluation import finders
from jostle.evaluation.findings import Facts, Finding, Severity
from jostle.models.gradients.source import ONLY_CALLED

_SURROGATE = "If you have the network without its defence, pass it as a surrogate to tighten the figure."
_WITHOUT_OWN_GRADIENT = finders.BPDA, finders.SCORES, finders.LABELS


def _what_to_quote(facts: Facts) -> str:
    """The figure is recommended only where a gradient was checked against the model, or no survivor is left."""
    advice = "Do not quote PGD or other gradient attacks on this model"
    is_in_doubt = facts.symptoms.rests_on_calls() and facts.measured.survivors
    return f"{advice}." if is_in_doubt else f"{advice}; quote this figure."


def no_gradient(facts: Facts) -> Finding | None:
    if not facts.measured.no_gradient or (facts.table and finders.GRADIENT in facts.measured.wins):
        return None
    broken = sorted(facts.measured.won_by(finders.SURROGATE, *_WITHOUT_OWN_GRADIENT))
    numbers = {"broken_without_it": len(broken)}
    if facts.black_box and not facts.measured.has_steps:
        reason = facts.measured.no_gradient
        because = "" if reason == ONLY_CALLED else f" ({reason})"
        summary = f"The model can only be called{because}, so it was attacked through its answers."
        advice = "A differentiable copy, passed as a surrogate, may lower the figure."
        advice = "A surrogate lent its gradient." if finders.SURROGATE in facts.measured.wins else advice
        if facts.measured.proved and not facts.measured.survivors:
            advice = "No more is needed, since every input is decided."
        return Finding("no_gradient", "remark", summary, advice, numbers, broken)
    summary = (
        f"The model has no gradient, so gradient attacks cannot run. Other attacks {facts.broke} {len(broken)} inputs."
    )
    return Finding("no_gradient", "masked", summary, _SURROGATE, numbers, broken)


def zero_gradient(facts: Facts) -> Finding | None:
    if not (flat := facts.symptoms.zero_gradient()) or not facts.movable:
        return None
    tried = len(facts.measured.gradient_size)
    summary = f"The gradient is exactly zero at {len(flat)} of the {tried} inputs tried, so PGD stands still."
    return Finding(
        "zero_gradient", "masked", summary, _what_to_quote(facts), {"zero": len(flat), "tried": tried}, sorted(flat)
    )


def misleading_gradient(facts: Facts) -> Finding | None:
    measured, symptoms, limits = facts.measured, facts.symptoms, facts.symptoms.limits
    if symptoms.gradient_is_useless():
        return None
    beaten, left = measured.won_by(*_WITHOUT_OWN_GRADIENT), measured.outlasted_gradient
    numbers = {"outlasted_gradient_attacks": left, "broken_by_other_attacks": len(beaten)}
    after = "after" if facts.minimises else "that outlasted"
    summary = f"Of the {left} inputs {after} the gradient attacks, other attacks {facts.broke} {len(beaten)}."
    if (wrong := symptoms.wrong_gradient()) and not symptoms.unsteady():
        tried = len(measured.finite_difference_ratio)
        summary = f"A step along the gradient gained nothing at {len(wrong)} of the {tried} inputs tried. {summary}"
        numbers |= {"steps_without_gain": len(wrong), "steps_tried": tried}
        return Finding(
            "misleading_gradient", "masked", summary, _what_to_quote(facts), numbers, sorted(wrong.keys() | beaten)
        )
    if len(beaten) >= max(symptoms.many_wins(), limits.misleading_wins_of_all * facts.count):
        return Finding("misleading_gradient", "masked", summary, _what_to_quote(facts), numbers, sorted(beaten))
    if len(beaten) >= max(2, limits.weak_wins_of_all * facts.count):
        advice = "That is usual for some adversarially trained networks. The figure includes them."
        return Finding("weak_gradient", "remark", summary, advice, numbers, sorted(beaten))
    return None


def partial_gradient(facts: Facts) -> Finding | None:
    if not (partial := facts.symptoms.partial_gradient()) or facts.overruled or facts.symptoms.wrong_gradient():
        return None
    tried, share = len(facts.measured.unexplained), median(partial.values())
    summary = (
        f"At {len(partial)} of the {tried} inputs tried, the scores move in directions that the gradient calls flat: "
        f"it misses {share:.0%} of their change. A part of the model is hidden from it, or is full of jumps."
    )
    numbers = {"inputs": len(partial), "tried": tried, "share_missed": share}
    return Finding("partial_gradient", "masked", summary, _what_to_quote(facts), numbers, sorted(partial))


def labels_only(facts: Facts) -> Finding | None:
    if not facts.symptoms.labels_only():
        return None
    replies, broken = facts.measured.replies, sorted(facts.measured.won_by(*_WITHOUT_OWN_GRADIENT))
    summary = f"All {replies} replies that were looked at say which class won and nothing more."
    advice = "Attacks on labels need far more queries. If the model has scores, evaluate those: the figure may fall."
    return Finding("labels_only", "masked", summary, advice, {"replies": replies, "broken": len(broken)}, broken)


def saturated_scores(facts: Facts) -> Finding | None:
    if not (sure := facts.symptoms.saturated()):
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
    measured, symptoms, limits = facts.measured, facts.symptoms, facts.symptoms.limits
    advice = "Trust only attacks that ignore the scores, or evaluate the raw logits."
    if facts.overruled or facts.truncated:  # such scores were never meant to meet at the boundary
        return None
    if odd := symptoms.shaped():
        tried = len(measured.path_variation)
        summary = (
            f"On {len(odd)} of {tried} paths to the decision boundary, the margin did not fall steadily to zero: "
            "the scores do not show how close a mistake is."
        )
        return Finding("shaped_scores", "masked", summary, advice, {"odd_paths": len(odd), "paths": tried}, sorted(odd))
    beaten = measured.won_by(finders.LABELS)
    many = max(limits.least_wins_to_accuse, limits.label_wins * measured.survivors)
    if len(beaten) >= many and not symptoms.scores_mislead():
        summary = f"After an attack that follows the scores, one that ignores them {facts.broke} {len(beaten)} inputs."
        return Finding("shaped_scores", "masked", summary, advice, {"broken_by_labels": len(beaten)}, sorted(beaten))
    return None


def random_outputs(facts: Facts) -> Finding | None:
    if not facts.random:
        return None
    drift, draws = facts.measured.drift, facts.measured.final_draws
    enough = draws >= facts.symptoms.limits.least_final_draws or not facts.measured.survivors or facts.minimises
    severity: Severity = "masked" if enough else "inconclusive"
    summary = "The model answers the same input differently from call to call. Gradients were averaged over draws. "
    if facts.minimises:
        summary += f"Each distance is that of a point which fooled {SINGLE_ATTACK.needed} of {DRAWS} fresh calls."
    else:
        summary += f"The figure is expected accuracy: each final point was frozen, then judged on {draws} fresh draws."
    advice = "An attacker who may try many times will do better than this figure."
    numbers = {"inputs_that_changed": len(drift), "draws": draws}
    return Finding("random_outputs", severity, summary, advice, numbers, sorted(drift))
