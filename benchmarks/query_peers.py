"""The rivals in the query benchmark. Each returns, for every input, the queries up to its first success.

These counts depend on the seed and not on the clock, so they are kept in BENCHMARK_CACHE if that folder is set.
"""

import functools
import os
import re
from pathlib import Path

import torch
from query_cases import Referee


def remembered(function):
    @functools.wraps(function)
    def wrapper(*args):
        if "BENCHMARK_CACHE" not in os.environ:
            return function(*args)
        file = Path(os.environ["BENCHMARK_CACHE"], re.sub(r"\W+", "_", f"{function.__name__}{args}") + ".pt")
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(function(*args), file)
        return torch.load(file)

    return wrapper


@remembered
def square(setting, p_init, seed):
    from pyautoattack.square import SquareAttack

    model, x, y = setting.load()
    judge = Referee(model, x, y, setting)
    norm = {"linf": "Linf", "l2": "L2"}[setting.norm]
    with torch.no_grad():
        SquareAttack(judge, norm, setting.budget, setting.eps, p_init, seed=seed, targeted=setting.targeted).perturb(
            x, y
        )
    return judge.first_success
