"""The Open Inference Protocol: against a server of our own that misbehaves on request, and a real MLServer."""

import itertools
import time
from urllib.parse import quote

import mlserver_process
import numpy as np
import pytest
from helpers import linear_case, sealed
from mock_server import serving

import jostle
from jostle.cli import main
from jostle.models.adapters.served.address import Address

MODEL, X, Y = linear_case(shape=(12,), count=30)
X, SCORES = X.numpy(), sealed(MODEL)
SETTINGS = {"eps": 0.05, "budget": 260}


@pytest.fixture
def server():
    with serving(lambda x, asked: {"logits": SCORES(x)}) as server:
        yield server


@pytest.fixture(scope="module")
def local():
    return jostle.evaluate(SCORES, X, Y, **SETTINGS)


def rows_seen(server):
    return sum(request["inputs"][0]["shape"][0] for request, *_ in server.seen)


@pytest.mark.parametrize("binary", [False, True])
def test_the_same_result_as_in_process(server, local, binary):
    server.binary = binary
    server.metadata = {
        "inputs": [{"name": "features", "datatype": "FP32", "shape": [-1, 3, 4]}],
        "outputs": [{"name": "logits", "datatype": "FP64"}],
    }
    report = jostle.evaluate(jostle.Endpoint(server.url, max_bytes=2000), X, Y, **SETTINGS)
    assert 5 < report.robust.sum() < 25 and (report.adversarial == local.adversarial).all()
    assert rows_seen(server) == report.queries.sum() and max(size for _, _, size, _ in server.seen) < 2300
    assert server.seen[0][0]["inputs"][0]["name"] == "features"


def test_retries_honour_retry_after_and_are_counted(server, local):
    calls = itertools.count()
    server.fault = lambda handler, rows: next(calls) == 5 and not handler.send(429, b"", Retry_After=1)
    report = jostle.evaluate(server.url, X, Y, **SETTINGS)
    assert server.seen[6][3] - server.seen[5][3] >= 1 and (report.robust == local.robust).all()
    assert report.retried_rows > 0 and rows_seen(server) == report.queries.sum() + report.retried_rows


def test_the_rate_is_held(server):
    endpoint, start = jostle.Endpoint(server.url, rate=50, max_bytes=1), time.monotonic()
    endpoint(X)
    assert len(server.seen) == 30 and time.monotonic() - start >= 29 / 50


def test_a_batch_that_is_too_large_is_split(server):
    server.fault = lambda handler, rows: rows > 4 and not handler.send(413, b"")
    assert (jostle.Endpoint(server.url)(X) == SCORES(X)).all()


def test_a_server_that_dies_leaves_a_run_that_resumes(server, local, tmp_path):
    server.fault = lambda handler, rows: len(server.seen) > 60 and not handler.send(500, b"down")
    with pytest.raises(jostle.ModelError, match="failed 5 times"):
        jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS)
    stopped = jostle.load(tmp_path)
    assert stopped.verdict == "inconclusive" and not stopped.robust.any()
    server.fault = lambda handler, rows: False
    assert (jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS).adversarial == local.adversarial).all()


def test_the_token_goes_to_the_server_and_nowhere_else(server, tmp_path, monkeypatch):
    monkeypatch.setenv("JOSTLE_TOKEN", "s3cret")

    def redirect(handler, rows):
        if len(server.seen) > 19:
            handler.send(307, handler.headers["Authorization"].encode(), Location=f"{server.url}/elsewhere")
        return len(server.seen) > 19

    server.fault = redirect
    with pytest.raises(jostle.ModelError, match="redirects are not followed") as raised:
        jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS)
    assert len(server.seen) == 20 and server.seen[0][1]["Authorization"] == "Bearer s3cret"
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in written and b"withheld" in written and "s3cret" not in str(raised.value)


