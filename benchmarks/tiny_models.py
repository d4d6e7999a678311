"""Models with random weights, for checks and tests that have no network."""

from pathlib import Path
from typing import Any

import torch

SENTENCES = ["A red circle is above a blue square.", "There is a small green star and a large yellow triangle."]
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end_of_utterance>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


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


def write_host(folder: Path) -> Path:
    """An Idefics3 that reads bytes, with its processor and a chat template."""
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    marks = ["<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
    pieces = [*marks, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = {"pad_token": marks[0], "eos_token": marks[1], "additional_special_tokens": marks[2:]}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    pixels = transformers.Idefics3ImageProcessor(size={"longest_edge": 16}, max_image_size={"longest_edge": 8})
    transformers.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=TEMPLATE).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {
        "model_type": "llama",
        "num_key_value_heads": 2,
        "vocab_size": len(pieces),
        "initializer_range": 0.2,
    }
    text |= {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    vision = sizes | {"image_size": 8, "patch_size": 2}
    config = transformers.Idefics3Config(vision_config=vision, text_config=text, image_token_id=2, pad_token_id=0)
    torch.manual_seed(0)
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    return folder


def small_siglip(folder: Path, seed: int = 0, image_size: int = 32) -> tuple[Any, Any]:
    """Saves a SigLIP with a tokenizer for a few words in `folder`, and gives both."""
    import transformers

    torch.manual_seed(seed)
    spellings = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "photo", "of", "dog", "tennis", "ball", "sofa"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(spellings)})
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(spellings), "bos_token_id": 2, "eos_token_id": 3, "max_position_embeddings": 12}
    vision = {"patch_size": 4, "image_size": image_size}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=tower | text, vision_config=tower | vision))
    model.eval().requires_grad_(False)
    model.logit_scale.fill_(1.5), model.logit_bias.fill_(-1)
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model, tokenizer
