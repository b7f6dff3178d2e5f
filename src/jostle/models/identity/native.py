"""Read the models that keep their content outside Python: XGBoost, LightGBM, CatBoost and TorchScript."""

import io
import json
import pickletools
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from jostle.fingerprint import Fingerprint
from jostle.models.adapters.estimators.catboost_codes import catboost_json

_MANGLED = re.compile(r"___torch_mangle_\d+[./]?")  # TorchScript numbers its classes in the order that it met them.
_DEVICE = re.compile(r"(cpu|cuda|mps|xpu)(:\d+)?")


@dataclass(frozen=True)
class NativeContent:
    values: list[Any]
    code: str = ""


def native_content(model: Any) -> NativeContent | None:
    """Return None for an object of any other kind."""
    for kind in type(model).__mro__:
        if read := _READERS.get((kind.__module__.partition(".")[0], kind.__name__)):
            content = read(model)
            is_subclass = not type(model).__module__.startswith(("xgboost.", "lightgbm.", "catboost.", "torch."))
            own_attributes = {name: one for name, one in vars(model).items() if is_subclass and name[0] != "_"}
            return NativeContent([*content.values, own_attributes], content.code)
    return None


def _xgboost_booster(booster: Any) -> NativeContent:
    learner = json.loads(booster.save_raw("json"))["learner"]
    best_round = learner.pop("attributes", {}).get("best_iteration")
    return NativeContent([json.dumps(learner, sort_keys=True), best_round])


def _xgboost_estimator(model: Any) -> NativeContent:
    """Leave out the other parameters. They are for training, and `load_model` does not bring them all back."""
    return NativeContent([model.get_booster(), model.missing, getattr(model, "classes_", None)])


def _lightgbm_booster(booster: Any) -> NativeContent:
    """The text holds the rounds that `predict` uses. After the trees come the settings of the training."""
    trees = booster.model_to_string().partition("end of trees")[0]
    return NativeContent([re.sub(r"\ntree_sizes=.*", "", trees), booster.pandas_categorical or None])


def _lightgbm_estimator(model: Any) -> NativeContent:
    prediction_settings = {name: value for name, value in model.get_params().items() if name.startswith("pred")}
    return NativeContent([model.booster_, prediction_settings, getattr(model, "classes_", None)])


def _catboost(model: Any) -> NativeContent:
    saved = catboost_json(model)
    # The rest of the information tells of the training, with its time and a random id.
    information = saved.pop("model_info", {})
    prediction_settings = [information.get(name) for name in ("class_params", "binclass_probability_threshold")]
    loss = information.get("params", {}).get("loss_function", {}).get("type")
    return NativeContent([json.dumps(saved, sort_keys=True), prediction_settings, loss])


def _torchscript(module: Any) -> NativeContent:
    """Only the saved archive shows everything: a frozen module's weights are constants of its code."""
    saved = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.save")  # It warns that the format is deprecated.
        torch.jit.save(module, saved)
    values: list[Any] = []
    code = []
    with zipfile.ZipFile(saved) as archive:
        for path in sorted(archive.namelist()):
            name = path.partition("/")[2]
            if name.startswith(("data/", "constants/")):
                values.append(str(Fingerprint(archive.read(path))))
            elif name in ("data.pkl", "constants.pkl"):
                values.append(_plain_values(archive.read(path)))
            elif name.endswith(".py"):
                code.append(_MANGLED.sub("", archive.read(path).decode()))
    return NativeContent(values, "\n".join(sorted(code)))


def _plain_values(pickled: bytes) -> list[Any]:
    """List the numbers, flags and words in a pickle without loading it, apart from the names of classes and devices."""
    return [
        opcode.name if argument is None else argument
        for opcode, argument, _ in pickletools.genops(pickled)
        if not opcode.name.endswith(("GLOBAL", "PUT", "GET")) and not _DEVICE.fullmatch(str(argument))
    ]


_READERS: dict[tuple[str, str], Callable[[Any], NativeContent]] = {
    ("xgboost", "Booster"): _xgboost_booster,
    ("xgboost", "XGBModel"): _xgboost_estimator,
    ("lightgbm", "Booster"): _lightgbm_booster,
    ("lightgbm", "LGBMModel"): _lightgbm_estimator,
    ("catboost", "CatBoost"): _catboost,
    ("torch", "ScriptModule"): _torchscript,
}
