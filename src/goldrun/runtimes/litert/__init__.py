"""Run models with LiteRT, formerly TensorFlow Lite."""
