"""Taking a run to other data. Its vocabularies gain entries at their ends, and its weights gain rows to match."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mia.errors import a_few, log
from mia.models.words import Vocabularies
from mia.text.vocabulary import Vocabulary

_CALLED = {"questions": "question words"}
#: torch's `weight_norm` keeps W = g V / ‖V‖ under names that end so.
_LENGTH, _DIRECTION = "weight.original0", "weight.original1"


class Usage(NamedTuple):
    """How often the training split uses each entry of a vocabulary, listed or not, and how often earns a place."""

    counts: Counter[str]
    least: int = 1


def grown_vocabularies(inherited: Vocabularies, usage: Mapping[str, Usage], *, keep: bool) -> dict[str, list[str]]:
    """`inherited` and then, unless we `keep` them, the entries that they lack. Says what is kept, added and unknown."""
    grown = dict(inherited)
    for name, (counts, least) in usage.items():
        known, called = set(inherited[name]), _CALLED.get(name, name)
        lacking = {entry: count for entry, count in counts.most_common() if entry not in known}
        added = [] if keep else [entry for entry, count in lacking.items() if count >= least]
        grown[name] = [*inherited[name], *added]
        share = (sum(lacking.values()) - sum(map(lacking.__getitem__, added))) / (counts.total() or 1)
        if keep and lacking:
            message = "keep_vocabulary=true leaves %.1f%% of the training %s unknown: %s"
            log.warning(message, 100 * share, called, a_few(lacking))
        elif counts:
            new = f"added {len(added):,} ({a_few(added)})" if added else "added none"
            rare = f"; rarer ones, {share:.1%} of those in training, stay unknown" if share else ""
            log.info("Kept all %s %s and %s%s", f"{len(known):,}", called, new, rare)
    return grown


def grown_weights(
    weights: Mapping[str, Tensor], network: nn.Module, before: Vocabularies, after: Vocabularies
) -> dict[str, Tensor]:
    """`weights`, with rows for the new entries along each axis that `network` has longer by just their number.

    The old entries' outputs stay as they were. A new entry's output is the mean of theirs, and its row of a table is
    drawn with their mean and spread.
    """
    growths = [(len(before[name]), len(after[name]) - len(before[name])) for name in before.keys() & after.keys()]
    tables = {f"{name}.weight" for name, part in network.named_modules() if isinstance(part, nn.Embedding)}
    tables |= {name for name, buffer in network.named_buffers() if buffer.ndim > 1}
    grown = dict(weights)
    for name, wanted in network.state_dict().items():
        if (
            name not in weights
            or (tensor := weights[name]).ndim != wanted.ndim
            or tensor.dtype in (torch.long, torch.bool)
        ):
            continue
        for axis, (had, needs) in enumerate(zip(tensor.shape, wanted.shape, strict=True)):
            if kept := [old for old, added in growths if 0 < added == needs - had and old <= had]:
                # A table may hold other rows after the vocabulary's, as SGAE's holds its labels.
                place = min(had, len(Vocabulary.special) + max(kept))
                tensor = _with_rows(tensor.float(), axis, place, needs - had, drawn=name in tables)
        if tensor is not weights[name]:
            grown[name] = tensor
            length = name.removesuffix(_DIRECTION) + _LENGTH
            if length in weights and not weights[length].ndim:
                grown[length] = weights[length].float() * tensor.norm() / weights[name].float().norm()
    return grown


def _with_rows(tensor: Tensor, axis: int, place: int, count: int, *, drawn: bool) -> Tensor:
    old = tensor.movedim(axis, 0)
    new = old.mean(0).expand(count, *old.shape[1:])
    if drawn and old.numel():
        new = new + old.std(0) * torch.randn_like(new)
    return torch.cat([old[:place], new, old[place:]]).movedim(0, axis)
