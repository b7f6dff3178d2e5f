"""Tell what kind of file a model is in. Its content decides, since .pt alone is used for four formats."""

import codecs
import re
import zipfile
from enum import Enum
from pathlib import Path

from jostle.errors import InputError

FORMS = (
    "file.py:name, package.module:name, timm:NAME, torchvision:NAME, hf:NAME, a URL, a service's .toml file, or a "
    "file of ONNX, torch.export, TorchScript, XGBoost, LightGBM, skops or joblib"
)


class FileKind(Enum):
    ONNX = "an ONNX file"
    ESTIMATOR = "a saved estimator"
    EXPORTED = "a torch.export file"
    TORCHSCRIPT = "a TorchScript file"
    TORCH_PICKLE = "a file from torch.save"
    SAFETENSORS = "a safetensors file"
    XGBOOST = "an XGBoost model"
    LIGHTGBM = "a LightGBM model"


_HEAD = 256  # This many bytes are read.
_OLD_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")  # Old files of torch.save start with this.
# Most versions wrote no mark at the start. After 136 bytes of settings come two names, each behind its 8-byte length.
_OLD_XGBOOST = re.compile(rb"^binf|^bs64|^CONFIG-offset:|\0{7}[a-z]+:[a-z:_-]+.\0{7}(gbtree|gblinear|dart)", re.DOTALL)
_IN_ARCHIVES = {
    "archive_format": FileKind.EXPORTED,
    "serialized_exported_program.json": FileKind.EXPORTED,
    "constants.pkl": FileKind.TORCHSCRIPT,  # Such a file has a data.pkl too.
    "data.pkl": FileKind.TORCH_PICKLE,
}
_ESTIMATOR_SUFFIXES = (".skops", ".joblib", ".pkl", ".pickle")
_DATA_SUFFIXES = (".npz", ".npy", ".csv", ".tsv", ".parquet")
_OTHER_FRAMEWORKS = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), "Keras"),
    ".pb": "TensorFlow",
    ".tflite": "TensorFlow Lite",
    ".mlmodel": "Core ML",
    ".engine": "TensorRT",
    ".cbm": "CatBoost",
}


def kind_of_file(path: Path) -> FileKind:
    """Raise InputError for a file that holds no model that jostle reads."""
    with path.open("rb") as file:
        head = file.read(_HEAD)
    suffix, text = path.suffix.lower(), head.removeprefix(codecs.BOM_UTF8).lstrip()
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, and not the file itself. Fetch that with `git lfs pull`.")
    if suffix == ".onnx":
        return FileKind.ONNX
    if head.startswith(b"PK") and (kind := _kind_of_archive(path)):
        return kind
    if _OLD_TORCH_MAGIC in head:
        return FileKind.TORCH_PICKLE
    if suffix in _ESTIMATOR_SUFFIXES:
        return FileKind.ESTIMATOR
    if suffix == ".safetensors" or head[4:10] == b'\0\0\0\0{"':  # It has a length of 8 bytes, and then JSON.
        return FileKind.SAFETENSORS
    if text.startswith(b"{") and b"learner" in text:
        return FileKind.XGBOOST
    if text.split()[:1] == [b"tree"]:
        return FileKind.LIGHTGBM
    raise InputError(f"{path} {_what_else(suffix, text)}")


def _kind_of_archive(path: Path) -> FileKind | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise InputError(f"{path} is an archive that was cut short or damaged. Copy or save it again.") from None
    return next((kind for name, kind in _IN_ARCHIVES.items() if name in names), None)


def _what_else(suffix: str, head: bytes) -> str:
    if not head:
        return "is empty. Copy or save it again."
    if suffix in _DATA_SUFFIXES:
        return "holds data, and not a model. The model comes first: jostle evaluate MODEL DATA."
    if suffix in _OTHER_FRAMEWORKS:
        return f"is a {_OTHER_FRAMEWORKS[suffix]} file. Convert it to ONNX, or call it in a function: file.py:name."
    if any(mark in head for mark in (b'"nodeid"', b"booster[0]", b'"num_tree_per_iteration"')):
        return "is from a booster's dump_model, which no library loads again. Write the model with save_model."
    if _OLD_XGBOOST.search(head):
        return "is in XGBoost's old binary format. Load it with XGBoost 1.0 to 3.0, and save it again as .json."
    return f"is no kind of model that jostle reads. Give {FORMS}."
