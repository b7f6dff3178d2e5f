"""ONNX files, through onnxruntime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from jostle.errors import InputError
from jostle.extras import require
from jostle.fingerprint import Fingerprint
from jostle.models.card import Card
from jostle.models.replies import score_rank

_DTYPES = {
    "float": "float32",
    "double": "float64",
    "float16": "float16",
    "uint8": "uint8",
    "int64": "int64",
    "string": "object",
}


class Onnx:
    """The input's dtype, shape and batch size, and the output that holds the scores, come from the file."""

    def __init__(self, path: Path, output_name: str | None = None) -> None:
        runtime = require("onnxruntime", "onnx")
        self._path, self._output_name, options = path, output_name, runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the search needs the cores too
        providers = [
            p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in runtime.get_available_providers()
        ]
        try:
            self._session = runtime.InferenceSession(str(path), options, providers)
        except Exception as error:
            raise InputError(f"{path} cannot be loaded as ONNX: {error}") from error
        self._inputs = inputs = self._session.get_inputs()
        self._dtypes = [_DTYPES.get(re.sub(r"tensor\((.*)\)", r"\1", entry.type), "") for entry in inputs]
        by_column = len(inputs) > 1 and all(entry.shape[1:] in ([], [1]) for entry in inputs)
        if not all(self._dtypes) or not (
            by_column or (len(inputs) == 1 and self._dtypes[0] not in ("int64", "object"))
        ):
            raise InputError(
                f"{path} takes {[(entry.name, entry.type) for entry in inputs]}. jostle feeds one float or uint8 "
                "tensor, or one input for each column of a table. Wrap it in a function: file.py:name."
            )
        sizes = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape] or [None]
        self._batch, self._output = sizes[0], self._choose_output(output_name)
        classes = _declared_classes(path)
        self.card = Card(
            name=path.name,
            identity=str(Fingerprint(path.read_bytes(), output_name)),
            arrays=True,
            shape=None if by_column else tuple(sizes[1:]) or None,
            takes_bytes=self._dtypes == ["uint8"],
            columns=tuple(entry.name for entry in inputs) if by_column else (),
            classes=classes,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Onnx, (self._path.resolve(), self._output_name)

    def _choose_output(self, wanted: str | None) -> str:
        outputs = {entry.name: entry for entry in self._session.get_outputs()}
        ranks = {name: score_rank(name, "float" in e.type or "double" in e.type) for name, e in outputs.items()}
        best = [name for name in outputs if (name == wanted if wanted else ranks[name] == max(ranks.values()))]
        if len(best) != 1:
            raise InputError(
                f"{self._path} has the outputs {list(outputs)}. Say which holds the scores: --output-name."
            )
        return str(best[0])

    def __call__(self, batch: Any) -> Any:
        parts = [batch[[name]].to_numpy() for name in self.card.columns] or [batch]
        feed = {
            entry.name: np.ascontiguousarray(part[:, 0] if len(entry.shape) == 1 and self.card.columns else part, dtype)
            for entry, part, dtype in zip(self._inputs, parts, self._dtypes)
        }
        size, replies = self._batch or len(batch), []
        for start in range(0, len(batch), size):  # a short batch is padded with copies of its last row
            rows = np.arange(start, start + size).clip(max=len(batch) - 1) if self._batch else slice(None)
            (reply,) = self._session.run([self._output], {name: part[rows] for name, part in feed.items()})
            replies.append(self._as_array(reply)[: len(batch) - start])
        return np.concatenate(replies)

    def _as_array(self, reply: Any) -> Any:
        classes = self.card.classes
        if isinstance(reply, list):  # ZipMap: a dict for each row, by class value
            return np.array([[row[value] for value in classes or sorted(row)] for row in reply], dtype=np.float32)
        if classes and reply.dtype.kind != "f":
            return (reply.reshape(-1, 1) == np.array(classes)).astype(np.float32)
        return reply


def _declared_classes(path: Path) -> tuple[Any, ...]:
    """The class values in a graph converted from scikit-learn, which lists them on a node or as a constant."""
    onnx = require("onnx", "onnx")
    graph = onnx.load(path, load_external_data=False).graph
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                return tuple(attribute.ints) or tuple(name.decode() for name in attribute.strings)
    lookups = {node.input[0] for node in graph.node if node.op_type == "ArrayFeatureExtractor"}
    lists = [constant for constant in graph.initializer if constant.name in lookups and "classes" in constant.name]
    return tuple(onnx.numpy_helper.to_array(lists[0]).flatten().tolist()) if lists else ()
