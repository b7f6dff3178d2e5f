"""Save and load adversarial inputs, in the file format that torchattacks uses."""

import math
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from jostle.arrays import as_inputs, as_labels, spread_over
from jostle.errors import InputError, one_of
from jostle.models.torch_settings import own_settings
from jostle.threats.from_keywords import per_channel

FORMAT_VERSION = 1  # The files of torchattacks have no such key, and it ignores ours.


def to_type(inputs: Tensor, type: str) -> Tensor:
    """Turn floats in [0, 1] into the nearest uint8 ("int"), or back ("float")."""
    if one_of("type", type, ("int", "float")) == "int":
        return (inputs.double() * 255).round().clamp(0, 255).byte() if inputs.is_floating_point() else inputs
    return inputs.float() / 255 if inputs.dtype == torch.uint8 else inputs


def _to_bytes_near(adversarial: Tensor, clean: Tensor) -> Tensor:
    """Return the nearest levels that are no further from `clean` than `adversarial` went."""
    found, clean = adversarial.double() * 255, clean.double() * 255
    reach = spread_over((found - clean).flatten(1).abs().amax(1), found).clamp(min=0.5) + 1e-3
    return found.round().clamp((clean - reach).ceil(), (clean + reach).floor()).clamp(0, 255).byte()


def save(
    attack: Any, loader: Any, path: Any, verbose: bool, predictions: bool, clean_inputs: bool, save_type: str
) -> tuple[float, float, float]:
    save_type = one_of("save_type", save_type, ("float", "int"))
    if path is not None and not Path(path).parent.is_dir():
        raise InputError(f"The folder of save_path, {Path(path).parent}, does not exist. Create it first.")
    standardised = attack.normalization_used is not None
    parts: dict[str, list[Tensor]] = defaultdict(list)
    total = as_labelled = 0
    distances, seconds = 0.0, 0.0
    for number, (inputs, labels) in enumerate(loader, 1):
        start, inputs = time.perf_counter(), as_inputs(inputs)
        attack._levels = 256 if save_type == "int" else None
        try:
            found = attack(inputs, labels).detach()
        finally:
            del attack._levels
        inputs = inputs.to(found.device)
        stored, clean = (attack.inverse_normalize(t).clamp(0, 1) if standardised else t for t in (found, inputs))
        if save_type == "int" and stored.is_floating_point():
            stored, clean = _to_bytes_near(stored, clean), to_type(clean, "int")
            found = to_type(stored, "float").to(found.dtype)  # The figures are for what the file holds.
            found = attack.normalize(found) if standardised else found

        labels = as_labels("labels", labels, len(inputs))
        predicted = attack._scores(inputs, labels, found).argmax(1).cpu()
        agrees = predicted == labels
        total, as_labelled = total + len(agrees), as_labelled + int(agrees.sum())
        distances += float((found.double() - inputs.double()).flatten(1).norm(dim=1).cpu()[~agrees].sum())
        seconds = time.perf_counter() - start
        figures = 100 * as_labelled / total, distances / (total - as_labelled) if total > as_labelled else math.nan
        if verbose:
            print(_progress_line(attack, number / len(loader), *figures, seconds), end="\r")
        if path is not None:
            batch = {"adv_inputs": stored, "labels": labels, "preds": predicted, "clean_inputs": clean}
            for name in _names(predictions, clean_inputs):
                parts[name].append(batch[name].cpu())
            _write(Path(path), {name: torch.cat(tensors) for name, tensors in parts.items()}, save_type)
    if not total:
        raise InputError("data_loader gave no inputs, so there is nothing to attack or save.")
    if verbose:
        print()
    return *figures, seconds


def _names(predictions: bool, clean_inputs: bool) -> list[str]:
    wanted = {"adv_inputs": True, "labels": True, "preds": predictions, "clean_inputs": clean_inputs}
    return [name for name in wanted if wanted[name]]


def _progress_line(attack: Any, done: float, percent: float, l2: float, seconds: float) -> str:
    meaning = "Target reached" if attack.attack_mode == "targeted(label)" else "Robust accuracy"
    units = " (standardised units)" if attack.normalization_used is not None else ""
    distance = "none fooled" if math.isnan(l2) else f"{l2:.5f}{units}"
    return f"Progress: {done:.0%} | {meaning}: {percent:.2f}% | L2: {distance} | {seconds:.3f} s for the last batch"


def _write(path: Path, tensors: dict[str, Tensor], save_type: str) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        torch.save({**tensors, "save_type": save_type, "format_version": FORMAT_VERSION}, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@own_settings()
def load(
    path: Any, batch_size: int, shuffle: bool, normalize: dict[str, Any] | None, predictions: bool, clean_inputs: bool
) -> DataLoader[Any]:
    saved = torch.load(path, weights_only=True)
    if saved.get("format_version", 1) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer jostle. Upgrade jostle to read it.")
    names = _names(predictions, clean_inputs)
    for name in names:
        if name not in saved:
            raise KeyError(f"{path} has no {name!r}. Save it with save_predictions=True or save_clean_inputs=True.")
        if name.endswith("inputs"):
            images = to_type(saved[name], "float") if saved["save_type"] == "int" else saved[name]
            if normalize is not None:
                mean, std = (per_channel(key, normalize[key], images.shape).to(images.dtype) for key in ("mean", "std"))
                images = (images - mean) / std
            saved[name] = images
    print(f"Each batch holds, in order: {', '.join(names)}.")
    return DataLoader(TensorDataset(*(saved[name] for name in names)), batch_size=batch_size, shuffle=shuffle)
