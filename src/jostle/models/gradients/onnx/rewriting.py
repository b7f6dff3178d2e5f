"""Replace one node by several simpler ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from jostle.models.gradients.onnx.program import Node


class Rewrite:
    """Collects the nodes that stand for one."""

    def __init__(self, node: Node) -> None:
        self.node, self.nodes = node, list[Node]()
        self.inputs = node.inputs + ("",) * 12  # optional ones at the end may be left off

    def add(self, operator: str, inputs: Sequence[str], **attributes: object) -> str:
        """Add a node, and return the name of its result."""
        output = f"{self.node.outputs[0]}/rewritten:{len(self.nodes)}"
        self.nodes.append(Node(operator, tuple(inputs), (output,), attributes, self.node.get("opset", 13)))
        return output

    def plus(self, value: str, optional: str) -> str:
        """Add an optional input to a value."""
        return self.add("Add", (value, optional)) if optional else value


Rule = Callable[[Rewrite], str]  # the last node that it adds gives the outputs


def rewritten(node: Node, rules: Mapping[str, Rule]) -> list[Node]:
    if node.operator not in rules:
        return [node]
    # A recurrent layer may leave its first output unnamed, and the new names must still be unique.
    rewrite = Rewrite(replace(node, outputs=tuple(filter(None, node.outputs))))
    rules[node.operator](rewrite)
    *steps, last = rewrite.nodes
    return [*steps, replace(last, outputs=node.outputs)]
