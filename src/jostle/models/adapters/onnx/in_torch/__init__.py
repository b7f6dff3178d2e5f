"""Run an ONNX graph in torch, so that it can be differentiated with respect to its input."""
