"""Call a model behind the Open Inference Protocol (KServe V2)."""

from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jostle.errors import InputError, ModelError
from jostle.models.adapters.served.address import Address
from jostle.models.adapters.served.inference import Inference, widths
from jostle.models.adapters.served.metadata import read_metadata
from jostle.models.adapters.served.negotiation import OutputNames, explore
from jostle.models.adapters.served.transport import Spread, Transport
from jostle.models.card import Card
from jostle.models.replies.labels import Decided
from jostle.models.replies.roles import Outputs, Roles, assign_roles


@dataclass(frozen=True)
class _Routine:
    """The first reply settles how all later batches are asked for and read."""

    roles: Roles
    requests: dict[OutputNames, dict[str, int]]  # It holds the width of each output that a request brings.


class KServeClient:
    def __init__(self, address: Address, transport: Transport, output_name: str | None, max_bytes: int) -> None:
        self._url, self._transport = address.model, transport
        self._chosen = tuple(name.strip() for name in output_name.split(",")) if output_name else ()
        self._classes: tuple[str, ...] = ()
        self._routine: _Routine | None = None
        self._metadata = read_metadata(address, self._transport)
        self._inference = Inference(self._url, self._transport, self._metadata, max_bytes)
        layout = self._inference.layout
        self.card = Card(
            self._url,
            arrays=True,
            shape=(layout.row_shape or None) if layout else None,
            takes_bytes=self._metadata.input.datatype == "UINT8",
        )

    @property
    def fixed_rows(self) -> int:
        if (layout := self._inference.layout) is not None:
            return layout.rows or 1
        return self._metadata.input.shape[0] or 1  # Only the data can tell whether this axis counts rows.

    @property
    def requests_for_a_row(self) -> int:
        return 1 if self._routine is None else len(self._routine.requests)

    def with_classes(self, names: tuple[str, ...]) -> "KServeClient":
        twin = copy(self)
        twin._classes, twin._routine = names, None
        return twin

    def ask(self, batch: NDArray[Any], spread: Spread) -> NDArray[Any] | Decided:
        pieces = self._inference.pieces(batch)
        replies = []
        if self._routine is None:
            self._routine, first_reply = self._settle(pieces.pop(0))
            replies.append(first_reply)
        replies += spread(partial(self._infer, self._routine), pieces)
        self._transport.count_answered(len(batch))
        roles = self._routine.roles
        outputs = {name: np.concatenate([reply[name] for reply in replies]) for name in roles.names}
        if roles.label is not None:
            self._require_safe_labels(outputs[roles.label])
        if any(outputs[name].dtype.kind == "O" for name in roles.scores):
            raise ModelError(f"{self._url} changed its reply: the scores are now text. Check which model is served.")
        return roles.reply(outputs)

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

    def _require_safe_labels(self, labels: NDArray[Any]) -> None:
        if labels.dtype.kind != "O" or not self._transport.quote.withholds:
            return
        for label in set(map(str, labels.flat)) - set(self._classes):
            if not self._transport.quote.may_pass_on(label):
                raise InputError(
                    f"The model answered {self._transport.quote(label)}, which is not among the classes. "
                    "List the names that it answers with in --classes."
                )
