"""The Open Inference Protocol: against a server of our own that misbehaves on request, and a real MLServer."""

import itertools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from helpers import linear_case, sealed

import jostle

MODEL, X, Y = linear_case(shape=(12,), count=30)
X, SCORES = X.numpy(), sealed(MODEL)
SETTINGS = {"eps": 0.05, "budget": 260}


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def send(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        extensions = {"extensions": ["binary_tensor_data"] * self.server.binary}
        self.send(200, extensions if self.path == "/v2" else self.server.metadata)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        split = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        request = json.loads(body[:split])
        (tensor,) = request["inputs"]
        self.server.seen.append((request, dict(self.headers), len(body), time.monotonic()))
        if self.server.fault(self, tensor["shape"][0]):
            return
        values = np.frombuffer(body[split:], "<f4") if self.server.binary else tensor["data"]
        scores = SCORES(np.array(values, np.float32).reshape(tensor["shape"]))
        output = {"name": request["outputs"][0]["name"], "datatype": "FP64", "shape": scores.shape}
        if not self.server.binary:
            return self.send(200, {"outputs": [output | {"data": scores.tolist()}]})
        head = json.dumps({"outputs": [output | {"parameters": {"binary_data_size": scores.nbytes}}]}).encode()
        self.send(200, head + scores.tobytes(), Inference_Header_Content_Length=len(head))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.binary, server.metadata, server.seen, server.fault = False, {}, [], lambda handler, rows: False
        server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}/v2/models/m", lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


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
        "outputs": [{"name": "label", "datatype": "INT64", "shape": [-1]}, {"name": "logits", "datatype": "FP64"}],
    }
    report = jostle.evaluate(jostle.Endpoint(server.url, max_bytes=2000), X, Y, **SETTINGS)
    assert 5 < report.robust.sum() < 25 and (report.adversarial == local.adversarial).all()
    assert rows_seen(server) == report.queries.sum() and max(size for _, _, size, _ in server.seen) < 2300
    request = server.seen[0][0]
    assert (request["inputs"][0]["name"], request["outputs"]) == ("features", [{"name": "logits"}])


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
    server.fault = lambda handler, rows: len(server.seen) > 60 and not handler.send(503, b"down")
    with pytest.raises(jostle.ModelError, match="failed 5 times"):
        jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS)
    stopped = jostle.load(tmp_path)
    assert stopped.verdict == "inconclusive" and not stopped.robust.any()
    server.fault = lambda handler, rows: False
    assert (jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS).adversarial == local.adversarial).all()


def test_the_token_goes_to_the_server_and_nowhere_else(server, tmp_path, monkeypatch):
    monkeypatch.setenv("JOSTLE_TOKEN", "s3cret")

    def redirect(handler, rows):
        if len(server.seen) > 9:
            handler.send(307, handler.headers["Authorization"].encode(), Location=f"{server.url}/elsewhere")
        return len(server.seen) > 9

    server.fault = redirect
    with pytest.raises(jostle.ModelError, match="redirects are not followed") as raised:
        jostle.evaluate(server.url, X, Y, out=tmp_path, **SETTINGS)
    assert len(server.seen) == 10 and server.seen[0][1]["Authorization"] == "Bearer s3cret"
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cret" not in written and b"[token]" in written and "s3cret" not in str(raised.value)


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


@pytest.mark.parametrize("url", ["http://me:s3cret@127.0.0.1/v2/models/m", "http://127.0.0.1/v2/models/m?key=s3cret"])
def test_a_secret_in_the_address_is_refused(url):
    with pytest.raises(jostle.InputError, match="JOSTLE_TOKEN") as raised:
        jostle.Endpoint(url)
    assert "s3cret" not in str(raised.value)


def test_mlserver_gives_the_verdicts_of_the_model_itself(mlserver):
    url, estimator, x, y = mlserver
    served, direct = (jostle.evaluate(model, x, y, eps=0.1, budget=600) for model in (url, estimator))
    assert served.verdict == "consistent" and 5 < served.robust.sum() < len(x) - 5
    assert (served.robust == direct.robust).all()
