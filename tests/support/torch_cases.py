"""PyTorch modules with unusual calling conventions. The stem of the model's path selects one."""

from pathlib import Path

import torch
from torch import nn

EXAMPLE_INPUT = torch.ones(2, 4)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1
        )

    def forward(self, x, attention_mask):
        return self.encoder(x, src_key_padding_mask=attention_mask == 0)


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(3.0))

    def forward(self, x, shift=0, negate=False, **kwargs):
        return (-x if negate else x) * self.weight + shift + kwargs.get("bias", 0)


class TimestampScaler(Scaler):
    def forward(self, x, seconds):
        return x * self.weight + (seconds - 1e9).float()


def build_decoder(sliding_window=None):
    from transformers import MistralConfig, MistralForCausalLM

    sizes = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = MistralConfig(**sizes, **heads, initializer_range=0.5, sliding_window=sliding_window)
    return MistralForCausalLM(config)


def export_scaler():
    keywords = {"negate": True, "shift": EXAMPLE_INPUT.clone()}
    return torch.export.export(Scaler(), (EXAMPLE_INPUT,), keywords)


def compile_ahead_of_time(path):
    program = torch.export.export(Scaler(), (EXAMPLE_INPUT,), {"shift": EXAMPLE_INPUT.clone()})
    package = torch._inductor.aoti_compile_and_package(program, package_path=f"{path}.pt2")
    return torch._inductor.aoti_load_package(package)


def load(path):
    torch.manual_seed(0)
    builders = {
        "encoder": Encoder,
        "scaler": Scaler,
        "compiled": lambda: torch.compile(Scaler(), backend="eager"),
        "bfloat16": lambda: Scaler().bfloat16(),
        "timestamp": TimestampScaler,
        "decoder": build_decoder,
        "sliding": lambda: build_decoder(sliding_window=16),
        "program": export_scaler,
        "exported": lambda: export_scaler().module(),
        "aot": lambda: compile_ahead_of_time(path),
        "tf32": lambda: lambda x: x * torch.backends.cudnn.allow_tf32,
    }
    return builders[Path(path).stem]()
