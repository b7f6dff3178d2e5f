"""Find a model from the name that a user gives it."""

import copy
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jostle.errors import InputError
from jostle.models.adapters import hub
from jostle.models.adapters.estimators.boosters import Booster, load_lightgbm, load_xgboost
from jostle.models.adapters.estimators.estimator import Estimator, is_estimator, load_estimator
from jostle.models.adapters.onnx.model import Onnx
from jostle.models.adapters.served.address import is_address
from jostle.models.adapters.served.endpoint import Endpoint
from jostle.models.adapters.torch_files import Exported, Scripted
from jostle.models.card import card_of
from jostle.models.checkpoints.files import is_index_of_shards, read_checkpoint
from jostle.models.checkpoints.weights import Weights
from jostle.models.file_kinds import FORMS, FileKind, kind_of_file
from jostle.models.options import LoadOptions
from jostle.models.oracle import device_of
from jostle.models.torch_settings import callers_settings

FILE_MODULES: set[str] = set()  # These modules were made from users' files.
_HUBS = {"timm": hub.from_timm, "torchvision": hub.from_torchvision}


@dataclass(frozen=True)
class Loaded:
    model: Any
    device: str | None = None  # Its inputs go here, if the user named a device.
    note: str = ""  # The report shows this.


def load_model(given: Any, options: LoadOptions, output_name: str | None, extra_names: tuple[str, ...] = ()) -> Loaded:
    """Make a callable model from a name, a class, an estimator or a callable. `given` is not changed."""
    if options.model_args is not None and not isinstance(options.model_args, Mapping):
        raise InputError(f"model_args is {options.model_args!r:.80}. Pass a dict of keyword arguments.")
    if isinstance(given, str | Path):
        loaded = _by_name(str(given), options, output_name, extra_names)
    else:
        loaded = _built(given, getattr(given, "__name__", "the model"), options) if options.builds else Loaded(given)
    model = loaded.model
    if isinstance(model, Mapping) and any(isinstance(value, Tensor) for value in model.values()):
        raise InputError("The model is a state dict: weights with no network. Pass the network, and this as weights.")
    if getattr(model, "num_classes", None) == 0:
        raise InputError(
            "The model has no head (num_classes is 0), so it returns features. Pass a classifier, or call it in a "
            "function as docs/how-to/embeddings.md shows."
        )
    model = Estimator(model) if is_estimator(model) else model
    if options.device is None:
        return Loaded(model, note=loaded.note)
    if isinstance(model, Onnx):
        model = model.on(options.device)
        torch_can_follow = model.device.type == "cpu" or torch.cuda.is_available()
        return Loaded(model, str(_usable_device(model.device)) if torch_can_follow else "cpu", loaded.note)
    device = _usable_device(options.device)
    return Loaded(_on_device(model, device, may_move=model is not given), str(device), loaded.note)


def as_model(model: Any, output_name: str | None = None) -> Any:
    return load_model(model, LoadOptions(), output_name).model


def output_name_left(given: Any, model: Any, output_name: str | None) -> str | None:
    """Return the output to choose in each reply. An ONNX file or a server chose its own as it was opened."""
    if not isinstance(model, Onnx | Endpoint):
        return None if output_name is None else str(output_name)
    if output_name is not None and given is model:
        raise InputError("This model has chosen its output already. Pass output_name where it is opened.")
    return None


def knowing_classes(model: Any, names: tuple[str, ...]) -> Any:
    """Give a server the class names, with which it orders its outputs and tells a label from an echo of the token."""
    return model.with_classes(names) if names and isinstance(model, Endpoint) else model


def with_class_values(model: Any, names: tuple[str, ...]) -> Any:
    """A booster knows its classes only by position, so the user's names for them are the labels' values."""
    return Estimator(model.fitted.with_classes(names), model.card.name) if names and is_booster(model) else model


def is_booster(model: Any) -> bool:
    return isinstance(model, Estimator) and isinstance(model.fitted, Booster)


def as_models(models: Any) -> list[Any]:
    several = isinstance(models, list | tuple | nn.ModuleList)
    return [as_model(model) for model in (models if several else [] if models is None else [models])]


def _by_name(name: str, options: LoadOptions, output_name: str | None, extra_names: tuple[str, ...]) -> Loaded:
    path, (scheme, _, rest) = Path(name), name.partition(":")
    if is_address(name):
        _refuse_to_build("A served model", options)
        return Loaded(Endpoint(name, output_name))
    try:
        if scheme == "hf":
            _refuse_to_build(f"{name}, which may be a folder from save_pretrained,", options)
            return Loaded(hub.from_transformers(rest))
        if scheme in _HUBS:
            weights = None if options.weights is None else Weights.of(options.weights)
            if weights is None and options.model_args:
                raise InputError(f"With model_args, the published weights may not fit {name}. Give --weights too.")
            return Loaded(_HUBS[scheme](rest, weights, options.model_args or {}))
        if path.is_file() and path.suffix != ".py":
            return Loaded(_from_file(path, options, output_name, extra_names))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Loading {name} raised {type(error).__name__}: {error}") from error
    source, colon, attribute = name.rpartition(":")
    if not colon or not attribute.replace(".", "_").isidentifier():
        problem = "names no object in the file" if path.is_file() else "is not a file"
        raise InputError(f"The model {name!r} {problem}. Give {FORMS}.")
    found = find_in_python(source, attribute)
    return _built(found, name, options) if options.builds or _builds_alone(found) else Loaded(found)


