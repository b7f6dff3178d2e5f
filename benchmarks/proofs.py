"""Proofs for networks, beside published figures, and for tree ensembles, beside dtai-veritas."""

import time

import numpy as np
import pandas as pd
from common import case, few, main, needs, row, table, timed, zoo
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import jostle

# The percentage of 200 inputs that beta-CROWN proves (Wang et al. 2021).
PUBLISHED = {
    "cifar10_cnn_a_adv": 45.5,
    "cifar10_cnn_a_adv4": 46.5,
    "cifar10_cnn_a_mix": 42.0,
    "cifar10_cnn_a_mix4": 51.0,
}
HEADINGS = "Model", "Inputs", "Proved", "Unbroken", "Seconds"

ROWS = few(1000)
SHARES = (0.002, 0.01)
PEER_SECONDS = 2  # for each row, as jostle has
MODELS = {
    "XGBoost": XGBClassifier(n_estimators=200, max_depth=6, n_jobs=1),
    "LightGBM": LGBMClassifier(n_estimators=200, max_depth=6, num_leaves=64, n_jobs=1, verbose=-1),
    "forest": RandomForestClassifier(n_estimators=100, max_depth=8, random_state=0),
}


def bounds(name, data, count, eps):
    model, x, y = case(name, count, data)
    report, seconds = timed(jostle.evaluate, model, x, y, eps=eps, prove=few(10, 1))
    return f"`{name}`", len(x), int(report.proved.sum()), int(report.robust.sum()), round(seconds)


@needs("mnist_wong_kolter")
def mnist():
    table("At 0.1", *HEADINGS)
    row(*bounds("mnist_wong_kolter", "mnist", 500, 0.1))


@needs(*PUBLISHED, "cifar10_sdp")
def cifar10():
    table("At 2/255, with 10 seconds for each input", *HEADINGS, "beta-CROWN proves")
    for name, share in PUBLISHED.items():
        row(*bounds(name, "cifar10_sdp", 200, 2 / 255), f"{share}%")


def phishing():
    """Rows to fit on, rows to test, and features that make every column a number within its range."""
    frame = zoo.frame("phishing").sample(frac=1, random_state=0)
    y = pd.factorize(frame.pop("status"), sort=True)[0]
    x = frame.loc[:, frame.nunique() > 1].astype(float)
    columns = {name: {"bounds": [x[name].min(), x[name].max()], "integer": False} for name in x}
    return (x[2000:], y[2000:]), (x[:ROWS], y[:ROWS]), {"columns": columns}


def peer_verdicts(model, x, y, features, share):
    """1 for robust, 0 for not, and -1 for undecided."""
    import veritas

    trees = veritas.get_addtree(model, silent=True)
    against = [trees, trees.negate_leaf_values()]
    lowest, highest = np.array([features["columns"][name]["bounds"] for name in x]).T
    radius = share * (highest - lowest)
    verdicts = []
    for clean, label in zip(x.to_numpy(), y):
        ends = np.maximum(clean - radius, lowest), np.minimum(clean + radius, highest)
        if not isinstance(model, LGBMClassifier):  # the others compare in single precision
            ends = [end.astype(np.float32).astype(float) for end in ends]
        box = [veritas.Interval(low, np.nextafter(high, np.inf)) for low, high in zip(*ends)]
        config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
        config.ignore_state_when_worse_than = 0.0
        config.stop_when_num_solutions_exceeds = 1
        config.focal_eps, config.max_focal_size = 0.2, 1000  # as in its own robustness search
        search = config.get_search(against[label], box)
        reason, deadline = veritas.StopReason.NONE, time.perf_counter() + PEER_SECONDS
        while reason == veritas.StopReason.NONE and not search.num_solutions() and time.perf_counter() < deadline:
            reason = search.steps(100)
        verdicts.append(0 if search.num_solutions() else 1 if reason == veritas.StopReason.NO_MORE_OPEN else -1)
    return np.array(verdicts)


def own_verdicts(model, x, y, features, share):
    report = jostle.evaluate(model, x, y, eps=f"{share:.1%}", features=features)
    return np.where(np.asarray(report.proved), 1, np.where(np.asarray(report.robust), -1, 0))


@needs("phishing")
def trees():
    training, test, features = phishing()
    peer_columns = "Veritas decided", "Veritas seconds", "Verdicts that differ"
    table(f"{ROWS:,} rows", "Model", "Radius", "Proved", "Decided", "Seconds", *peer_columns)
    for name, model in MODELS.items():
        model.fit(*training)
        for share in SHARES:
            own, seconds = timed(own_verdicts, model, *test, features, share)
            peer, peer_seconds = timed(peer_verdicts, model, *test, features, share)
            differ = ((own >= 0) & (peer >= 0) & (own != peer)).sum()
            decided, peer_decided = (f"{(verdicts >= 0).mean():.1%}" for verdicts in (own, peer))
            row(name, f"{share:.1%}", (own == 1).sum(), decided, seconds, peer_decided, peer_seconds, differ)


if __name__ == "__main__":
    main(__doc__, mnist, cifar10, trees)
