"""Generation of a project of single-operator models."""
