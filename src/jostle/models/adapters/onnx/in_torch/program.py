"""Hold an ONNX graph as plain values, and replace its nodes by simpler ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

Operator = Callable[..., Any]  # It takes a node and its inputs, and returns a tensor for each output.


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]  # An optional input that is left out has the name "".
    outputs: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 13

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def given(self, name: str, value: Tensor | None, default: Any = None) -> Any:
        """Return a setting that older opsets hold as an attribute, and newer ones as an input."""
        return self.get(name, default) if value is None else value.tolist()


@dataclass(frozen=True)
class Program:
    nodes: tuple[Node, ...]  # They are in the order in which they run.
    constants: dict[str, Tensor]
    input: str
    output: str

    def pruned(self) -> "Program":
        nodes, names = needed_for(self.output, self.nodes)
        constants = {name: value for name, value in self.constants.items() if name in names}
        return replace(self, nodes=nodes, constants=constants)


def needed_for(output: str, nodes: Iterable[Node]) -> tuple[tuple[Node, ...], set[str]]:
    """Return the nodes that lead to `output`, and the names that they read."""
    kept, names = [], {output}
    for node in reversed(list(nodes)):
        if names.intersection(node.outputs):
            kept.append(node)
            names.update(filter(None, node.inputs))
    return tuple(reversed(kept)), names


class Rewrite:
    """A rewrite collects the simpler nodes that replace one node."""

    def __init__(self, node: Node) -> None:
        self.node, self.nodes = node, list[Node]()
        self.inputs = node.inputs + ("",) * 12  # Optional ones at the end may be left off.

    def add(self, operator: str, inputs: Sequence[str], **attributes: object) -> str:
        """Add a node, and return the name of its result."""
        output = f"{self.node.outputs[0]}/rewritten:{len(self.nodes)}"
        self.nodes.append(Node(operator, tuple(inputs), (output,), attributes, self.node.get("opset", 13)))
        return output

    def plus(self, value: str, optional: str) -> str:
        """Add an optional input to a value."""
        return self.add("Add", (value, optional)) if optional else value


Rule = Callable[[Rewrite], str]  # The last node that a rule adds gives the outputs.


def rewritten(node: Node, rules: Mapping[str, Rule]) -> list[Node]:
    if node.operator not in rules:
        return [node]
    # A recurrent layer may leave its first output unnamed, and the new names must still be unique.
    rewrite = Rewrite(replace(node, outputs=tuple(filter(None, node.outputs))))
    rules[node.operator](rewrite)
    *steps, last = rewrite.nodes
    return [*steps, replace(last, outputs=node.outputs)]
