"""One served model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from jostle.errors import InputError, ModelError, whole_number
from jostle.models.card import Card
from jostle.models.replies import score_rank
from jostle.models.served import wire
from jostle.models.served.transport import TOKEN_VARIABLE, Answer, Transport

_JSON_BYTES = 20  # for a float
_USUAL_SCORES = "predict_proba"  # MLServer gives labels unless asked for this, whatever its metadata lists


class Endpoint:
    """A model behind the Open Inference Protocol (KServe V2). A bearer token is read from JOSTLE_TOKEN.

    Args:
        url: Such as http://127.0.0.1:8080/v2/models/digits, with /versions/N if need be.
        output_name: The output that holds the scores, if it should not be worked out.
        rate: The most requests a second, retries included.
        in_flight: The most requests at once.
        timeout: Seconds for one request.
        max_bytes: The size that requests are kept under, unless one input is larger.
    """

    def __init__(
        self,
        url: str,
        output_name: str | None = None,
        rate: float | None = None,
        in_flight: int = 4,
        timeout: float = 60,
        max_bytes: int = 2**20,
    ) -> None:
        address = urlsplit(url)
        if "@" in address.netloc or address.query:
            raise InputError(
                f"The address holds a password or a query, which reports would show. Use {TOKEN_VARIABLE}."
            )
        parts = re.fullmatch(r"(https?://.+/v2)(/models/[^/]+(?:/versions/[^/]+)?)(?:/infer)?/?", url)
        if parts is None:
            raise InputError(f"{url} is not a model's address. It has the form http://host:port/v2/models/NAME.")
        if not timeout > 0 or (rate is not None and not rate > 0):
            raise InputError(f"rate is {rate} and timeout is {timeout}. Both must be above 0.")
        self._url, self._output, self._transport = parts[1] + parts[2], output_name, Transport(timeout, rate)
        self._in_flight, self._most_bytes = (
            whole_number("in_flight", in_flight, 1),
            whole_number("max_bytes", max_bytes, 1),
        )
        self._pool, self._settled = ThreadPoolExecutor(self._in_flight), False
        self._arguments = url, output_name, rate, in_flight, timeout, max_bytes

        answer = self._transport.request(self._url)
        if answer.status != 200:
            raise InputError(f"{self._url} answered {self._transport.describe(answer)}. Check the model's name.")
        metadata, server = _as_object(answer), _as_object(self._transport.request(parts[1]))
        self._binary = "binary_tensor_data" in (server.get("extensions") or ())
        inputs, outputs = metadata.get("inputs") or [{}], metadata.get("outputs") or []
        self._name, self._datatype = inputs[0].get("name", "input-0"), inputs[0].get("datatype")
        if len(inputs) > 1 or self._datatype not in (None, "FP16", "FP32", "FP64", "UINT8"):
            raise InputError(f"{self._url} takes {inputs}. jostle sends one float or UINT8 tensor.")
        self._batch, *shape = [size if size > 0 else None for size in inputs[0].get("shape") or [-1]]
        ranks = {o["name"]: score_rank(o["name"], o.get("datatype", "FP").startswith("FP")) for o in outputs}
        listed = [name for name, rank in ranks.items() if rank and rank == max(ranks.values())]
        if len(listed) > 1 and not output_name:
            raise InputError(f"{self._url} has the outputs {list(ranks)}. Say which holds the scores: --output-name.")
        self._candidates = [output_name] if output_name else [*listed] or [_USUAL_SCORES, None]
        self.card = Card(self._url, arrays=True, shape=tuple(shape) or None, takes_bytes=self._datatype == "UINT8")

    def __reduce__(self) -> tuple[Any, ...]:
        return Endpoint, self._arguments

    @property
    def retried(self) -> int:
        """Rows that were sent again."""
        return self._transport.retried

    def share_rate(self, clients: int) -> None:
        self._transport.rate = self._transport.rate and self._transport.rate / clients

    def __call__(self, batch: Any) -> Any:
        row_bytes = batch[0].nbytes if self._binary else batch[0].size * _JSON_BYTES
        size = self._batch or max(1, self._most_bytes // row_bytes)
        pieces = [batch[start : start + size] for start in range(0, len(batch), size)]
        replies = [] if self._settled else [self._infer(pieces.pop(0))]
        return np.concatenate([*replies, *(self._pool.map if len(pieces) > 1 else map)(self._infer, pieces)])

    def _infer(self, rows: Any) -> Any:
        sent = rows[np.arange(self._batch).clip(max=len(rows) - 1)] if self._batch else rows
        try:
            for output in [self._output] if self._settled else self._candidates:
                answer = self._post(sent, output)
                if answer.status not in (400, 404, 422):
                    break
        except ModelError as error:
            hint = f" It has answered nothing yet: check that it takes inputs of shape {rows.shape[1:]}."
            raise ModelError(f"{error}{hint * (not self._settled)}") from None
        if (answer.status == 413 or (answer.status == 400 and b"batch" in answer.body)) and len(sent) == len(rows) > 1:
            self._most_bytes = len(rows) // 2 * (rows[0].nbytes if self._binary else rows[0].size * _JSON_BYTES)
            return np.concatenate([self._infer(half) for half in np.array_split(rows, 2)])
        if answer.status != 200:
            raise ModelError(f"{self._url} answered {self._transport.describe(answer)}.")
        self._output, self._settled = output, True
        try:
            outputs = wire.decode(answer.body, answer.headers)
            scores = outputs[
                output if output in outputs else max(outputs, key=lambda n: score_rank(n, outputs[n].dtype.kind == "f"))
            ]
            return scores.reshape(len(sent), -1)[: len(rows)]
        except (ValueError, KeyError, TypeError):
            raise ModelError(f"{self._url} sent no tensor for these rows: {self._transport.describe(answer)}") from None

    def _post(self, rows: Any, output: str | None) -> Answer:
        datatype = self._datatype or ("FP64" if rows.dtype == np.float64 else "FP32")
        body, headers = wire.encode(rows, self._name, datatype, output, self._binary)
        return self._transport.request(f"{self._url}/infer", body, headers, len(rows))


def _as_object(answer: Answer) -> dict[str, Any]:
    """Servers may leave their metadata empty, or out."""
    try:
        return dict(json.loads(answer.body)) if answer.status == 200 else {}
    except (ValueError, TypeError):
        return {}
