"""Services that start slowly, leave out empty lists, or put JSON inside JSON."""

import json
import socket
import time

import numpy as np
import pytest
from mock_server import serving, serving_any

import jostle
from jostle.models.adapters.served import transport

ROWS = np.arange(40, dtype="float32")[:, None]
TOP = 'scores = "replies[0].tags[*].p"\nlabels = "replies[0].tags[*].name"\nonly_top = true'
DOG = {"tags": [{"name": "dog", "p": 0.9}]}


class Clock:
    """It stands in for the module `time`, and sleeping only moves it on."""

    def __init__(self):
        self.now, self.time = 0.0, time.time

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(transport, "time", Clock())
    return transport.time


@pytest.fixture
def server():
    with serving_any(lambda request: {"p": [0.1, 0.9]}) as server:
        yield server


@pytest.fixture
def connect(server, tmp_path):
    def connected(reply='scores = "p"', classes=("cat", "dog"), **settings):
        top = f'url = "{server.url}"\nclasses = {list(classes)}'
        (tmp_path / "api.toml").write_text(f'{top}\n[request]\ninput = "numbers"\n[reply]\n{reply}\n')
        return jostle.Endpoint(tmp_path / "api.toml", **{"in_flight": 1} | settings)

    return connected


def failing_until(clock, seconds, status=503):
    return lambda handler, rows: clock.now < seconds and not handler.send(status, b"loading")


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_cold_start_is_waited_out(server, connect, clock, status, caplog):
    server.fault = failing_until(clock, 100, status)
    assert connect()(ROWS[:2]).tolist() == [[0.1, 0.9]] * 2
    assert 100 <= clock.now <= 105
    assert len(server.seen) < 30
    assert caplog.text.count("Waiting up to 120 s") == 1


def test_a_kserve_model_that_starts_again_is_waited_for(clock):
    with serving(lambda x, asked: {"logits": np.c_[x, -x].astype(float)}) as server:
        endpoint = jostle.Endpoint(server.url)
        before = endpoint(ROWS)
        server.fault = failing_until(clock, 60)
        assert (endpoint(ROWS) == before).all()


def test_the_wait_has_a_limit_that_the_timeout_raises(server, connect, clock):
    server.fault = failing_until(clock, 400)
    with pytest.raises(jostle.ModelError, match=r"not ready after 12\d s.*HTTP 503 loading.*--timeout"):
        connect()(ROWS)
    assert len(connect(timeout=300)(ROWS[:1])) == 1


def test_a_broken_model_is_reported_within_seconds(server, connect, clock):
    server.fault = failing_until(clock, 400, status=500)
    with pytest.raises(jostle.ModelError, match="failed 5 times"):
        connect()(ROWS)
    assert clock.now < 4


def test_a_dead_address_is_reported_within_seconds(clock):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # it holds the port, and does not listen
        with pytest.raises(jostle.ModelError, match="failed 5 times, last with ConnectError"):
            jostle.Endpoint(f"http://127.0.0.1:{unused.getsockname()[1]}/v2/models/m")
    assert clock.now < 4


def test_no_request_goes_on_waiting_after_its_batch_has_failed(server, connect):
    endpoint = connect(in_flight=2)
    endpoint(ROWS[:1])

    def refuse_one_and_delay_the_other(handler, rows):
        is_first = json.loads(handler.body) == [0]
        handler.send(403 if is_first else 503, b"")
        return True

    server.fault = refuse_one_and_delay_the_other
    with pytest.raises(jostle.ModelError, match="HTTP 403"):
        endpoint(ROWS[:2])
    endpoint._pool.shutdown()  # as Python does when it exits
    assert len(server.seen) <= 1 + 1 + transport.RETRIES


def answering(server, *entries):
    """Row n gets entry n, and later rows get the last one."""
    server.model = lambda request: {"replies": [entries[min(int(json.loads(request.body)[0]), len(entries) - 1)]]}


