# From the project's root, with tract installed beside goldrun, as `make run` does:
#   goldrun check --configfile examples/tract/config.yaml
models: [examples/models/convnet.onnx]
goldens: examples/goldens
seeds: 4
targets:
  tract: {runtime: python, function: "examples/tract/engine.py:load"}
