"""The catalogue's models and data, by name and ready to use."""

import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from .architectures import Standardise
from .catalogue import CATALOGUE, Network
from .weight_files import is_learned

# These small ReLU networks have no defence but their training, so none may be called masked.
MODELS = (
    "mnist_lenet5_clean",
    "mnist_lenet5_adv",
    "mnist_cnn_a_adv",
    "mnist_fc2",
    "mnist_fc4",
    "cifar10_resnet20",
    "cifar10_cnn_a_adv",
    "cifar10_cnn_a_adv4",
    "cifar10_cnn_a_mix",
    "cifar10_cnn_a_mix4",
    "cifar10_resnet2b",
    "cifar10_resnet4b",
)
_CLASS_STEP = 5  # The photos are of ImageNet's classes 0, 5, 10 and so on.
_allowed = [CATALOGUE]


def with_data(names):
    """Return the names, and that of each model's test set."""
    for name in names:
        if name not in CATALOGUE:
            raise LookupError(f"The catalogue has no {name}. It has: {', '.join(CATALOGUE)}.")
    return tuple(dict.fromkeys([*names, *map(data_name, names)]))


def data_name(name):
    """A model's name starts with that of its test set."""
    return name if name.endswith(("_sdp", "_verdicts")) else name.split("_")[0]


@contextlib.contextmanager
def limited_to(names):
    """Refuse every other item, so that a benchmark's list of what it needs cannot fall behind its code."""
    _allowed.append(names)
    try:
        yield
    finally:
        _allowed.pop()


def item(name):
    with_data([name])
    if name not in _allowed[-1]:
        raise LookupError(f"This section uses {name}, so add that name to its @needs.")
    return CATALOGUE[name]


def load(name):
    """Return a frozen model that takes float32 pictures in [0, 1], channels first, and returns logits."""
    found = item(name)
    model = _filled(found.build(), found.get()) if isinstance(found, Network) else _from_timm(found.repository)
    return model.eval().requires_grad_(False)


def _filled(model, arrays):
    state = model.state_dict()
    learned = zip(filter(is_learned, state), map(torch.tensor, arrays.values()), strict=True)
    model.load_state_dict(state | dict(learned))
    return model


def _from_timm(repository):
    import timm

    net = timm.create_model(repository.removeprefix("timm/"), pretrained=True)
    return nn.Sequential(Standardise(net.pretrained_cfg["mean"], net.pretrained_cfg["std"]), net)


def data(name, count=None):
    """Return the first pictures and labels of a data set, or of a model's test set."""
    name = data_name(name)
    arrays = item(name).get()
    if name == "imagenet":
        x = np.stack([_cropped(photo) for photo in list(arrays.values())[:count]])
        arrays = {"x": x, "y": _CLASS_STEP * np.arange(len(x))}
    return _as_pictures(arrays["x"][:count]), torch.tensor(arrays["y"][:count])


def _as_pictures(levels):
    return (torch.tensor(levels, dtype=torch.float32) / 255).contiguous()


def _cropped(photo):
    """Scale the shorter side to 256 pixels, and keep the 224 in the middle."""
    picture = Image.open(io.BytesIO(photo)).convert("RGB")
    size = [round(side * 256 / min(picture.size)) for side in picture.size]
    left, top = ((side - 224) // 2 for side in size)
    pixels = np.asarray(picture.resize(size, Image.BICUBIC))
    return pixels[top : top + 224, left : left + 224].transpose(2, 0, 1)


@contextlib.contextmanager
def photo_folder():
    """Lend a folder of the ImageNet photos with their labels.csv, as jostle reads one."""
    photos = item("imagenet").get()
    with tempfile.TemporaryDirectory() as folder:
        rows = [("file", "label")]
        for number, (name, photo) in enumerate(photos.items()):
            Path(folder, f"{name}.JPEG").write_bytes(photo)
            rows.append((f"{name}.JPEG", _CLASS_STEP * number))
        with Path(folder, "labels.csv").open("w", newline="") as labels:
            csv.writer(labels).writerows(rows)
        yield Path(folder)


def frame(name):
    import pandas as pd

    return pd.DataFrame(item(name).get())


def texts(name):
    """Return a list of texts, and a list of their labels."""
    arrays = item(name).get()
    return arrays["x"].tolist(), arrays["y"].tolist()


def ground_truth(model):
    """Return the inputs `x` and `y` that verifiers have judged, with the radius `eps` and the `status` of each."""
    arrays = item(f"{model}_verdicts").get()
    return arrays | {"x": _as_pictures(arrays["x"]), "y": torch.tensor(arrays["y"])}
