"""A host with an adapter and a LoRA, as a task sees it: from photos and requests to a loss, and to text."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from mia.concepts import EncodedData
from mia.config.settings import part_of
from mia.data.dataset import PreparedData
from mia.errors import InputError, a_few, import_extra
from mia.extractors.network import quiet
from mia.files import locked, short_digest
from mia.models.base import TextModel
from mia.models.hosts.batches import Batcher, HostBatch, StoredSeen, tokens_path
from mia.models.hosts.families import FAMILIES, token_width
from mia.models.hosts.host import PHOTO_INPUTS, Chat, HostFiles
from mia.models.hosts.recipe import Asking, HostRecipe
from mia.models.words import Vocabularies
from mia.nn.adapter import Adapter
from mia.nn.attachment import padded
from mia.runs.run import Run, save_tensors
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, Loss
from mia.training.hardware import DTYPES

#: These chat, and can be handed visual tokens that were worked out before.
TRAINABLE = ("idefics3", "llava", "qwen2_5_vl", "qwen2_vl", "smolvlm")


def lora_settings(rank: int, host: nn.Module) -> dict[str, Any]:
    """On every linear layer of the language model's blocks."""
    inside = set(host.get_decoder().modules())  # type: ignore[operator]
    names = [name for name, layer in host.named_modules() if layer in inside and isinstance(layer, nn.Linear)]
    return {"r": rank, "lora_alpha": 2 * rank, "target_modules": names}


def new_adapter(recipe: HostRecipe, config: Any, concept_dim: int) -> Adapter:
    sizes = token_width(config), concept_dim, recipe.options["adapter_width"], recipe.refiner_heads, recipe.iterations
    return Adapter(*sizes, recipe.guide, dropout=recipe.refiner_dropout)


