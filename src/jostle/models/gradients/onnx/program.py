"""A graph as plain values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

Operator = Callable[..., Any]  # takes the node and its inputs; gives a tensor, or one for each output


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]  # "" stands for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 13

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def given(self, name: str, value: Tensor | None, default: Any = None) -> Any:
        """A setting that older opsets hold as an attribute, and newer ones as an input."""
        return self.get(name, default) if value is None else value.tolist()


@dataclass(frozen=True)
class Program:
    nodes: tuple[Node, ...]  # in the order in which they run
    constants: dict[str, Tensor]
    input: str
    output: str

    def pruned(self) -> "Program":
        nodes, names = needed_for(self.output, self.nodes)
        constants = {name: value for name, value in self.constants.items() if name in names}
        return replace(self, nodes=nodes, constants=constants)


def needed_for(output: str, nodes: Iterable[Node]) -> tuple[tuple[Node, ...], set[str]]:
    """The nodes that lead to `output`, and the names that they read."""
    kept, names = [], {output}
    for node in reversed(list(nodes)):
        if names.intersection(node.outputs):
            kept.append(node)
            names.update(filter(None, node.inputs))
    return tuple(reversed(kept)), names
