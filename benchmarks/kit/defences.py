"""Defences that can be put around any picture model. Each is a function of the model and a batch."""

import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn


class Defended(nn.Module):
    def __init__(self, model, defence):
        super().__init__()
        self.model = model
        self.defence = defence
        self.eval()

    def forward(self, x):
        return self.defence(self.model, x)


def _total(x):
    return x.flatten(1).sum(1)[:, None]


def saturated(model, x):
    """Return probabilities so near to 0 and 1 that their gradient vanishes, as distillation does."""
    return torch.softmax(50 * model(x), dim=1)


def detached(model, x):
    """Keep the scores, and give them a gradient of zero."""
    return model(x.detach()) + 0 * _total(x)


def shattered(model, x):
    """Keep the scores, and drown their gradient in that of a fast wave."""
    scores = model(x)
    wave = _total((1e4 * x).sin()) * torch.cos(torch.arange(scores.shape[1]))
    return scores + (wave - wave.detach())


def reshaped(model, x):
    """Between whole numbers, show the winner's lead as growing when it shrinks. This misleads a search by scores."""
    scores = model(x)
    best = scores.topk(2, dim=1)
    lead = best.values[:, :1] - best.values[:, 1:]
    mirrored = lead.floor() + 1.01 - lead.frac()
    return scores.scatter_add(1, best.indices[:, :1], mirrored - lead)


def labels_only(model, x):
    """Return 1 for the answer and 0 for the other classes, with a gradient of zero."""
    scores = model(x)
    return F.one_hot(scores.argmax(1), scores.shape[1]).to(scores.dtype) + 0 * scores


def quantised(model, x):
    """Round each value to one of 32 levels."""
    return model(torch.round(31 * x) / 31)


def through_jpeg(x):
    """Compress RGB pictures at quality 75, and read them back. No gradient passes."""
    levels = torch.round(255 * x.detach().clamp(0, 1)).to(torch.uint8)
    decoded = []
    for picture in levels.movedim(1, 3).numpy():
        with io.BytesIO() as file:
            Image.fromarray(picture).save(file, format="JPEG", quality=75)
            decoded.append(np.asarray(Image.open(file)))
    return torch.tensor(np.stack(decoded)).movedim(3, 1) / 255


def jpeg(model, x):
    return model(through_jpeg(x))


def noisy(model, x):
    """Add new Gaussian noise at each call."""
    return model(x + 0.02 * torch.randn_like(x))


# These change no answer, so the true robust accuracy is exactly that of the model inside.
SAME_DECISIONS = {defence.__name__: defence for defence in (saturated, detached, shattered, reshaped, labels_only)}
NEW_DECISIONS = {defence.__name__: defence for defence in (quantised, jpeg, noisy)}
