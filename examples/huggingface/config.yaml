# Compares an ONNX export with its PyTorch model. In this directory, with torch and Optimum in venv/:
#   venv/bin/hf download distilbert/distilgpt2 --include "*.json" "*.safetensors" --local-dir checkpoint
#   venv/bin/optimum-cli export onnx -m checkpoint --task text-generation-with-past export
#   goldrun record --configfile config.yaml && goldrun check --configfile config.yaml
reference: {runtime: python, function: "reference.py:load", python: venv/bin/python}
models:
  - path: export/model.onnx
    seeds: 2
    calls: 8
    cases:
      prompt: {files: "prompts/*.txt", prepare: "reference.py:tokenize"}
