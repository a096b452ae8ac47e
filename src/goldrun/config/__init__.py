"""Config schema, model discovery, and the resolved project."""
