"""The order of the stages, and the evidence that calls for each."""

from collections.abc import Callable, Iterator
from functools import partial

from jostle.evaluation import blind_search, gradient_search, probes, symptoms
from jostle.evaluation.bench import Bench
from jostle.evaluation.evidence import Evidence
from jostle.evaluation.judgement import judge
from jostle.evaluation.thinning import thin

Stage = tuple[str, Callable[[Bench], None]]


def _end(bench: Bench) -> None:
    if bench.threat.confined and not bench.oracle.random:
        thin(bench)
    judge(bench)


def needs(evidence: Evidence) -> set[str]:
    """The searches that this evidence calls for, beyond the model's own gradient."""
    called = {
        "through": symptoms.other_gradient_inside(evidence),
        "scores": symptoms.scores_needed(evidence),
        "labels": symptoms.labels_needed(evidence),
    }
    return {name for name, wanted in called.items() if wanted}


def stages(bench: Bench, forced: set[str]) -> Iterator[Stage]:
    """Each is decided after the one before it has run. `forced` holds what other shards have shown a need for."""
    evidence = bench.evidence

    def needed(name: str) -> bool:
        return name in forced or name in needs(evidence)

    def heats(name: str) -> Iterator[Stage]:
        for number, rules in enumerate((gradient_search.OPENING_HEATS[name], *bench.plan.effort.heats)):
            yield f"{name} {number}", partial(gradient_search.heat, name=name, rules=rules)
        for number in range(1 + bench.plan.effort.wide_heats):
            if gradient_search.is_rugged(bench, name, number):
                yield f"{name} wide {number}", partial(gradient_search.wide_heat, name=name, number=number)
        if evidence.get(f"{name} wide 0"):  # other pairs may be close now
            for number, rules in enumerate(bench.plan.effort.heats[1:4]):
                yield f"{name} again {number}", partial(gradient_search.heat, name=name, rules=rules)

    yield "boundary probe", probes.boundary
    yield "slope probe", probes.slopes
    if "no gradient" not in evidence:
        yield "pgd", gradient_search.plain_pgd
    if not symptoms.gradient_is_useless(evidence):
        yield from heats("gradient")
    yield "count", lambda bench: bench.count("outlasted gradient", len(bench.survivors))
    if needed("through") and "same past the defence" in evidence:
        yield from heats("through")
    if bench.surrogates.models:
        yield from heats("surrogate")
    if not needed("scores"):
        yield "scores audit", blind_search.audit_scores
    if needed("scores"):
        for number in range(len(blind_search.SCORE_ROUNDS)):
            yield f"scores {number}", partial(blind_search.search_scores, number=number)
    if not bench.threat.confined:
        if not needed("labels") and (needed("scores") or symptoms.scores_mislead(evidence)):
            yield "labels audit", blind_search.audit_labels
        if needed("labels"):
            yield "labels", blind_search.search_labels
    yield "end", _end
