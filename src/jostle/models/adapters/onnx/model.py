"""Call an ONNX file through onnxruntime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from jostle.errors import InputError
from jostle.extras import require
from jostle.fingerprint import Fingerprint
from jostle.models.adapters.batching import BatchLayout
from jostle.models.adapters.onnx.graph import Graph
from jostle.models.adapters.onnx.in_torch.conversion import as_torch
from jostle.models.adapters.onnx.layout import layout_of
from jostle.models.adapters.onnx.runtime import open_session, provider_device
from jostle.models.card import Card
from jostle.models.gradients.source import NoGradient
from jostle.models.replies.labels import Decided, one_hot, scores_each_class
from jostle.models.replies.roles import named_as_scores

_DTYPES = {
    "float": "float32",
    "double": "float64",
    "float16": "float16",
    "uint8": "uint8",
    "int64": "int64",
    "int32": "int32",
    "bool": "bool",
    "string": "object",
}


class Onnx:
    """The input's dtype, shape and batch size, and the output that holds the scores, come from the file."""

    def __init__(
        self, path: Path, output_name: str | None = None, extra_names: tuple[str, ...] = (), device: Any = "cpu"
    ) -> None:
        self._path, self._output_name, self.device = path, output_name, provider_device(device)
        self._session = open_session(path, self.device)
        every = {entry.name: entry for entry in self._session.get_inputs()}
        if extra_names and (len(every) != len(extra_names) + 1 or not every.keys() >= set(extra_names)):
            raise InputError(f"{path} takes {list(every)}. In --extra-inputs, name all but the one that is attacked.")
        self._extra_dtypes = {name: _dtype(every[name]) or None for name in extra_names}
        self._inputs = inputs = [entry for name, entry in every.items() if name not in extra_names]
        self._dtypes = [_dtype(entry) for entry in inputs]
        by_column = len(inputs) > 1 and all(entry.shape[1:] in ([], [1]) for entry in inputs)
        is_one_tensor = len(inputs) == 1 and self._dtypes[0].startswith(("float", "uint8"))
        if not all(self._dtypes) or not (by_column or is_one_tensor):
            raise InputError(
                f"{path} takes {[(entry.name, entry.type) for entry in inputs]}. jostle feeds one float or uint8 "
                "tensor, or one input for each column of a table. Give any others with --extra-inputs, or wrap it "
                "in a function: file.py:name."
            )
        graph = Graph(path)
        self._output, self._label = self._choose_outputs(graph, output_name)
        columns = {entry.name: dtype for entry, dtype in zip(inputs, self._dtypes)} if by_column else {}
        self._layout = BatchLayout.batched(inputs[0].shape) if by_column else self._find_layout()
        self._in_torch: torch.nn.Module | None = None
        self.card = Card(
            name=path.name,
            identity=str(Fingerprint(path.read_bytes(), output_name, *graph.external_digests())),
            arrays=True,
            shape=None if by_column else self._layout.row_shape or None,
            takes_bytes=self._dtypes == ["uint8"],
            pixel_range=graph.pixel_range(),
            channel_order=graph.channel_order(),
            columns=tuple(columns),
            known=graph.known_columns(columns),
            classes=graph.classes(),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Onnx, (self._path.resolve(), self._output_name, tuple(self._extra_dtypes), self.device)

    def on(self, device: Any) -> "Onnx":
        """Return the same model, run by onnxruntime on that device."""
        if provider_device(device) == self.device:
            return self
        return Onnx(self._path, self._output_name, tuple(self._extra_dtypes), device)

    def differentiable(self) -> torch.nn.Module:
        """Return the graph as a torch module that takes float32 batches of any size, or raise `NoGradient`."""
        if self.card.columns:
            raise NoGradient("the ONNX graph takes one input for each column")
        if self._in_torch is None:
            self._in_torch = as_torch(
                self._path,
                input_name=self._inputs[0].name,
                output_name=self._output,
                layout=self._layout,
                takes_bytes=self.card.takes_bytes,
                extra_names=tuple(self._extra_dtypes),
            )
        return self._in_torch

    def _find_layout(self) -> BatchLayout:
        (output,) = (entry for entry in self._session.get_outputs() if entry.name == self._output)
        if not output.type.startswith("tensor"):  # ZipMap gives a list, with an entry for each row.
            return BatchLayout.batched(self._inputs[0].shape)
        return layout_of(self._inputs[0].shape, output.shape, self._try_on_noise)

    def _try_on_noise(self, noise: Any) -> Any:
        """Return the output for values from 0 to 1, or None if the graph cannot be run on them alone."""
        if self._extra_dtypes:
            return None
        values = noise * 255 if self._dtypes[0] == "uint8" else noise
        quietly = require("onnxruntime", "onnx").RunOptions()
        quietly.log_severity_level = 4
        try:
            return self._session.run([self._output], {self._inputs[0].name: values.astype(self._dtypes[0])}, quietly)[0]
        except Exception:  # The errors of onnxruntime share no narrower class.
            return None

    def _choose_outputs(self, graph: Graph, wanted: str | None) -> tuple[str, str | None]:
        """Return the output to search by, and the one that holds the model's decision, if that is another."""
        outputs = {entry.name: entry for entry in self._session.get_outputs()}
        scores = {name: entry.shape[1:] for name, entry in outputs.items() if re.search("float|double", entry.type)}
        others = [name for name, entry in outputs.items() if name not in scores and _is_one_column(entry)]
        labels = [name for name in others if re.search("label|class|pred", name, re.I) or graph.comes_from_argmax(name)]
        if wanted:
            chosen = [name for name in outputs if name == wanted]
        elif len(labels) > 1 or (scores and others and not labels):
            chosen = []
        else:
            chosen = named_as_scores(scores) if scores else labels or list(outputs)
        if len(chosen) != 1:
            raise InputError(
                f"{self._path} has the outputs {list(outputs)}. Say which holds the class scores or the labels: "
                "--output-name."
            )
        return chosen[0], labels[0] if len(labels) == 1 and chosen[0] not in others else None

    def __call__(self, batch: Any, /, **extra: Any) -> Any:
        parts = [batch[[name]].to_numpy() for name in self.card.columns] or [batch]
        feed = {
            entry.name: np.ascontiguousarray(part[:, 0] if len(entry.shape) == 1 and self.card.columns else part, dtype)
            for entry, part, dtype in zip(self._inputs, parts, self._dtypes)
        }
        feed |= {name: np.ascontiguousarray(values, self._extra_dtypes[name]) for name, values in extra.items()}
        names = [self._output, self._label] if self._label else [self._output]
        layout, scores, labels = self._layout, [], []
        for start in range(0, len(batch), layout.rows or len(batch)):
            reply = self._session.run(names, {name: layout.part_of(part, start) for name, part in feed.items()})
            scores.append(layout.by_row(self._as_array(reply[0]))[: len(batch) - start])
            labels += [label.reshape(-1)[: len(batch) - start] for label in reply[1:]]
        if not labels:
            return np.concatenate(scores)
        return _with_decision(np.concatenate(scores), np.concatenate(labels), self.card.classes)

    def _as_array(self, reply: Any) -> Any:
        classes = self.card.classes
        if isinstance(reply, list):  # ZipMap gives a dict for each row, keyed by class value.
            return np.array([[row[value] for value in classes or sorted(row)] for row in reply], dtype=np.float32)
        if classes and reply.dtype.kind != "f":
            return one_hot(reply, classes)
        return reply


def _dtype(entry: Any) -> str:
    return _DTYPES.get(re.sub(r"tensor\((.*)\)", r"\1", entry.type), "")


def _with_decision(scores: Any, labels: Any, classes: tuple[Any, ...]) -> Any:
    return one_hot(labels, classes) if classes and not scores_each_class(scores, classes) else Decided(scores, labels)


def _is_one_column(entry: Any) -> bool:
    return entry.type != "tensor(bool)" and entry.shape[1:] in ([], [1])
