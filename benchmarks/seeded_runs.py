"""Check that a change to the code changes no result: run this before and after it, with the same file.

The first call records what each seeded run found. Later calls compare with that record.
"""

import hashlib
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import argument_parser, case, defences, needs, row, run, sealed, table
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import jostle
from jostle.demo import defended_classifier


class Noisy(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net(x + 0.05 * torch.randn_like(x))


class Binarised(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net((torch.sign(x - 0.5) + 1) / 2)


def loans():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"income": random.uniform(10, 100, 300), "debt": random.uniform(0, 10, 300)})
    frame["cards"], frame["years"] = random.integers(0, 6, 300), random.integers(0, 9, 300)
    return frame, (frame.income / 20 - frame.debt / 3 + frame.cards / 2 - frame.years / 4 > 1).to_numpy().astype(int)


def runs():
    """Return the function, its model and data, and its keywords, by the name of the run."""
    net, x, y = case("mnist_fc2", 12)
    cifar = case("cifar10_cnn_a_adv", 6)
    defended, digits, digit_labels = defended_classifier()
    small = digits[:12], digit_labels[:12]
    scores, labels = sealed(net), sealed(lambda rows: net(rows).argmax(1))
    frame, repaid = loans()
    rows, whole = (frame[:20], repaid[:20]), ["cards", "years"]
    forest = RandomForestClassifier(10, max_depth=4, random_state=0).fit(frame, repaid)
    booster = GradientBoostingClassifier(n_estimators=10, random_state=0).fit(frame, repaid)
    neighbours = KNeighborsClassifier().fit(frame, repaid)
    few_rows = KNeighborsClassifier().fit(frame[whole], repaid), frame[whole][:20], repaid[:20]
    linear = LogisticRegression().fit(frame.to_numpy() / 100, repaid), frame.to_numpy()[:20] / 100, repaid[:20]
    rules = {"max_changed": 2, "rules": ["debt <= income"]}
    candidates = (x + 0.04 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).sign()).clamp(0, 1)
    evaluations = {
        "Linf": ((net, x, y), {"eps": 0.04}),
        "L2": ((net, x, y), {"eps": 0.8, "norm": "l2"}),
        "L1": ((net, x, y), {"eps": 4, "norm": "l1"}),
        "L0": ((net, x, y), {"eps": 4, "norm": "l0"}),
        "colour": (cifar, {"eps": 3 / 255, "levels": 256, "effort": "quick"}),
        "bytes": ((net, (x * 255).round().byte(), y), {"eps": 8, "effort": "quick"}),
        "radii": ((net, x, y), {"radii": [0.02, 0.05], "effort": "quick"}),
        "two norms": ((net, x, y), {"eps": {"linf": 0.03, "l2": 0.7}, "effort": "quick"}),
        "target": ((net, x, y), {"eps": 0.08, "target": 3, "effort": "quick"}),
        "top 3": ((net, x, y), {"eps": 0.06, "top_k": 3, "effort": "quick"}),
        "reject": ((net, x[y < 9], y[y < 9]), {"eps": 0.05, "reject": 9, "effort": "quick"}),
        "further attacks": ((net, x, y), {"eps": 0.04, "attacks": ["square", "apgd"], "budget": 900}),
        "candidates": ((net, x, y), {"eps": 0.04, "candidates": candidates, "effort": "quick"}),
        "proofs": ((defended.net, *small), {"eps": 0.02, "prove": 60, "effort": "quick"}),
        "rounded inputs": ((defended, *small), {"eps": 0.1, "effort": "quick"}),
        "saturated": ((defences.Defended(net, defences.saturated), x, y), {"eps": 0.04, "budget": 1500}),
        "steps": ((Binarised(net), x[:6], y[:6]), {"eps": 0.1, "budget": 1000}),
        "random": ((Noisy(net), x[:6], y[:6]), {"eps": 0.04, "effort": "quick"}),
        "scores": ((scores, x.numpy(), y), {"eps": 0.04, "budget": 3000}),
        "scores, L2": ((scores, x.numpy(), y), {"eps": 0.8, "norm": "l2", "budget": 1500}),
        "scores, L0": ((sealed(defended.net), small[0].numpy(), small[1]), {"eps": 2, "norm": "l0", "budget": 900}),
        "labels": ((labels, x[:6].numpy(), y[:6]), {"eps": 0.04, "budget": 1500}),
        "surrogate": ((scores, x.numpy(), y), {"eps": 0.04, "surrogate": net, "budget": 1000}),
        "no eps": ((net, x, y), {"effort": "quick"}),
        "no eps, L0": ((net, x[:6], y[:6]), {"norm": "l0", "effort": "quick"}),
        "no eps, scores": ((scores, x[:4].numpy(), y[:4]), {"norm": "l2", "budget": 1500}),
        "no eps, random": ((Noisy(net), x[:4], y[:4]), {"budget": 1500}),
        "no eps, linear": (linear, {"norm": "l2", "budget": 500}),
        "table": ((forest, *rows), {"eps": "10%", "budget": 300}),
        "table, rules": ((booster, *rows), {"eps": "10%", "features": rules, "budget": 300}),
        "table, rules, calls": ((neighbours, *rows), {"eps": "10%", "features": rules, "budget": 300}),
        "table, every row": (few_rows, {"eps": 1, "budget": 300}),
        "table, no eps": ((forest, frame[:6], repaid[:6]), {"budget": 400}),
    }
    attacks = {
        **{name: ((net, x, y), {"eps": 0.06, "method": name, "budget": 300}) for name in jostle.attacks.METHODS},
        "auto, no eps": ((net, x[:4], y[:4]), {"budget": 400}),
        "auto, random": ((Noisy(net), x, y), {"eps": 0.06, "budget": 300}),
        "auto, table": ((neighbours, *rows), {"eps": "10%", "features": rules, "budget": 200}),
    }
    return {name: (jostle.evaluate, *call) for name, call in evaluations.items()} | {
        f"attack: {name}": (jostle.attack, *call) for name, call in attacks.items()
    }