def endless(handler, rows):
    handler.send(200, b"", Content_Length=2**40)
    while True:
        handler.wfile.write(bytes(2**20))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (endless, "limit of 64 MiB"),
        (lambda handler, rows: not handler.send(200, b"<html>"), "sent no tensor"),
        (lambda handler, rows: not handler.send(401, b""), "JOSTLE_TOKEN"),
        (lambda handler, rows: not handler.send(429, b"", Retry_After=9999), "wait of 9999"),
        (lambda handler, rows: not time.sleep(0.5), "Timeout"),
    ],
)
def test_faults_are_named(server, fault, message):
    server.fault = fault
    with pytest.raises(jostle.ModelError, match=message):
        jostle.Endpoint(server.url, timeout=0.2 if message == "Timeout" else 60)(X)


def test_mlserver_gives_the_verdicts_of_the_model_itself(mlserver):
    url, estimator, x, y = mlserver
    served, direct = (jostle.evaluate(model, x, y, eps=0.1, budget=600) for model in (url, estimator))
    assert served.verdict == "consistent" and 5 < served.robust.sum() < len(x) - 5
    assert (served.robust == direct.robust).all()


def test_mlserver_is_judged_by_its_threshold(mlserver):
    url, _, x, y = mlserver
    estimator, y = mlserver_process.cautious_estimator(), y % 2
    report = jostle.evaluate(url.replace("digits", "cautious"), x, y, eps=0.03, budget=300)
    assert report.clean_accuracy == pytest.approx(estimator.score(x, y))
    assert (estimator.predict_proba(x).argmax(1) == y).mean() > estimator.score(x, y) + 0.1
    assert ((estimator.predict(report.adversarial) == y) == report.robust).all()
    assert report.retried_rows <= len(x)


def decide(x):
    """Not the class with the highest score."""
    return (SCORES(x) + np.array([0.7, 0, 0, 0])).argmax(1)


def both(x):
    return {"predict": decide(x), "predict_proba": SCORES(x)}


@pytest.mark.parametrize(
    ("model", "copies"),
    [
        (lambda x, asked: both(x), 1),
        (lambda x, asked: {name: both(x)[name] for name in asked or ["predict"]}, 1),
        (lambda x, asked: {name: both(x)[name] * 1.0 for name in asked or ["predict"]}, 1),
        (lambda x, asked: {name: both(x)[name] for name in asked[:1] or ["predict"]}, 2),
    ],
    ids=["all unasked", "as asked", "float labels", "one at a time"],
)
def test_the_servers_own_decision_is_the_judge(server, model, copies):
    server.model = model
    report = jostle.evaluate(server.url, X, Y, **SETTINGS)
    assert report.clean_accuracy == pytest.approx((decide(X) == Y.numpy()).mean()) and report.clean_accuracy < 0.9
    assert ((decide(report.adversarial) == Y.numpy()) == report.robust).all()
    assert rows_seen(server) == report.queries.sum() + report.retried_rows
    assert 0 <= rows_seen(server) - copies * report.queries.sum() <= len(X)


def test_a_listed_label_is_asked_for(server):
    server.metadata = {"outputs": [{"name": "predict", "datatype": "INT64"}]}
    server.model = lambda x, asked: {name: both(x)[name] for name in asked or ["predict_proba"]}
    assert (jostle.Endpoint(server.url)(X).labels == decide(X)).all()


def test_an_output_that_may_be_the_label_must_be_named(server):
    server.model = lambda x, asked: {"a": decide(x), "b": SCORES(x)}
    with pytest.raises(jostle.InputError, match="more than one way"):
        jostle.Endpoint(server.url)(X)
    assert (jostle.Endpoint(server.url, "b,a")(X).labels == decide(X)).all()
    assert (jostle.Endpoint(server.url, "b")(X) == SCORES(X)).all()


def test_an_output_name_that_the_reply_lacks_is_refused(server):
    with pytest.raises(jostle.InputError, match=r"no output 'probs'. It has \['logits'\]"):
        jostle.Endpoint(server.url, "probs")(X)


