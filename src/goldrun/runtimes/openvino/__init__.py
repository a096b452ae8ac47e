"""Run models with OpenVINO."""
