"""Ask a service as its file says."""

from collections import Counter
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from PIL import ImageOps

from jostle.errors import InputError, ModelError
from jostle.fingerprint import Fingerprint
from jostle.models.adapters.served import wire
from jostle.models.adapters.served.described.answers import AnswerReader, Prediction
from jostle.models.adapters.served.described.bodies import BodyWriter
from jostle.models.adapters.served.described.description import BYTE_INPUTS, TABLE_INPUTS, Description
from jostle.models.adapters.served.described.inputs import as_sent, check_batch
from jostle.models.adapters.served.described.paths import Misread
from jostle.models.adapters.served.described.variables import read_secrets
from jostle.models.adapters.served.transport import Response, Spread, Transport
from jostle.models.card import Card
from jostle.models.replies.labels import is_whole_number


class DescribedClient:
    fixed_rows = requests_for_a_row = 1

    def __init__(self, description: Description, transport: Transport, max_bytes: int) -> None:
        self._description, self._transport, self._url = description, transport, description.address.model
        self._max_bytes, self._max_rows = max_bytes, description.request.batch
        self._bodies = BodyWriter(description.request, read_secrets(description))
        self.card = _card(description)
        self._reader = self._reader_for(description.classes, by_name=bool(self.card.classes))

    def with_classes(self, names: tuple[str, ...]) -> "DescribedClient":
        if self._description.classes not in ((), names):
            raise InputError(
                f"The classes in {self._description.file} differ from those given with --classes, or stored with the "
                "run. Give them in one place."
            )
        twin = copy(self)
        twin._reader = self._reader_for(names, by_name=True)
        return twin

    def ask(self, batch: Any, spread: Spread) -> Any:
        check_batch(batch, self._description.request, self._description.file)
        size = self._rows_in_a_request(batch)
        pieces = [batch[start : start + size] for start in range(0, len(batch), size)]
        try:
            # The first goes alone, so that a mistake in the file costs one request.
            replies = [] if self._transport.rows_answered else [self._predictions(pieces.pop(0))]
            replies += spread(self._predictions, pieces)
            answers = self._reader.joined([prediction for reply in replies for prediction in reply])
        except Misread as misread:
            kind = ModelError if self._transport.rows_answered else InputError
            raise kind(f"The reply of {self._url} does not fit {self._description.file}. {misread}") from None
        self._transport.count_answered(len(batch))
        return answers

    def _reader_for(self, classes: tuple[str, ...], by_name: bool) -> AnswerReader:
        reply, quote = self._description.reply, self._transport.quote
        repeated = [name for name, count in Counter(classes).items() if count > 1]
        if repeated and (reply.labels or reply.decision or reply.only_top):
            raise InputError(
                f"{repeated[0]!r} is among the classes twice, and {self._description.file} reads labels from the "
                "reply. Give each class a name of its own."
            )
        return AnswerReader(reply, classes, by_name, quote)

    def _rows_in_a_request(self, batch: Any) -> int:
        if self._max_rows == 1:
            return 1
        body, _ = self._body(batch[:1])
        return max(1, min(self._max_rows, self._max_bytes // len(body)))

    def _body(self, rows: Any) -> tuple[bytes, dict[str, str]]:
        return self._bodies.write(as_sent(rows, self._description.request.input))

    def _predictions(self, rows: Any) -> list[Prediction]:
        body, headers = self._body(rows)
        if len(body) > self._max_bytes and len(rows) > 1:  # PNG files differ in size.
            return self._in_halves(rows)
        response = self._transport.request(self._url, body, headers, len(rows))
        if response.says_too_large and len(rows) > 1:
            self._max_rows = min(self._max_rows, len(rows) // 2)
            return self._in_halves(rows)
        return self._reader.read(self._content(response), len(rows))

    def _in_halves(self, rows: Any) -> list[Prediction]:
        half = len(rows) // 2
        return self._predictions(rows[:half]) + self._predictions(rows[half:])

    def _content(self, response: Response) -> Any:
        if not 200 <= response.status < 300:
            advice = "" if self._transport.rows_answered else f" Check url and [request] in {self._description.file}."
            raise ModelError(f"{self._url} answered {self._transport.describe(response)}.{advice}")
        try:
            return wire.parse_json(response.body)
        except (ValueError, RecursionError):
            raise Misread(f"It is not JSON: {self._transport.describe(response)}. Check url and [request].") from None


def _card(description: Description) -> Card:
    request, classes, size = description.request, description.classes, description.request.size
    return Card(
        name=description.address.model,
        identity=str(Fingerprint(replace(request, batch=1), description.reply, classes)),
        arrays=request.input not in TABLE_INPUTS,  # Otherwise it gets a table as a data frame.
        shape=request.shape,
        takes_strings=request.input == "text",
        takes_bytes=request.input in BYTE_INPUTS,
        columns=request.columns,
        classes=classes if all(map(is_whole_number, classes)) else (),
        names=classes,
        resize=partial(ImageOps.fit, size=size) if size else None,
        note=f"Image files were scaled and cropped to {size[0]} by {size[1]} pixels before the search." if size else "",
    )
