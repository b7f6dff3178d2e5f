"""An ONNX graph, run in torch so that it can be differentiated with respect to its input."""
