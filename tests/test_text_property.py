"""Verdicts on text agree with a breadth-first search over strings, on models that give a search nothing to go by."""

import math
import random

import numpy as np
import pytest
from text_helpers import reachable, rugged

import jostle

TABLE = {"ab": ["c", "dd"], "c": ["ab", "e"], "dd": ["a"]}
CHARACTERS = ["a", "b", "o", "S", " ", "ж", "e\u0301", "\U0001f469\u200d\U0001f52c"]
THREATS = [
    {"edits": 1, "alphabet": "abz"},
    {"edits": 3, "alphabet": "a"},
    {"typos": 2},
    {"lookalikes": 3},
    {"invisible": 2},
    {"swaps": 2, "table": TABLE},
    {"edits": 1, "lookalikes": 1, "alphabet": "o"},
    {"typos": 1, "invisible": 1},
]


def texts_for(threat, seed):
    draws = random.Random(seed)
    if "swaps" in threat:
        return [" ".join(draws.choices([*TABLE, "x"], k=draws.randint(1, 4))) for _ in range(12)]
    return [draws.choice("abo") + "".join(draws.choices(CHARACTERS, k=draws.randint(0, 3))) for _ in range(12)]


def case(threat, seed):
    """Return texts, a model that about half of them can fool, and the fewest changes that do."""
    texts = texts_for(threat, seed)
    sets = [reachable(text, threat) for text in texts]
    model = rugged(seed, 1 - 0.7 / max(2, np.median([len(one) for one in sets])))
    fewest = []
    for text, one in zip(texts, sets):
        fooling = model(list(one)).argmax(1) != model([text]).argmax()
        fewest.append(min((depth for depth, fools in zip(one.values(), fooling) if fools), default=math.inf))
    return texts, sets, model, np.array(fewest)


@pytest.mark.parametrize("labels_only", [False, True])
@pytest.mark.parametrize("threat", THREATS, ids=lambda threat: "+".join(threat))
def test_each_verdict_is_the_true_one(threat, labels_only):
    texts, sets, scores, fewest = case(threat, seed=int(labels_only))
    asked = set()

    def model(batch):
        asked.update(batch)
        return scores(batch).argmax(1) if labels_only else scores(batch)

    report = jostle.evaluate(model, texts, threat=threat, effort="quick")
    assert 0 < np.isinf(fewest).sum() < len(texts)
    assert report.robust.tolist() == report.proved.tolist() == np.isinf(fewest).tolist()
    assert all(example in allowed for example, allowed in zip(report.adversarial, sets))
    assert (scores(report.adversarial).argmax(1) != scores(texts).argmax(1)).tolist() == (~report.robust).tolist()
    assert asked <= set().union(*sets)
    assert all(allowed.keys() <= asked for allowed, proved in zip(sets, report.proved) if proved)


@pytest.mark.parametrize("threat", [THREATS[1], THREATS[3], THREATS[5]], ids=lambda threat: "+".join(threat))
def test_with_no_amount_the_fewest_changes_are_found_and_proved(threat):
    texts, _, model, fewest = case(threat, seed=2)
    report = jostle.evaluate(model, texts, threat=threat | {next(iter(threat)): None}, budget=1000)
    known = np.isfinite(fewest)
    assert known.any() and report.distance[known].tolist() == fewest[known].tolist()
    assert report.safe_distance[known].tolist() == (fewest[known] - 1).tolist()
    assert (report.distance[~known] > next(iter(threat.values()))).all()


@pytest.mark.parametrize("budget", [16, 40, 90, 200])
def test_a_small_budget_is_kept_and_proves_nothing_false(budget):
    texts, _, model, fewest = case({"typos": 2}, seed=3)
    report = jostle.evaluate(model, texts, threat={"typos": 2}, budget=budget)
    assert report.queries.max() <= budget and not (report.proved & np.isfinite(fewest)).any()
    assert report.estimated_floor <= np.isinf(fewest).mean() <= report.robust_accuracy
