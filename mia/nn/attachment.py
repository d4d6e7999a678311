"""An adapter inside someone else's model, by a forward hook: the host's code, weights and state dict stay its own."""

import difflib
from collections.abc import Iterator, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from mia.errors import InputError, a_few

#: How far, for its size, one beam's copy of a photo's tokens may lie from another's: room for bfloat16's rounding.
COPY_TOLERANCE = 0.02
_SAME_BLOCK = "under gradient checkpointing, call backward() inside the same `with` block as its forward pass"

#: The adapter's keywords for one batch. It is empty while the adapter is switched off.
Given = dict[str, Tensor]


class Attachment:
    """What `Adapter.attach` returns. Call the host inside `with attached.given(...)` or `with attached.disabled()`."""

    def __init__(self, adapter: nn.Module, host: nn.Module, after: str) -> None:
        module = _find_module(host, after)
        if (weight := next(chain(module.parameters(), host.parameters()), None)) is not None and not weight.is_meta:
            adapter.to(weight.device)
        self._adapter, self._name = adapter, after
        self._given: Given | None = None
        self._recomputed_with: Given | None = None
        self._called = self._removed = False
        self._hook = module.register_forward_hook(self._after_forward)

    @contextmanager
    def given(
        self,
        concepts: Tensor,
        concept_mask: Tensor | None = None,
        concept_scores: Tensor | None = None,
        *,
        visual_mask: Tensor | None = None,
        concept_maps: Tensor | None = None,
    ) -> Iterator[None]:
        """Within the block, the adapter reads these concepts: a row for each photo of the host's batch, in order."""
        if self._removed:
            raise InputError(f"the adapter was removed from {self._name!r}; attach it again")
        if not isinstance(concepts, Tensor) or concepts.dim() != 3:
            raise InputError("concepts must be a tensor [photos, concepts, width], such as a PhotoEncoder's `concepts`")
        optional = {"concept_mask": concept_mask, "concept_scores": concept_scores, "visual_mask": visual_mask}
        optional["concept_maps"] = concept_maps
        self._called = False
        with self._using({"concepts": concepts} | {key: value for key, value in optional.items() if value is not None}):
            yield
        if not self._called:
            raise InputError(
                f"{self._name!r} was never called in this block, so the adapter did nothing; "
                "give the host its photos, or attach the adapter after a module that it calls"
            )

    def disabled(self) -> AbstractContextManager[None]:
        """Within the block, the host computes what it would without the adapter."""
        return self._using({})

    def remove(self) -> None:
        """Leave the host as it was."""
        self._hook.remove()
        self._removed = True

    @contextmanager
    def _using(self, given: Given) -> Iterator[None]:
        outer, self._given = self._given, given
        try:
            yield
        finally:
            self._given = outer

    def _after_forward(self, module: nn.Module, inputs: Any, output: Any) -> Any:
        self._called = True
        recomputing = not torch.compiler.is_compiling() and ModuleTracker().is_bw
        if self._given is None:
            advice = "call the host inside `with attached.given(concepts)` or `with attached.disabled()`"
            raise InputError(
                f"the adapter after {self._name!r} has no concepts: {_SAME_BLOCK if recomputing else advice}"
            )
        if recomputing:
            self._recomputed_with = self._given
        return self._replace_first(output, self._given) if self._given else output

    def _replace_first(self, output: Any, given: Given) -> Any:
        """The tokens are the output itself, or the first item of a tuple, a list or a ModelOutput."""
        if isinstance(output, MutableMapping) and output:
            first = next(iter(output))
            output[first] = self._adapt(output[first], given)
            return output
        if isinstance(output, tuple | list) and output:
            return getattr(output, "_make", type(output))([self._adapt(output[0], given), *output[1:]])
        return self._adapt(output, given)

    def _adapt(self, tokens: Any, given: Given) -> Tensor:
        if not isinstance(tokens, Tensor) or tokens.dim() != 3:
            found = list(tokens.shape) if isinstance(tokens, Tensor) else f"a {type(tokens).__name__}"
            raise InputError(f"{self._name!r} gives {found}; attach the adapter where tokens are [batch, rows, width]")
        copies = self._copies(tokens, len(given["concepts"]))
        inputs = {name: value.to(tokens.device).repeat_interleave(copies, 0) for name, value in given.items()}
        adapted = self._adapter(tokens, **inputs)
        if adapted.requires_grad and not torch.compiler.is_compiling():
            adapted.register_hook(lambda _: self._check_recomputation(given))
        return adapted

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
            "concepts; if the host cuts a photo into tiles, turn that off or repeat its concepts for each tile"
        )

    def _check_recomputation(self, given: Given) -> None:
        """Refuse a gradient that a checkpoint worked out from another batch's concepts."""
        if self._given is not None and self._given is self._recomputed_with and self._given is not given:
            raise InputError(f"the adapter after {self._name!r} now has another batch's concepts: {_SAME_BLOCK}")


def _find_module(host: nn.Module, name: str) -> nn.Module:
    modules = dict(host.named_modules(remove_duplicate=False))
    if name in modules:
        return modules[name]
    near = [known for known in modules if known.endswith(f".{name}")] or difflib.get_close_matches(str(name), modules)
    hint = f" Did you mean {a_few(near, 3)}?" if near else ""
    raise InputError(f"{type(host).__name__} has no sub-module {name!r}.{hint} Its named_modules() lists them all")
