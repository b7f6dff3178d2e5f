"""From an ONNX file to a torch module."""

from dataclasses import replace
from pathlib import Path

import torch

from jostle.models.adapters.onnx_layout import Layout
from jostle.models.gradients.onnx import blocked, fused, integer_operators
from jostle.models.gradients.onnx.fixed_batch import InFixedBatches, for_any_batch, for_one_row
from jostle.models.gradients.onnx.folding import folded
from jostle.models.gradients.onnx.module import GraphModule
from jostle.models.gradients.onnx.operators import refuse_unknown
from jostle.models.gradients.onnx.reading import read
from jostle.models.gradients.onnx.rewriting import rewritten

_RULES = blocked.RULES | fused.RULES | integer_operators.RULES


def as_torch(
    path: Path, input_name: str, output_name: str, layout: Layout, takes_bytes: bool, extra_names: tuple[str, ...]
) -> torch.nn.Module:
    with torch.inference_mode(False):  # or autograd would refuse the weights
        program = read(path, input_name, output_name)
        program = replace(program, nodes=tuple(step for node in program.nodes for step in rewritten(node, _RULES)))
        refuse_unknown(program)
        program = folded(program)
        if layout.rows is None:
            return GraphModule(program).eval()
        if not layout.has_batch_axis:
            program = for_one_row(program, extra_names)
        if extra_names:
            return InFixedBatches(GraphModule(program), layout.rows).eval()
        return for_any_batch(program, layout, highest=255 if takes_bytes else 1).eval()