def two_outputs(first, second):
    return lambda x, asked: {second: x[:, 0].astype(float), first: 1 - x[:, 0].astype(float)}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("no", "yes"), {}),
        (("prob_0", "prob_1"), {}),
        (("cat", "dog"), {"output_name": "cat,dog"}),
        (("p_cat", "p_dog"), {"class_names": ["cat", "dog"]}),
        (("yes", "no"), {"class_names": ["yes", "no"]}),
    ],
)
def test_one_output_for_each_class_is_put_in_order(server, names, options):
    server.model, y = two_outputs(*names), (X[:, 0] > 0.5).astype(int)
    endpoint = jostle.Endpoint(server.url, options.get("output_name"))
    assert jostle.evaluate(endpoint, X, y, class_names=options.get("class_names"), **SETTINGS).clean_accuracy == 1


@pytest.mark.parametrize(
    ("names", "chosen", "message"), [(("cat", "dog"), None, "more than one way"), (("no", "yes"), "no", "one class")]
)
def test_one_class_is_never_read_as_another(server, names, chosen, message):
    server.model = two_outputs(*names)
    with pytest.raises(jostle.InputError, match=message):
        jostle.Endpoint(server.url, chosen)(X)


def test_labels_keep_their_spelling_beside_a_bare_nan(server):
    labels, scores = np.array(["Infinity pool", "NaN"]), np.array([[np.nan, 1], [-np.inf, 0]])
    server.model = lambda x, asked: {"label": labels, "logits": scores}
    reply = jostle.Endpoint(server.url)(X[:2])
    assert list(reply.labels) == list(labels) and np.array_equal(reply.scores, scores, equal_nan=True)


@pytest.mark.parametrize("takes_binary", [True, False])
def test_half_precision_goes_as_binary_where_it_can(server, takes_binary):
    server.metadata = {"inputs": [{"name": "x", "datatype": "FP16", "shape": [-1, 12]}]}
    server.fault = lambda handler, rows: (
        ("Inference-Header-Content-Length" in handler.headers) != takes_binary and not handler.send(400, b"")
    )
    assert (jostle.Endpoint(server.url)(X) == SCORES(X.astype("f2").astype("f4"))).all()
    assert len(server.seen) == (1 if takes_binary else 2)


@pytest.mark.parametrize(
    ("declared", "output", "sent"),
    [
        ([12], [4], [12]),
        ([3, 4], [4], [3, 4]),
        ([3, 4], [], [3, 4]),
        ([-1, 4], [4], [3, 4]),
        ([1, 3, 4], [1, 4], [1, 3, 4]),
        ([8, 3, 4], [8, 4], [8, 3, 4]),
    ],
)
def test_triton_without_batching_gets_the_shape_as_declared(server, declared, output, sent):
    server.config = {"max_batch_size": 0}
    server.metadata = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": declared}],
        "outputs": [{"name": "logits", "datatype": "FP64", "shape": output}],
    }
    server.model = lambda x, asked: {"logits": SCORES(x.reshape(-1, 12)).reshape(output or -1)}
    assert jostle.evaluate(server.url, X.reshape(-1, 3, 4)[:5], Y[:5], eps=0.05, budget=20).clean_accuracy == 1
    assert all(request["inputs"][0]["shape"] == sent for request, *_ in server.seen)


@pytest.mark.parametrize(
    "metadata", [{"inputs": ["x"]}, {"inputs": "x"}, {"outputs": [{"name": 1}]}, {"inputs": [{"shape": ["N", 12]}]}]
)
def test_malformed_metadata_is_named(server, metadata):
    server.metadata = metadata
    with pytest.raises(jostle.InputError, match="malformed metadata"):
        jostle.Endpoint(server.url)


@pytest.mark.parametrize("port", ["80a", "99999"])
def test_a_bad_port_is_named(port):
    with pytest.raises(jostle.InputError, match="port in the model's address"):
        jostle.Endpoint(f"http://127.0.0.1:{port}/v2/models/m")


@pytest.fixture
def command(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    options = [str(tmp_path / "data.npz"), "--eps", "0.05", "--budget", "260", "--out", str(tmp_path / "run")]
    return lambda url: main(["evaluate", url, *options])


def test_a_reply_that_changes_its_width_is_inconclusive(server, command, capsys):
    server.model = lambda x, asked: {"logits": SCORES(x)[:, : 4 if len(server.seen) < 20 else 3]}
    assert command(server.url) == 3 and "4 columns at first and now has 3" in capsys.readouterr().err


@pytest.fixture
def west_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "PST8")
        time.tzset()
        yield
    time.tzset()


