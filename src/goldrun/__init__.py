"""Golden-data testing of neural-network inference. The Python API is `goldrun.api`."""

import os

__version__ = "0.1.0"

# onnxruntime and OpenVINO send telemetry unless these are set before they are imported.
# Every worker imports this module, so its functions and child processes inherit them too.
TELEMETRY_OPT_OUTS = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
os.environ.update(TELEMETRY_OPT_OUTS)
