"""Files that are whole or absent, say their version, and show damage."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from jostle.atomic import write_atomically
from jostle.errors import InputError
from jostle.fingerprint import Fingerprint
from jostle.report.contents import FORMAT_VERSION

T = TypeVar("T")
_AS_BYTES = "/255"  # This ends the name of 8-bit data that is stored in a quarter of the room.


@dataclass(frozen=True)
class _Versioned:
    format_version: int


@dataclass(frozen=True)
class TensorFile:
    version: int
    tensors: dict[str, Tensor]
    facts: str  # These are JSON.


def decoded(path: Path, content: bytes | str, schema: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=schema)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged, or was not written by jostle ({error}). Choose another folder.") from None


def read_versioned(path: Path) -> tuple[int, bytes]:
    content = path.read_bytes()
    return _known(path, decoded(path, content, _Versioned).format_version), content


def damaged(path: Path, how: object) -> InputError:
    return InputError(f"{path} is damaged ({how}). Delete it, and run again to redo it.")


def write_tensors(path: Path, tensors: Mapping[str, Tensor], facts: object, pictures: Collection[str] = ()) -> None:
    stored = dict(_packed(name, values) if name in pictures else (name, values) for name, values in tensors.items())
    stored = {name: values.clone(memory_format=torch.contiguous_format) for name, values in stored.items()}
    described = msgspec.json.encode(facts).decode()
    checksums = {name: str(Fingerprint(part)) for name, part in [*stored.items(), ("facts", described)]}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "facts": described,
        "checksums": msgspec.json.encode(checksums).decode(),
    }
    write_atomically(path, safetensors.torch.save(stored, metadata))


def read_tensors(path: Path, leave: Collection[str] = ()) -> TensorFile:
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = [name for name in list(file.keys()) if name.removesuffix(_AS_BYTES) not in leave]
            stored, metadata = {name: file.get_tensor(name).clone() for name in names}, file.metadata()
        version, facts = int(metadata["format_version"]), metadata["facts"]
        checksums = msgspec.json.decode(metadata["checksums"], type=dict[str, str]) if version > 1 else None
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError, msgspec.DecodeError) as error:
        raise damaged(path, error) from None
    _known(path, version)
    for name, part in [*stored.items(), ("facts", facts)] if checksums else ():
        if checksums is not None and checksums.get(name) != str(Fingerprint(part)):
            raise damaged(path, "its contents do not match their checksums")
    tensors = {
        name.removesuffix(_AS_BYTES): values / 255 if name.endswith(_AS_BYTES) else values
        for name, values in stored.items()
    }
    return TensorFile(version, tensors, facts)


def _known(path: Path, version: int) -> int:
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer jostle. Upgrade jostle to open it.")
    return version


def _packed(name: str, values: Tensor) -> tuple[str, Tensor]:
    if values.dtype != torch.float32:
        return name, values
    levels = (values * 255).round().clamp(0, 255).byte()
    return (name + _AS_BYTES, levels) if torch.equal(levels / 255, values) else (name, values)
