"""Define a bug's reproducer, and write it to a directory."""

import json
from dataclasses import dataclass, field

import numpy as np
import onnx
import yaml

TRIGGER_FILE_NAME = "witness.npz"
UNOPTIMIZED = {"runtime": "onnxruntime", "optimization": "none"}
ONNX_REFERENCE = {"runtime": "onnx-reference"}


@dataclass
class Bug:
    description: str
    source: str
    requirement: str  # the release that has the bug
    op: str
    model: onnx.ModelProto
    triggering_inputs: dict[str, np.ndarray]
    reference: dict[str, str] = field(default_factory=UNOPTIMIZED.copy)


def sample_normal(*shape):
    """Return standard normal values, with `shape` as the seed."""
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def parse_model(text, opset=17, **constants):
    """Parse a graph in ONNX's text format, and add `constants` as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    onnx.checker.check_model(model, full_check=True)
    return model


def write_bug(bug, directory):
    directory.mkdir(parents=True, exist_ok=True)
    onnx.save(bug.model, directory / "model.onnx")
    np.savez(directory / TRIGGER_FILE_NAME, **bug.triggering_inputs)
    case = {"kind": bug.description, "source": bug.source, "needs": bug.requirement, "op": bug.op}
    (directory / "case.json").write_text(json.dumps(case | {"want": {"buggy": "fail"}}, indent=1))
    buggy = {"runtime": bug.requirement.partition("==")[0], "packages": [bug.requirement]}
    config = {"models": ["model.onnx"], "reference": bug.reference, "targets": {"buggy": buggy}}
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
