"""Send rows to a served model, and get its outputs with a row for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.errors import ModelError
from jostle.models.adapters.served import wire
from jostle.models.adapters.served.metadata import Metadata, declared_layout, layout_for
from jostle.models.adapters.served.transport import Transport
from jostle.models.replies.roles import Outputs

_JSON_BYTES = 20  # A float takes about this many bytes in JSON.
_REFUSALS = (400, 404, 415, 422)


class Refused(ModelError):
    """The server does not take this request, though it may take another."""


class Inference:
    def __init__(self, url: str, transport: Transport, metadata: Metadata, max_bytes: int) -> None:
        self._url, self._transport, self._input = url, transport, metadata.input
        self._max_bytes, self._max_rows = max_bytes, metadata.max_batch_size
        self.layout = declared_layout(metadata)
        # KServe and OpenVINO take FP16 only as binary, and do not list the extension.
        half_precision = any(tensor.datatype == "FP16" for tensor in (metadata.input, *metadata.outputs))
        self._binary = metadata.offers_binary or half_precision
        self._binary_on_trial = half_precision and not metadata.offers_binary

    def pieces(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        """Split a batch into the rows of each request."""
        self.layout = self.layout or layout_for(self._input.shape, batch.shape[1:])
        row_bytes = batch[0].nbytes if self._binary else batch[0].size * _JSON_BYTES
        fitting = max(1, self._max_bytes // row_bytes)
        size = self.layout.rows or min(fitting, self._max_rows or fitting)
        return [batch[start : start + size] for start in range(0, len(batch), size)]

    def ask(self, rows: NDArray[Any], names: tuple[str, ...]) -> Outputs:
        """Return the outputs with these names. With no names, return those that the server gives by default."""
        if not self._binary_on_trial:
            return self._ask(rows, names)
        try:
            outputs = self._ask(rows, names)
        except ModelError as refusal:
            self._binary = False
            try:
                outputs = self._ask(rows, names)
            except ModelError:
                self._binary = True
                raise refusal from None
        self._binary_on_trial = False
        return outputs

    def _ask(self, rows: NDArray[Any], names: tuple[str, ...]) -> Outputs:
        assert self.layout is not None
        rows_sent = self.layout.rows or len(rows)
        datatype = self._input.datatype or ("FP64" if rows.dtype == np.float64 else "FP32")
        body, headers = wire.encode(self.layout.part_of(rows, 0), self._input.name, datatype, names, self._binary)
        response = self._transport.request(f"{self._url}/infer", body, headers, rows_sent)
        if response.says_too_large and len(rows) > 1 and not self.layout.rows:
            self._max_rows = len(rows) // 2
            first, second = (self._ask(half, names) for half in np.array_split(rows, 2))
            if widths(first) != widths(second):
                raise ModelError(f"{self._url} gave other outputs for one half of a batch than for the other.")
            return {name: np.concatenate([first[name], second[name]]) for name in first}
        if response.status != 200:
            kind = Refused if response.status in _REFUSALS else ModelError
            raise kind(f"{self._url} answered {self._transport.describe(response)}.")
        outputs = {
            name: tensor.reshape(rows_sent, -1)[: len(rows)]
            for name, tensor in wire.decode(response.body, response.headers).items()
            if _has_rows(tensor, rows_sent)
        }
        if not outputs:
            raise ModelError(f"{self._url} sent no tensor for these rows: {self._transport.describe(response)}")
        return outputs


def widths(outputs: Outputs) -> dict[str, int]:
    return {name: values.shape[1] for name, values in outputs.items()}


def _has_rows(tensor: NDArray[Any], rows: int) -> bool:
    if not tensor.size or tensor.size % rows:
        return False
    return rows == 1 or tensor.squeeze().ndim == 1 or tensor.squeeze().shape[0] == rows
