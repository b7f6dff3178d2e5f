"""`jostle.evaluate`: the worst case for each input, over every attack that applies."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from jostle.arrays import as_inputs, as_labels, like
from jostle.attacks import METHODS
from jostle.engine import Engine
from jostle.engine.blocks import blocks
from jostle.errors import InputError, whole_number
from jostle.evaluation.report import Report
from jostle.evaluation.statistics import wilson_interval
from jostle.models.borrowing import in_eval_mode, own_autograd, own_randomness
from jostle.models.oracle import NoGradient, Oracle
from jostle.threat import Threat

_SHARES = {"apgd": 0.1, "square": 0.45, "spsa": 0.45}


def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    eps: Any,
    budget: int = 10_000,
    batch_size: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: Callable[[int, int], None] | None = None,
    **threat_keywords: Any,
) -> Report:
    """Attack each input with APGD, Square and SPSA until one succeeds. Keywords are as for `jostle.attack`."""
    with own_autograd():
        inputs = as_inputs(x)
        if not len(inputs):
            raise InputError("x holds no inputs, so there is no accuracy to measure.")
        threat = Threat.of(inputs.shape, inputs.dtype, eps, **threat_keywords)
        threat.check(inputs)
        labels = None if y is None else as_labels("y", y, len(inputs))
        oracle = Oracle(model, inputs, arrays=not isinstance(x, Tensor), batch_size=batch_size)
        broken_by, correct, parts = dict.fromkeys(_SHARES, 0), 0, []
        with in_eval_mode(model), own_randomness(seed, oracle.device):
            for block, ledger in blocks(oracle, threat, inputs, labels, False, budget):
                engine = Engine(oracle, threat, ledger, seed=seed, budget=whole_number("budget", budget, 4))
                correct += len(ledger.survivors)
                for name, share in _SHARES.items():
                    before = ledger.survivors
                    try:
                        engine.run(METHODS[name][threat.norm], before, name, int(share * budget))
                    except NoGradient:
                        continue
                    broken_by[name] += len(before) - len(ledger.survivors)
                parts.append((~ledger.success & (ledger.errors == 0), ledger.queries, ledger.errors, ledger.best))
                if progress:
                    progress(block.stop, len(inputs))
    robust, queries, errors, adversarial = (like(x, torch.cat(part)) for part in zip(*parts))
    count = int(robust.sum())
    settings = {"eps": threat.eps.squeeze().tolist(), "norm": threat.norm, "budget": budget, "seed": seed}
    interval = wilson_interval(count, len(inputs))
    report = Report(
        correct / len(inputs), count / len(inputs), interval, robust, queries, errors, adversarial, broken_by, settings
    )
    if out is not None:
        report.write(Path(out))
    return report
