"""Run models with onnxruntime, with any of its execution providers."""
