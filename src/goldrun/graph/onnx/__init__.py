"""The ONNX model format."""
