"""Any of transformers' causal language models, by hub name or folder. No code from that folder is run."""

import os
import weakref
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from mia.digests import short_digest
from mia.errors import InputError, a_few, import_extra
from mia.extractors.hub_models import load_tokenizer, quiet
from mia.extractors.weights import Weights, digest_of, find_again
from mia.text.pieces import Pieces
from mia.text.vocabulary import SpecialIds

_VALUES_IN_DIGEST = 4096


def _absolute(name: str) -> str:
    path = Path(name).expanduser()
    return os.path.abspath(path) if name and os.path.exists(path) else name  # noqa: PTH100, PTH110 (as find_weights)


#: A hub name, or a folder, which a run must be able to find from anywhere.
ModelName = Annotated[str, AfterValidator(_absolute)]


class Pretrained:
    """Not a torch module, so a captioner that holds it neither saves, moves nor trains it. Its users share one."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._placed: dict[tuple[torch.device, torch.dtype], Any] = {}

    def load(self) -> Any:
        """A fresh copy on the CPU, frozen, in the precision of its files."""
        name, transformers = self.weights.name, import_extra("transformers", "backbones", "language-model")
        try:
            with quiet(transformers.logging), torch.device("cpu"), torch.random.fork_rng(devices=[]):
                model, report = transformers.AutoModelForCausalLM.from_pretrained(
                    name,
                    revision=self.weights.revision,
                    trust_remote_code=False,
                    output_loading_info=True,
                    attn_implementation="eager",  # every model has it, and on texts so short it is the faster on a CPU
                )
        except Exception as error:  # transformers has no one class for a model that it cannot load
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{name}: cannot be loaded as a causal language model: {cause}") from error
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{name}: not a whole causal language model: it lacks {a_few(missing, 3)}")
        for path, part in list(model.named_modules()):
            if type(part).__name__ == "NewGELUActivation":  # GPT-2's: the same function, in one pass and not eight
                model.set_submodule(path, nn.GELU("tanh"))
        return model.eval().requires_grad_(False)

    @cached_property
    def stored(self) -> Any:
        """One `load`, to read and not to run."""
        return self.load()

    def placed(self, device: torch.device) -> Any:
        """The model to run on `device`. Its matrices are kept as autocast would otherwise make them at every call."""
        autocasts = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocasts else torch.float32
        if (device, dtype) not in self._placed:
            self._placed.clear()
            model = self.load()
            for part in model.modules():
                for name, weight in list(part.named_parameters(recurse=False)):
                    is_matrix = weight.ndim > 1 and not isinstance(part, nn.Embedding)
                    setattr(part, name, nn.Parameter(weight.to(device, dtype if is_matrix else torch.float32), False))
            self._placed[device, dtype] = model.to(device)
        return self._placed[device, dtype]

    @cached_property
    def digest(self) -> str:
        """Of the tokeniser's ids and of a sample of each weight, which is quick at any size."""
        samples = (each.flatten()[:: 1 + each.numel() // _VALUES_IN_DIGEST] for each in self.stored.parameters())
        return short_digest([sorted(digest_of({"": sample}) for sample in samples), self.pieces.backend.get_vocab()])

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.weights)

    @cached_property
    def pieces(self) -> Pieces:
        if not hasattr(self._tokenizer, "backend_tokenizer") or not self._tokenizer.encode(
            "a", add_special_tokens=False
        ):
            raise InputError(f"{self.weights.name}: has no tokenizer that the library `tokenizers` can run")
        return Pieces(self._tokenizer.backend_tokenizer.to_str())

    @cached_property
    def special(self) -> SpecialIds:
        """Padding needs an id that is no word and no end. Many models have none, and lend that of the zero byte."""
        own, rows = self._tokenizer, self.stored.get_input_embeddings().num_embeddings
        if (eos := own.eos_token_id) is None:
            raise InputError(f"{self.weights.name}: its tokenizer has no eos_token, so it cannot end a caption")
        spare = (own.pad_token_id, own.bos_token_id, own.unk_token_id, *self.pieces.ids("\0")[-1:])
        if (pad := next((id_ for id_ in spare if id_ not in (None, eos) and id_ < rows), None)) is None:
            raise InputError(f"{self.weights.name}: its tokenizer needs a pad_token that is not its eos_token")
        bos, unk = own.bos_token_id, own.unk_token_id
        return SpecialIds(pad, eos if bos is None else bos, eos, pad if unk is None else unk)

    @torch.no_grad()
    def vectors(self, ids: list[int]) -> Tensor:
        """[ids, E], on the CPU."""
        return self.stored.get_input_embeddings()(torch.tensor(ids, dtype=torch.long, device="cpu")).float()

    def check_length(self, length: int) -> None:
        if 0 < (most := getattr(self.stored.config, "max_position_embeddings", None) or 0) < length:
            advice = "lower prefix_length, max_words or max_length"
            raise InputError(f"{self.weights.name}: reads {most:,} positions at most, not {length:,}; {advice}")

    @torch.no_grad()
    def check_causal(self) -> None:
        """transformers also loads BERT as such a model, and in training that would see the words to predict."""
        first, second = self.stored(input_ids=torch.tensor([[4, 5, 6], [4, 5, 7]])).logits[:, 0].float()
        if not torch.allclose(first, second, rtol=1e-2, atol=1e-3):
            raise InputError(f"{self.weights.name}: not a causal language model: it reads the words ahead")


_in_use: weakref.WeakValueDictionary[tuple[str, str | None], Pretrained] = weakref.WeakValueDictionary()


def open_pretrained(name: str, revision: str | None = None) -> Pretrained:
    weights = find_again(name, revision)
    if not weights.settings():  # this also fixes the revision
        raise InputError(f"language_model={name}: has no config.json; name a folder that save_pretrained wrote")
    return _in_use.setdefault((weights.name, weights.revision), Pretrained(weights))
