"""Run models with onert, the runtime of Samsung ONE."""
