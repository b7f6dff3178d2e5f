"""What a reader of the figure should know, though it changes no verdict."""

from statistics import median

from jostle.evaluation.findings import Facts, Finding


def own_decision(facts: Facts) -> Finding | None:
    if not facts.overruled:
        return None
    summary = "The model's own decision is not always its highest score, as with a tuned threshold."
    return Finding("own_decision", "remark", summary, "The figures are for the decision; the scores only guided.")


def calls_alone(facts: Facts) -> Finding | None:
    if not facts.symptoms.rests_on_calls() or not facts.measured.survivors or not facts.movable:
        return None
    measured, unmeasured = facts.measured, len(facts.measured.unmeasured)
    advice = "Quote the range. The torch model, its ONNX file or a faithful surrogate would settle it."
    caveat = ""
    if unmeasured:
        caveat = f" At {unmeasured} inputs the replies or the budget allowed no measurement, so those count as broken."
    if facts.minimises:
        fell = median(measured.late_gain.values() or [0.0])
        summary = (
            "No gradient could be relied on, so nearer examples may well exist. In the last half of the search, a "
            f"typical distance fell by {fell:.0%}. The second curve estimates how near gradients would come.{caveat}"
        )
        return Finding("calls_alone", "remark", summary, advice, {"late_gain": fell, "unmeasured": unmeasured})
    near = sorted(measured.within_reach)
    summary = (
        f"No gradient could be relied on. By what probes showed of the model's slopes, gradients might have broken "
        f"{len(near)} of the {measured.survivors} survivors. That is an estimate.{caveat}"
    )
    numbers = {"within_reach": len(near), "unmeasured": unmeasured}
    return Finding("calls_alone", "remark", summary, advice, numbers, near)


def fooled_in_some_batches(facts: Facts) -> Finding | None:
    if not (inputs := facts.measured.wavering):
        return None
    summary = f"For {len(inputs)} inputs, an allowed point fooled the model in one batch and not in another."
    advice = "They do not count as robust. No example is stored for them, since it would not hold in every batch."
    return Finding("fooled_in_some_batches", "remark", summary, advice, {"inputs": len(inputs)}, sorted(inputs))


def rejected_inputs(facts: Facts) -> Finding | None:
    if not facts.abstained:
        return None
    summary = f"The model gives no answer for {facts.abstained:.1%} of the clean inputs."
    advice = "Such an input counts as robust unless a wrong answer is accepted near it. Quote both figures."
    return Finding("rejected_inputs", "remark", summary, advice, {"clean_rejected": facts.abstained})


def candidates_outside(facts: Facts) -> Finding | None:
    if not (outside := facts.measured.candidates_outside) or not facts.largest_radius:
        return None
    offered = len(facts.measured.candidates_offered)
    summary = f"Of the {offered} inputs whose candidates were looked at, {len(outside)} had one outside the threat."
    advice = "Those were not counted. Check the other tool's radius, norm and units."
    numbers = {"outside": len(outside), "looked_at": offered}
    return Finding("candidates_outside", "remark", summary, advice, numbers, sorted(outside))
