"""An adapter inside someone else's model, by a forward hook: the host's code and its own weights stay as they are."""

import difflib
import inspect
import re
import threading
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.module_tracker import ModuleTracker

from mia.errors import InputError, a_few

#: How far, for its size, one beam's copy of a photo's tokens may lie from another's: room for bfloat16's rounding.
COPY_TOLERANCE = 0.02
ADAPTER_NAME = "mia_adapter"
_SAME_BLOCK = "under gradient checkpointing, call backward() inside the same `with` block as its forward pass"
_HOW_TO_CALL = "call the host inside `with attached.given(concepts)` or `with attached.disabled()`, in the same thread"
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


@dataclass(eq=False)
class _Block:
    """One `with` block. `inputs` are the adapter's keywords, and none while it is switched off.

    `shares` says how much of a flat row of tokens is each photo's, once the host has let that be seen.
    """

    inputs: dict[str, Tensor]
    tiles: Sequence[int] | None = None
    shares: Sequence[int] | None = None
    called: bool = False
    recomputed: bool = False


class _Blocks:
    """The open blocks. Copies of a host share them, so one attachment serves them all."""

    def __init__(self) -> None:
        self._own, self._open = threading.local(), list[_Block]()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    @contextmanager
    def entered(self, block: _Block) -> Iterator[None]:
        outer, self._own.block = getattr(self._own, "block", None), block
        self._open.append(block)
        try:
            yield
        finally:
            self._open.remove(block)
            self._own.block = outer

    def current(self) -> _Block | None:
        """This thread's. A GPU's backward pass has a thread of its own, which takes the only one that is open."""
        if (block := getattr(self._own, "block", None)) is None and _is_recomputing() and len(self._open) == 1:
            return self._open[0]
        return block


