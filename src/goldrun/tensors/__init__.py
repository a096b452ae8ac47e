"""Defines the tensor type, its dtypes, and the readers and writers of tensor files."""
