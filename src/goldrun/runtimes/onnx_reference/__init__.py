"""Run models with ONNX's own evaluator."""
