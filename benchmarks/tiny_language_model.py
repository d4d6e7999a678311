"""A causal language model with random weights, for checks and tests that have no network."""

from pathlib import Path
from typing import Any

import torch

SENTENCES = ["A red circle is above a blue square.", "There is a small green star and a large yellow triangle."]


def byte_pieces() -> Any:
    """As GPT-2's: pieces of bytes, and one special token for a text's beginning and end."""
    from tokenizers import ByteLevelBPETokenizer, Tokenizer
    from transformers import PreTrainedTokenizerFast

    pieces, end = ByteLevelBPETokenizer(), "<|endoftext|>"
    pieces.train_from_iterator(SENTENCES, min_frequency=1, show_progress=False, special_tokens=[end])
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(pieces.to_str()), bos_token=end, eos_token=end)


def write_language_model(folder: Path, kind: str = "gpt2", tokenizer: Any = None, **settings: Any) -> Path:
    """`kind` is a `model_type` of transformers'. The weights are large enough for a prefix to steer the model."""
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = tokenizer or byte_pieces()
    sizes = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "bos", "eos")}
    config = AutoConfig.for_model(kind, **{**sizes, **ids, "initializer_range": 0.2, **settings})
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
