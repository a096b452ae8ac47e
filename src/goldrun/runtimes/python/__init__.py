"""Run models with a Python function that the user provides."""
