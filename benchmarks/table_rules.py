"""The phishing table with its rules, and at most three columns changed. TABLE_ROWS sets how many rows."""

import os
import warnings

import numpy as np
import pandas as pd
import torch
from common import few, main, needs, row, table, timed, zoo
from torch import nn
from xgboost import XGBClassifier

import jostle

ROWS = few(int(os.environ.get("TABLE_ROWS", 100)))
CAP = 3
MEMBERS, CHILDREN, GENERATIONS, ETA = 200, 100, few(98), 20
BUDGET = MEMBERS + CHILDREN * GENERATIONS
# A seed for the model and the search, the first test row, and the share of each column's range.
CASES = {"10% of each range": (0, 0, 0.1), "2%": (0, 0, 0.02), "1%, held out of tuning": (1, 1000, 0.01)}

_SYMBOLS = "dots hyphens at qm and or eq underscore tilde percent slash star colon comma semicolumn"
# These hold between the counts of any web address. Eight of them follow TabularBench's.
RULES = [
    "length_hostname <= length_url",
    " + ".join(f"nb_{symbol}" for symbol in _SYMBOLS.split()) + " + 3 * nb_space <= length_url",
    "3 * nb_www + 4 * nb_com + 2 * http_in_path <= length_url",
    "nb_external_redirection <= nb_redirection",
    "longest_word_host <= length_hostname",
    "shortest_words_raw <= avg_words_raw",
    "avg_words_raw <= longest_words_raw",
    "nb_com == 0 or nb_dots > 0",
    "http_in_path == 0 or nb_slash > 0",
    "nb_space == 0 or ratio_digits_url > 0",
    "ip == 0 or ratio_digits_url > 0",
]

warnings.filterwarnings("ignore", ".*cannot count as robust")


class Phishing:
    def __init__(self, first, share):
        frame = zoo.frame("phishing").sample(frac=1, random_state=0)
        labels = pd.factorize(frame.pop("status"), sort=True)[0]
        self.training = frame[2000:], labels[2000:]
        self.names, self.lowest, self.highest = list(frame), frame.min().to_numpy(), frame.max().to_numpy()
        self.whole = (frame % 1 == 0).all().to_numpy()
        radius = share * (self.highest - self.lowest)
        self.radius = np.where(self.whole, np.ceil(radius.round(9)), radius)
        legal = first + np.flatnonzero(self.penalty(frame[first:2000].to_numpy(float)) == 0)[:ROWS]
        self.x, self.y = frame.iloc[legal], labels[legal]
        columns = {
            name: {"bounds": [low, high], "eps": eps, "integer": bool(whole)}
            for name, low, high, eps, whole in zip(frame, self.lowest, self.highest, self.radius, self.whole)
        }
        self.features = {"max_changed": CAP, "rules": RULES, "columns": columns}

    def penalty(self, rows):
        """TabularBench's, for the two forms that the rules have: "sum <= column" and "a == 0 or b > 0"."""
        cells, total = dict(zip(self.names, rows.T)), 0
        for rule in RULES:
            words = rule.split()
            if "or" in words:
                total += np.minimum(np.abs(cells[words[0]]), cells[words[4]] <= 0)
            else:
                terms = [term.split(" * ") for term in rule.split(" <= ")[0].split(" + ")]
                left = sum(cells[term[-1]] * (float(term[0]) if term[1:] else 1) for term in terms)
                total += np.maximum(0, left - cells[words[-1]])
        return total

    def evaluate(self, model, **keywords):
        """The report, once its examples have passed a check of this file's own."""
        report = jostle.evaluate(model, self.x, self.y, features=self.features, **keywords)
        found, clean = report.adversarial.to_numpy(float), self.x.to_numpy(float)
        assert not self.penalty(found).any() and ((found != clean).sum(1) <= CAP).all()
        assert (np.abs(found - clean) <= self.radius * (1 + 1e-12)).all()
        return report


