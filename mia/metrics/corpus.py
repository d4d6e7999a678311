"""The captions being scored, with the forms that several metrics share, each made once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mia.data.records import Id
from mia.metrics.ngrams import Overlap
from mia.text.splitting import PTB, Splitter


@dataclass(frozen=True)
class Corpus:
    """Raw text by image, and what some metrics need besides; `score_captions` describes those."""

    ids: Sequence[Id]
    candidates: Sequence[str]
    references: Sequence[Sequence[str]]
    objects: Sequence[frozenset[str]] | None = None
    idf_references: Mapping[Id, Sequence[str]] | None = None
    lexicons: Mapping[str, Mapping[str, Iterable[str]]] | None = None
    splitter: Splitter = PTB

    @property
    def signature(self) -> str:
        return f"tokenizer={self.splitter.name}"

    @cached_property
    def in_ptb(self) -> "Corpus":
        """For word lists and rules that are written in PTB's tokens."""
        return self if self.splitter is PTB else replace(self, splitter=PTB)

    @cached_property
    def candidate_tokens(self) -> list[list[str]]:
        return list(map(self.splitter.scored, self.candidates))

    @cached_property
    def reference_tokens(self) -> list[list[list[str]]]:
        return [list(map(self.splitter.scored, texts)) for texts in self.references]

    @cached_property
    def overlap(self) -> Overlap:
        references = [list(map(words_of, sentences)) for sentences in self.reference_tokens]
        return Overlap(list(map(words_of, self.candidate_tokens)), references)


def words_of(tokens: list[str]) -> list[str]:
    """The toolkit's BLEU and CIDEr split a token such as `1 1/2` at its no-break space; its ROUGE does not."""
    text = " ".join(tokens)
    return text.split() if "\xa0" in text else tokens
