"""A run folder's copy of the extra inputs, so that its examples can be verified without the data."""

from pathlib import Path

from jostle.models.options import ExtraInputs, LoadedExtraInputs
from jostle.runs.store import files

_FILE = Path("shards", "extra-inputs.safetensors")


def write_extra_inputs(folder: Path, extra: ExtraInputs | None) -> None:
    if extra is not None:
        tensors = {str(number): extra.values[name] for number, name in enumerate(extra.names)}
        files.write_tensors(folder / _FILE, tensors, extra.names)


def stored_extra_inputs(folder: Path, extra: ExtraInputs | None) -> ExtraInputs | None:
    if extra is None:
        return None
    path = folder / _FILE
    if not path.is_file():
        raise files.damaged(path, "it is missing")
    tensors = files.read_tensors(path).tensors
    stored = LoadedExtraInputs({name: tensors[str(n)] for n, name in enumerate(extra.names) if str(n) in tensors})
    if stored.fingerprint != extra.fingerprint:
        raise files.damaged(path, "it is from another run")
    return stored
