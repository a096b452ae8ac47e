"""Run models in a worker process. Each subdirectory holds one runtime and its plugin."""
