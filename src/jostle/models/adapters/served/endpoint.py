"""One served model."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.errors import InputError, ModelError, whole_number
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.inference import Inference, Outputs, widths
from jostle.models.adapters.served.metadata import read_metadata
from jostle.models.adapters.served.negotiation import Request, explore
from jostle.models.adapters.served.roles import Roles, assign_roles
from jostle.models.adapters.served.transport import Transport
from jostle.models.card import Card
from jostle.models.decision import Decided

_MOST_LABEL_DIGITS = 6


@dataclass(frozen=True)
class _Routine:
    """What the first reply settled."""

    roles: Roles
    requests: dict[Request, dict[str, int]]  # the width of each output that is taken from each request


class Endpoint:
    """A model behind the Open Inference Protocol (KServe V2). A bearer token is read from JOSTLE_TOKEN.

    A call returns the scores, or `Decided` where the server gives its own labels beside them.

    Args:
        url: Such as http://127.0.0.1:8080/v2/models/digits, with /versions/N if need be.
        output_name: The output that holds the scores, if it should not be worked out. With commas, several: one for
            each class in order, or the scores and the label.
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
        address = Address.parse(url)
        if not timeout > 0 or (rate is not None and not rate > 0):
            raise InputError(f"rate is {rate} and timeout is {timeout}. Both must be above 0.")
        in_flight, max_bytes = whole_number("in_flight", in_flight, 1), whole_number("max_bytes", max_bytes, 1)
        self._arguments = url, output_name, rate, in_flight, timeout, max_bytes
        self._url = address.model
        self._chosen = tuple(name.strip() for name in output_name.split(",")) if output_name else ()
        self._classes: tuple[str, ...] = ()
        self._routine: _Routine | None = None
        self._pool = ThreadPoolExecutor(in_flight)
        self._transport = Transport(address, timeout, rate)
        self._metadata = read_metadata(address, self._transport)
        self._inference = Inference(self._url, self._transport, self._metadata, max_bytes)
        batching = self._inference.batching
        self.card = Card(
            self._url,
            arrays=True,
            shape=batching.row_shape if batching else None,
            takes_bytes=self._metadata.input.datatype == "UINT8",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the token: each process reads its own."""
        return Endpoint, self._arguments, {"_classes": self._classes}

    def with_classes(self, names: tuple[str, ...]) -> "Endpoint":
        """The same model, for a user who has said what its classes are called."""
        twin = object.__new__(type(self))  # copy.copy would connect again, through __reduce__
        vars(twin).update(vars(self))
        twin._classes, twin._routine = names, None
        return twin

    @property
    def retried(self) -> int:
        """Rows that were sent beyond one for each query: after a fault, for another output, or to fill a batch."""
        return self._transport.rows_sent - self._transport.rows_answered

    @property
    def has_token(self) -> bool:
        return self._transport.quote.withholds

    def share_rate(self, clients: int) -> None:
        self._transport.rate = self._transport.rate and self._transport.rate / clients

    def __call__(self, batch: NDArray[Any]) -> NDArray[Any] | Decided:
        pieces = self._inference.pieces(batch)
        replies = []
        if self._routine is None:
            self._routine, first_reply = self._settle(pieces.pop(0))
            replies.append(first_reply)
        infer = partial(self._infer, self._routine)
        replies += self._pool.map(infer, pieces) if len(pieces) > 1 else map(infer, pieces)
        self._transport.count_answered(len(batch))
        roles = self._routine.roles
        outputs = {name: np.concatenate([reply[name] for reply in replies]) for name in roles.names}
        return self._result(roles, outputs)

    def _settle(self, rows: NDArray[Any]) -> tuple[_Routine, Outputs]:
        try:
            offer = explore(partial(self._inference.ask, rows), self._metadata.outputs, self._chosen)
        except ModelError as error:
            hint = f"It has answered nothing yet: check that it takes inputs of shape {rows.shape[1:]}."
            raise ModelError(f"{error} {hint}") from None
        roles = assign_roles(offer.outputs, offer.default, self._chosen, self._classes, self._transport.quote)
        requests = {}
        for request, reply in offer.replies.items():
            if taken := {name: width for name, width in widths(reply).items() if name in roles.names}:
                requests[request] = taken
        return _Routine(roles, requests), offer.outputs

    def _infer(self, routine: _Routine, rows: NDArray[Any]) -> Outputs:
        outputs = {}
        for request, taken in routine.requests.items():
            reply = self._inference.ask(rows, request)
            for name, width in taken.items():
                width_now = widths(reply).get(name, 0)
                if width_now != width:
                    raise ModelError(
                        f"{self._url} changed its reply: an output had {width} columns at first and now has "
                        f"{width_now}. Check that one version of the model is served, and run again."
                    )
                outputs[name] = reply[name]
        return outputs

    def _result(self, roles: Roles, outputs: Outputs) -> NDArray[Any] | Decided:
        if roles.label is not None:
            self._require_safe_labels(outputs[roles.label])
            if not roles.scores:
                return outputs[roles.label]
        scores = np.hstack([outputs[name] for name in roles.scores])
        if scores.dtype.kind == "O":
            raise ModelError(f"{self._url} changed its reply: the scores are now text. Check which model is served.")
        return scores if roles.label is None else Decided(scores, outputs[roles.label][:, 0])

    def _require_safe_labels(self, labels: NDArray[Any]) -> None:
        """Later messages quote a label that is no class, so with a token such text must stop here."""
        if labels.dtype.kind != "O" or not self.has_token:
            return
        for label in set(map(str, labels.flat)) - set(self._classes):
            if not (label.isdecimal() and len(label) <= _MOST_LABEL_DIGITS):
                raise InputError(
                    f"The model answered {self._transport.quote(label)}, which is not among the classes. "
                    "List the names that it answers with in --classes."
                )
