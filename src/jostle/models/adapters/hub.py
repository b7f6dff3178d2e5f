"""Load image classifiers from timm, torchvision and transformers, with their own preprocessing and class names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.extras import require
from jostle.models.adapters.processors import split_processor
from jostle.models.adapters.sequences import is_sequence_classifier, load_sequence_classifier
from jostle.models.card import Card, imagenet_synsets
from jostle.models.checkpoints.weights import Weights
from jostle.models.resizing import Resize

_NOTE = "Pictures are changed on a scale of 0 to 1, after the model's own resize and crop and before it normalises."


class PixelModel(nn.Module):
    """This module takes pixels in [0, 1], and normalises them for its network. It goes to the GPU if there is one."""

    mean: Tensor
    std: Tensor

    def __init__(self, net: nn.Module, mean: Any, std: Any, card: Card, channel_order: list[int] | None = None) -> None:
        super().__init__()
        self.net, self.card, self.channel_order = net, card, channel_order
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(1, -1, 1, 1))
        self.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")

    def forward(self, pixels: Tensor) -> Any:
        if self.channel_order is not None:
            pixels = pixels[:, self.channel_order]
        reply = self.net((pixels - self.mean) / self.std)
        return getattr(reply, "logits", reply)


def from_timm(name: str, weights: Weights | None, arguments: Mapping[str, Any]) -> PixelModel:
    timm = require("timm", "timm")
    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
    net = timm.create_model(source, pretrained=weights is None, **arguments)
    if weights is not None:
        weights.load_into(net)
    if not net.num_classes:
        raise InputError(
            f"timm:{name} has no classifier head, so it returns features. Name a fine-tuned model. To evaluate "
            "matching by its features, see docs/how-to/embeddings.md."
        )
    config = timm.data.resolve_model_data_config(net)
    steps = timm.data.create_transform(**config).transforms
    resize = require("torchvision.transforms", "timm").Compose(
        steps[: next(n for n, step in enumerate(steps) if "Tensor" in type(step).__name__)]
    )
    retrained = weights is not None and net.num_classes != net.pretrained_cfg.get("num_classes")
    names, synsets = ((), ()) if retrained else _timm_classes(net)
    channels = _timm_channels(net)
    card = Card(f"timm:{name}", shape=(channels, None, None), names=names, synsets=synsets, resize=resize, note=_NOTE)
    return PixelModel(net, _for_channels(config["mean"], channels), _for_channels(config["std"], channels), card)


def _timm_classes(net: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the classes' readable names, and the labels that they describe, such as synsets."""
    given = net.pretrained_cfg.get("label_names")
    if not given:
        subset = require("timm", "timm").data.infer_imagenet_subset(net)
        return _imagenet(subset) if subset else ((), ())
    if isinstance(given, Mapping):  # The keys are indices, and may have gaps.
        by_index = {int(index): label for index, label in given.items()}
        given = [by_index.get(index, index) for index in range(net.num_classes)]
    labels = tuple(map(str, given))
    descriptions = net.pretrained_cfg.get("label_descriptions")
    if not descriptions:
        return labels, ()
    names = tuple(str(descriptions.get(label, label)) for label in labels)
    # A spelling that is listed twice would count as two classes.
    return names, tuple("" if label.casefold() == name.casefold() else label for label, name in zip(labels, names))


def _timm_channels(net: Any) -> int:
    """Ask the first layer, since a config may still describe the colour model that this one was tuned from."""
    first_layer = next((part for part in net.modules() if isinstance(part, nn.Conv2d | nn.Linear)), None)
    return int(getattr(net, "in_chans", None) or getattr(first_layer, "in_channels", 3))


def _for_channels(statistic: Sequence[float], channels: int) -> Sequence[float]:
    """Average statistics that are for another number of channels, as timm's own loader does."""
    return statistic if len(statistic) == channels else [fmean(statistic)] * channels


def from_torchvision(name: str, weights: Weights | None, arguments: Mapping[str, Any]) -> PixelModel:
    """The name may end in published weights, whose preprocessing is then used: resnet50.IMAGENET1K_V1."""
    models = require("torchvision.models", "timm")
    architecture, _, version = name.lower().partition(".")
    if architecture not in models.list_models(models):
        raise InputError(f"torchvision has no image classifier {architecture!r}. Name one such as resnet50.")
    versions = models.get_model_weights(architecture).__members__
    if (published := versions.get(version.upper() or "DEFAULT")) is None:
        raise InputError(f"torchvision's {architecture} has no weights {version!r}. It has: {', '.join(versions)}.")
    if weights is None:
        net = models.get_model(architecture, weights=published, progress=False)
    else:
        net = models.get_model(architecture, **arguments)
        if hasattr(net, "transform_input") and "transform_input" not in arguments:
            raise InputError(
                f"The weights do not show whether {architecture} rescales its input. Give --model-args "
                "transform_input=True if it was tuned from torchvision's weights, or else False."
            )
        weights.load_into(net)
    steps, categories = published.transforms(), tuple(published.meta["categories"])
    resize = Resize(tuple(steps.resize_size), tuple(steps.crop_size) * 2, steps.interpolation.value)
    names = categories if arguments.get("num_classes", len(categories)) == len(categories) else ()
    synsets = imagenet_synsets() if names else ()
    title = f"torchvision:{architecture}.{published.name}"
    card = Card(title, shape=(3, None, None), names=names, synsets=synsets, resize=resize, note=_NOTE)
    return PixelModel(net, steps.mean, steps.std, card)


def from_transformers(name: str) -> nn.Module:
    transformers = require("transformers", "transformers")
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if is_sequence_classifier(config):
        return load_sequence_classifier(transformers, name)
    _require_image_classifier(transformers, config, name)
    net, loading = transformers.AutoModelForImageClassification.from_pretrained(
        name, use_safetensors=True, output_loading_info=True
    )
    if missing := [key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")]:
        raise InputError(
            f"{name} has no weights for {missing[0]}, which would be random, so it is no trained image classifier. "
            "Name one, or call this model in a function that returns class scores: file.py:name. For a model of "
            "embeddings, see docs/how-to/embeddings.md."
        )
    channels = getattr(getattr(net.config, "vision_config", net.config), "num_channels", 3)
    split = split_processor(transformers.AutoImageProcessor.from_pretrained(name), channels, f"hf:{name}")
    names = tuple(net.config.id2label[index] for index in range(net.config.num_labels))
    synsets = _imagenet("imagenet-1k")[1] if len(names) == 1000 and names[0].startswith("tench") else ()
    shape = (channels, None, None)
    card = Card(f"hf:{name}", shape=shape, names=names, synsets=synsets, resize=split.resize, note=_NOTE)
    reordered = split.channel_order if split.channel_order != sorted(split.channel_order) else None
    return PixelModel(net.float(), split.mean.tolist(), split.std.tolist(), card, channel_order=reordered)


def _require_image_classifier(transformers: Any, config: Any, name: str) -> None:
    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        kind = (config.architectures or [config.model_type])[0]
        raise InputError(
            f"hf:{name} is a {kind}, and not an image classifier or a sequence classifier. If it gives class scores, "
            "call it in a module or a function, and name that: file.py:name."
        )


def _imagenet(subset: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    info = require("timm", "timm").data.ImageNetInfo(subset)
    synsets = tuple(info.label_names())
    return tuple(info.label_name_to_description(synset) for synset in synsets), synsets
