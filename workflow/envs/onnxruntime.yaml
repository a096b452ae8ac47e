# An environment for a target: `conda: workflow/envs/onnxruntime.yaml`. It needs only Python,
# numpy and the runtime. Copy it, and pin the release that you want to check.
channels:
  - conda-forge
dependencies:
  - python =3.11
  - numpy
  - onnxruntime
