"""The models and data behind the run folders in `stored/`, which released versions wrote.

Everything follows from arithmetic, since a library's random draws may change between its versions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from torch import nn

STORED = Path(__file__).with_name("stored")


def _scattered(*shape, start=0):
    """Whole numbers from 0 to 255, in no visible order."""
    counter = torch.arange(start, start + int(np.prod(shape)))
    return ((counter**2 * 7919 + counter * 104729) % 65521 % 256).view(shape)


def _network(values):
    layer = nn.Linear(values, 3).requires_grad_(False)
    layer.weight.copy_(_scattered(3, values, start=5000) / 64 - 2)
    layer.bias.copy_(-layer.weight.sum(1) / 2)
    return nn.Sequential(nn.Flatten(), layer).eval()


def images():
    model, x = _network(36), _scattered(12, 1, 6, 6) / 255
    return model, (x, model(x).argmax(1)), {"radii": [4 / 255, 12 / 255], "levels": 256, "effort": "quick"}


def table():
    numbers = _scattered(16, 3).numpy()
    jobs = np.array(["clerk", "cook", "pilot"])[numbers[:, 2] % 3]
    frame = pd.DataFrame({"age": 20 + numbers[:, 0] // 5, "income": numbers[:, 1] / 2, "job": jobs})

    def model(rows):
        risk = (64 - rows["income"]) / 16 + (45 - rows["age"]) / 32 + (rows["job"] == "cook") / 2
        return risk.to_numpy(float)[:, None] + 1 / 128

    frame["default"] = (model(frame)[:, 0] > 0).astype(int)
    features = {"columns": {"age": {"eps": 2}, "income": {"eps": 10}}}
    return model, (frame,), {"label": "default", "features": features, "budget": 300}


def random():
    model, (x, y), _ = images()
    return lambda batch: model(batch + 0.01 * torch.randn_like(batch)), (x, y), {"eps": 0.04, "effort": "quick"}


def stopped():
    """Two shards. The model failed in the second."""
    model, x = _network(4), _scattered(130, 4) / 255
    return model, (x, model(x).argmax(1)), {"eps": 0.05, "effort": "quick"}


def no_eps():
    model, x = _network(4), (_scattered(8, 4) + 0.37) / 257
    return model, (x, model(x).argmax(1)), {"effort": "quick"}


def no_eps_8_bit():
    model, (x, y), _ = images()
    return model, (x[:5], y[:5]), {"levels": 256, "effort": "quick"}


def several_norms():
    model, data, _ = no_eps()
    return model, data, {"norm": ["linf", "l2"], "eps": {"linf": 0.1, "l2": 0.2}, "effort": "quick"}


def top_k():
    model, data, _ = no_eps()
    return model, data, {"eps": 0.3, "top_k": 2, "effort": "quick"}


def table_rules():
    """Few rows can be reached, so those that hold are proved by enumeration."""
    numbers = _scattered(12, 2).numpy()
    due = 4 + numbers[:, 0] % 9
    frame = pd.DataFrame({"due": due, "paid": numbers[:, 1] % (due + 1)})

    def model(rows):
        return (rows["due"] - rows["paid"] - 3.5).to_numpy(float)[:, None]

    frame["late"] = (model(frame)[:, 0] > 0).astype(int)
    features = {"rules": ["paid <= due"], "max_changed": 1, "columns": {"due": {"eps": 2}, "paid": {"eps": 2}}}
    return model, (frame,), {"label": "late", "features": features, "budget": 300}


def proved_tree():
    x = (_scattered(12, 2).numpy() + 0.37) / 257
    y = (x[:, 0] > 0.5).astype(int)
    model = DecisionTreeClassifier(random_state=0).fit([[0.25, 0], [0.75, 0]], [0, 1])
    return model, (x, y), {"radii": [0.1, 0.25], "effort": "quick"}


def proved_linear():
    """With no eps, so that each input has a proved distance."""
    x, model = (_scattered(6, 2).numpy() + 0.37) / 257, LogisticRegression()
    model.coef_, model.intercept_ = np.array([[4.0, -2.0]]), np.array([-1.0])
    model.classes_, model.n_features_in_ = np.arange(2), 2
    return model, (x, model.predict(x)), {"effort": "quick"}


def rotation():
    model, data, _ = images()
    return model, data, {"threat": {"rotate": 10}, "levels": 256, "effort": "quick"}


def patch():
    model, data, _ = images()
    return model, data, {"threat": {"patch": 1}, "levels": 256, "effort": "quick"}


def _counts_words(texts):
    return np.array([[1.5, text.split().count("win") + text.split().count("cash")] for text in texts])


def text():
    texts = ["win cash", "win win cash", "see you", "win cosh"]
    return _counts_words, (texts, [1, 1, 0, 0]), {"threat": {"typos": 1}}


_IN_BOTH_FORMATS = (images, table, random, stopped)
_IN_FORMAT_2 = (no_eps, no_eps_8_bit, several_norms, top_k, table_rules, proved_tree, proved_linear)
IN_FORMAT_3 = ("images", "no_eps", "table_rules", "rotation", "patch", "text")
CASES = {case.__name__: case for case in (*_IN_BOTH_FORMATS, *_IN_FORMAT_2, rotation, patch, text)}
