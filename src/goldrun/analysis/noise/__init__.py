"""Simulates a model's rounding noise on the reference, and compares outputs allowing for it.

`comparator.Comparator` evaluates a check's failures against the noise, and `conclusiveness` detects
inconclusive cases during recording. One `NoiseSimulator` serves all cases of a model.
"""
