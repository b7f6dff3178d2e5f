"""Cheap measurements of whether a model's gradients and scores tell the truth."""

import torch
from torch import Tensor

from jostle.arrays import spread_over
from jostle.attacks.protocol import Candidate, Cohort, Method, Probe, Search, labels_alone, margin
from jostle.evaluation.bench import Bench

_SAMPLE = 8  # inputs of a shard that are followed to the decision boundary
_HALVINGS = 12
_ALONG = 12
_STEP_SIZES = (1 / 4, 1 / 32)  # in radii


def slopes(bench: Bench) -> None:
    """Compare the gradient with what a step along it really does, and with the gradient past any defence."""
    rows, signs = bench.survivors, dict[int, Tensor]()

    def lead_of(cohort: Cohort) -> Candidate:
        def lead(scores: Tensor, own: Tensor) -> Tensor:
            return margin(scores, cohort.labels[own], cohort.targeted)

        # Not at the input itself, where flat backgrounds sit on the kinks of honest networks.
        return Candidate(cohort.region.clean + cohort.region.random_offset(cohort.random) / 4, lead)

    def direct(cohort: Cohort) -> Search:
        reply = yield lead_of(cohort)
        own, gradient = cohort.rows[reply.valid], reply.gradient * (cohort.region.radius > 0)
        signs.update(zip(own.tolist(), gradient[reply.valid].sign()))
        bench.note("gradient size", own, gradient.flatten(1).abs().amax(1)[reply.valid])
        labels = cohort.labels[:, None]
        rival = reply.scores.scatter(1, labels, -torch.inf).argmax(1, keepdim=True)
        ratio, again = torch.full_like(reply.margin, torch.nan), reply.valid
        for size in _STEP_SIZES:  # a long step may overshoot on an honest model, so a failure gets a short one too
            step = cohort.region.steepest(gradient) * size
            ends = yield Probe(torch.stack([reply.points + step, reply.points - step], 1), again)
            promised = ((ends.points[:, 0] - ends.points[:, 1]) * gradient).flatten(1).sum(1)
            change = ends.scores[:, 0] - ends.scores[:, 1]
            gain = (change.gather(1, rival) - change.gather(1, labels))[:, 0] * (-1 if cohort.targeted else 1)
            ratio = torch.where(ends.valid.all(1) & (promised != 0), gain / promised, ratio)
            bench.note("delivered", cohort.rows, ratio)
            again = ratio < 0

    def passed(cohort: Cohort) -> Search:
        reply = yield lead_of(cohort)
        gradient = (reply.gradient * (cohort.region.radius > 0)).sign()
        theirs = torch.stack([signs.get(row, torch.zeros_like(gradient[0])) for row in cohort.rows.tolist()])
        same = (gradient == theirs).flatten(1).float().mean(1)
        bench.note("same past the defence", cohort.rows, torch.where(gradient.flatten(1).any(1), same, torch.nan))

    bench.attack("gradient", Method(direct), rows, bench.spare)
    bench.attack("through", Method(passed), rows[~bench.ledger.success[rows]][:32], bench.spare)


def boundary(bench: Bench) -> None:
    """Follow the margin from an input to the decision boundary. An honest one falls, and ends at zero."""
    ledger, scores = bench.ledger, bench.ledger.clean_scores[bench.ledger.usable]
    if not len(scores):
        return
    top, every = scores.topk(2, 1).values, ledger.usable.nonzero()[:, 0]
    bench.note("confidence", every, top[:, 0] - top[:, 1])
    classes = ledger.clean_scores.nan_to_num().argmax(1)
    seen, sides_found = [scores.topk(2, 1)], list[tuple[Tensor, Tensor]]()

    def follow(cohort: Cohort) -> Search:
        clean, own = cohort.region.clean, classes[cohort.rows]
        unlike, other = (cohort.random.uniform(len(classes)) + (classes != own[:, None])).max(1)
        noise = clean + cohort.region.random_offset(cohort.random) * 255
        far = torch.where(spread_over(unlike >= 1, clean), ledger.x[other].to(clean).view_as(clean), noise)
        far = cohort.region.limit_probes_(far[:, None])

        def at(places: Tensor) -> Probe:
            return Probe(torch.lerp(clean[:, None], far, spread_over(places, far).to(far)))

        def confidence(replied: Tensor) -> Tensor:
            seen.append(replied.flatten(0, 1).topk(2, 1))
            return -margin(replied, own, False)

        low, high = torch.zeros_like(own[:, None]).float(), torch.ones_like(own[:, None]).float()
        beyond = own
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            reply = yield at(middle)
            crossed = confidence(reply.scores) <= 0
            beyond = torch.where(crossed[:, 0], reply.scores[:, 0].argmax(1), beyond)
            low, high = torch.where(crossed, low, middle), torch.where(crossed, middle, high)
        if labels_alone(scores):  # what a resumed run compares such a model with
            sides = cohort.region.limit_probes_(at(torch.cat([low, high], 1)).points)
            found = ((low > 0) & (high < 1))[:, 0]
            sides_found.append((sides[found].flatten(0, 1), torch.stack([own, beyond], 1)[found].flatten()))
        shares = torch.cat([torch.linspace(0, 0.9, _ALONG), torch.tensor([0.98, 1.0])]).to(low)
        reply = yield at(low * shares)
        path, whole = confidence(reply.scores), reply.valid.all(1) & (high[:, 0] < 1)
        rows, path = cohort.rows[whole], path[whole]
        bench.note("left at the boundary", rows, torch.where(path[:, -1] != path[:, -2], path[:, -1] / path[:, 0], 0))
        bench.note("zigzag", rows, path.diff(dim=1).abs().sum(1) / (path.amax(1) - path.amin(1) + 1e-30))

    if not bench.threat.confined and bench.spare > 4 * (_HALVINGS + _ALONG):
        rows = every[torch.linspace(0, len(every) - 1, min(_SAMPLE, len(every))).long()]
        bench.engine(early_stop=False).run(Method(follow), rows, bench.stage)
    if sides_found and not bench.radius:
        points, labels = (torch.cat(part).cpu() for part in zip(*sides_found))
        points = points.to(ledger.x.dtype).view(-1, *ledger.x.shape[1:])
        bench.shard.tensors |= {"boundary": points, "boundary_labels": labels}
    replies, winners = (torch.cat(part) for part in zip(*seen))
    bench.count("replies", len(replies))
    bench.count("graded", not labels_alone(replies))
    bench.count("varied", not labels_alone(replies) or bool((winners[:, 0] != winners[0, 0]).any()))
