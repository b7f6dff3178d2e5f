"""Neither the most that a run states, nor its cap, is ever passed. Models and servers count the rows for themselves."""

import itertools
import json
import sys

import numpy as np
import pytest
import torch
from helpers import Recorder, causes, linear_case, sealed
from mock_server import serving, serving_any
from ray_mock import MockRay
from torch import nn

import jostle
from jostle.cli import main

MODEL, X, Y = linear_case(shape=(12,), count=10)
X, Y, SCORES = X.numpy(), Y.numpy(), sealed(MODEL)
BYTES = (X * 255).round().astype(np.uint8)
TINY = 0.002  # Nearly every input survives this, and so spends its whole budget.


@pytest.fixture
def server():
    with serving(lambda x, asked: {"logits": SCORES(x)}) as server:
        yield server


def rows_seen(server):
    return sum(request["inputs"][0]["shape"][0] for request, *_ in server.seen)


def fail_every(server, period, after=0):
    calls = itertools.count(1)

    def fault(handler, rows):
        number = next(calls)
        return number > after and number % period == 0 and not handler.send(503, b"")

    server.fault = fault


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("jostle.models.adapters.served.transport._FIRST_PAUSE", 0)


CALLS = {
    "attack": (jostle.attack, X, {"eps": TINY}),
    "attack with trials": (jostle.attack, BYTES, {"eps": 1}),
    "one radius": (jostle.evaluate, X, {"eps": TINY}),
    "radii": (jostle.evaluate, X, {"radii": [TINY, 2 * TINY]}),
    "norms with trials": (jostle.evaluate, BYTES, {"norm": ["linf", "l2"], "eps": {"linf": 1, "l2": 2}}),
    "no radius": (jostle.evaluate, X, {}),
}


@pytest.mark.parametrize("limit", [{"budget": 30}, {"max_queries": 400}], ids=["stated", "capped"])
@pytest.mark.parametrize("call", CALLS)
def test_a_server_never_sees_more_than_a_dry_run_states(server, call, limit):
    function, x, keywords = CALLS[call]
    cost = jostle.dry_run(function, server.url, x, Y, **keywords, **limit)
    assert not server.seen and cost.most_queries <= limit.get("max_queries", 400)
    found = function(server.url, x, Y, **keywords, **limit)
    assert cost.most_queries / 3 < rows_seen(server) <= cost.most_queries
    assert len(server.seen) <= cost.most_requests and found.queries.max() <= cost.budget
    if function is jostle.evaluate:
        assert found.verdict == "inconclusive" and "cap_reached" not in causes(found)


def test_trials_are_stated_though_they_are_outside_the_budget(server):
    cost = jostle.dry_run(jostle.attack, server.url, BYTES, Y, eps=1, budget=1)
    result = jostle.attack(server.url, BYTES, Y, eps=1, budget=1)
    assert result.queries.sum() < rows_seen(server) <= cost.most_queries


def test_a_cap_with_room_changes_nothing():
    keywords = {"eps": 0.05, "budget": 260}
    free, capped = (jostle.evaluate(SCORES, X, Y, max_queries=cap, **keywords) for cap in (None, 2600))
    assert (free.adversarial == capped.adversarial).all() and free.notes == capped.notes
    assert capped.verdict != "inconclusive"


def test_a_cap_lowers_the_budget_and_the_report_says_so():
    report = jostle.evaluate(SCORES, X, Y, eps=0.05, max_queries=2600)
    assert report.settings["budget"] == 260 and "from 20,000 to 260" in " ".join(report.notes)


@pytest.mark.parametrize("function", [jostle.evaluate, jostle.attack])
def test_a_cap_too_small_for_the_clean_inputs_is_refused_before_the_trials(server, function):
    with pytest.raises(jostle.InputError, match=r"max_queries is 25.*10 clean inputs"):
        function(server.url, BYTES, Y, eps=1, max_queries=25)
    assert not server.seen


@pytest.mark.parametrize("cap", [10, 25, 80, 200])
def test_a_tiny_cap_passes_no_gate(cap):
    model = Recorder(MODEL)
    report = jostle.evaluate(model, torch.from_numpy(X), Y, eps=0.05, max_queries=cap)
    assert len(model.rows) <= cap and report.verdict == "inconclusive"


def test_retries_stop_at_the_cap_and_the_run_goes_on_later(server, no_pauses, tmp_path):
    keywords = {"eps": TINY, "max_queries": 600, "out": tmp_path}
    fail_every(server, 2)
    report = jostle.evaluate(jostle.Endpoint(server.url, max_bytes=1200), X, Y, **keywords)  # from several threads
    assert 550 < rows_seen(server) <= 600
    assert report.verdict == "inconclusive" and "cap_reached" in causes(report) and not report.robust.any()
    assert "cap_reached" in causes(jostle.load(tmp_path))

    server.fault = lambda handler, rows: False
    server.seen.clear()
    assert "cap_reached" not in causes(jostle.evaluate(server.url, X, Y, **keywords))
    assert rows_seen(server) <= 600


