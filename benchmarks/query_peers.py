"""The rivals in the query benchmark. Each returns, for every input, the queries up to its first success."""

import numpy as np
import torch
from common import defences, remembered
from query_cases import NEVER, Referee


@remembered
def square(setting, p_init, seed):
    from pyautoattack.square import SquareAttack

    model, x, y = setting.load()
    judge = Referee(model, x, y, setting)
    norm = {"linf": "Linf", "l2": "L2"}[setting.norm]
    with torch.no_grad():
        attack = SquareAttack(judge, norm, setting.budget, setting.eps, p_init, seed=seed, targeted=setting.targeted)
        attack.perturb(x, y)
    return judge.first_success


class _Finished(Exception):
    pass


def _one_by_one(setting, attack):
    """For attacks that have no budget of their own: they are stopped from outside."""
    model, x, y = setting.load()
    model, order = defences.Defended(model, defences.labels_only), 2 if setting.norm == "l2" else torch.inf
    costs = torch.full((len(x),), NEVER)
    for index, (clean, label) in enumerate(zip(x, y)):
        spent = 0

        def ask(rows, index=index, clean=clean, label=label):
            nonlocal spent
            scores, spent = model(rows), spent + len(rows)
            inside = (rows - clean).flatten(1).norm(order, dim=1) <= setting.eps + 1e-6
            if spent <= setting.budget and (inside & (scores.argmax(1) != label)).any():
                costs[index] = spent
            if spent >= setting.budget or costs[index] < NEVER:
                raise _Finished
            return scores

        try:
            with torch.no_grad():
                attack(ask, clean[None], label)
        except _Finished:
            continue
    return costs


@remembered
def hop_skip_jump(setting, seed):
    """ART's, with its defaults but for the number of steps."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    def attack(ask, clean, label):
        victim = BlackBoxClassifier(lambda rows: ask(torch.tensor(rows).float()).numpy(), clean.shape[1:], 10, (0, 1))
        norm = 2 if setting.norm == "l2" else np.inf
        HopSkipJump(victim, 256, norm=norm, max_iter=1000, verbose=False).generate(clean.numpy())

    np.random.seed(seed)
    return _one_by_one(setting, attack)


@remembered
def plain_rays(setting):
    """Hierarchical RayS as in Chen and Gu (2020): flip a block, and bisect the radius if the flip is no worse."""

    def attack(ask, clean, label):
        def fools(signs, radius):
            return ask((clean + radius * signs.view_as(clean)).clamp(0, 1)).argmax() != label

        signs, radius, level = torch.ones(clean.numel()), 1.0, 0
        while True:
            for block in torch.arange(len(signs)).chunk(2**level):
                trial = signs.index_copy(0, block, -signs[block])
                if fools(trial, radius):
                    signs, low = trial, 0.0
                    while radius - low > 1e-3:
                        middle = (low + radius) / 2
                        low, radius = (low, middle) if fools(signs, middle) else (middle, radius)
            level = 0 if 2**level >= len(signs) else level + 1

    return _one_by_one(setting, attack)
