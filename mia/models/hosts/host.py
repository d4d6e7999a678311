"""Loading a host and its processor, and making its inputs. No code from its folder is run."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from mia.errors import InputError, a_few, import_extra
from mia.extractors.network import quiet
from mia.extractors.weights import find_again
from mia.files import content_digest, read_json
from mia.hub import download, is_hub_id
from mia.models.hosts.families import FAMILIES

LONGEST_SIDE = 1024  # some hosts make a token of every 28 x 28 pixels, however many there are
_SETTINGS = ("*.json", "*.txt", "*.model", "*.jinja")
_ANSWER = "ANSWER-GOES-HERE"
#: What a host says about a photo, and not about the text.
PHOTO_INPUTS = ("pixel_values", "pixel_attention_mask", "image_grid_thw", "image_sizes")


class HostFiles:
    """A host's folder. That of one on the hub holds no weights until `load` fetches them."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._on_hub = name, is_hub_id(name)
        if self._on_hub:
            self._hub_id = f"{name.partition('@')[0]}@{revision}" if revision else name
            self.folder = download(self._hub_id, _SETTINGS)
        elif not (Path(name).is_absolute() or Path(name).is_dir()):
            raise InputError(f"host={name}: no such folder; name one that save_pretrained wrote, or a hub id")
        else:
            self.folder = Path(find_again(str(Path(name).absolute())).name)
        config = read_json(self.folder / "config.json")
        self.kind = config.get("model_type") if isinstance(config, dict) else None
        known = import_extra("transformers.models.auto.modeling_auto", "pretrained", name)
        if not isinstance(self.kind, str) or self.kind not in known.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            raise InputError(
                f"{name}: not a run that `mia export` wrote, nor a vision-language model that transformers has the "
                f"code for (its model_type is {self.kind!r}). mia never runs a model's own code"
            )

    @property
    def revision(self) -> str | None:
        return self.folder.name if self._on_hub else None

    @property
    def digest(self) -> str:
        return self.revision or content_digest(self.folder)

    def load(self) -> Any:
        """Frozen, on the CPU, in the precision of its files."""
        if self._on_hub and not any(download(self._hub_id, ["config.json", "*.safetensors"]).glob("*.safetensors")):
            download(self._hub_id, ["pytorch_model*.bin"])
        # Its config might name an attention kernel to fetch from the hub.
        keywords = {"output_loading_info": True, "attn_implementation": None}
        model, report = self._from("AutoModelForImageTextToText", **keywords)
        if missing := sorted(report["missing_keys"]):
            raise InputError(f"{self.name}: not a whole model: it lacks {a_few(missing, 3)}")
        return model.eval().requires_grad_(False)

    def processor(self) -> Any:
        processor = self._from("AutoProcessor")
        if not hasattr(processor, "image_processor") or not hasattr(processor, "tokenizer"):
            raise InputError(f"{self.name}: has no processor; save one there, with `processor.save_pretrained`")
        return processor

    def _from(self, loader: str, **keywords: Any) -> Any:
        transformers = import_extra("transformers", "pretrained", self.name)
        try:
            with quiet(transformers.logging), torch.random.fork_rng(devices=[]):
                return getattr(transformers, loader).from_pretrained(self.folder, trust_remote_code=False, **keywords)
        except Exception as error:  # transformers has no one class for a model that it cannot load
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.name}: cannot be loaded: {cause}") from error


class Chat:
    """Makes a host's inputs with its own processor and chat template. Without a template, a request stands as it is.

    Unless `tiles`, a host that would cut a photo into tiles sees it whole.
    """

    def __init__(self, files: HostFiles, *, tiles: bool) -> None:
        self.processor, self._tiles = files.processor(), tiles
        self.tokenizer, pixels = self.processor.tokenizer, self.processor.image_processor
        self.tokenizer.padding_side = "left"  # so that every row ends with its last word
        if self.tokenizer.pad_token is None:
            self.tokenizer.pad_token = self.tokenizer.eos_token
        if not tiles and files.kind in FAMILIES and FAMILIES[files.kind].has_tiles:
            pixels.do_image_splitting, pixels.size = False, type(pixels.size)(**pixels.max_image_size)
        self.has_template = bool(getattr(self.processor, "chat_template", None))
        added = self.tokenizer.added_tokens_decoder.values()
        marks = {*self.tokenizer.all_special_tokens, *(token.content for token in added if token.special)}
        self._marks = re.compile("|".join(map(re.escape, sorted(marks, key=len, reverse=True))) or "(?!)")

    def plain(self, text: str) -> str:
        """Users' text, in which nothing reads as one of the host's marks, such as `<image>`."""
        return self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text.strip())

    def asking(self, request: str, beginning: str = "") -> str:
        """The conversation up to the host's turn, and any `beginning` of that."""
        if not self.has_template:
            return " ".join(filter(None, [self.plain(request), self.plain(beginning)]))
        if beginning:
            return self._around_answer(request)[0] + self.plain(beginning)
        return self.processor.apply_chat_template(self._turns(request), add_generation_prompt=True)

    def answered(self, request: str, answer: str) -> tuple[str, int]:
        """The whole conversation, and how many of its last tokens are the answer with its end."""
        before, after = self._around_answer(request)
        whole = before + self.plain(answer) + (after.strip() or self.tokenizer.eos_token)
        asked, all_told = self.tokenizer([self.asking(request).rstrip(" "), whole], add_special_tokens=False).input_ids
        return whole, len(all_told) - len(asked)

    def inputs(self, texts: Sequence[str], photos: Sequence[Image.Image]) -> dict[str, Tensor]:
        """For a photo with each text."""
        images: list[Any] = [photo if self._tiles else _bounded(photo) for photo in photos]
        if not self.has_template:
            return dict(self.processor(text=list(texts), images=images, padding=True, return_tensors="pt"))
        has_start = bool(self.tokenizer.bos_token) and texts[0].startswith(self.tokenizer.bos_token)
        keywords = {"padding": True, "return_tensors": "pt", "add_special_tokens": not has_start}
        return dict(self.processor(text=list(texts), images=[[image] for image in images], **keywords))

    def _turns(self, request: str) -> list[dict[str, Any]]:
        return [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": self.plain(request)}]}]

    def _around_answer(self, request: str) -> tuple[str, str]:
        answer = {"role": "assistant", "content": [{"type": "text", "text": _ANSWER}]}
        before, _, after = self.processor.apply_chat_template([*self._turns(request), answer]).rpartition(_ANSWER)
        return before, after


def _bounded(photo: Image.Image) -> Image.Image:
    if max(photo.size) > LONGEST_SIDE:
        (photo := photo.copy()).thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return photo
