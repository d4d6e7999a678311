"""What an experiment is: systems to train, and claims to test on them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mia.errors import InputError, unknown

LONGEST_LABEL, MOST_SYSTEMS = 50, 500
CAPTION_COLUMNS = ("Bleu_1", "Bleu_4", "METEOR_approx", "ROUGE_L", "CIDEr")
CAPTION_METRICS = ("bleu", "meteor-approx", "rouge", "cider", "endings")


def as_name(text: str) -> str:
    """`text` as a part of a file's name."""
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


@dataclass(frozen=True)
class System:
    """A row. Its `keys` win over the command's overrides. `baseline` is the label of the row to set it against.

    published  the paper's figure for the table's criterion, as the paper prints it
    members    more than 1 makes an ensemble of runs that differ in their seed
    decoding   keys such as `beam`, under which the same run or runs write this row's captions
    start      the label of an earlier row, whose run of the same seed this one starts from, as with `init`
    """

    label: str
    recipe: str
    keys: Mapping[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    published: float | None = None
    members: int = 1
    decoding: Mapping[str, Any] = field(default_factory=dict)
    start: str | None = None


@dataclass(frozen=True)
class Claim:
    """That the first system of each pair of labels scores higher than the second, or else `lower`.

    `score` is a key of the table's scores, by default its criterion.
    """

    text: str
    pairs: Sequence[tuple[str, str]]
    score: str | None = None
    lower: bool = False


@dataclass(frozen=True)
class Table:
    """`criterion` is the score that differences are taken of: a mean over photos or questions.

    `columns` are keys of scores, or "minutes" of training. `needs` are keys that the command must override, and
    `keys` hold for every row unless it does. `published_note` is shown only beside the published figures.
    """

    name: str
    title: str
    systems: Sequence[System]
    claims: Sequence[Claim] = ()
    columns: Sequence[str] = CAPTION_COLUMNS
    metrics: Sequence[str] = CAPTION_METRICS
    criterion: str = "CIDEr"
    note: str = ""
    needs: Sequence[str] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)
    published_note: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        labels = [system.label for system in self.systems]
        if not 0 < len(labels) <= MOST_SYSTEMS:
            raise InputError(f"a table has from 1 to {MOST_SYSTEMS} systems, not {len(labels)}")
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(f"two systems have the label {repeated[0]!r}")
        for label in (label for pair in self.pairs() for label in pair):
            if label not in labels:
                raise unknown("system", label, labels)
        for place, system in enumerate(self.systems):
            if system.members < 1:
                raise InputError(f"{system.label!r}: members must be at least 1, not {system.members}")
            plain = [earlier.label for earlier in self.systems[:place] if earlier.members == 1 and not earlier.decoding]
            if system.start and system.start not in plain:
                raise unknown("earlier system of one run to start from", system.start, plain)

    def labelled(self, label: str) -> Self:
        """The same table under a name and a title of its own, to stand beside its like on other data."""
        if not as_name(label) or len(label) > LONGEST_LABEL:
            raise InputError(f"--label must hold a letter or a digit, and at most {LONGEST_LABEL} characters")
        return replace(self, name=f"{self.name}_{as_name(label)}", title=f"{self.title}: {label}")

    def unpublished(self) -> Self:
        """Without the papers' figures, which say nothing about other data."""
        return replace(self, systems=[replace(system, published=None) for system in self.systems], published_note="")

    def with_approximate_meteor(self) -> Self:
        """With METEOR_approx in the place of METEOR, as the class has by default."""
        columns = ["METEOR_approx" if column == "METEOR" else column for column in self.columns]
        metrics = ["meteor-approx" if metric == "meteor" else metric for metric in self.metrics]
        return replace(self, columns=columns, metrics=metrics)

    def pairs(self) -> list[tuple[str, str]]:
        """Every difference that a row or a claim needs."""
        of_rows = [(system.label, system.baseline) for system in self.systems if system.baseline]
        return list(dict.fromkeys([*of_rows, *(pair for claim in self.claims for pair in claim.pairs)]))
