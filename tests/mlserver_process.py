"""A real MLServer on loopback, serving a digits classifier. It lives in an environment of its own."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import joblib
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

PROGRAM = Path(os.environ.get("JOSTLE_MLSERVER", Path(__file__).resolve().parents[1] / ".venv-mlserver/bin/mlserver"))


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _digits():
    x, y = load_digits(return_X_y=True)
    return (x / 16).astype("float32"), y


def cautious_estimator():
    """Served as "cautious". It calls a digit odd only when it is nearly sure."""
    x, y = _digits()
    return FixedThresholdClassifier(LogisticRegression(max_iter=500), threshold=0.95).fit(x[200:], y[200:] % 2)


def _add_model(folder, estimator):
    folder.mkdir()
    joblib.dump(estimator, folder / "model.joblib")
    settings = {"implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
    (folder / "model-settings.json").write_text(json.dumps({"name": folder.name} | settings))


@contextmanager
def serving_digits(folder):
    """Gives the model's address, the estimator, and inputs and labels that it was not fitted on."""
    x, y = _digits()
    estimator = LogisticRegression(max_iter=500).fit(x[200:], y[200:])
    ports = dict(zip(("http_port", "grpc_port", "metrics_port"), _free_ports(3)))
    _add_model(folder / "digits", estimator)
    _add_model(folder / "cautious", cautious_estimator())
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False} | ports)
    )
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models/digits"
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen([PROGRAM, "start", "."], cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + 120
            while not (_ready(url) and _ready(url.replace("digits", "cautious"))):
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.2)
            yield url, estimator, x[:40], y[:40]
        finally:
            process.kill()


def _ready(url):
    try:
        return httpx.get(f"{url}/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False
