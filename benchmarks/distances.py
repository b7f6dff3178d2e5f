"""Smallest distances, and the sparse norms."""

import torch
from common import case, correct_only, few, main, named, needs, referee, remembered, right, row, sealed, table, timed
from distance_peers import ORDERS, PEERS, Passes, distance_case, measured, optimality, peer_distances, sparse_rs

import jostle

MODELS = ("mnist_fc2", "mnist_fc4", "mnist_cnn_a_adv", "cifar10_cnn_a_adv", "cifar10_resnet2b", "cifar10_cnn_a_mix4")
CURVES = (
    ("cifar10_cnn_a_adv", "linf", (1 / 255, 2 / 255, 4 / 255)),
    ("mnist_cnn_a_adv", "linf", (0.2, 0.3, 0.35)),
    ("cifar10_resnet2b", "l2", (0.25, 0.5, 1.0)),
    ("cifar10_cnn_a_mix4", "linf", (1 / 255, 2 / 255, 4 / 255)),
    ("cifar10_cnn_a_mix4", "l1", (2.0, 4.0, 8.0)),
    ("mnist_fc4", "l2", (0.5, 1.0, 1.5)),
    ("mnist_fc4", "l0", (3, 6, 12)),
)
L1_RADII = {"cifar10_cnn_a_adv": 5.0, "mnist_cnn_a_adv": 5.0, "cifar10_cnn_a_mix4": 4.0}
SPARSE_CASES = (
    ("cifar10_cnn_a_adv", 5),
    ("mnist_cnn_a_adv", 10),
    ("mnist_fc2", 8),
    ("cifar10_cnn_a_mix4", 4),
    ("mnist_fc4", 8),
)
SPARSE_BUDGET = few(2000, 100)
CALLED = "cifar10_cnn_a_adv", "mnist_fc4"


@needs(*MODELS)
def optimal():
    table(
        "AttackBench's optimality",
        "Model",
        "Norm",
        "jostle",
        "Its passes",
        "Best peer",
        "Mean distance over the peer's",
    )
    for name in MODELS:
        for norm in ORDERS:
            model, x, y = distance_case(name, norm)
            counted = Passes(model)
            ours = measured(model, x, y, jostle.evaluate(counted, x, y, norm=norm).adversarial, norm)
            peers = {peer: peer_distances(name, norm, peer)[0] for peer, (norms, _) in PEERS.items() if norm in norms}
            best = torch.stack([ours, *peers.values()]).amin(0)
            leader = max(peers, key=lambda peer: optimality(peers[peer], best))
            both = ours.isfinite() & peers[leader].isfinite()
            scores = f"{optimality(ours, best):.3f}", f"{optimality(peers[leader], best):.3f}, {leader}"
            ratio = float(ours[both].mean() / peers[leader][both].mean())
            row(named(name), norm, scores[0], round(counted.passes / len(x)), scores[1], ratio)


@needs(*(name for name, _, _ in CURVES))
def curve():
    table("Robust inputs of 100", "Model", "Norm", "Radii", "From the curve", "From `evaluate` at each radius")
    for name, norm, radii in CURVES:
        model, x, y = case(name, 100)
        whole = jostle.evaluate(model, x, y, norm=norm)
        read = [round(len(x) * whole.accuracy_at(eps)) for eps in radii]
        fixed = [int(jostle.evaluate(model, x, y, eps=eps, norm=norm).robust.sum()) for eps in radii]
        row(named(name), norm, *(", ".join(f"{one:.3g}" for one in values) for values in (radii, read, fixed)))


@needs(*L1_RADII)
def l1():
    from pyautoattack import AutoAttack

    table("L1, on 50 inputs", "Model", "eps", "Robust: jostle", "AutoAttack", "Its seconds", "Times faster")
    for name, eps in L1_RADII.items():
        model, x, y = case(name, 50)
        report, seconds = timed(jostle.evaluate, model, x, y, eps=eps, norm="l1")
        peer = AutoAttack(model, norm="L1", eps=eps, version="standard", device="cpu", seed=0)
        found, peer_seconds = timed(peer.run_standard_evaluation, x, y)
        found = found[0] if isinstance(found, tuple) else found
        robust = right(model, found, y)
        row(named(name), eps, int(report.robust.sum()), robust, round(peer_seconds), peer_seconds / seconds)


def sparse_referee(model, x, y, pixels):
    return referee.Referee(model, x, y, pixels, "l0", compared_values=256)


@remembered
def sparse_rs_queries(name, pixels, seed):
    model, x, y = case(name, 100)
    x, y = correct_only(model, x, y)
    judge = sparse_referee(model, x, y, pixels)
    sparse_rs(judge, x, y, pixels, SPARSE_BUDGET, seed)
    return judge.first_success


@needs(*(name for name, _ in SPARSE_CASES))
def l0_by_scores():
    columns = "Model", "Pixels", "Broken: jostle", "Sparse-RS", "Mean queries: jostle", "Sparse-RS", "Ratio"
    table(f"L0 by scores, with {SPARSE_BUDGET:,} queries", *columns)
    for name, pixels in SPARSE_CASES:
        model, x, y = case(name, 100)
        x, y = correct_only(model, x, y)
        judge = sparse_referee(model, x, y, pixels)
        jostle.attack(sealed(judge), x.numpy(), y.numpy(), eps=pixels, norm="l0", budget=SPARSE_BUDGET)
        both = judge.first_success, sparse_rs_queries(name, pixels, 0)
        breakable = torch.minimum(*both) < referee.NEVER
        costs = [float(queries[breakable].clamp(max=SPARSE_BUDGET).float().mean()) for queries in both]
        broken = (int((queries < referee.NEVER).sum()) for queries in both)
        row(named(name), pixels, *broken, *(f"{cost:.0f}" for cost in costs), costs[1] / costs[0])


@needs(*CALLED)
def by_calls():
    table("Median distance over that from gradients, at 5,000 queries", "Model", "Replies", *ORDERS)
    for name in CALLED:
        model, x, y = case(name, 20)
        x, y = correct_only(model, x, y)
        truth = {norm: jostle.evaluate(model, x, y, norm=norm).distance for norm in ORDERS}
        for replies, called in (("scores", model), ("labels", lambda batch, model=model: model(batch).argmax(1))):
            found = {norm: jostle.attack(called, x, y, norm=norm, budget=few(5000, 200)).distance for norm in ORDERS}
            row(named(name), replies, *(float((found[norm] / truth[norm]).median()) for norm in ORDERS))


if __name__ == "__main__":
    main(__doc__, optimal, curve, l1, l0_by_scores, by_calls)
