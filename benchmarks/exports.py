"""Export real models to ONNX. Each function export_NAME writes one model to `path`.

Optimum and onnxruntime-genai's builder require transformers 4, so uv runs them in an environment
of their own. The other exports use transformers 5, in this process.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.torch import load_file
from transformers import (
    AutoModelForImageClassification,
    DetrConfig,
    DetrForObjectDetection,
    ResNetConfig,
    ResNetForImageClassification,
    WhisperModel,
)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXPORTER_PYTHON_VERSION = "3.13"  # onnxruntime-genai 0.11 has no wheel for a later one
EXPORTER_REQUIREMENTS = ("optimum-onnx", "onnx-ir", "onnxruntime", "onnxruntime-genai==0.11.*")
OPTIMUM_SCRIPT = (
    "import sys; from optimum.exporters.onnx import main_export; "
    "main_export(sys.argv[1], sys.argv[2], task=sys.argv[3], do_validation=False)"
)
# From the names in DETR's checkpoint to those in transformers 5.
DETR_RENAMES = {r"\.conv_encoder\.": ".", r"\.out_proj\.": ".o_proj.", r"\.(fc[12])\.": r".mlp.\1."}


def trace_to_onnx(model, call, inputs, outputs, path):
    """Export `call(model, *tensors)`; `inputs` maps a name to (example, dynamic axes)."""

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return call(self.model, *tensors)

    torch.onnx.export(
        Wrapper().eval(),
        tuple(example for example, _ in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_axes={name: axes for name, (_, axes) in inputs.items()},
        opset_version=17,
        dynamo=False,
    )


def export_resnet50(path):
    axes = {0: "batch_size", 1: "num_channels", 2: "height", 3: "width"}
    trace_to_onnx(
        AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"),
        lambda model, pixels: model(pixels).logits,
        {"pixel_values": (torch.randn(2, 3, 224, 224), axes)},
        ["logits"],
        path,
    )


def export_whisper_encoder(path):
    axes = {0: "batch_size", 1: "feature_size", 2: "encoder_sequence_length"}
    trace_to_onnx(
        WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager").encoder,
        lambda model, features: model(features).last_hidden_state,
        {"input_features": (torch.randn(2, 80, 3000), axes)},
        ["last_hidden_state"],
        path,
    )


def load_timm_weights(model, repository, prefix="", extra_renames=None):
    """Load a timm ResNet's weights into Transformers' ResNet, which needs no torchvision."""
    module_names = {"conv": "convolution", "bn": "normalization"}
    renames = {
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
        r"(?<=\d\.)(conv|bn)(\d)": lambda match: (
            f"layer.{int(match[2]) - 1}.{module_names[match[1]]}"
        ),
        r"\b(conv|bn)1": lambda match: f"{prefix}embedder.embedder.{module_names[match[1]]}",
        r"\blayer(\d)": lambda match: f"{prefix}encoder.stages.{int(match[1]) - 1}.layers",
        r"^fc\.": "classifier.1.",
    } | (extra_renames or {})
    weights = {}
    for name, weight in load_file(hf_hub_download(repository, "model.safetensors")).items():
        for pattern, replacement in renames.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = weight
    model.load_state_dict(weights)
    return model.eval()


def export_resnet18(path):
    """Export the model, and save it for `from_pretrained` in resnet18_pytorch/ beside `path`."""
    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = load_timm_weights(
        ResNetForImageClassification(config), "timm/resnet18.a1_in1k", "resnet."
    )
    model.save_pretrained(path.with_name("resnet18_pytorch"))
    trace_to_onnx(
        model,
        lambda model, pixels: model(pixels).logits,
        {"pixel_values": (torch.randn(2, 3, 224, 224), {0: "batch_size"})},
        ["logits"],
        path,
    )


def export_detr_topk(path):
    def call(model, pixels):
        result = model(pixels)
        scores, labels = result.logits.softmax(-1)[..., :-1].max(-1)
        scores, top_indices = scores.topk(20)
        boxes = result.pred_boxes.gather(1, top_indices[..., None].expand(-1, -1, 4))
        return scores, labels.gather(1, top_indices), boxes

    config = DetrConfig(
        backbone_config=ResNetConfig(out_features=["stage4"]),
        num_labels=91,
        attn_implementation="eager",
    )
    trace_to_onnx(
        load_timm_weights(
            DetrForObjectDetection(config), "facebook/detr-resnet-50", extra_renames=DETR_RENAMES
        ),
        call,
        {"pixel_values": (torch.randn(2, 3, 320, 416), {0: "batch_size", 2: "height", 3: "width"})},
        ["scores", "labels", "boxes"],
        path,
    )


def run_exporter(*arguments):
    """Run a command in an environment that uv builds from EXPORTER_REQUIREMENTS."""
    command = [sys.executable, "-match", "uv", "run", "--isolated", "--no-project"]
    options = [f"--python={EXPORTER_PYTHON_VERSION}"]
    options += [f"--with={requirement}" for requirement in EXPORTER_REQUIREMENTS]
    subprocess.run([*command, *options, *arguments], check=True)


@cache
def run_optimum(repository, task):
    """Return a temporary directory with all the models of one export. It is deleted at exit."""
    directory = tempfile.TemporaryDirectory()
    run_exporter("python", "-c", OPTIMUM_SCRIPT, repository, directory.name, task)
    return directory


def export_with_optimum(repository, task, file_name, path):
    shutil.copyfile(Path(run_optimum(repository, task).name, file_name), path)


export_t5 = partial(export_with_optimum, "google-t5/t5-small", "text2text-generation-with-past")
export_t5_encoder = partial(export_t5, "encoder_model.onnx")
export_t5_decoder = partial(export_t5, "decoder_model.onnx")
export_t5_decoder_merged = partial(export_t5, "decoder_model_merged.onnx")
export_distilgpt2 = partial(
    export_with_optimum, "distilbert/distilgpt2", "text-generation-with-past", "model.onnx"
)
export_smollm2 = partial(export_with_optimum, SMOLLM2, "text-generation-with-past", "model.onnx")
export_wav2vec2 = partial(
    export_with_optimum, "facebook/wav2vec2-base-960h", "automatic-speech-recognition", "model.onnx"
)


def export_smollm2_genai(path):
    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as directory:
        options = ["-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
        directories = ["-i", source, "-o", directory, "-c", f"{directory}/cache"]
        run_exporter("python", "-match", "onnxruntime_genai.models.builder", *directories, *options)
        onnx.save(onnx.load(f"{directory}/model.onnx"), path, format="protobuf")
