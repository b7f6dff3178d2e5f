"""Run an ONNX file in onnxruntime, and copy it into torch for its gradient."""
