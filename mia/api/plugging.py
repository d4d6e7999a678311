"""`mia.plug`: a frozen host with an adapter, as one module whose concepts travel in the batch."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from mia.api.saved_plugs import Saved, is_saved
from mia.concepts import OpenedPhotos, PhotoEncoder
from mia.concepts.photos import listed_photos
from mia.errors import InputError, a_few
from mia.files import StrPath
from mia.models.hosts.families import FAMILIES, Family, maps_over_tokens, tiles_of, token_width
from mia.nn.adapter import Adapter
from mia.nn.attachment import ADAPTER_NAME, Attachment, find_module

if TYPE_CHECKING:
    from mia.data.photos import PhotoLike

CONCEPT_COUNT = 20
_OURS = ("concepts", "concept_mask", "concept_scores", "concept_maps", "concept_boxes", "photo_aspects")
_THEIRS = (
    *("input_ids", "attention_mask", "labels", "pixel_values", "pixel_attention_mask", "image_grid_thw"),
    *("image_sizes", "token_type_ids", "mm_token_type_ids", "decoder_input_ids", "decoder_attention_mask"),
)
_HOW_TO_CALL = "call the module that mia.plug gave, with `**model.concepts_of(photos)` or in `with model.disabled()`"


def plug(
    host: nn.Module,
    concepts: StrPath | PhotoEncoder | Iterable[str],
    *,
    after: str | None = None,
    **settings: Any,
) -> "Plugged":
    """Freeze `host`, a vision-language model, and add an adapter where its visual tokens enter its language model.

    `concepts` is what `PhotoEncoder.load` takes, such as "coco-captions", an encoder, or a list of words for SigLIP to
    choose from. It may also be a folder that `save_pretrained`, a Trainer or `mia train pretrained` wrote, which
    brings back all that was trained.
    `after` names another sub-module to follow, and `settings` are `Adapter`'s. A LoRA stays trainable.
    """
    base = host.get_base_model() if hasattr(type(host), "get_base_model") else host  # type: ignore[operator]
    if isinstance(concepts, PhotoEncoder):
        encoder = concepts
    elif not isinstance(concepts, str | os.PathLike):
        encoder = PhotoEncoder("siglip", concepts)
    elif not is_saved(concepts):
        encoder = PhotoEncoder.load(concepts)
    elif after is not None or settings:
        raise InputError(f"{concepts}: has its own place and settings; give only the host and the folder")
    else:
        (saved := Saved.read(concepts, base)).load_into(base)
        return Plugged(host, base, saved.adapter, saved.encoder, saved.after, trained=saved.weights)
    if encoder.vectors is None:
        raise InputError(f"{encoder!r} finds no concepts; give it words, or name a run such as coco-captions")
    after = _usual_place(base) if after is None else after
    visual_dim = settings.pop("visual_dim", None) or _width_after(base, after)
    return Plugged(host, base, Adapter(visual_dim, encoder.vectors.width, **settings), encoder, after)


def _family(host: nn.Module) -> Family | None:
    return FAMILIES.get(getattr(getattr(host, "config", None), "model_type", ""))


def _usual_place(host: nn.Module) -> str:
    if family := _family(host):
        return family.after if hasattr(host, "model") else family.after.removeprefix("model.")
    endings = ("projector", "connector", "projection", "merger", "resampler", "encoder", "vision_model", "vision")
    names = [name for name, _ in host.named_modules() if name]
    likely = [name for ending in endings for name in sorted(names, key=len) if name.endswith(ending)] or names
    raise InputError(
        f"mia does not know where {type(host).__name__}'s visual tokens are. Name the sub-module that gives them, as "
        f"[photos, tokens, width], with after=NAME. It may be {a_few(likely, 3)}"
    )


def _width_after(host: nn.Module, after: str) -> int:
    """That of the family's tokens, or else of the sub-module's last layer."""
    module = find_module(host, after)
    if _family(host) and after == _usual_place(host):
        return token_width(host.config)
    if width := getattr(getattr(module, "config", None), "hidden_size", None):
        return width
    if not (layers := [layer for layer in module.modules() if isinstance(layer, nn.Linear)]):
        raise InputError(f"mia cannot tell how wide the tokens after {after!r} are; add visual_dim=WIDTH")
    return layers[-1].out_features


class Plugged(nn.Module):
    """What `mia.plug` gives: the `host`, the `adapter` and the concepts' `encoder`. Other attributes are the host's.

    Its state dict holds only what is trained, with the adapter's place and the concept source.
    """

    def __init__(
        self,
        host: nn.Module,
        base: nn.Module,
        adapter: Adapter,
        encoder: PhotoEncoder,
        after: str,
        trained: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self._attached = Attachment(adapter, base, after, join=False, advice=_HOW_TO_CALL)
        self.host = host if hasattr(base, "peft_config") else host.requires_grad_(False)
        self.add_module(ADAPTER_NAME, adapter)
        self.encoder, self.after, self._trained = encoder, after, set(trained)
        self._parts = {"base": base}  # in a dict, so that it is no second sub-module
        self.register_state_dict_post_hook(_drop_frozen)
        self.register_load_state_dict_post_hook(_excuse_frozen)

    @property
    def adapter(self) -> Adapter:
        return self._attached.adapter  # type: ignore[return-value]

    def concepts_of(self, photos: "Iterable[PhotoLike]") -> dict[str, Tensor]:
        """The photos' best 20 concepts, to add to the processor's batch. Each tensor has a row for each photo."""
        images = OpenedPhotos(listed_photos(photos)).images
        seen = self.encoder(images)
        found = {"concepts": seen.concepts, "concept_mask": seen.concept_mask, "concept_scores": seen.scores}
        found |= {} if seen.maps is None else {"concept_maps": seen.maps}
        # Always as many, so that a collator can stack what was made for each photo alone.
        blanks = {name: rows.new_zeros(len(rows), CONCEPT_COUNT, *rows.shape[2:]) for name, rows in found.items()}
        found = {name: torch.cat([rows, blanks[name]], 1)[:, :CONCEPT_COUNT].clone() for name, rows in found.items()}
        aspects = torch.tensor([image.width / image.height for image in images])
        return found | ({} if seen.maps is None else {"concept_boxes": seen.boxes, "photo_aspects": aspects})

    def forward(self, *inputs: Any, **batch: Any) -> Any:
        """The host's own, on a batch that also holds what `concepts_of` gave."""
        with self._reading(batch):
            return self.host(*inputs, **batch)

    # A Trainer drops the columns that this does not name, and finds the labels by it.
    forward.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
            *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in (*_THEIRS, *_OURS)),
            inspect.Parameter("more", inspect.Parameter.VAR_KEYWORD),
        ]
    )

    def generate(self, *inputs: Any, **batch: Any) -> Any:
        """Likewise the host's `generate`."""
        with self._reading(batch):
            return self.host.generate(*inputs, **batch)  # type: ignore[operator]

    def disabled(self) -> AbstractContextManager[None]:
        """Within the block, the host computes what it would without the adapter."""
        return self._attached.disabled()

    def save_pretrained(self, folder: StrPath) -> None:
        """Write the adapter, its place, its concept source, and what else was trained. `mia.plug` reads the folder."""
        self._saved(self._trained_in_host()).write(folder)

    @contextmanager
    def _reading(self, batch: dict[str, Any]) -> Iterator[None]:
        """Takes our tensors out of `batch`."""
        concepts, mask, scores, maps, boxes, aspects = (batch.pop(name, None) for name in _OURS)
        if concepts is None or self._attached.is_disabled:
            yield
            return
        if batch.get("pixel_values_videos") is not None:
            raise InputError("an adapter reads photos, and this batch has videos; run those in `with model.disabled()`")
        base, tiles = self._parts["base"], None
        if (family := _family(base)) and family.has_tiles and batch.get("pixel_values") is not None:
            tiles = [count for count in tiles_of(batch) if count]
            tiles = [1] * len(concepts) if len(concepts) == sum(tiles) else tiles  # several whole photos in a row
        photos = len(tiles or batch.get("image_grid_thw", batch.get("pixel_values", ())))
        if family and family.places and self.after == _usual_place(base) and maps is not None and photos == len(maps):
            inputs = batch | {"tiles": tiles}
            places = [family.places(base.config, inputs, *own) for own in enumerate(aspects.tolist())]
            maps = maps_over_tokens(maps, boxes, places)
        else:
            maps = None
        with self._attached.given(concepts, mask, scores, concept_maps=maps, tiles=tiles):
            yield

    def _trained_in_host(self) -> dict[str, nn.Parameter]:
        return {
            name: weight
            for name, weight in self._parts["base"].named_parameters()
            if weight.requires_grad or "lora_" in name or name in self._trained
        }

    def _frozen_names(self) -> set[str]:
        trained = set(map(id, self._trained_in_host().values()))
        return {f"host.{name}" for name, own in self.host.state_dict(keep_vars=True).items() if id(own) not in trained}

    def _saved(self, weights: Mapping[str, Tensor]) -> Saved:
        loras = vars(self).get("peft_config") or getattr(self._parts["base"], "peft_config", {})
        return Saved.of(self.adapter, self.encoder, self.after, self._parts["base"], loras, weights)

    def get_extra_state(self) -> Tensor:
        return self._saved({}).packed()

    def set_extra_state(self, state: Tensor) -> None:
        """It is for `mia.plug`. A module that exists has its place and its concepts already."""

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("__") or "host" not in vars(self).get("_modules", ()):
                raise
            return getattr(self.host, name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":
            self._join_peft(*next(iter(value.items())))

    def _join_peft(self, name: str, config: Any) -> None:
        """PEFT has wrapped this whole module and frozen it. Have it train and save the adapter with its own weights."""
        from peft.utils.other import set_additional_trainable_modules

        if ADAPTER_NAME not in (config.modules_to_save or ()):
            config.modules_to_save = [*(config.modules_to_save or ()), ADAPTER_NAME]
            set_additional_trainable_modules(self, config, {}, name)
        self._attached.adapter = self.get_submodule(f"{ADAPTER_NAME}.modules_to_save.{name}")


def _drop_frozen(model: Plugged, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in model._frozen_names():
        del state[prefix + name]


def _excuse_frozen(model: Plugged, report: Any) -> None:
    frozen = model._frozen_names()
    report.missing_keys[:] = [key for key in report.missing_keys if key[key.find("host.") :] not in frozen]
