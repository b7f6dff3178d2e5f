"""What a server declares about a model."""

import json
from dataclasses import dataclass
from typing import Any

from jostle.errors import InputError
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.transport import Answer, Transport

Shape = tuple[int | None, ...]  # None for an axis of any size
_INPUT_TYPES = (None, "FP16", "FP32", "FP64", "UINT8")


@dataclass(frozen=True)
class Declared:
    """One tensor. Its shape is empty where none is declared."""

    name: str = "input-0"
    datatype: str | None = None
    shape: Shape = ()


@dataclass(frozen=True)
class Metadata:
    input: Declared
    outputs: tuple[Declared, ...]
    offers_binary: bool
    max_batch_size: int | None  # Triton's: 0 says that the server adds no batch axis


def read_metadata(address: Address, transport: Transport) -> Metadata:
    answer = transport.request(address.model)
    if answer.status != 200:
        raise InputError(f"{address.model} answered {transport.describe(answer)}. Check the model's name.")
    model = _as_object(answer)
    try:
        inputs, outputs = _tensors(model.get("inputs")), _tensors(model.get("outputs"))
    except ValueError:
        raise InputError(
            f"{address.model} has malformed metadata: {transport.quote(model)}. "
            "Its inputs and outputs must be lists of objects with a name, a datatype and a shape. Mend its settings."
        ) from None
    if len(inputs) > 1 or any(tensor.datatype not in _INPUT_TYPES for tensor in inputs):
        raise InputError(
            f"{address.model} takes {transport.quote(model['inputs'])}. jostle sends one float or UINT8 tensor."
        )
    extensions = _as_object(transport.request(address.server)).get("extensions")
    extensions = extensions if isinstance(extensions, list) else []
    max_batch_size = None
    if "model_configuration" in extensions:
        max_batch_size = _as_object(transport.request(f"{address.model}/config")).get("max_batch_size")
    return Metadata(
        input=inputs[0] if inputs else Declared(),
        outputs=outputs,
        offers_binary="binary_tensor_data" in extensions,
        max_batch_size=max_batch_size if isinstance(max_batch_size, int) and max_batch_size >= 0 else None,
    )


def _as_object(answer: Answer) -> dict[str, Any]:
    """Servers may leave their metadata empty, or out."""
    try:
        found = json.loads(answer.body) if answer.status == 200 else {}
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _tensors(listed: object) -> tuple[Declared, ...]:
    if not isinstance(listed, list | None):
        raise ValueError("not a list")
    return tuple(_tensor(entry) for entry in listed or ())


def _tensor(entry: object) -> Declared:
    if not isinstance(entry, dict):
        raise ValueError("not an object")
    name, datatype, shape = entry.get("name", Declared.name), entry.get("datatype"), entry.get("shape") or []
    if not (isinstance(name, str) and isinstance(datatype, str | None) and isinstance(shape, list)):
        raise ValueError("a field of the wrong type")
    if not all(isinstance(size, int) for size in shape):
        raise ValueError("a size that is no whole number")
    return Declared(name, datatype, tuple(size if size > 0 else None for size in shape))