def test_an_attack_that_the_cap_stops_keeps_its_examples(server, no_pauses):
    fail_every(server, 2)
    with pytest.warns(UserWarning, match="cut short"):
        result = jostle.attack(server.url, X, Y, eps=0.03, max_queries=300, method="square")
    assert rows_seen(server) <= 300 and 0 < result.success.sum() < len(X)
    assert ((SCORES(result.adversarial).argmax(1) != Y) == result.success).all()
    assert ((result.errors > 0) != result.success).all()


def test_a_cap_that_is_gone_before_any_reply_is_an_error(server, no_pauses):
    fail_every(server, 1)
    with pytest.raises(jostle.ModelError, match="cap on queries"):
        jostle.evaluate(server.url, X, Y, eps=TINY, max_queries=40)
    assert rows_seen(server) <= 40


def test_a_server_that_gives_one_output_at_a_time_gets_half_the_budget(server):
    server.model = lambda x, asked: {"predict_proba": SCORES(x)} if asked else {"predict": SCORES(x).argmax(1)}
    report = jostle.evaluate(server.url, X, Y, eps=TINY, max_queries=800)
    assert 400 < rows_seen(server) <= 800 and "cap_reached" not in causes(report)


@pytest.mark.parametrize("limit", [{"budget": 30}, {"max_queries": 800}], ids=["stated", "capped"])
def test_the_rows_that_fill_a_fixed_batch_are_counted(server, limit):
    server.metadata = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [8, 12]}],
        "outputs": [{"name": "logits", "datatype": "FP64", "shape": [8, 4]}],
    }
    cost = jostle.dry_run(jostle.evaluate, server.url, X, Y, eps=TINY, **limit)
    report = jostle.evaluate(server.url, X, Y, eps=TINY, **limit)
    assert 300 < rows_seen(server) <= cost.most_queries and "cap_reached" not in causes(report)


def test_resuming_is_in_the_stated_cost(tmp_path):
    torch.manual_seed(0)
    model = Recorder(nn.Sequential(nn.Linear(12, 8), nn.ReLU(), nn.Linear(8, 4)))

    def hidden(x):
        return model(x)

    arguments, keywords = (hidden, torch.from_numpy(X)), {"eps": TINY, "budget": 200, "prove": True, "out": tmp_path}
    fresh = jostle.dry_run(jostle.evaluate, *arguments, **keywords)
    assert not list(tmp_path.iterdir()) and fresh.most_requests is None
    assert jostle.evaluate(*arguments, **keywords).proved.any() and len(model.rows) <= fresh.most_queries
    again = jostle.dry_run(jostle.evaluate, *arguments, **keywords)
    model.batches.clear()
    jostle.evaluate(*arguments, **keywords)
    assert 0 < len(model.rows) <= again.most_queries - fresh.most_queries


def test_a_surrogate_is_free():
    surrogate = Recorder(MODEL)
    result = jostle.attack(SCORES, X, Y, eps=TINY, max_queries=200, surrogate=surrogate)
    assert result.queries.sum() + len(surrogate.rows) > 200 and not result.errors.any()


@pytest.mark.parametrize("faulty", [False, True])
def test_workers_on_ray_share_the_cap(server, no_pauses, monkeypatch, faulty):
    monkeypatch.setitem(sys.modules, "ray", MockRay(CPU=2))
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    _, x, y = linear_case(shape=(12,), count=260)  # three shards
    if faulty:
        fail_every(server, 2, after=20)
    report = jostle.evaluate(server.url, x, y, radii=[TINY, 2 * TINY], max_queries=8000, ray=True)
    assert 4000 < rows_seen(server) <= 8000 and ("cap_reached" in causes(report)) == faulty


def test_a_served_run_states_its_cost_before_its_first_query(server, caplog):
    logged_first = []
    server.fault = lambda handler, rows: logged_first.append("at most 40 queries" in caplog.text)
    jostle.attack(server.url, BYTES, Y, eps=1, budget=2)
    assert logged_first[0]


def test_only_a_run_has_a_dry_run():
    with pytest.raises(jostle.InputError, match=r"jostle\.evaluate, scan or attack"):
        jostle.dry_run(SCORES, X)


def test_the_command_on_a_described_service(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("test.npz", x=X, y=Y)
    (tmp_path / "options.toml").write_text(f"max-queries = 150\neps = {TINY}\n")
    command = ["evaluate", "api.toml", "test.npz", "--config", "options.toml", "--out", "run"]
    with serving_any(lambda request: SCORES(np.float32([json.loads(request.body)]))[0].tolist()) as server:
        (tmp_path / "api.toml").write_text(
            f'format_version = 1\nurl = "{server.url}"\n[request]\ninput = "numbers"\n[reply]\nscores = "."\n'
        )
        assert main([*command, "--dry-run"]) == 0
        assert "at most 150 queries, in at most 150 requests" in capsys.readouterr().out
        assert main([*command, "--dry-run", "--min-robust-accuracy", "0.1"]) == 3
        assert not server.seen and not (tmp_path / "run").exists()
        assert main([*command, "--min-robust-accuracy", "0.1"]) == 3
        assert "at most 150 queries" in capsys.readouterr().err and 75 < len(server.seen) <= 150
