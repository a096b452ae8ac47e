"""Analyze a model's graph to infer its input spec, and generate inputs from that spec."""
