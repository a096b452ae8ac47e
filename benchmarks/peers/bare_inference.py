"""Run only the inference, on random tokens: `bare_inference.py MINILM CASE_COUNT`."""

import sys

import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
rng = np.random.default_rng(0)
for _ in range(int(sys.argv[2])):
    ids = rng.integers(0, 30522, (2, 128))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids % 2}
    session.run(None, inputs)
