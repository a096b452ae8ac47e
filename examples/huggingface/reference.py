"""Load a Hugging Face model as the reference, and tokenize the prompts."""

from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer


def load(_path):
    return AutoModelForCausalLM.from_pretrained("checkpoint")


def tokenize(path):
    tokenizer = AutoTokenizer.from_pretrained("checkpoint")
    return {"input_ids": tokenizer(Path(path).read_text().strip(), return_tensors="np").input_ids}
