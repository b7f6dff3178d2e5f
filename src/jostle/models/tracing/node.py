"""One step of a forward pass that depends on the input."""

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
    STAIRS = auto()  # a function of its first argument that is flat almost everywhere
    JUMP = auto()  # the same with a single step, at zero, such as `sign` or a very steep sigmoid
    COMPARISON = auto()
    LOOKUP = auto()  # rows of its second argument, chosen by the highest values of its first
    LINK = auto()  # a tensor of unknown origin that resembles its first argument, as one back from numpy does


@dataclass(eq=False)
class Node:
    """Its arguments hold nodes in place of the tensors that depend on the input."""

    kind: Kind
    name: str = ""
    function: Callable[..., Any] = lambda value: value
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    in_place: bool = False
    autocast: Autocast = ()  # A replay under another would round differently, and seem to have another gradient.
    shape: torch.Size = field(default_factory=torch.Size)
    dtype: torch.dtype = torch.float32
    discrete: bool = False  # it holds whole numbers or booleans, which follow from a comparison
    value: Tensor | None = None  # kept where it cannot be computed again, and for rows that may be class scores
    argument: Tensor | None = None  # the first argument of a step or a link, as it was when `value` was computed
    slope: float = 1.0  # the average slope of stairs or of a link

    @property
    def parents(self) -> list["Node"]:
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, Node)]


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


def ancestors(nodes: list[Node], wanted: list[Node]) -> list[Node]:
    """The wanted nodes and all that they follow from, in the order of `nodes`."""
    needed = set(wanted)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.parents)
    return [node for node in nodes if node in needed]
