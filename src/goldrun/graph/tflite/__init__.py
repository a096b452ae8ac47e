"""The TFLite model format, and circle, whose schema extends it."""
