"""Exported, fitted and served models, beside the same model in process and beside peers."""

import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
from art.attacks.evasion import HopSkipJump
from art.estimators.classification import BlackBoxClassifier
from common import main, row, table, timed
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import jostle

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import mlserver_process

QUERIES, IMMUTABLE = 500, 5


def _corner_search(model, x, y, low, high):
    random = np.random.default_rng(0)
    point, value = x, model.predict_proba(x)[np.arange(len(x)), y]
    for _ in range(QUERIES - 1):
        trial = np.where(random.random(x.shape) < 0.3, np.where(random.random(x.shape) < 0.5, low, high), point)
        score = model.predict_proba(trial)[np.arange(len(x)), y]
        point, value = np.where((score <= value)[:, None], trial, point), np.minimum(score, value)
    return int((model.predict(point) != y).sum())


def _hop_skip_jump(model, x, y, least, span):
    """On columns scaled to [0, 1]. Its settings come to a little over QUERIES for each input."""
    np.random.seed(0)
    victim = BlackBoxClassifier(lambda rows: model.predict_proba(least + rows * span), x.shape[1:], 2, (0, 1))
    scaled, mask = ((x - least) / span).astype("float32"), (np.arange(x.shape[1]) >= IMMUTABLE).astype("float32")
    attack = HopSkipJump(victim, 256, norm=np.inf, max_iter=10, max_eval=40, init_eval=40, verbose=False)
    found = attack.generate(scaled, mask=mask)
    return int(((np.abs(found - scaled).max(1) <= 0.1) & (model.predict(least + found * span) != y)).sum())


def trees():
    columns = "jostle", "Corner search", "HopSkipJump", "jostle's queries that break a constraint"
    table(f"Breast cancer, 10% of the range, {QUERIES} queries: inputs broken of 50", "Model", *columns)
    data = load_breast_cancer(as_frame=True)
    x, y = data.data.to_numpy(), data.target.to_numpy()
    least, most = x.min(0), x.max(0)
    limits = {n: {"bounds": [least[k], most[k]], "immutable": k < IMMUTABLE} for k, n in enumerate(data.data)}
    for kind in (RandomForestClassifier, GradientBoostingClassifier):
        model, asked = kind(n_estimators=50, random_state=0).fit(x[::2], y[::2]), []
        rows = [n for n in range(1, len(x), 2) if model.predict(x[n : n + 1])[0] == y[n]][:50]
        reach = 0.1 * (most - least) * (np.arange(x.shape[1]) >= IMMUTABLE)
        low, high = np.maximum(x[rows] - reach, least), np.minimum(x[rows] + reach, most)

        def watched(frame, model=model, asked=asked):
            asked.append(frame.to_numpy())
            return model.predict_proba(asked[-1])

        result = jostle.attack(
            watched, data.data.iloc[rows], y[rows], eps="10%", features={"columns": limits}, budget=QUERIES
        )
        queries = np.concatenate(asked)[:, None]
        stray = int((~((queries >= low - 1e-9) & (queries <= high + 1e-9)).all(2).any(1)).sum())
        peers = (
            _corner_search(model, x[rows], y[rows], low, high),
            _hop_skip_jump(model, x[rows], y[rows], least, most - least),
        )
        row(kind.__name__, int(result.success.sum()), *peers, stray)


def served():
    table("MLServer on loopback, digits", "What", "Measured")
    with tempfile.TemporaryDirectory() as folder, mlserver_process.serving_digits(Path(folder)) as (url, model, x, y):
        remote, local = (jostle.evaluate(one, x, y, eps=0.1, budget=2000) for one in (url, model))
        row("Inputs with the same verdict as in process", f"{(remote.robust == local.robust).sum()} of {len(x)}")
        many, client = np.tile(x, (13, 1))[:512], httpx.Client()

        def bare(rows):
            tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32", "data": rows.flatten().tolist()}
            client.post(
                f"{url}/infer", json={"inputs": [tensor], "outputs": [{"name": "predict"}, {"name": "predict_proba"}]}
            ).json()

        for size in (64, 256):
            result, seconds = timed(jostle.attack, url, many, eps=1e-4, budget=60, batch_size=size)
            rows = result.adversarial[:size]
            peer = 60 * size / timed(lambda rows=rows: [bare(rows) for _ in range(60)])[1]
            row(
                f"Rows a second in an attack, over a bare client's, at batch {size}",
                result.queries.sum() / seconds / peer,
            )


if __name__ == "__main__":
    main(__doc__, trees, served)
