"""A node is one operation of a forward pass that depends on the input."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from jostle.models.torch_settings import Autocast


class Kind(Enum):
    INPUT = auto()
    CALL = auto()
    STAIRS = auto()  # It is a function of its first argument that is flat almost everywhere.
    JUMP = auto()  # It has a single step at zero, as `sign` or a very steep sigmoid does.
    COMPARISON = auto()
    LOOKUP = auto()  # It takes rows of its second argument, chosen by the highest values of its first.
    LINK = auto()  # Its origin is unknown, but it resembles its first argument, as a tensor back from numpy does.


@dataclass(eq=False)
class TapeNode:
    """A node's arguments hold other nodes in place of the tensors that depend on the input."""

    kind: Kind
    name: str = ""
    function: Callable[..., Any] = lambda value: value
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    in_place: bool = False
    autocast: Autocast = ()  # A replay under another would round differently, and seem to have another gradient.
    shape: torch.Size = field(default_factory=torch.Size)
    dtype: torch.dtype = torch.float32
    discrete: bool = False  # It holds whole numbers or booleans, which follow from a comparison.
    value: Tensor | None = None  # It is kept if it cannot be computed again, or if it may be class scores.
    argument: Tensor | None = None  # A step or a link had this first argument when `value` was computed.
    slope: float = 1.0  # Stairs and links have this slope on average.

    @property
    def parents(self) -> list["TapeNode"]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, TapeNode)]


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(change, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple) and not isinstance(tree, torch.Size):
        branches = [mapped(change, branch) for branch in tree]
        return branches if isinstance(tree, list) else tuple(branches)
    return change(tree)


def ancestors(nodes: list[TapeNode], wanted: list[TapeNode]) -> list[TapeNode]:
    """Return the wanted nodes and all that they follow from, in the order of `nodes`."""
    needed = set(wanted)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.parents)
    return [node for node in nodes if node in needed]
