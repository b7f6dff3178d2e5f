"""On small tables, every way of deciding a row agrees with a plain enumeration that shares no code with jostle."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import jostle

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot count as robust")

NUMBERS, GROUP, PLANS = ["paid", "due", "late days"], ["by_web", "by_pos", "by_app"], ["basic", "gold", "team"]
LINEAR_RULES = {
    "paid <= due": lambda t: t.paid <= t.due,
    "`late days` == 0 or paid < due": lambda t: (t["late days"] == 0) | (t.paid < t.due),
    "not (by_web and plan == 'gold')": lambda t: (t.by_web == 0) | (t.plan != "gold"),
    "2 * paid + `late days` != 5": lambda t: 2 * t.paid + t["late days"] != 5,
    "plan in ['basic', 'team'] or 1 <= due < 4": lambda t: (t.plan != "gold") | t.due.between(1, 3),
    "total / 2 >= 1 - by_app": lambda t: t.total / 2 >= 1 - t.by_app,
    "paid + `late days` == due or by_pos == 0": lambda t: (t.paid + t["late days"] == t.due) | (t.by_pos == 0),
}
OTHER_RULES = {
    "paid * due <= 9": lambda t: t.paid * t.due <= 9,
    "paid / due < 2": lambda t: (t.due > 0) & (t.paid < 2 * t.due),
}
FORMULAS = {"paid + 2 * due": lambda t: t.paid + 2 * t.due, "paid * due": lambda t: t.paid * t.due}


class Case:
    def __init__(self, seed, linear):
        random = np.random.default_rng(seed)
        known = LINEAR_RULES if linear else LINEAR_RULES | OTHER_RULES
        self.rules = {str(text): known[text] for text in random.choice(list(known), 3, replace=False)}
        formula = list(FORMULAS)[0 if linear else seed % 2]
        self.cap, self.eps = [1, 2, 2, None][random.integers(4)], int(random.integers(1, 3))
        self.rising, self.falling = random.permutation(NUMBERS)[:2].tolist()

        world = pd.DataFrame(itertools.product(*[range(5)] * 3, GROUP, PLANS), columns=[*NUMBERS, "by", "plan"])
        self.world = world.assign(total=FORMULAS[formula], **{name: (world.by == name).astype(int) for name in GROUP})
        self.legal = np.all([holds(self.world) for holds in self.rules.values()], 0)
        x = self.world.drop(columns="by")
        numbers = pd.get_dummies(x).to_numpy(float)
        merit = (numbers / numbers.std(0)) @ random.normal(size=numbers.shape[1])
        last = [GradientBoostingClassifier(n_estimators=8, random_state=0), LogisticRegression(max_iter=500)][seed % 2]
        encode = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
        self.model = make_pipeline(encode, last).fit(x, merit > np.median(merit))
        self.answers = self.model.predict(x)

        chosen = [*random.choice(np.flatnonzero(self.legal), 15), *random.choice(np.flatnonzero(~self.legal), 1)]
        self.chosen, self.x, self.y = chosen, x.iloc[chosen], self.answers[chosen]
        columns = {name: {"bounds": [0, 4], "eps": self.eps} for name in NUMBERS}
        columns[self.rising]["increase_only"] = columns[self.falling]["decrease_only"] = True
        columns["total"] = {"computed": formula}
        columns["plan"] = {"categorical": PLANS}
        self.features = {"one_hot": [GROUP], "rules": list(self.rules), "columns": columns}
        self.features |= {"max_changed": self.cap} if self.cap else {}

    def reachable(self, row):
        world, clean = self.world, self.world.iloc[row]
        moves = world[NUMBERS] - clean[NUMBERS].astype(int)
        changes = (moves != 0).sum(axis=1) + (world.by != clean.by) + (world.plan != clean.plan)
        directed = (moves[self.rising] >= 0) & (moves[self.falling] <= 0)
        return self.legal & directed & (moves.abs().max(axis=1) <= self.eps) & (changes <= (self.cap or 9))

    def truth(self):
        return [
            self.legal[row] and (self.answers[self.reachable(row)] == self.answers[row]).all() for row in self.chosen
        ]

    def require_allowed(self, asked, owners):
        names = list(self.x)
        for owner, row in enumerate(self.chosen):
            allowed = self.world[self.reachable(row) | (self.world.index == row)]
            assert set(asked[owners == owner][names].itertuples(False)) <= set(allowed[names].itertuples(False))


def watched(case, run, **keywords):
    """Through a function that keeps its queries. An immutable column says whose each is."""
    asked = []
    scores = case.model.predict_proba(case.world)
    places = {key: place for place, key in enumerate(case.world[list(case.x)].itertuples(False, None))}

    def model(rows):
        asked.append(rows)
        return scores[[places[key] for key in rows[list(case.x)].itertuples(False, None)]]

    features = case.features | {"columns": case.features["columns"] | {"owner": {"immutable": True}}}
    outcome = run(model, case.x.assign(owner=range(len(case.x))), case.y.astype(int), features=features, **keywords)
    every = pd.concat(asked)
    case.require_allowed(every, every.owner)
    return outcome


@pytest.mark.parametrize("seed", range(3))
def test_enumeration_proves_the_true_verdicts(seed):
    case = Case(seed, linear=False)
    report = watched(case, jostle.evaluate)
    assert report.robust.tolist() == report.proved.tolist() == case.truth()


@pytest.mark.parametrize(("seed", "cap"), [(4, 2), (5, None)])
def test_the_search_finds_the_true_verdicts(seed, cap):
    case = Case(seed, linear=False)
    case.cap = case.features["max_changed"] = cap
    report = watched(case, jostle.evaluate, prove=False, budget=400)
    assert report.robust.tolist() == case.truth()
    assert report.broken_by["scores"] > 0


@pytest.mark.parametrize("seed", range(6))
def test_the_solver_is_exact_on_linear_rules_and_sound_on_others(seed, monkeypatch):
    monkeypatch.setattr("jostle.domains.tables.enumeration.reachable_rows", lambda *_: None)
    linear = seed < 4
    case = Case(seed, linear)
    report, truth = jostle.evaluate(case.model, case.x, case.y, features=case.features, budget=60), case.truth()
    case.require_allowed(report.adversarial, np.arange(len(case.x)))
    assert (report.proved <= truth).all()
    if linear:
        assert report.robust.tolist() == report.proved.tolist() == truth
        assert not report.broken_by.get("scores")


def wild(cohort):
    for _ in cohort.steps():
        noise = 3 * cohort.random.normal(4, *cohort.shape)
        yield jostle.Probe(cohort.region.clean[:, None] + noise)
        yield jostle.Candidate(cohort.region.clean + noise[:, 0])


@pytest.mark.parametrize("method", [wild, jostle.method("spsa", pairs=2), "square", "labels"])
def test_no_attack_can_break_a_constraint(method):
    result = watched(Case(1, linear=False), jostle.attack, method=method, budget=40)
    assert result.queries.max() > 10
