"""Mock a board's inference program: `board.py EXCHANGE MODEL INPUT OUTPUT [FAILURE_MODE]`.

It does not import goldrun, so it checks the exchange formats independently.
"""

import os
import struct
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import onnxruntime

exchange, model_path, input_path, output_path, *failure_mode = sys.argv[1:]
separator = "." if exchange == "onert_run" else ""
if failure_mode == ["hang"]:
    Path("board.pid").write_text(str(os.getpid()))
    time.sleep(600)
if failure_mode == ["status"]:
    sys.exit("simulated board failure")
if exchange == "h5":
    with h5py.File(input_path) as file:
        x = file["value/0"][...].astype("f4")
else:
    raw_path = input_path if exchange == "tflite_run" else f"{input_path}{separator}0"
    x = np.fromfile(raw_path, "f4").reshape(-1, 8)
(y,) = onnxruntime.InferenceSession(model_path).run(None, {"x": x})
if failure_mode == ["silent"]:
    sys.exit()
if exchange == "h5":
    with h5py.File(output_path, "w") as file:
        file["value/0"] = y.astype(">f4")
elif exchange == "tflite_run":
    Path(output_path).write_bytes(struct.pack("=I2i", 2, 0, 0) + x.tobytes() + y.tobytes())
else:
    content = y.tobytes()[:-4] if failure_mode == ["short"] else y.tobytes()
    Path(f"{output_path}{separator}0").write_bytes(content)
    if failure_mode == ["extra"]:
        Path(f"{output_path}{separator}1").write_bytes(y.tobytes())
