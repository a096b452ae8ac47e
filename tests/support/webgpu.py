"""A WebGPU target. GOLDRUN_LAVAPIPE names a conda environment with mesa-lavapipe."""

import os
from pathlib import Path

import pytest


@pytest.fixture
def webgpu():
    """Return the config of a target that runs WebGPU shaders on a software Vulkan driver."""
    pytest.importorskip("onnxruntime_ep_webgpu")
    driver_directory = Path(os.environ.get("GOLDRUN_LAVAPIPE", "."), "share/vulkan/icd.d")
    drivers = list(driver_directory.glob("lvp_icd.*.json"))
    if not drivers:
        pytest.skip("needs GOLDRUN_LAVAPIPE, an environment with conda-forge's mesa-lavapipe")
    return {
        "providers": ["WebGpuExecutionProvider", "CPUExecutionProvider"],
        "provider_libraries": ["onnxruntime_ep_webgpu"],
        "env": {"VK_ICD_FILENAMES": str(drivers[0]), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"},
        "min_offloaded": 0.9,
    }
