"""What an `Endpoint` needs of each way of talking to a server."""

from collections.abc import Callable
from typing import Any, Protocol

from jostle.models.card import Card

Spread = Callable[[Callable[[Any], Any], list[Any]], list[Any]]  # a map in order, with several requests in flight


class Client(Protocol):
    card: Card

    @property
    def fixed_rows(self) -> int: ...

    @property
    def requests_for_a_row(self) -> int: ...

    def with_classes(self, names: tuple[str, ...]) -> "Client": ...

    def ask(self, batch: Any, spread: Spread) -> Any: ...
