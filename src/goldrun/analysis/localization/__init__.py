"""Localizes a failure to a node, and builds a reproducer for it."""
