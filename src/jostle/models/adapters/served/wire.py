"""Encode and decode tensors as the protocol writes them, in JSON or in Triton's binary extension."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.extras import require

HEADER_LENGTH = "Inference-Header-Content-Length"
DTYPES = {"BOOL": "?", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{name}{8 * size}": f"<{code}{size}" for name, code in (("INT", "i"), ("UINT", "u")) for size in (1, 2, 4, 8)
}


def encode(
    batch: NDArray[Any], name: str, datatype: str, outputs: tuple[str, ...], binary: bool
) -> tuple[bytes, dict[str, str]]:
    orjson, values = require("orjson", "http"), np.ascontiguousarray(batch, DTYPES[datatype]).reshape(-1)
    tensor: dict[str, Any] = {"name": name, "shape": batch.shape, "datatype": datatype}
    request: dict[str, Any] = {"inputs": [tensor]}
    if outputs:
        request["outputs"] = [{"name": output} for output in outputs]
    if not binary:
        tensor["data"] = values.astype(np.float32) if datatype == "FP16" else values
        return orjson.dumps(request, option=orjson.OPT_SERIALIZE_NUMPY), {"Content-Type": "application/json"}
    tensor["parameters"], request["parameters"] = {"binary_data_size": values.nbytes}, {"binary_data_output": True}
    head = orjson.dumps(request)
    return head + values.tobytes(), {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(head))}


def decode(body: bytes, headers: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    """Return each output by name, or an empty dict if the reply does not follow the protocol."""
    try:
        return _outputs(body, headers)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}


def parse_json(head: bytes) -> Any:
    try:
        return require("orjson", "http").loads(head)
    except json.JSONDecodeError:  # Servers written in Python send a bare NaN, which only the slower parser takes.
        return json.loads(head)


def _outputs(body: bytes, headers: Mapping[str, str]) -> dict[str, NDArray[Any]]:
    position = int(headers.get(HEADER_LENGTH, len(body)))
    outputs = {}
    for tensor in parse_json(body[:position])["outputs"]:
        size, dtype = (tensor.get("parameters") or {}).get("binary_data_size"), DTYPES.get(tensor["datatype"], "O")
        if size is None:
            values = np.array(tensor["data"], dtype)
        else:
            raw, position = body[position : position + size], position + size
            values = _strings(raw) if dtype == "O" else np.frombuffer(raw, dtype)
        outputs[str(tensor["name"])] = values.reshape(tensor["shape"])
    return outputs


def _strings(raw: bytes) -> NDArray[Any]:
    """Each string has its length before it, in four bytes."""
    strings, position = [], 0
    while position < len(raw):
        end = position + 4 + int.from_bytes(raw[position : position + 4], "little")
        strings.append(raw[position + 4 : end].decode())
        position = end
    return np.array(strings, object)