class HostModel(TextModel):
    """Its network is the `host`, and the adapter as its `refiner`. Its one word list names the host's exact files."""

    criterion, criterion_scale = "CIDEr", 100
    concept_vocabulary, starts_trained = Vocabulary([]), True
    network: Any
    recipe: HostRecipe

    def __init__(
        self, recipe: HostRecipe, feature_dim: int, vocabularies: Vocabularies, run: Run | None = None
    ) -> None:
        super().__init__(recipe, feature_dim, vocabularies, run)
        revision, digest = vocabularies["host"]
        files = HostFiles(name := recipe.require_host(), revision or None)
        if run and name == run.recipe["host"] and files.digest != digest:  # under another name, it is the run's copy
            raise InputError(f"{name}: has changed since {run.folder} was trained in it; put the old one back")
        self.chat, host = Chat(files, tiles=recipe.options["tiles"]), files.load()
        self.takes_tokens = files.kind in TRAINABLE and self.chat.has_template and host._supports_mm_encoder_outputs()
        self.batcher, self.network = Batcher(self.chat, host.config), nn.ModuleDict({"host": host})
        self.hardware = Hardware.choose("cpu", "fp32")
        if rank := recipe.options["lora"]:
            peft = import_extra("peft", "pretrained", "lora=")
            peft.inject_adapter_in_model(peft.LoraConfig(**lora_settings(rank, host)), host)
            for weight in filter(lambda weight: weight.requires_grad, host.parameters()):
                weight.data = weight.data.float()
        if recipe.refiner != "none":
            self.network["refiner"] = new_adapter(recipe, host.config, self.concept_dim)

    @classmethod
    def check(cls, recipe: HostRecipe, data: PreparedData) -> None:
        files = HostFiles(name := recipe.require_host())
        data.open_photo(0)
        if recipe.trains and (files.kind not in TRAINABLE or not Chat(files, tiles=False).has_template):
            other = "`mia.plug`" if files.kind in FAMILIES else "`mia.plug` with after="
            raise InputError(
                f"host={name}: this recipe trains {a_few(TRAINABLE)}, each with its chat template, and this "
                f"{files.kind} is none of those; use {other}, or run it untouched with refiner=none"
            )
        if recipe.options["lora"]:
            import_extra("peft", "pretrained", "this recipe")

    @classmethod
    def word_lists(
        cls, recipe: Any, encoded: EncodedData | None, bare_text: Any = (), inherited: Vocabularies | None = None
    ) -> dict[str, list[str]]:
        files = HostFiles(recipe.require_host())
        return {"host": [files.revision or "", files.digest]}

    @classmethod
    def pretrained_parts(cls, recipe: HostRecipe, vocabularies: Vocabularies) -> list[tuple[str, str | None]]:
        return [(recipe.options["host"], vocabularies["host"][0] or None)]

    def initialise(self, encoded: EncodedData, parent: Run | None, folder: Path, hardware: Hardware) -> None:
        """The adapter and the LoRA add zero at first, so it starts as the host."""

    def run_on(self, hardware: Hardware) -> None:
        """Frozen weights are kept as autocast would otherwise make them at every call."""
        self.hardware = hardware
        for weight in filter(lambda weight: not weight.requires_grad, self.network.parameters()):
            weight.data = weight.data.to(hardware.device, DTYPES[hardware.precision])
        self.to(hardware.device)
        if (hardware.device.type, hardware.precision) == ("cpu", "bf16"):
            self.network.host.set_attn_implementation("eager")  # there, torch's fused kernel is the slower

    def is_pretrained(self, tensor_name: str) -> bool:
        return tensor_name.startswith("host.") and "lora_" not in tensor_name

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.host.eval()
        return self

    @torch.no_grad()
    def tokens_of(self, photo: Image.Image) -> Tensor:
        """[L, D], on the CPU: what the host's language model would read of the photo."""
        inputs, host = self.chat.inputs([self.chat.asking("")], [photo]), self.network.host
        pixels = {name: inputs[name].to(self.hardware.device) for name in PHOTO_INPUTS if name in inputs}
        with self.hardware.forward_pass(self.network):
            return host.model.get_image_features(**pixels, return_dict=True).pooler_output[0].to("cpu", host.dtype)

    def seen_in(self, encoded: EncodedData, rows: Sequence[int]) -> StoredSeen:
        """For these rows of a data set, which keeps their tokens for other runs too."""
        if not self.takes_tokens:
            return StoredSeen(encoded, self.recipe, None)
        made_by = [self.vocabularies["host"], self.recipe.options["tiles"], self.hardware.precision]
        folder = encoded.data.derived_path(f"host-tokens-{short_digest(made_by)}")
        if missing := [row for row in rows if not tokens_path(folder, row).exists()]:
            with locked(folder, wait=True):
                for row in tqdm(missing, "The host's tokens", unit="photo", delay=2, leave=False, disable=None):
                    if not (path := tokens_path(folder, row)).exists():
                        save_tensors(path, {"tokens": self.tokens_of(encoded.data.open_photo(row))}, {})
        return StoredSeen(encoded, self.recipe, folder)

    def _inputs(self, batch: HostBatch) -> dict[str, Any]:
        if not (tokens := batch.tokens):
            return batch.inputs
        if "refiner" in self.network:
            rows, mask = padded(tokens)
            adapted = self.network.refiner(rows, visual_mask=mask, **batch.concepts)
            tokens = [own[: len(before)] for own, before in zip(adapted, tokens, strict=True)]
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        return batch.inputs | {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=tokens)}}

    def loss(self, batch: HostBatch, epoch: int) -> Loss:
        """On the answers alone."""
        assert batch.answer_lengths is not None
        host, ids = self.network.host, batch.inputs["input_ids"][:, 1:]
        states = host.model(**self._inputs(batch), use_cache=False).last_hidden_state[:, :-1]
        is_answer = torch.arange(ids.shape[1], 0, -1, device=ids.device) <= batch.answer_lengths[:, None]
        total = F.cross_entropy(host.lm_head(states[is_answer]).float(), ids[is_answer], reduction="sum")
        return Loss(total, batch.answer_lengths.sum())

    def predict(self, batch: Sequence[HostBatch]) -> list[str]:
        return [own[0][0] for own in self.write(batch, part_of(Asking, self.recipe, temperature=0))]

    def write(self, pieces: Sequence[HostBatch], keys: Asking, top: int = 1) -> list[list[tuple[str, float]]]:
        """Each request's best texts, with their log-probabilities."""
        search: dict[str, Any] = {"do_sample": True, "temperature": keys.temperature, "top_k": 0, "top_p": 1.0}
        if not keys.temperature:
            search = {"do_sample": False, "num_beams": max(keys.beam, top), "length_penalty": 0.0}
        search |= {"max_new_tokens": keys.max_length, "min_new_tokens": keys.min_length, "num_return_sequences": top}
        found = [each for piece in pieces for each in self._generate(piece, search, keys.prompt.strip())]
        return [sorted(found[at : at + top], key=lambda pair: -pair[1]) for at in range(0, len(found), top)]

    def _generate(self, batch: HostBatch, search: dict[str, Any], beginning: str) -> list[tuple[str, float]]:
        host, tokenizer, asked = self.network.host, self.chat.tokenizer, batch.inputs["input_ids"].clone()
        with quiet(import_extra("transformers", "pretrained", "a host").logging):
            out = host.generate(**self._inputs(batch), **search, output_scores=True, return_dict_in_generate=True)
        is_beam, sequences = hasattr(out, "sequences_scores"), out.sequences
        # Most hosts repeat what they were asked. The steps that a beam took say nothing of where that ends.
        repeats = torch.equal(sequences[:: search["num_return_sequences"], : asked.shape[1]], asked)
        written = sequences[:, asked.shape[1] :] if repeats else sequences[:, -len(out.scores) :]
        if is_beam:
            scores = out.sequences_scores
        else:
            steps = zip(out.scores, written.T, strict=True)
            each = torch.stack([logits.log_softmax(1).gather(1, ids[:, None])[:, 0] for logits, ids in steps], 1)
            eos = host.generation_config.eos_token_id
            ends = torch.isin(written, written.new_tensor([] if eos is None else eos))
            scores = torch.where(ends.cumsum(1) - ends.long() == 0, each, 0).sum(1)
        start = tokenizer.encode(beginning, add_special_tokens=False)
        texts = (tokenizer.decode(start + ids, skip_special_tokens=True) for ids in written.tolist())
        return [(" ".join(text.split()), score) for text, score in zip(texts, scores.tolist(), strict=True)]


class HostAnswerer(HostModel):
    criterion, criterion_scale = "overall", 1

    def predict(self, batch: Sequence[HostBatch]) -> list[str]:
        return [_as_answer(text) for text in super().predict(batch)]


def _as_answer(text: str) -> str:
    """`Yes.` as VQA's people spell it: `yes`."""
    return text.removesuffix(".").lower()


def as_answers(found: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
    """From texts with their log-probabilities to answers, each with the chance of all its spellings."""
    chances: dict[str, float] = {}
    for text, score in found:
        chances[_as_answer(text)] = chances.get(_as_answer(text), 0) + math.exp(score)
    return sorted(chances.items(), key=lambda pair: -pair[1])
