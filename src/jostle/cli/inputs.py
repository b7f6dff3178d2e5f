"""The model and the data, from the arguments that name them."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import jostle
from jostle.data.delimited import read_text
from jostle.domains.tables.features import MOST_BYTES
from jostle.errors import InputError
from jostle.models.adapters.served.address import is_address
from jostle.models.loading import output_name_left

_FOR_EVALUATE = ("mean", "std", "label", "limit", "preprocess", "resize", "crop", "interpolation", "channel_order")


def model_from(options: Namespace) -> Any:
    """A served model is opened here, with its limits. Any other goes by its name."""
    limits = {name: value for name in ("rate", "in_flight", "timeout") if (value := getattr(options, name)) is not None}
    if is_address(options.model):
        return jostle.Endpoint(options.model, options.output_name, **limits)
    if limits:
        flag = "--" + next(iter(limits)).replace("_", "-")
        raise InputError(f"{flag} limits the requests to a served model, and this model is not a URL or a .toml file.")
    return options.model


def input_keywords(options: Namespace, model: Any) -> dict[str, Any]:
    """For `jostle.evaluate`."""
    return {
        **{name: getattr(options, name) for name in _FOR_EVALUATE},
        **verify_keywords(options, model),
        "extra_inputs": _merged(options.extra_inputs),
        "class_names": _class_names(options.classes),
        "name": _short_name(options.model, options.weights),
    }


def verify_keywords(options: Namespace, model: Any) -> dict[str, Any]:
    return {
        **{name: getattr(options, name) for name in ("batch_size", "weights", "device")},
        "model_args": _merged(options.model_args),
        "output_name": output_name_left(options.model, model, options.output_name),
    }


def _merged(repeats: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    return None if repeats is None else {name: value for given in repeats for name, value in given.items()}


def _short_name(model: str, weights: str | None) -> str | None:
    """Without the folders, which mean nothing to a reader elsewhere. Hub models and servers name themselves."""
    if weights is not None:
        return f"{Path(model).name} with {Path(weights).name}"
    return None if is_address(model) or model.startswith(("timm:", "torchvision:", "hf:")) else Path(model).name


def _class_names(given: str | None) -> list[str] | None:
    if given is None:
        return None
    names = given.split(",") if "," in given else read_text(Path(given), MOST_BYTES).splitlines()
    return [name.strip() for name in names if name.strip()]
