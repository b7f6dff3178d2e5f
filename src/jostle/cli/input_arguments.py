"""The arguments that say what the model and the data are."""

import argparse
import ast
import re
from typing import Any

from jostle.cli.values import numbers

MODEL = (
    "file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, a URL, a service's .toml file, or a "
    "saved model: ONNX, torch.export, TorchScript, XGBoost, LightGBM, skops or joblib"
)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def add_model_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the model").add_argument
    add(
        "--batch-size", type=int, metavar="N", help="the most rows in one call (default: chosen, and halved if need be)"
    )
    add("--weights", metavar="FILE", help="a .pth, .pt, .ckpt or .safetensors file; FILE:PART takes a part of it")
    add("--model-args", action="append", type=_keywords, metavar="NAME=VALUE,...", help="for the model's constructor")
    add("--device", help="where a module or an ONNX file runs, or a function gets its tensors, such as cuda")
    add("--output-name", metavar="NAME", help="which of several outputs holds the scores: a name, key or position")
    add("--rate", type=float, metavar="N", help="the most requests a second to a served model")
    add("--in-flight", type=int, metavar="N", help="the most requests at once (default: 4)")
    add("--timeout", type=float, metavar="SECONDS", help="for one request (default: 60)")


def add_data_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the data").add_argument
    add("--label", metavar="COLUMN", help="the column of a CSV or Parquet file that holds the labels")
    add("--labels", metavar="NPY", help="a file of labels, for data that has none")
    add("--classes", metavar="NAMES", help="class names in the model's order: a,b,c, or a file with one on each line")
    add("--limit", type=int, metavar="N", help="take a sample of N inputs, by --seed, with each class in its share")
    add(
        "--extra-inputs",
        action="append",
        type=_named_files,
        metavar="NAME[=FILE],...",
        help="further arguments of the model that are not attacked: arrays in the data's file, or in their own",
    )

    add = command.add_argument_group("preprocessing").add_argument
    add("--preprocess", type=str.lower, choices=("imagenet",), help="resize to 256, crop to 224, and standardise")
    add("--resize", type=_sides, metavar="N|H,W", help="of image files: the shorter side, or the height and width")
    add("--crop", type=_sides, metavar="N|H,W", help="keep the centre")
    add("--interpolation", type=str.lower, choices=("bilinear", "bicubic", "nearest", "lanczos"))
    add("--channel-order", type=str.lower, choices=("rgb", "bgr"), help="the one that the model takes")
    add("--mean", type=numbers, help="such as 0.485,0.456,0.406: applied to 8-bit data, already in float data")
    add("--std", type=numbers)


def _sides(text: str) -> list[int]:
    if not (found := re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*)?", text)):  # 640x480 would have the width first
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 224, or a height and width such as 480,640")
    return [int(side) for side in found.groups() if side]


def _named_files(text: str) -> dict[str, str | None]:
    pairs = (part.partition("=") for part in text.split(",") if part.strip())
    return {name.strip(): file.strip() or None for name, _, file in pairs}


def _keywords(text: str) -> dict[str, Any]:
    """A comma separates two only where a name and an equals sign follow it, so that lists need no quoting."""
    pairs = [part.partition("=") for part in re.split(r"[,\s]\s*(?=[A-Za-z_]\w*\s*=)", text.strip(" ,"))]
    if not all(name.strip().isidentifier() and value.strip() for name, _, value in pairs):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form num_classes=10,layers=[2,2]")
    return {name.strip(): _value(value.strip()) for name, _, value in pairs}


def _value(text: str) -> Any:
    """A Python literal, or else the text itself."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text.startswith(("[", "(", "{")):
            raise argparse.ArgumentTypeError(f"{text!r} is not a Python literal such as [2, 'relu']") from None
        return _WORDS.get(text.lower(), text)
