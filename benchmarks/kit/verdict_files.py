"""Read the verdicts that verifiers have published for single inputs.

Each reader returns `x` and `y`, each input's Linf radius as `eps`, and its `status`: robust, attackable or unknown.
"""

import csv
import re
from collections import Counter

import numpy as np

from .data_files import labelled, mnist

_VOTES = {"holds": 1, "UNSAT": 1, "violated": -1, "SAT": -1}


def _verdicts(x, y, eps, status):
    return labelled(x, y) | {"eps": np.asarray(eps, np.float64), "status": np.asarray(status, "U10")}


def hard_digits(indices, pictures, labels):
    """A solver found an example at 0.3 for each of these digits, and most gradient attacks do not."""
    digits, chosen = mnist(pictures, labels), [int(index) for index in indices.read_text().split()]
    return _verdicts(digits["x"][chosen], digits["y"][chosen], [0.3] * len(chosen), ["attackable"] * len(chosen))


def competition(*paths, network, shape, mean=0.0, std=1.0):
    """VNN-COMP has a file of bounds for each input, and a table for each tool. The majority of the tools decides."""
    votes = Counter()
    for table in (path for path in paths if path.suffix == ".csv"):
        for _, model, bounds, _, verdict, *_ in csv.reader(table.read_text().splitlines()):
            if model.endswith(network):
                votes[bounds.rpartition("/")[2]] += _VOTES.get(verdict, 0)
    inputs = [path for path in paths if path.suffix == ".vnnlib"]
    x, y, eps = zip(*(_centre(path.read_text(), shape, mean, std) for path in inputs))
    names = {1: "robust", -1: "attackable", 0: "unknown"}
    return _verdicts(x, y, eps, [names[np.sign(votes[path.name])] for path in inputs])


def _centre(text, shape, mean, std):
    """Return the picture, label and radius behind a file of bounds, which are standardised and cut off at 0 and 1."""
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (mean, std))
    low, high = (
        np.array(re.findall(rf"\({sign} X_\d+ (\S+?)\)", text), float).reshape(shape) * std + mean
        for sign in (">=", "<=")
    )
    radius = np.max(high - low) / 2
    picture = np.where(low > 1e-5, low + radius, high - radius)
    # The radii are whole hundredths or whole grey levels, and both are multiples of 1/5100.
    return (255 * picture).round(), int(re.search(r"label: (\d+)", text)[1]), round(radius * 5100) / 5100


def copy(path):
    with np.load(path) as stored:
        return _verdicts(*(stored[key] for key in ("x", "y", "eps", "status")))
