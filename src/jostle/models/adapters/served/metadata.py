"""Read what a server declares about a model, and work out how rows are laid out in a request."""

import json
from dataclasses import dataclass
from typing import Any

from jostle.errors import InputError
from jostle.models.adapters.batching import BatchLayout, Shape, fits, known_sizes
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.transport import Response, Transport

_INPUT_TYPES = (None, "FP16", "FP32", "FP64", "UINT8")


@dataclass(frozen=True)
class Declared:
    """This describes one tensor. Its shape is empty if the server declares none."""

    name: str = "input-0"
    datatype: str | None = None
    shape: Shape = ()


@dataclass(frozen=True)
class Metadata:
    input: Declared
    outputs: tuple[Declared, ...]
    offers_binary: bool
    max_batch_size: int | None  # Triton gives this, and 0 means that it adds no batch axis.


def read_metadata(address: Address, transport: Transport) -> Metadata:
    response = transport.request(address.model)
    if response.status != 200:
        raise InputError(f"{address.model} answered {transport.describe(response)}. Check the model's name.")
    model = _as_object(response)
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


def _as_object(response: Response) -> dict[str, Any]:
    """Return the JSON object in a response, or an empty one, since servers may leave their metadata out."""
    try:
        found = json.loads(response.body) if response.status == 200 else {}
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
    return Declared(name, datatype, known_sizes(shape))


def declared_layout(metadata: Metadata) -> BatchLayout | None:
    """Return None if only the data can tell whether the input's first axis is a batch axis."""
    shape = metadata.input.shape
    batched, single = BatchLayout.batched(shape), BatchLayout.unbatched(shape)
    output_shapes = [output.shape for output in metadata.outputs if output.shape]
    leading_sizes = {output_shape[0] for output_shape in output_shapes}
    if not shape:
        return batched
    if shape[0] is None:
        adds_no_axis = metadata.max_batch_size == 0
        return single if adds_no_axis and leading_sizes and None not in leading_sizes else batched
    if len(shape) == 1:
        return single
    if shape[0] == 1 or any(len(output_shape) > 1 and output_shape[0] == shape[0] for output_shape in output_shapes):
        return batched
    return single if leading_sizes and not leading_sizes & {None, shape[0]} else None


def layout_for(declared: Shape, row_shape: tuple[int, ...]) -> BatchLayout:
    for layout in (BatchLayout.batched(declared), BatchLayout.unbatched(declared)):
        if fits(row_shape, layout.row_shape):
            return layout
    raise InputError(
        f"The model takes a tensor of shape {declared}, and the data's inputs have shape {row_shape}. "
        "Give each input that shape, with or without its first axis."
    )
