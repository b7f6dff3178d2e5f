"""Read what an ONNX graph shows of its classes, its columns and its weights."""

import hashlib
import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jostle.extras import require
from jostle.models.card import KnownColumn

_KEEP_VALUES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
_PIXEL_RANGES = {
    "nominalrange_0_255": (0, 255),
    "nominalrange_16_235": (16, 235),
    "normalized_0_1": (0, 1),
    "normalized_1_1": (-1, 1),
}


class Graph:
    def __init__(self, path: Path) -> None:
        self._onnx, self._path = require("onnx", "onnx"), path
        self._model = self._onnx.load(path, load_external_data=False)
        self._graph = self._model.graph
        self._constants = {constant.name: constant for constant in self._graph.initializer}
        self._makers = {output: node for node in self._graph.node for output in node.output}
        self._metadata = {entry.key.lower(): entry.value.strip().lower() for entry in self._model.metadata_props}

    def pixel_range(self) -> tuple[float, float] | None:
        return _PIXEL_RANGES.get(self._metadata.get("image.nominalpixelrange", ""))

    def channel_order(self) -> str | None:
        return {"rgb8": "rgb", "bgr8": "bgr"}.get(self._metadata.get("image.bitmappixelformat", ""))

    def _constant(self, name: str) -> list[Any]:
        values = self._onnx.numpy_helper.to_array(self._constants[name], str(self._path.parent))
        return list(values.flatten().tolist())

    def classes(self) -> tuple[Any, ...]:
        """Return the class values of a graph that was converted from scikit-learn.

        They are those nearest to the outputs: the members of an ensemble list their own, which are only positions.
        """
        waiting, visited = deque(output.name for output in self._graph.output), set[str]()
        while waiting:
            name = waiting.popleft()
            if name in visited or name not in self._makers:
                continue
            visited.add(name)
            if classes := self._classes_on(self._makers[name]):
                return classes
            waiting.extend(self._makers[name].input)
        return ()

    def _classes_on(self, node: Any) -> tuple[Any, ...]:
        source = node.input[0] if node.input else ""
        if node.op_type in ("ArrayFeatureExtractor", "Gather") and source in self._constants and "classes" in source:
            return tuple(self._constant(source))
        return _listed_on(node, "classlabels_")

    def comes_from_argmax(self, name: str) -> bool:
        node = self._makers.get(name)
        if node is not None and node.op_type in _KEEP_VALUES:
            return self.comes_from_argmax(node.input[0])
        return node is not None and node.op_type == "ArgMax"

    def known_columns(self, dtypes: dict[str, str]) -> tuple[KnownColumn, ...]:
        """Return what is known of each column, for a graph that has one input for each."""
        known = {
            name: KnownColumn("text" if dtype == "object" else "numbers", hidden_by="the graph")
            for name, dtype in dtypes.items()
        }
        origins: dict[str, list[str]] = {name: [name] for name in dtypes}
        for node in self._graph.node:
            taken = origins.get(node.input[0], []) if node.input else []
            if node.op_type == "Concat" and all(name in origins for name in node.input):
                origins[node.output[0]] = [origin for name in node.input for origin in origins[name]]
            elif taken and node.op_type in _KEEP_VALUES:
                origins[node.output[0]] = taken
            elif taken and node.op_type in ("Gather", "ArrayFeatureExtractor") and node.input[1] in self._constants:
                positions = self._constant(node.input[1])
                origins[node.output[0]] = [taken[n] for n in positions if -len(taken) <= n < len(taken)]
            elif len(taken) == 1 and (listed := _listed_on(node, ("cats_", "keys_"))):
                categories = tuple(math.nan if value == "nan" else value for value in listed)
                strict = any(attribute.name == "zeros" and not attribute.i for attribute in node.attribute)
                known[taken[0]] = KnownColumn("categories", categories, refuses_unknown=strict)
        return tuple(known.values())

    def external_digests(self) -> list[bytes]:
        """Return a digest of each file of weights that lies beside the graph."""
        entries = (entry for tensor in self._tensors(self._model) for entry in tensor.external_data)
        locations = sorted({entry.value for entry in entries if entry.key == "location"})
        return [_digest(self._path.parent / location) for location in locations]

    def _tensors(self, message: Any) -> Iterator[Any]:
        """Yield every tensor in a message, including those of constants, subgraphs and functions."""
        if isinstance(message, self._onnx.TensorProto):
            yield message
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from self._tensors(part)


def _listed_on(node: Any, prefixes: str | tuple[str, ...]) -> tuple[Any, ...]:
    for attribute in node.attribute:
        if attribute.name.startswith(prefixes) and (attribute.ints or attribute.strings):
            return tuple(attribute.ints) or tuple(name.decode() for name in attribute.strings)
    return ()


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()