@pytest.mark.parametrize("absent", [{}, {"id": 7, "warnings": ["blurred"]}, {"tags": None}])
def test_a_list_that_is_left_out_is_an_empty_list(server, connect, absent):
    answering(server, {"tags": []}, DOG, {"tags": []})
    expected = connect(TOP)(ROWS)
    answering(server, absent, DOG, absent)
    assert str(connect(TOP)(ROWS)) == str(expected)
    assert expected[1] == {"1": 0.9}


def test_parallel_lists_are_left_out_together(server, connect):
    endpoint = connect('scores = "replies[0].ps"\nlabels = "replies[0].names"\nonly_top = true')
    answering(server, {}, {"ps": [0.9], "names": ["dog"]}, {"names": ["dog"]})
    assert np.isnan(endpoint(ROWS[:1])[0]["0"])
    assert endpoint(ROWS[1:2]) == [{"1": 0.9}]
    with pytest.raises(jostle.ModelError, match="needs the key 'ps'"):
        endpoint(ROWS[2:3])


@pytest.mark.parametrize(
    ("old", "new", "rows", "requests"),
    [("tags", "tag", 40, 2), ("tags", "labels", 40, 17), ("tags", "labels", 3, 3), ("replies", "answers", 40, 1)],
)
def test_a_mistyped_path_is_named_after_few_requests(server, connect, old, new, rows, requests):
    answering(server, {}, DOG)
    with pytest.raises(jostle.InputError, match=rf"needs the key '{new}'.*keys \['{old}'\]. Correct the path"):
        connect(TOP.replace(old, new))(ROWS[:rows])
    assert requests <= len(server.seen) <= requests + 3  # the pool may have begun a few more


@pytest.mark.parametrize(
    ("entry", "message"), [({"error": {"code": 8}}, "needs the key 'tags'"), ({"tags": [{}]}, "needs the key 'p'")]
)
def test_an_error_or_a_broken_entry_is_no_empty_list(server, connect, entry, message):
    answering(server, DOG, entry)
    with pytest.raises(jostle.InputError, match=message):
        connect(TOP)(ROWS)


def test_all_scores_may_not_be_left_out(server, connect):
    answering(server, {"p": [0.1, 0.9]}, {})
    with pytest.raises(jostle.InputError, match="needs the key 'p'"):
        connect('scores = "replies[0].p"')(ROWS)


PAIRS = [{"name": "dog", "p": 0.9}, {"name": "cat", "p": 0.1}]


@pytest.mark.parametrize(
    ("reply", "paths"),
    [
        (json.dumps({"p": [0.1, 0.9]}), 'scores = "p"'),
        (json.dumps(json.dumps([0.1, 0.9])), 'scores = "."'),
        ({"body": json.dumps({"inner": json.dumps([[0.1, 0.9]])})}, 'scores = "body.inner[input]"'),
        ({"body": json.dumps({"dog": 0.9, "cat": 0.1})}, 'scores = "body"'),
        ([json.dumps(pair) for pair in PAIRS], 'scores = "[*].p"\nlabels = "[*].name"'),
        ({"p": "[0.9, 0.1]", "names": '["dog", "cat"]'}, 'scores = "p"\nlabels = "names"'),
    ],
)
def test_json_inside_a_text(server, connect, reply, paths):
    server.model = lambda request: reply
    assert connect(paths)(ROWS[:1]).tolist() == [[0.1, 0.9]]


@pytest.mark.parametrize(("label", "position"), [(json.dumps("old"), "1"), ("[0, 10]", "0")])
def test_a_label_is_decoded_unless_it_names_a_class(server, connect, label, position):
    server.model = lambda request: {"body": label}
    assert connect('decision = "body"', classes=["[0, 10]", "old"])(ROWS[:1]).tolist() == [position]


@pytest.mark.parametrize("text", ["{not json", "[" * 100_000], ids=["broken", "deep"])
def test_other_text_is_still_named(server, connect, text):
    server.model = lambda request: {"body": text}
    with pytest.raises(jostle.InputError, match="needs the key 'p' at body, and finds the text"):
        connect('scores = "body.p"')(ROWS[:1])