def genetic_search(data, probabilities, clean, label, random):
    """MOEVA's recipe: its three aims, sizes, two-point crossover and polynomial mutation. Returns success, queries.

    Survivors are chosen by non-dominated fronts, and within one by the sum of score and penalty, without reference
    points. The recipe knows no cap, so each child keeps a random three of its changes, and no query is lost to that.
    """
    low, high = np.maximum(clean - data.radius, data.lowest), np.minimum(clean + data.radius, data.highest)
    width, radius = len(clean), np.where(data.radius > 0, data.radius, 1)

    def mutated(rows, chance):
        draw = random.random(rows.shape)
        step = np.where(draw < 0.5, (2 * draw) ** (1 / (ETA + 1)) - 1, 1 - (2 - 2 * draw) ** (1 / (ETA + 1)))
        step *= (data.highest - data.lowest) * (random.random(rows.shape) < chance)
        rows = (rows + np.where(data.whole, np.sign(step) * np.ceil(np.abs(step)), step)).clip(low, high)
        rank = (-random.random(rows.shape) * (rows != clean)).argsort(1).argsort(1)
        return np.where(rank < CAP, rows, clean)

    def aims(rows):
        distance = np.linalg.norm((rows - clean) / radius, axis=1)
        return np.column_stack([probabilities(rows)[:, label], distance, data.penalty(rows)])

    members = mutated(np.tile(clean, (MEMBERS, 1)), 0.2)
    members[0] = clean
    fitness = aims(members)
    for generation in range(GENERATIONS + 1):
        won = ((fitness[:, 0] < 0.5) & (fitness[:, 2] == 0)).any()
        if won or generation == GENERATIONS:
            return won, MEMBERS + CHILDREN * generation
        kept = survivors(fitness)
        mothers, fathers = members[random.choice(kept, (2, CHILDREN))]
        start, stop = np.sort(random.integers(width + 1, size=(2, CHILDREN, 1)), 0)
        children = mutated(
            np.where((start <= np.arange(width)) & (np.arange(width) < stop), fathers, mothers), 1 / width
        )
        members, fitness = np.vstack([members[kept], children]), np.vstack([fitness[kept], aims(children)])


def survivors(fitness):
    aims, positions = np.unique(fitness, axis=0, return_index=True)
    no_worse = np.logical_and.reduce([aim[:, None] <= aim for aim in aims.T])
    beats = no_worse & ~no_worse.T
    front, beaten_by, number = np.full(len(aims), len(aims)), beats.sum(0), 0
    while (front < len(aims)).sum() < min(MEMBERS, len(aims)):
        first = (beaten_by == 0) & (front == len(aims))
        front[first], beaten_by, number = number, beaten_by - beats[first].sum(0), number + 1
    return positions[np.lexsort([aims[:, 0] + aims[:, 2], front])[:MEMBERS]]


def boosted_model(data, seed):
    return XGBClassifier(n_estimators=100, max_depth=4, subsample=0.8, random_state=seed, n_jobs=1).fit(*data.training)


class Network(nn.Module):
    def __init__(self, x):
        super().__init__()
        self.mean, self.std = x.mean(0), x.std(0).clamp(min=0.05)
        self.layers = nn.Sequential(
            nn.Linear(x.shape[1], 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
        )

    def forward(self, x):
        return self.layers(((x - self.mean) / self.std).clamp(-4, 4))


def network_model(data, seed):
    torch.manual_seed(seed)
    x, y = torch.tensor(data.training[0].to_numpy(np.float32)), torch.tensor(data.training[1])
    model = Network(x)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.1)
    for batch in torch.randint(len(x), (400, 256)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    return model.eval()


def show(case, way, report, seconds):
    proved = "" if report.proved_accuracy is None else f"{report.proved_accuracy:.1%}"
    broken = sum(report.broken_by.values())
    row(case, way, broken, f"{report.robust_accuracy:.1%}", proved, round(report.queries.mean()), seconds)


def heading(title):
    table(f"{title}, {ROWS} rows", "Case", "By", "Broken", "Robust", "Proved", "Queries a row", "Seconds")


@needs("phishing")
def boosted(cases=CASES):
    heading("XGBoost, 100 trees of depth 4")
    for case, (seed, first, share) in cases.items():
        data = Phishing(first, share)
        model = boosted_model(data, seed)

        def called(rows, model=model):
            return model.predict_proba(rows.to_numpy(float))

        show(case, "the solver", *timed(data.evaluate, model, prove=10, seed=seed))
        show(case, "calls alone", *timed(data.evaluate, called, budget=BUDGET, seed=seed))


@needs("phishing")
def network(cases=CASES):
    heading("An MLP")
    for case, (seed, first, share) in cases.items():
        data = Phishing(first, share)
        model = network_model(data, seed)

        def called(rows, model=model):
            with torch.no_grad():
                return model(torch.tensor(np.asarray(rows, np.float32))).softmax(1).numpy()

        show(case, "gradients, then calls", *timed(data.evaluate, model, budget=BUDGET, seed=seed))
        show(case, "calls alone", *timed(data.evaluate, called, budget=BUDGET, seed=seed))
        right, random = called(data.x).argmax(1) == data.y, np.random.default_rng(seed)
        pairs = zip(data.x.to_numpy(float)[right], data.y[right])
        found, seconds = timed(list, (genetic_search(data, called, *pair, random) for pair in pairs))
        broken, queries = np.sum(found, 0)
        row(
            case, "a genetic search", broken, f"{(right.sum() - broken) / ROWS:.1%}", "", round(queries / ROWS), seconds
        )


if __name__ == "__main__":
    main(__doc__, boosted, network)
