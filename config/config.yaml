# The example project. README.md in this directory describes every key.
models:
  - path: examples/models/*.onnx
    targets: [default, unoptimized]
  - path: examples/models/convnet.onnx
    variants: {faulty: examples/models/faulty/convnet.onnx}
    xfail: {faulty: one layer pads by reflection}

goldens: examples/goldens
seeds: 4
edges: false  # limits the number of goldens in the repository

targets:
  default: {runtime: onnxruntime}
  unoptimized: {runtime: onnxruntime, optimization: none}
  faulty: {runtime: onnxruntime}