def test_an_asctime_date_is_in_gmt(server, west_of_greenwich):
    past = time.asctime(time.gmtime(time.time() - 60))
    server.fault = lambda handler, rows: len(server.seen) == 1 and not handler.send(503, b"", Retry_After=past)
    assert (jostle.Endpoint(server.url)(X) == SCORES(X)).all()


TOKEN = "s3cret/+="
ECHO = f"{quote(TOKEN, safe='')} {TOKEN.encode().hex()}"


def is_echoed(text):
    return any(part in text for part in ECHO.split())


@pytest.mark.parametrize(
    "settings",
    [
        {"metadata": {"inputs": [ECHO]}},
        {"metadata": {"inputs": [{"name": ECHO, "datatype": "BYTES"}]}},
        {"model": lambda x, asked: {ECHO: SCORES(x), "other": SCORES(x)}},
        {"model": lambda x, asked: {"label": np.full(len(x), ECHO)}},
        {"model": lambda x, asked: {"label": np.full(len(x), ECHO), "logits": SCORES(x)}},
        {"fault": lambda handler, rows: not handler.send(401, ECHO.encode())},
        {"fault": lambda handler, rows: handler.wfile.write(f"{ECHO}\r\n\r\n".encode())},
    ],
    ids=["malformed", "input name", "output name", "label", "label beside scores", "body", "status line"],
)
def test_an_echo_of_the_token_is_not_shown(server, command, settings, monkeypatch, capsys):
    monkeypatch.setattr("jostle.models.adapters.served.transport.RETRIES", 0)
    vars(server).update(settings)
    assert command(server.url) == 2 and is_echoed(capsys.readouterr().err)
    monkeypatch.setenv("JOSTLE_TOKEN", TOKEN)
    assert command(server.url) == 2
    shown = "".join(capsys.readouterr())
    assert "withheld" in shown and not is_echoed(shown)


def test_labels_that_the_user_listed_work_with_a_token(server, monkeypatch):
    monkeypatch.setenv("JOSTLE_TOKEN", TOKEN)
    names = np.array(["ant", "bee", "cat", "dog"])
    server.model = lambda x, asked: {"label": names[SCORES(x).argmax(1)], "logits": SCORES(x)}
    assert jostle.evaluate(server.url, X, Y, class_names=list(names), **SETTINGS).clean_accuracy == 1


@pytest.mark.parametrize(
    "form",
    [
        "http://{}#key=s3cret",
        "http://{}?key=s3cret",
        "HTTP://me:s3cret@{}",
        " hTTps://me:s3cret@{}",
        "grpc://me:s3cret@{}",
        "http:/me:s3cret@{}",
        "me:s3cret@{}",
    ],
)
def test_a_secret_in_the_address_is_refused(server, command, form, capsys):
    assert command(form.format(server.url.removeprefix("http://"))) == 2
    shown = "".join(capsys.readouterr())
    assert "JOSTLE_TOKEN" in shown and "s3cret" not in shown and not server.fetched


def test_a_proxy_gets_no_loopback_request(server, monkeypatch):
    with serving(model=None) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        assert (jostle.Endpoint(server.url.replace("http", "HTTP"))(X) == SCORES(X)).all()
    assert not proxy.fetched and not proxy.seen


@pytest.mark.parametrize(
    ("origin", "has_token", "allowed"),
    [
        ("http://models.example", False, True),
        ("https://models.example", True, True),
        ("http://models.example", True, False),
        *((f"https://{host}", False, False) for host in ("LocalHost.", "127.1", "[::1]", "[::ffff:127.0.0.1]")),
    ],
)
def test_when_a_proxy_may_be_used(origin, has_token, allowed):
    assert Address.parse(f"{origin}/v2/models/m").may_use_proxy(has_token) == allowed