def _from_file(path: Path, options: LoadOptions, output_name: str | None, extra_names: tuple[str, ...]) -> Any:
    kind = FileKind.SAFETENSORS if is_index_of_shards(path) else kind_of_file(path)
    if kind in (FileKind.TORCH_PICKLE, FileKind.SAFETENSORS):
        if kind is FileKind.TORCH_PICKLE:
            read_checkpoint(path)  # It refuses a whole model, for which the advice differs.
        raise InputError(
            f"{path} holds weights (a state dict) and no network. Name the network as the model, and give the file "
            f"with --weights: nets.py:ResNet --weights {path}"
        )
    _refuse_to_build(f"{path}, {kind.value},", options)
    if kind is FileKind.ONNX:
        return Onnx(path, output_name, extra_names)
    if kind in (FileKind.EXPORTED, FileKind.TORCHSCRIPT):
        return Exported(path) if kind is FileKind.EXPORTED else Scripted(path)
    load = {FileKind.ESTIMATOR: load_estimator, FileKind.XGBOOST: load_xgboost, FileKind.LIGHTGBM: load_lightgbm}
    return Estimator(load[kind](path), path.name)


def _refuse_to_build(what: str, options: LoadOptions) -> None:
    if options.builds:
        raise InputError(f"{what} has its own weights. Leave out --weights and --model-args.")


def _built(found: Any, name: str, options: LoadOptions) -> Loaded:
    """`found` is a module, or a class or function that builds the model."""
    weights = None if options.weights is None else Weights.of(options.weights)
    arguments, saved = dict(options.model_args or {}), {}
    if isinstance(found, nn.Module):
        if arguments:
            raise InputError(f"model_args is for a class or a function that builds a model, and {name} is built.")
        model = _copy_of(found)
    elif not callable(found) or card_of(found).arrays:
        raise InputError(f"weights and model_args are for a torch module, or what builds one, and {name} is neither.")
    else:
        saved = {} if weights is None else weights.saved_arguments(found, arguments)
        model = _called(found, name, saved | arguments)
    if weights is not None:
        if not isinstance(model, nn.Module):
            raise InputError(f"weights go into a torch module, and {name} returns a {type(model).__name__}.")
        weights.load_into(model)
    return Loaded(model, note=f"The model was built with the checkpoint's own {', '.join(saved)}." if saved else "")


def _called(builder: Any, name: str, arguments: dict[str, Any]) -> Any:
    try:
        # Layers draw their first weights from the caller's generator.
        with callers_settings(), torch.random.fork_rng([]):
            return builder(**arguments)
    except Exception as error:
        advice = ". Give its arguments with --model-args NAME=VALUE." if "argument" in str(error) else ""
        raise InputError(f"Building {name} raised {type(error).__name__}: {error}{advice}") from error


def _on_device(model: Any, device: torch.device, may_move: bool) -> Any:
    """Move a module to the device. A function stays as it is, and only gets its inputs there."""
    if card_of(model).arrays:
        raise InputError("device is for a torch module, an ONNX file or a function of tensors. Leave it out.")
    if not isinstance(model, nn.Module) or device_of(model) in (None, device):
        return model
    return (model if may_move else _copy_of(model)).to(device)


def _copy_of(module: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError) as error:
        raise InputError(
            "jostle leaves your module as it is, and could not make a copy. Load its weights and move it yourself."
        ) from error


def find_in_python(source: str, attribute: str) -> Any:
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"There is no file {source}. Give {FORMS}.")
    try:
        module = _import(source)
    except Exception as error:
        raise InputError(f"Importing {source} raised {type(error).__name__}: {error}") from error
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        raise InputError(f"{source} has no {attribute!r}. It has: {', '.join(names) or 'nothing to call'}.") from None


def _builds_alone(found: Any) -> bool:
    """Return whether it is a class, or a function of no arguments, and so not a function of a batch."""
    parameters = inspect.signature(found).parameters.values() if inspect.isfunction(found) else None
    return inspect.isclass(found) or (parameters is not None and all(p.default is not p.empty for p in parameters))


def _import(source: str) -> Any:
    folder = str(Path(source).resolve().parent if source.endswith(".py") else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)  # The file can then import its neighbours, as under `python file.py`.
    if not source.endswith(".py"):
        return importlib.import_module(source)
    spec = importlib.util.spec_from_file_location(f"_jostle_model_{Path(source).stem}", source)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    FILE_MODULES.add(spec.name)
    return module


def _usable_device(given: Any) -> torch.device:
    """Check the device, and return it with its index, as tensors report it."""
    if str(given).partition(":")[0] == "mps":
        raise InputError("The device mps cannot be used: jostle needs float64, which MPS lacks. Use cpu or cuda.")
    try:
        return torch.empty(0, device=given).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The device {given} cannot be used: {reason}") from error
