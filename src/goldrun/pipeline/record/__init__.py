"""Golden recording: input selection, reference runs and output validation."""
