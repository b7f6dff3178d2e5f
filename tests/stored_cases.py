"""The models and data behind the run folders in `stored/`, which released versions wrote.

Everything follows from arithmetic, since a library's random draws may change between its versions.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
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


CASES = {case.__name__: case for case in (images, table, random, stopped)}
