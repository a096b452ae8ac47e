"""Save and export small models to the working directory. Run it in the torch environment."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.mix = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)
        self.act, self.drop = nn.ReLU(inplace=True), nn.Dropout(0.5)

    def forward(self, x):
        x = self.act(self.norm(self.conv(x)))
        return x + self.drop(self.mix(x))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(3, 4, 3), nn.Sequential(Block(), Block())
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        features = self.blocks(self.stem(x)).mean((2, 3))
        return {"logits": self.head(features), "features": features}


class Decoder(nn.Module):
    """Wrap a language model so that its cache is a flat list of tensors, as exporters do."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, *past):
        from transformers import DynamicCache

        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        # Build an additive mask, because the mask that Transformers builds cannot be traced.
        key_positions = torch.arange(attention_mask.shape[1])
        query_positions = key_positions[-input_ids.shape[1] :, None]
        is_visible = (key_positions <= query_positions) & attention_mask[:, None, None].bool()
        attention_mask = torch.where(is_visible, 0.0, -1e30)
        result = self.model(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=cache,
        )
        return result.logits, *(tensor for layer in result.cache for tensor in layer[:2])


def export_net():
    net = Net().eval()
    for block in net.blocks:
        block.norm.running_var.uniform_(0.5, 2)
    torch.save(net.state_dict(), "weights.pt")
    names = {"input_names": ["image"], "output_names": ["logits", "features"]}
    axes = {"image": {0: "batch"}}
    torch.onnx.export(
        net, torch.randn(2, 3, 12, 12), "net.onnx", **names, dynamic_axes=axes, dynamo=False
    )


def export_decoder():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 128}
    config = GPT2Config(**sizes, initializer_range=0.3, attn_implementation="eager")
    model = GPT2LMHeadModel(config).eval()
    model.save_pretrained("checkpoint")
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "quick": 1, "fox": 2, "the": 3}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("checkpoint")
    cache_names = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]
    axes = {
        "input_ids": {0: "batch_size", 1: "sequence_length"},
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": {0: "batch_size", 1: "sequence_length"},
    } | {
        f"past_key_values.{name}": {0: "batch_size", 2: "past_sequence_length"}
        for name in cache_names
    }
    ids, mask = torch.ones(2, 5, dtype=torch.long), torch.ones(2, 8, dtype=torch.long)
    torch.onnx.export(
        Decoder(model).eval(),
        (ids, mask, ids.clone(), *(torch.randn(2, 2, 3, 8) for _ in cache_names)),
        "decoder.onnx",
        input_names=list(axes),
        output_names=["logits", *(f"present.{name}" for name in cache_names)],
        dynamic_axes=axes,
        dynamo=False,
    )


if __name__ == "__main__":
    torch.manual_seed(0)
    export_net()
    export_decoder()
