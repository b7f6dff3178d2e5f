"""Two published patch attacks, each written from its recipe. Both stop at an input's first success."""

import math

import torch
import torch.nn.functional as F

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # Patch-RS halves its share after these of 10,000 steps.
NEIGHBOURS = torch.tensor([[-2, 0], [2, 0], [0, -2], [0, 2]])


def pasted(x, content, place):
    steps = torch.arange(content.shape[-1])
    pixels = (place[:, :1] + steps)[:, :, None] * x.shape[-1] + (place[:, 1:] + steps)[:, None]
    pixels = pixels.flatten(1)[:, None].expand(-1, x.shape[1], -1)
    return x.flatten(2).scatter(2, pixels, content.flatten(2)).view_as(x)


def margin(scores, y):
    return scores.scatter(1, y[:, None], -math.inf).amax(1) - scores.gather(1, y[:, None])[:, 0]


def location_optimised_pgd(model, x, y, side, steps=100, restarts=30):
    """Rao, Stutz and Schiele 2020. Return which inputs fell, and the passes, forward or backward, that each took.

    Each signed step of 0.05 on cross-entropy is followed by a trial of a move of two pixels in each direction.
    """
    torch.manual_seed(0)
    broken, passes, last = torch.zeros_like(y).bool(), torch.zeros_like(y), x.shape[-1] - side
    for _ in range(restarts):
        rows = (~broken).nonzero()[:, 0]
        content, place = torch.rand(len(rows), x.shape[1], side, side), torch.randint(last + 1, (len(rows), 2))
        for _ in range(steps):
            if not len(rows):
                break
            scores = model(pasted(x[rows], content.requires_grad_(), place))
            loss = F.cross_entropy(scores, y[rows], reduction="none")
            content = (content + 0.05 * torch.autograd.grad(loss.sum(), content)[0].sign()).clamp(0, 1).detach()
            passes[rows] += 2
            broken[rows] = margin(scores, y[rows]) > 0
            highest, origin = loss.detach(), place
            for move in NEIGHBOURS:
                moved = (origin + move).clamp(0, last)
                with torch.no_grad():
                    scores = model(pasted(x[rows], content, moved))
                loss = F.cross_entropy(scores, y[rows], reduction="none")
                passes[rows] += ~broken[rows]
                broken[rows] |= margin(scores, y[rows]) > 0
                place, highest = torch.where((loss > highest)[:, None], moved, place), highest.maximum(loss)
            going = ~broken[rows]
            rows, content, place = rows[going], content[going], place[going]
    return broken, passes


def painted(content, size, one_channel=False):
    """Paint a random square of each patch in a corner colour, which differs from that of its first pixel."""
    count, channels, side = content.shape[:3]
    corner = torch.randint(side - size + 1, (count, 2))
    old = content[torch.arange(count), :, corner[:, 0], corner[:, 1]]
    if one_channel:
        flipped = F.one_hot(torch.randint(channels, (count,)), channels)
    else:
        flipped = torch.randint(1, 2**channels, (count, 1)) >> torch.arange(channels) & 1
    return pasted(content, (old - flipped).abs()[:, :, None, None].expand(-1, -1, size, size), corner)


@torch.no_grad()
def patch_rs(model, x, y, side, budget=10_000):
    """Croce et al. 2022. Return which inputs fell, and the queries that each took."""
    torch.manual_seed(0)
    rows, queries, last = torch.arange(len(x)), torch.zeros_like(y), x.shape[-1] - side
    content, place = torch.zeros(len(x), x.shape[1], side, side), torch.randint(last + 1, (len(x), 2))
    for _ in range(1000):
        content = painted(content, int(torch.randint(1, max(2, math.ceil(side**0.5)), ())))
    best, single_channels_from = torch.full((len(x),), -math.inf), math.inf
    for step in range(budget):
        share = 0.4 / 2 ** sum(step * 10_000 / budget > halving for halving in HALVINGS)
        size = max(1, round(side * math.sqrt(share)))
        if size == 1:
            single_channels_from = min(single_channels_from, (step + budget) / 2)
        trial, moved = content[rows], place[rows]
        if step % 4 == 3:
            farthest = max(1, int(0.75 * x.shape[-1] * (1 - step / budget)))
            moved = (moved + torch.randint(-farthest, farthest + 1, moved.shape)).clamp(0, last)
        elif step:
            trial = painted(trial, size, step > single_channels_from)
        margins = margin(model(pasted(x[rows], trial, moved)), y[rows])
        queries[rows] += 1
        better = margins > best[rows]
        content[rows[better]], place[rows[better]], best[rows[better]] = trial[better], moved[better], margins[better]
        if not len(rows := rows[best[rows] <= 0]):
            break
    return best > 0, queries
