"""timm and transformers image classifiers, with their own preprocessing and class names."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.extras import require
from jostle.models.card import Card

_NOTE = "eps is in pixel units, on a scale of 0 to 1, after the model's own resize and crop and before it normalises."


class PixelModel(nn.Module):
    """Takes pixels in [0, 1]. It goes to the GPU if there is one."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, mean: Any, std: Any, card: Card) -> None:
        super().__init__()
        self.net, self.card = net, card
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1))
        self.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")

    def forward(self, pixels: Tensor) -> Any:
        return self.net((pixels - self.mean) / self.std)


def from_timm(name: str) -> PixelModel:
    timm = require("timm", "timm")
    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
    net = timm.create_model(source, pretrained=True)
    config = timm.data.resolve_model_data_config(net)
    steps = timm.data.create_transform(**config).transforms
    resize = require("torchvision.transforms", "timm").Compose(
        steps[: next(n for n, step in enumerate(steps) if "Tensor" in type(step).__name__)]
    )
    own, subset = net.pretrained_cfg.get("label_names") or (), timm.data.infer_imagenet_subset(net)
    names, synsets = _imagenet(subset) if subset and not own else (own, ())
    card = Card(f"timm:{name}", names=tuple(names), synsets=synsets, resize=resize, note=_NOTE)
    return PixelModel(net, config["mean"], config["std"], card)


def from_transformers(name: str) -> PixelModel:
    transformers = require("transformers", "transformers")
    transformers.logging.disable_progress_bar()
    net, loading = transformers.AutoModelForImageClassification.from_pretrained(
        name, use_safetensors=True, output_loading_info=True
    )
    if missing := [key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")]:
        raise InputError(f"{name} has no weights for {missing[0]}, which would be random. Name a trained classifier.")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    # Whatever the processor does to a value is a straight line, which two flat images reveal.
    black, white = (
        processor(Image.new("RGB", (256, 256), (level,) * 3), return_tensors="pt")["pixel_values"][0].flatten(1)[:, 0]
        for level in (0, 255)
    )
    std = 1 / (white - black)
    names = tuple(net.config.id2label[index] for index in range(net.config.num_labels))
    synsets = _imagenet("imagenet-1k")[1] if len(names) == 1000 and names[0].startswith("tench") else ()
    resize = partial(_processed, processor, -black * std, std)
    card = Card(f"hf:{name}", names=names, synsets=synsets, resize=resize, note=_NOTE)
    return PixelModel(net.float(), (-black * std).tolist(), std.tolist(), card)


def _processed(processor: Any, mean: Tensor, std: Tensor, image: Image.Image) -> Image.Image:
    values = processor(image, return_tensors="pt")["pixel_values"][0].permute(1, 2, 0)
    return Image.fromarray(((values * std + mean) * 255).round().clamp(0, 255).numpy().astype(np.uint8))


def _imagenet(subset: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    info = require("timm", "timm").data.ImageNetInfo(subset)
    synsets = tuple(info.label_names())
    return tuple(info.label_name_to_description(synset) for synset in synsets), synsets
