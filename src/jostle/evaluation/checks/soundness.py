"""Reasons not to rely on the figure."""

import math
from statistics import median

from jostle.evaluation.findings import Facts, Finding
from jostle.evaluation.shard import Need

_RANDOM_COST = 8  # times the queries, for a model whose gradients are averaged
_NO_RADIUS_COST = 2
_NEXT_BUDGET = 4  # times the one that was too small


def unfinished(facts: Facts) -> Finding | None:
    if not facts.unfinished:
        return None
    summary = f"The run stopped with {len(facts.unfinished)} inputs unfinished; none counts as robust. {facts.failure}"
    advice = "Mend the cause and run the same command: with a run folder, it goes on from where it stopped."
    return Finding("unfinished", "inconclusive", summary, advice, {"inputs": len(facts.unfinished)}, facts.unfinished)


def model_changed(facts: Facts) -> Finding | None:
    if not facts.changed:
        return None
    summary = "Clean inputs were asked about again in mid-run, and the answers had changed."
    advice = "Check that the model is not being replaced, throttled or cached. Then run again, into a new folder."
    return Finding("model_changed", "inconclusive", summary, advice)


def wrong_preprocessing(facts: Facts) -> Finding | None:
    if not (better := facts.measured.better_preprocessing):
        return None
    summary = f"The model seems to expect its pictures prepared in another way. {better}"
    advice = "Prepare them so. For image files and 8-bit data, --mean, --std and --bounds do that."
    return Finding("wrong_preprocessing", "inconclusive", summary, advice)


def non_finite(facts: Facts) -> Finding | None:
    if not (spoilt := facts.measured.unusable_replies):
        return None
    summary = (
        f"The model returned NaN or infinity for {len(spoilt)} inputs that were not broken. None counts as robust."
    )
    if facts.minimises:
        summary = f"The model returned NaN or infinity near {len(spoilt)} inputs, which may hide nearer examples."
    advice = "Look for a division by zero, a logarithm of zero, or an overflow in half precision."
    numbers = {"inputs": len(spoilt), "replies": sum(spoilt.values())}
    return Finding("non_finite_outputs", "inconclusive", summary, advice, numbers, sorted(spoilt))


def constant(facts: Facts) -> Finding | None:
    measured = facts.measured
    if measured.varied or measured.moved or not measured.survivors or not facts.movable:
        return None
    summary = "The model gave the same answer to every input and every probe."
    advice = "Check that its weights are loaded and that it reads its input. Include inputs of more than one class."
    return Finding("constant_outputs", "inconclusive", summary, advice, {"replies": measured.replies})


def near_chance(facts: Facts) -> Finding | None:
    chance, (least, most) = facts.chance, facts.symptoms.limits.near_chance
    threshold = chance + min(most, max(least, 2 * math.sqrt(chance * (1 - chance) / facts.count)))
    one_class = facts.true_classes < 2 and facts.clean_accuracy > 0  # a rare class may well be missed more often
    if facts.clean_accuracy > threshold or facts.unfinished or one_class:
        return None
    summary = f"Clean accuracy is {facts.clean_accuracy:.1%}, and guessing would give {chance:.1%}."
    advice = "Check the order of the classes, the normalisation, and the layout and range of the inputs."
    if facts.measured.inverted_scores:
        summary = f"{summary} {facts.measured.inverted_scores}"
        advice = f"If the lowest score wins, pass --output distance (output='distance'). If not: {advice}"
    if facts.abstained > 1 / 2:
        advice = f"The model gives no answer for {facts.abstained:.0%} of the clean inputs, so it is of little use."
    numbers = {"clean_accuracy": facts.clean_accuracy, "chance": chance}
    return Finding("near_chance", "inconclusive", summary, advice, numbers)


def batch_dependence(facts: Facts) -> Finding | None:
    if not (effect := facts.measured.batch_effect):
        return None
    size = median(effect.values())
    summary = f"An input's scores move by {size:.1%} of their range with what else is in its batch."
    if size < facts.symptoms.limits.batch_effect:
        advice = "Dynamic quantisation does this. An example very near the boundary may not repeat in another batch."
        return Finding("batch_dependence", "remark", summary, advice, {"share_of_range": size}, sorted(effect))
    advice = "BatchNorm in training mode does this: call model.eval(), or pass the module itself, not a wrapper."
    return Finding("batch_dependence", "inconclusive", summary, advice, {"share_of_range": size}, sorted(effect))


def not_converged(facts: Facts) -> Finding | None:
    """Too few queries to find anything, or successes that were still coming when the queries ran out."""
    symptoms, limits, late = facts.symptoms, facts.symptoms.limits, facts.measured.late_wins
    if not facts.measured.survivors or not facts.movable:
        return None
    least = limits.least_budget_for_gradients * (_RANDOM_COST if facts.random else 1)
    least *= _NO_RADIUS_COST if facts.minimises and not facts.random else 1
    if Need.SCORES in symptoms.needs():
        blind = symptoms.scores_hide_progress()
        usual = limits.least_budget_for_labels if blind else limits.least_budget_for_scores
        least = max(least, min(usual, limits.least_budget_for_each_value * facts.values))
    if facts.budget < least * facts.radii:
        wanted = _NEXT_BUDGET * least * facts.radii
        summary = f"A budget of {facts.budget:,} queries is too small for this model."
    elif len(late) >= max(3, limits.late_wins * facts.count):
        wanted = _NEXT_BUDGET * facts.budget
        summary = f"{len(late)} inputs fell in the last half of the search: more would follow."
    elif (fell := median(facts.measured.late_gain.values() or [0.0])) > limits.late_gain:
        wanted = _NEXT_BUDGET * facts.budget
        summary = f"A typical distance fell by {fell:.0%} in the last half of the search: it would fall further."
    else:
        return None
    numbers = {"budget": facts.budget, "late_successes": len(late), "budget_to_try": wanted}
    advice = f"Run again with a budget of {wanted}."
    return Finding("not_converged", "inconclusive", summary, advice, numbers, sorted(late))
