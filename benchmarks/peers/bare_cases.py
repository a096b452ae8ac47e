"""Run only the inference, on input files: `bare_cases.py MODEL INPUTS.npz...`."""

import sys

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
for path in sys.argv[2:]:
    session.run(None, dict(np.load(path)))