def summary(result):
    """Return all that must stay the same, as plain values."""
    points = np.ascontiguousarray(np.asarray(result.adversarial, dtype=np.float64))
    found = {"points": hashlib.sha256(points).hexdigest(), "queries": result.queries.tolist()}
    if isinstance(result, jostle.Result):
        return found | {"success": result.success.tolist(), "distance": result.distance.tolist()}
    figures = json.loads(result.json())
    kept = "verdict", "robust", "proved", "by_radius", "distance", "estimated_distance", "safe_distance"
    findings = [[finding.cause, finding.severity, finding.inputs] for finding in result.findings]
    return found | {name: figures[name] for name in (*kept, "broken_by")} | {"findings": findings}


def compare(arguments):
    warnings.simplefilter("ignore")
    jostle.method("auto")  # This loads the attacks, which the package imports on first use.
    before = json.loads(arguments.record.read_text()) if arguments.record.exists() else None
    now, changed = {}, 0
    table("Seeded runs", "Run", "What changed", "CPU seconds", "Before")
    for name, (function, given, keywords) in runs().items():
        if arguments.names and not any(part in name for part in arguments.names):
            continue
        start = time.process_time()
        now[name] = {"found": summary(function(*given, **keywords)), "seconds": time.process_time() - start}
        old = (before or now)[name]
        differences = [key for key, value in now[name]["found"].items() if old["found"][key] != value]
        changed += bool(differences)
        row(name, ", ".join(differences) or "nothing", now[name]["seconds"], old["seconds"])
    totals = (sum(record[name]["seconds"] for name in now) for record in (now, before or now))
    row(f"All {len(now)}", f"{changed} runs", *totals)
    if before is None:
        arguments.record.write_text(json.dumps(now))
    if changed:
        sys.exit(1)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("record", type=Path, nargs="?", help="the JSON file to write, or to compare with if it exists")
    parser.add_argument("names", nargs="*", help="only the runs whose names contain one of these")
    arguments = parser.parse_args()
    if not (arguments.record or arguments.list or arguments.download):
        parser.error("Name the JSON file of the record.")
    run(arguments, {"seeded_runs": needs("mnist_fc2", "cifar10_cnn_a_adv")(lambda: compare(arguments))})


if __name__ == "__main__":
    main()
