"""Reproduce public reports of wrong results in real runtimes, each with a small model."""
