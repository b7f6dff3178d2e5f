"""Read a network's weights from a file. No reader runs code that the file holds.

Each reader returns the arrays in the order in which the network uses them, so the names in the file do not matter.
"""

import re

import numpy as np
import torch
from safetensors.numpy import load_file

_PARTS = ("weight", "bias", "running_mean", "running_var")


def is_learned(key):
    """The count of batches has no effect on a trained network, and older checkpoints lack it."""
    return not key.endswith("num_batches_tracked")


def _numbered(arrays):
    return {str(number): array for number, array in enumerate(arrays)}


def from_checkpoint(path, without=None):
    """`without` is part of the name of layers to leave out."""
    saved = torch.load(path, map_location="cpu", weights_only=True)
    state = saved.get("state_dict") or saved.get("model_state_dict") or saved
    keys = [key for key in state if is_learned(key) and not (without and without in key)]
    return _numbered(state[key].detach().numpy() for key in keys)


def from_onnx(path):
    import onnx

    graph = onnx.load(path, load_external_data=False).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    arrays = []
    for node in graph.node:
        for array in (stored[name] for name in node.input if name in stored):
            # Single numbers and shapes belong to the architecture. torch keeps a dense layer's matrix transposed.
            if array.ndim and array.dtype == np.float32:
                arrays.append(array.T if node.op_type == "MatMul" else array)
    return _numbered(arrays)


def from_safetensors(path, order=()):
    """This format sorts its keys, so the order is rebuilt from the numbers in them, and from their words in `order`."""
    words = [*order, "body", "skip", *_PARTS]
    stored = load_file(path)
    keys = [key for key in stored if is_learned(key) and not re.search(r"\.(mean|std)$", key)]

    def position(key):
        return [int(word) if word.isdigit() else words.index(word) for word in key.split(".")]

    return _numbered(stored[key] for key in sorted(keys, key=position))
