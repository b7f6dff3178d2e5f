"""Do once what does not depend on the input."""

from dataclasses import replace

from torch import Tensor

from jostle.models.gradients.onnx.operators import outputs_of
from jostle.models.gradients.onnx.program import Node, Program


def folded(program: Program) -> Program:
    constants, nodes = dict(program.constants), []
    for node in program.nodes:
        if all(name in constants for name in node.inputs if name):
            constants.update(outputs_of(node, constants))
        else:
            nodes.append(_as_linear_layer(node, constants))
    return replace(program, nodes=tuple(nodes), constants=constants).pruned()


def _as_linear_layer(node: Node, constants: dict[str, Tensor]) -> Node:
    """Adds the weight to `constants` as F.linear takes it."""
    if node.operator not in ("Gemm", "MatMul") or node.get("transB"):
        return node
    x, weight, *bias = node.inputs
    if weight not in constants or constants[weight].ndim != 2:
        return node
    transposed = f"{weight}/transposed"
    constants[transposed] = constants[weight].T.contiguous()
    return replace(node, inputs=(x, transposed, *bias), attributes=node.attributes | {"transB": 1})
