"""The implementations of the commands, as functions that can be called from Python."""
