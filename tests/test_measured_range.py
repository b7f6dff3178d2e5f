"""The range for a model that can only be called, on models whose true robust accuracy is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Recorder, causes, linear_case, sealed

import jostle
from jostle.attacks.protocol import Candidate, Method
from jostle.evaluation.strategies import by_calls as searches
from jostle.evaluation.strategies import nearest

COUNT = 30


def _one_random_step_after_another(cohort):
    for _ in cohort.steps(20):
        yield Candidate(cohort.region.clean + cohort.region.random_offset(cohort.random))


@pytest.fixture
def weak_search(monkeypatch):
    """The searches find next to nothing, so whatever the floor knows comes from the probes."""
    weak = Method(_one_random_step_after_another)
    for name in ("_AFRESH", "_ONWARD", "BY_LABELS"):
        monkeypatch.setattr(searches, name, weak)


def at_the_median(norm, shape=(400,), classes=4):
    """Return a linear model with its data, an eps, and the exact distances."""
    model, x, y = linear_case(shape, COUNT, classes)
    distances = model.distances(x, y, norm)
    return model, x, y, float(distances.quantile(0.5)), distances


def by_calls(model, x, y, **keywords):
    return jostle.evaluate(sealed(model), x.numpy(), y, **{"effort": "quick"} | keywords)


def floor_of(report):
    return round(COUNT * report.estimated_floor)


def assert_brackets(report, distances, eps, slack):
    """The floor must lie between the true counts at `eps` and at `slack` times that, and under the figure."""
    assert 0 < (distances > slack * eps).sum() <= floor_of(report) <= (distances > eps).sum()
    assert floor_of(report) < report.robust.sum()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_floor_is_close_under_the_truth_however_weak_the_search(weak_search, norm):
    model, x, y, eps, distances = at_the_median(norm)
    report = by_calls(model, x, y, eps=eps, norm=norm)
    assert_brackets(report, distances, eps, slack=1.4)
    truth = float((distances > eps).double().mean())
    assert report.gate(truth + 0.01) == "inconclusive" and report.passes(report.estimated_floor)


def _top_two(scores):
    return scores.where(scores >= scores.topk(2).values[:, 1:], -torch.inf)


REPLIES = {
    "probabilities": (lambda scores: (scores / 4).softmax(1), 1.4),
    "the top two": (_top_two, 1.5),
    "rounded": (lambda scores: (scores * 20).round() / 20, 2.2),
    "rounded probabilities": (lambda scores: (scores / 2).softmax(1).round(decimals=3), 3),
    "noisy": (lambda scores: scores + 0.02 * torch.randn_like(scores), 2.2),
}


@pytest.mark.parametrize("name", REPLIES)
def test_other_forms_of_scores(weak_search, name):
    model, x, y, eps, distances = at_the_median("linf")
    form, slack = REPLIES[name]
    assert_brackets(by_calls(lambda rows: form(model(rows)), x, y, eps=eps), distances, eps, slack)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_labels_give_a_looser_floor(norm):
    model, x, y, eps, distances = at_the_median(norm, classes=2)
    report = by_calls(lambda rows: model(rows).argmax(1), x, y, eps=eps, norm=norm, budget=700)
    assert_brackets(report, distances, eps, slack=2)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_probes_keep_to_the_grid_the_mask_and_the_budget(weak_search, norm):
    model, x, _ = linear_case((400,), COUNT)
    x, mask = (x * 255).round() / 255, torch.arange(400) % 2 == 0
    y, eps, seen = model(x).argmax(1), {"linf": 6 / 255, "l2": 0.25}[norm], Recorder(model)
    threat = {"eps": eps, "norm": norm, "mask": mask, "levels": 256}
    truth = jostle.evaluate(model, x, y, effort="quick", prove=False, **threat).robust.sum()
    report = by_calls(seen, x, y, budget=1500, **threat)
    assert truth - 5 <= floor_of(report) <= truth < report.robust.sum()
    assert report.queries.max() <= 1500 and report.queries.sum() == len(seen.rows)
    assert torch.allclose(seen.rows * 255, (seen.rows * 255).round(), atol=1e-3)
    assert (torch.cdist(seen.rows[:, ~mask], x[:, ~mask], p=torch.inf).amin(1) < 1e-6).all()


@pytest.mark.parametrize("goal", [{"target": 0}, {"top_k": 2}])
def test_other_goals(weak_search, goal):
    model, x, y, eps, _ = at_the_median("linf")
    truth = jostle.evaluate(model, x, y, eps=2 * eps, effort="quick", prove=False, **goal).robust_accuracy
    report = by_calls(model, x, y, eps=2 * eps, **goal)
    assert 0 < report.estimated_floor <= truth < report.robust_accuracy


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_a_sparse_ball_is_measured_value_by_value(weak_search, norm):
    model, x, y, eps, distances = at_the_median(norm, shape=(150,))
    eps = round(eps) if norm == "l0" else eps
    assert_brackets(by_calls(model, x, y, eps=eps, norm=norm), distances, eps, slack=2)


def test_a_few_values_that_matter_are_not_missed(weak_search):
    model, x, _ = linear_case((2000,), COUNT, classes=2)
    model.weight[:, 10:] *= 1e-3
    y = model(x).argmax(1)
    distances = model.distances(x, y, "linf")
    eps = float(distances.quantile(0.5))
    assert floor_of(by_calls(model, x, y, eps=eps)) <= (distances > eps).sum()


def test_the_range_widens_where_the_model_is_not_linear(weak_search):
    model, x, y, eps, _ = at_the_median("l2", classes=2)
    x = torch.cat([x, torch.full_like(x, 0.5)], 1)

    def with_a_dead_zone(steepness):
        """The second half of the values counts only once it has moved farther than the shortest probes go."""
        return lambda rows: model(rows[:, :400] + steepness * F.softshrink(rows[:, 400:] - 0.5, 2 * eps / 800**0.5))

    straight, curved = (by_calls(with_a_dead_zone(steepness), x, y, eps=eps, norm="l2") for steepness in (0, 3))
    assert floor_of(curved) <= floor_of(straight) - 4


def test_where_nothing_can_be_measured_a_gate_is_inconclusive():
    model, x, y = linear_case((20,), COUNT)
    report = by_calls(lambda rows: model(rows).argmax(1), x, y, eps=0.05, norm="l1", budget=500)
    assert report.estimated_floor == 0 and report.robust_accuracy > 0.5 and report.gate(0.1) == "inconclusive"
    assert "allowed no measurement" in " ".join(str(report).split())


def test_inputs_far_out_of_reach_stop_early(monkeypatch):
    def never_ends(cohort):
        for _ in cohort.steps():
            yield Candidate(cohort.region.clean)

    monkeypatch.setattr(searches, "_AFRESH", Method(never_ends))
    model, x, y, eps, distances = at_the_median("l2")
    report = by_calls(model, x, y, eps=eps, norm="l2", effort="standard", budget=3000)
    queries = torch.as_tensor(report.queries).double()
    assert queries[distances > 1.5 * eps].median() < 500 and queries[distances < 0.8 * eps].min() > 2000


def test_with_no_eps_there_is_a_second_curve(tmp_path, monkeypatch):
    brief = nearest._BY_SCORES

    def stops_early(cohort):
        cohort.budget = 60
        search, reply = brief.search(cohort), None
        for _ in range(60):
            reply = yield search.send(reply)

    monkeypatch.setattr(nearest, "_BY_SCORES", replace(brief, search=stops_early))
    model, x, y, eps, distances = at_the_median("l2")
    report = by_calls(model, x, y, norm="l2", budget=1500, out=tmp_path)
    ratios = report.estimated_distance / distances.numpy()
    assert 0.8 < np.median(ratios) < 1 and (report.estimated_distance <= report.distance).all()
    assert 0 < report.estimated_floor_at(eps) <= 0.5 < report.accuracy_at(eps) and "calls_alone" in causes(report)
    assert "Estimated range" in str(report) and '<polyline class="floor"' in report.html()
    assert (jostle.load(tmp_path).estimated_distance == report.estimated_distance).all()
    curve = json.loads(report.json())["distance_curve"]
    assert all(point["estimated_floor"] <= point["robust_accuracy"] for point in curve)
    assert jostle.evaluate(model, x, y, norm="l2", effort="quick", prove=False).estimated_distance is None


def test_a_table_is_measured_column_by_column(weak_search):
    pandas = pytest.importorskip("pandas")
    model, x, y, eps, _ = at_the_median("linf", shape=(30,))
    table = pandas.DataFrame(x.double().numpy(), columns=[f"column {number}" for number in range(30)])

    def service(rows):
        return model(torch.tensor(np.asarray(rows, dtype=float))).numpy()

    report = jostle.evaluate(service, table, y.numpy(), eps=eps, effort="quick")
    # A column's eps is a share of its range, which is a little under 1 here.
    assert (model.distances(x, y, "linf") > 1.5 * eps).sum() <= floor_of(report) < report.robust.sum()


def test_an_input_that_spends_fast_does_not_cut_the_others_short(monkeypatch):
    def uneven(cohort):
        for _ in cohort.steps():
            clean = cohort.region.clean
            yield jostle.Probe(clean[:, None].repeat(1, 20, 1), only=cohort.index == 0)
            yield jostle.Candidate(clean)

    monkeypatch.setattr(searches, "_AFRESH", jostle.method(uneven))
    monkeypatch.setattr(searches, "BY_LABELS", jostle.method(uneven))
    model, x, y = linear_case(shape=(300,), count=3, classes=2)
    eps = (1.1 * model.distances(x, y, "linf")).float()[:, None]
    report = jostle.evaluate(sealed(model), x.numpy(), y, eps=eps, effort="quick", budget=3000)
    assert report.robust.all() and report.queries.min() > 0.8 * report.queries.max()
