"""Read a file of weights without running any code that it brings."""

import json
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.torch_version import TorchVersion

from jostle.errors import InputError
from jostle.models.checkpoints.foreign_objects import Unread, stand_ins
from jostle.models.file_kinds import FileKind, kind_of_file

_FIRST_SAFE_TORCH = "2.6"  # Before it, weights_only could be made to run code (CVE-2025-32434).
_SAVE_THE_WEIGHTS = (
    "If you trust it, load it in Python and save the weights alone: torch.save(model.state_dict(), FILE)."
)


def read_checkpoint(path: Path) -> Mapping[Any, Any]:
    """A file that holds a list is returned as a dict by position."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. Give the weights as a .pth, .pt, .ckpt or .safetensors file, or as the "
            ".index.json of their shards."
        )
    return _read_shards(path) if is_index_of_shards(path) else _read_file(path)


def is_index_of_shards(path: Path) -> bool:
    return path.name.lower().endswith(".index.json")


def _read_shards(index: Path) -> Mapping[str, Any]:
    file_by_key = _weight_map(index)
    state = {}
    for name in dict.fromkeys(file_by_key.values()):
        path = index.parent / name
        if Path(name).name != name or not path.is_file():
            raise InputError(f"{index} lists the shard {name}, which is not beside it. Put all its shards there.")
        shard = _read_file(path)
        keys = [key for key, file in file_by_key.items() if file == name]
        if lacking := [key for key in keys if key not in shard]:
            raise InputError(f"{path} lacks {lacking[0]}, which {index.name} says it holds. Copy the shards again.")
        state.update({key: shard[key] for key in keys})
    return state


def _weight_map(index: Path) -> dict[str, str]:
    try:
        return {key: str(file) for key, file in json.loads(index.read_bytes())["weight_map"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{index} has no weight_map, so it is no index of shards. Copy or save it again.") from None


def _read_file(path: Path) -> Mapping[Any, Any]:
    kind = kind_of_file(path)
    if kind is FileKind.SAFETENSORS:
        try:
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is a damaged safetensors file ({error}). Copy or save it again.") from error
    if kind is not FileKind.TORCH_PICKLE:
        raise InputError(f"{path} is {kind.value}, and not a state dict. Give it as the model, without --weights.")
    content = _unpickled(path)
    if isinstance(content, Unread):
        raise InputError(f"{path} is a whole pickled model, which would run code as it loads. {_SAVE_THE_WEIGHTS}")
    if isinstance(content, list | tuple):
        return dict(enumerate(content))
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, and not a state dict. {_SAVE_THE_WEIGHTS}")
    return content


def _unpickled(path: Path) -> Any:
    if TorchVersion(torch.__version__) < _FIRST_SAFE_TORCH:
        raise InputError(f"torch {torch.__version__} cannot read {path} safely. Upgrade it, or use safetensors.")
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(stand_ins(path)):
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler raises many kinds.
        found = re.search(r"GLOBAL (\S+)", str(error))
        what = found[1] if found else "something other than tensors and plain values"
        raise InputError(f"{path} holds {what}, which weights_only refuses to load. {_SAVE_THE_WEIGHTS}") from error
