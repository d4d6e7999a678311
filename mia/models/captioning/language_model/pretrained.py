"""Any of transformers' causal language models, by hub name or folder. No code from that folder is run.

R rows, L positions, E the model's width, V its pieces.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from mia.errors import InputError, a_few, import_extra
from mia.extractors.network import load_tokenizer, quiet
from mia.extractors.weights import digest_of, find_again
from mia.files import short_digest
from mia.text.languages import Pieces
from mia.text.vocabulary import SpecialIds

_VALUES_IN_DIGEST = 4096
#: These are given new tensors as a model reads on. Other layers of a cache, such as Mamba's, are written over.
_GROWING_LAYERS = {"DynamicLayer", "DynamicSlidingWindowLayer"}


@dataclass(frozen=True)
class Past:
    """All that has been read: in the model's cache, or else as `rows` [R, L, E] and `ids` [R, L] to read again."""

    length: int = 0
    cache: Any = None
    rows: Tensor | None = None
    ids: Tensor | None = None

    def copied_cache(self) -> Any:
        cache = copy.copy(self.cache)
        if cache is not None:
            cache.layers = list(map(copy.copy, cache.layers))
        return cache

    def select_rows(self, rows: Tensor) -> "Past":
        if (cache := self.copied_cache()) is not None:
            cache.reorder_cache(rows)
        return Past(self.length, cache, *(part[rows] for part in (self.rows, self.ids) if part is not None))


class Pretrained:
    """Not a torch module, so a captioner that holds it neither saves, moves nor trains it."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.weights = find_again(name, revision)
        if not self.weights.settings():  # this also fixes the revision
            raise InputError(f"language_model={name}: has no config.json; name a folder that save_pretrained wrote")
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
        if hasattr(model.config, "rescale_every"):
            model.config.rescale_every = 0  # or RWKV divides its weights in place, again after each change of mode
        return model.eval().requires_grad_(False)

    @cached_property
    def stored(self) -> Any:
        """One `load`, which nothing changes. The files may change later, and are not read again."""
        return self.load()

    def placed(self, device: torch.device) -> Any:
        """The model to run on `device`. Its matrices are kept as autocast would otherwise make them at every call."""
        autocasts = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
        dtype = torch.get_autocast_dtype(device.type) if autocasts else torch.float32
        if (device, dtype) not in self._placed:
            self._placed.clear()
            model = copy.deepcopy(self.stored, {id(weight): weight for weight in self.stored.parameters()})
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
        if 0 < (most := getattr(self.stored.config.get_text_config(), "max_position_embeddings", None) or 0) < length:
            advice = "lower prefix_length, max_words or max_length"
            raise InputError(f"{self.weights.name}: reads {most:,} positions at most, not {length:,}; {advice}")

    def read(self, model: Any, rows: Tensor, ids: Tensor, wanted: Callable[[Tensor], Tensor], **options: Any) -> Any:
        """`model`'s output for `rows` [R, L, E], which stand for `ids` [R, L]. Logits are of the `wanted` positions."""
        # Without a cache, transformers looks for packed texts in the positions, and so waits for the device.
        options.setdefault("use_cache", bool(self._cache_keyword))
        if getattr(model.config.get_text_config(), "hidden_size_per_layer_input", 0):  # Gemma's layers read ids too
            options["per_layer_inputs"] = model.get_decoder().get_per_layer_inputs(ids)
        # The output layer is up to half of the work. A hook spares it the other positions, and leaves the model to
        # scale or cap its logits in its own way.
        with model.get_output_embeddings().register_forward_pre_hook(lambda _, given: wanted(given[0])):
            return model(inputs_embeds=rows, **options)

    def step(self, model: Any, rows: Tensor, ids: Tensor, past: Past) -> tuple[Tensor, Past]:
        """The logits [R, V] of what follows `past` and then `rows`."""
        self.check_length(length := past.length + rows.shape[1])
        if keyword := self._cache_keyword:
            output = self.read(model, rows, ids, _last, use_cache=True, **{keyword: past.copied_cache()})
            return output.logits, Past(length, output[keyword])
        if past.rows is not None and past.ids is not None:
            rows, ids = torch.cat([past.rows, rows], 1), torch.cat([past.ids, ids], 1)
        return self.read(model, rows, ids, _last).logits, Past(length, None, rows, ids)

    @cached_property
    def _cache_keyword(self) -> str | None:
        """It differs between releases of transformers. None unless the model keeps a cache that only grows."""
        with torch.no_grad():
            output = self.stored(input_ids=torch.tensor([[4]], device="cpu"), use_cache=True)
        for keyword, part in output.items():
            if type(part).__name__ == "DynamicCache" and {type(one).__name__ for one in part.layers} <= _GROWING_LAYERS:
                return keyword
        return None

    @torch.enable_grad()
    def check_causal(self) -> None:
        """Try what training and decoding will do, on two short texts, against the model's own reading of their ids."""
        name, ids = self.weights.name, torch.tensor([[4, 5, 6], [4, 7, 8]])
        try:
            model = self.placed(torch.device("cpu"))
            expected = model(input_ids=ids, use_cache=False).logits
            rows = model.get_input_embeddings()(ids).requires_grad_()
            taught = self.read(model, rows.clone(), ids, _last).logits
            taught.square().mean().backward()
            with torch.no_grad():
                swap, past = torch.tensor([1, 0]), self.step(model, rows[:, :2], ids[:, :2], Past())[1]
                stepped = self.step(model, rows[swap, 2:], ids[swap, 2:], past.select_rows(swap))[0][swap]
            reads_as_itself = _agree(taught, expected[:, -1]) and _agree(stepped, expected[:, -1])
        except Exception as error:  # each architecture fails in its own way
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{name}: cannot continue a prefix of vectors ({cause}); choose another model") from error
        if not _agree(*expected[:, 0]):  # transformers also loads BERT as such a model
            raise InputError(f"{name}: not a causal language model: it reads the words ahead")
        if not reads_as_itself or rows.grad is None:
            raise InputError(f"{name}: reads its words' vectors otherwise than its words; choose another model")


def _last(hidden: Tensor) -> Tensor:
    return hidden[:, -1]


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-3 * second.abs().max())
