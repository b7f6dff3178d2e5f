"""torch's Dataset and DataLoader."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from jostle.arrays import as_inputs, as_tensor
from jostle.data.source import Source, in_memory
from jostle.errors import InputError

_AT_ONCE = 64


def open_dataset(data: Any) -> Source:
    """A loader gives its choice of items and its collate function, but not its order: a shuffle would not repeat."""
    loader = data if isinstance(data, DataLoader) else None
    dataset, collate = (loader.dataset, loader.collate_fn) if loader is not None else (data, default_collate)
    with torch.random.fork_rng([]):
        if isinstance(dataset, IterableDataset) or (loader is not None and loader.batch_sampler is None):
            parts = [_split(batch) for batch in (DataLoader(dataset, _AT_ONCE) if loader is None else loader)]
            if not parts:
                raise InputError("The dataset holds no inputs.")
            return replace(in_memory(torch.cat([x for x, _ in parts])), labels=_joined([y for _, y in parts]))
        chosen = range(len(data)) if loader is None else sorted(loader.sampler)

    def piece(start: int, stop: int) -> tuple[Tensor, Any]:
        try:
            return _split(collate([dataset[position] for position in chosen[start:stop]]))
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"The dataset's items do not stack into a batch ({error}). Give it a transform that makes tensors of "
                "one shape."
            ) from error

    if len(chosen) and not torch.equal(piece(0, 4)[0].nan_to_num(), piece(0, 4)[0].nan_to_num()):
        raise InputError("The dataset gives different values for the same item. Remove its random transforms.")
    labels = _joined([piece(start, start + _AT_ONCE)[1] for start in range(0, len(chosen), _AT_ONCE)])
    return Source(len(chosen), lambda start, stop: piece(start, stop)[0], labels)


def read_key(data: Any, key: str) -> Tensor:
    """What each item holds under `key`, in the order of `open_dataset`."""
    loader = data if isinstance(data, DataLoader) else None
    dataset, collate = (loader.dataset, loader.collate_fn) if loader is not None else (data, default_collate)
    if isinstance(dataset, IterableDataset) or (loader is not None and loader.batch_sampler is None):
        raise InputError(f"This dataset may not give its items in the same order twice. Pass {key!r} with x as arrays.")
    with torch.random.fork_rng([]):
        chosen = range(len(data)) if loader is None else sorted(loader.sampler)
    parts = []
    for start in range(0, len(chosen), _AT_ONCE):
        batch = collate([dataset[position] for position in chosen[start : start + _AT_ONCE]])
        if not isinstance(batch, Mapping) or key not in batch:
            raise InputError(f"The dataset's items are not dicts with the key {key!r}. Add it, or pass its values.")
        parts.append(as_tensor(key, batch[key]))
    return torch.cat(parts)


def _split(batch: Any) -> tuple[Tensor, Any]:
    if isinstance(batch, Mapping):
        inputs = next((batch[key] for key in ("x", "pixel_values", "image", "input") if key in batch), None)
        labels = next((batch[key] for key in ("y", "label", "labels", "target") if key in batch), None)
        if inputs is None:
            raise InputError(f"The dataset's items have the keys {list(batch)}. Give (input, label) pairs.")
        return as_inputs(inputs), labels
    if isinstance(batch, list | tuple):
        return as_inputs(batch[0]), batch[1] if len(batch) > 1 else None
    return as_inputs(batch), None


def _joined(labels: list[Any]) -> Any:
    if not labels or labels[0] is None:
        return None
    return np.concatenate([part.cpu() if isinstance(part, Tensor) else part for part in labels])