class Attachment:
    """What `Adapter.attach` returns. Call the host inside `with attached.given(...)` or `with attached.disabled()`."""

    def __init__(
        self, adapter: nn.Module, host: nn.Module, after: str, *, join: bool = True, advice: str = _HOW_TO_CALL
    ) -> None:
        """If it is to `join` the host, the adapter becomes a sub-module. `advice` is for a call with no concepts."""
        module = find_module(host, after)
        _check_is_read(host, after)
        if (weight := next(chain(module.parameters(), host.parameters()), None)) is not None and not weight.is_meta:
            adapter.to(weight.device)
        self.adapter, self._name, self._advice, self._blocks = adapter, after, advice, _Blocks()
        self._is_tower = _takes_grids(module)
        # Ahead of the hooks by which transformers collects `hidden_states`.
        self._hooks = [module.register_forward_hook(self._after_forward, prepend=True)]
        if tower := next(filter(_takes_grids, _way_to(host, after)), None):
            self._hooks.append(tower.register_forward_pre_hook(self._note_grids, with_kwargs=True))
        # A container would run a new sub-module as one of its layers.
        holders = (each for each in chain(module.modules(), host.modules()) if not isinstance(each, _CONTAINERS))
        self._holder = next(holders) if join else nn.Module()
        names = (ADAPTER_NAME + f"_{number}" * bool(number) for number in count())
        self._held_as = next(name for name in names if not hasattr(self._holder, name))
        self._holder.add_module(self._held_as, adapter)

    @contextmanager
    def given(
        self,
        concepts: Tensor,
        concept_mask: Tensor | None = None,
        concept_scores: Tensor | None = None,
        *,
        visual_mask: Tensor | None = None,
        concept_maps: Tensor | None = None,
        tiles: Sequence[int] | None = None,
    ) -> Iterator[None]:
        """Within the block, the adapter reads these concepts: a row for each photo of the host's batch, in order.

        If the host cuts photos into `tiles`, say how many each has. A photo's tokens are then those of all its tiles.
        """
        if not self._hooks:
            raise InputError(f"the adapter was removed from {self._name!r}; attach it again")
        if not isinstance(concepts, Tensor) or concepts.dim() != 3:
            raise InputError("concepts must be a tensor [photos, concepts, width], such as a PhotoEncoder's `concepts`")
        inputs = {"concepts": concepts, "concept_mask": concept_mask, "concept_scores": concept_scores}
        inputs |= {"visual_mask": visual_mask, "concept_maps": concept_maps}
        block = _Block({key: value for key, value in inputs.items() if value is not None}, tiles)
        with self._blocks.entered(block):
            yield
        if not block.called:
            raise InputError(
                f"{self._name!r} was never called in this block, so the adapter did nothing; "
                "give the host its photos, or attach the adapter after a module that it calls"
            )

    def disabled(self) -> AbstractContextManager[None]:
        """Within the block, the host computes what it would without the adapter."""
        return self._blocks.entered(_Block({}))

    @property
    def is_disabled(self) -> bool:
        """Whether this thread is in a `disabled` block."""
        return (block := self._blocks.current()) is not None and not block.inputs

    def remove(self) -> None:
        """Leave the host as it was."""
        if self._hooks:
            delattr(self._holder, self._held_as)
        while self._hooks:
            self._hooks.pop().remove()

    def _note_grids(self, tower: nn.Module, inputs: Any, keywords: dict[str, Any]) -> None:
        if block := self._blocks.current():
            grids = inspect.signature(tower.forward).bind(*inputs, **keywords).arguments["grid_thw"]
            block.shares = grids.prod(1).tolist()

    def _after_forward(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        """The tokens are the output itself, or the first item of a tuple, a list or a ModelOutput."""
        if (block := self._blocks.current()) is None:
            advice = _SAME_BLOCK if _is_recomputing() else self._advice
            raise InputError(f"the adapter after {self._name!r} has no concepts: {advice}")
        block.called, block.recomputed = True, block.recomputed or _is_recomputing()
        if not block.inputs:
            return output
        if isinstance(output, MutableMapping) and output:
            name = "pooler_output" if self._is_tower and "pooler_output" in output else next(iter(output))
            output[name] = self._adapt(output[name], block)
            return output
        if isinstance(output, tuple | list) and output:
            return getattr(output, "_make", type(output))([self._adapt(output[0], block), *output[1:]])
        return self._adapt(output, block)

    def _adapt(self, tokens: Any, block: _Block) -> Tensor:
        if not isinstance(tokens, Tensor) or tokens.dim() not in ((2, 3) if block.shares else (3,)):
            found = list(tokens.shape) if isinstance(tokens, Tensor) else f"a {type(tokens).__name__}"
            raise InputError(f"{self._name!r} gives {found}; attach the adapter where tokens are [batch, rows, width]")
        if next(self.adapter.parameters()).device != tokens.device:
            self.adapter.to(tokens.device)
        rows, mask = tokens, None
        if lengths := self._lengths(tokens, block):
            rows, mask = padded(tokens.flatten(0, -2).split(lengths))
        copies = self._copies(rows, len(block.inputs["concepts"]))
        inputs = {name: value.to(tokens.device).repeat_interleave(copies, 0) for name, value in block.inputs.items()}
        adapted = self.adapter(rows, **{"visual_mask": mask} | inputs)
        if adapted.requires_grad and not torch.compiler.is_compiling():
            adapted.register_hook(lambda _: self._check_recomputation(block))
        return adapted if mask is None else adapted[mask].view_as(tokens)

    def _lengths(self, tokens: Tensor, block: _Block) -> list[int]:
        """How many of the tokens are each photo's, or each copy's, unless it has just one row of the batch."""
        if block.shares and tokens.dim() == 2:
            return [share * len(tokens) // sum(block.shares) for share in block.shares]
        if not block.tiles:
            return []
        if len(tokens) % sum(block.tiles):
            raise InputError(f"{self._name!r} gives a batch of {len(tokens)}, not of {sum(block.tiles)} tiles")
        return [tiles * tokens.shape[1] for tiles in block.tiles for _ in range(len(tokens) // sum(block.tiles))]

    def _copies(self, tokens: Tensor, photos: int) -> int:
        """How many times the host has repeated each photo, as `generate` does for beams and samples."""
        if len(tokens) == photos:
            return 1
        if photos and len(tokens) % photos == 0:
            # The count alone proves nothing: four photos with the concepts of two would pass for two beams.
            groups = tokens.detach().float().reshape(photos, len(tokens) // photos, -1)
            if ((groups - groups[:, :1]).norm(dim=2) <= COPY_TOLERANCE * groups.norm(dim=2)).all():
                return groups.shape[1]
        raise InputError(
            f"{self._name!r} gives a batch of {len(tokens)}, and the concepts are for {photos}. Give each photo its "
            "concepts; if the host cuts photos into tiles, turn that off, or use `attached.given(..., tiles=COUNTS)`"
        )

    def _check_recomputation(self, block: _Block) -> None:
        """Refuse a gradient that a checkpoint worked out from another batch's concepts."""
        if (now := self._blocks.current()) and now.recomputed and now is not block:
            raise InputError(f"the adapter after {self._name!r} now has another batch's concepts: {_SAME_BLOCK}")


def padded(photos: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Each photo's tokens [L, D] as one batch, with its mask."""
    rows = pad_sequence(list(photos), batch_first=True)
    lengths = torch.tensor([[len(own)] for own in photos], device=rows.device)
    return rows, torch.arange(rows.shape[1], device=rows.device) < lengths


def _is_recomputing() -> bool:
    return not torch.compiler.is_compiling() and ModuleTracker().is_bw


def _takes_grids(module: nn.Module) -> bool:
    """Qwen2-VL's tower and its like give all photos' tokens in one row, and are told each photo's grid."""
    return "grid_thw" in inspect.signature(module.forward).parameters


def _way_to(host: nn.Module, name: str) -> list[nn.Module]:
    """The sub-module, and then each that holds it."""
    parts = name.split(".") if name else []
    return [host.get_submodule(".".join(parts[:end])) for end in range(len(parts), -1, -1)]


def _check_is_read(host: nn.Module, name: str) -> None:
    """LLaVA and its like read an inner layer of their tower, so what comes after that has no effect."""
    before, tower, inner = name.partition("vision_tower")
    config = getattr(host.get_submodule(before.rpartition(".")[0]), "config", None)
    if not tower or (read := getattr(config, "vision_feature_layer", None)) is None:
        return
    states = config.vision_config.num_hidden_layers + 1  # type: ignore[union-attr]
    deepest = max(layer % states for layer in ([read] if isinstance(read, int) else read))
    layer = re.search(r"layers\.(\d+)", inner)
    if not (int(layer[1]) < deepest if layer else re.search("embeddings|pre_lay", inner)):
        raise InputError(
            f"the host reads its tower's hidden state {deepest}, so an adapter after {name!r} would have no effect; "
            f"attach it after {before + 'multi_modal_projector'!r}"
        )


def find_module(host: nn.Module, name: str) -> nn.Module:
    modules = dict(host.named_modules(remove_duplicate=False))
    if name in modules:
        return modules[name]
    near = [known for known in modules if known.endswith(f".{name}")] or difflib.get_close_matches(str(name), modules)
    hint = f" Did you mean {a_few(near, 3)}?" if near else ""
    raise InputError(f"{type(host).__name__} has no sub-module {name!r}.{hint} Its named_modules() lists them all")
