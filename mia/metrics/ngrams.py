"""BLEU, ROUGE-L and CIDEr-D as the COCO toolkit computes them, from n-grams counted for many sentences at once."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

Sentence = Sequence[Hashable]

ORDERS, SIGMA = 4, 6.0  # CIDEr-D's
ROUGE_BETA = 1.2
# The toolkit adds these above and below each of BLEU's fractions, which shows in the scores of single images.
_ABOVE, _BELOW = 1e-15, 1e-9
_LOW_BITS = (1 << 32) - 1


def _packed(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return (high << 32) | low


class Bag(NamedTuple):
    """Sparse counts of one order, sorted by sentence: `sentence[i]` holds n-gram `gram[i]`, `times[i]` times."""

    sentence: np.ndarray
    gram: np.ndarray
    times: np.ndarray

    def holders(self, group_of: np.ndarray, grams: int) -> np.ndarray:
        """[grams]: in how many groups of sentences each n-gram occurs."""
        pairs = np.sort(_packed(group_of[self.sentence], self.gram))
        return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] & _LOW_BITS, minlength=grams)


class NgramIndex(NamedTuple):
    """Numbers for n-grams. An n-gram's key packs the numbers of its first n-1 words and of its last word.

    Its number is its key's place in the sorted `keys[n - 1]`, so no two n-grams ever share one, as hashes might.
    """

    words: dict[Hashable, int]
    keys: list[np.ndarray]

    def find(self, other: "NgramIndex") -> Iterator[np.ndarray]:
        """For each order, our number for each of `other`'s n-grams, or -1."""
        words = np.array([self.words.get(word, -1) for word in other.words], dtype=np.int64)
        found = words
        yield found
        for ours, theirs in zip(self.keys[1:], other.keys[1:], strict=True):
            wanted = _packed(found[theirs >> 32], words[theirs & _LOW_BITS])  # negative if either part is unknown
            found = np.searchsorted(ours, wanted)
            known = found < len(ours)
            known[known] = ours[found[known]] == wanted[known]
            found[~known] = -1
            yield found

    def only(self, kept: Sequence[np.ndarray]) -> "NgramIndex":
        """Those n-grams for which `kept` is True, in their order. Each must keep its first words and its last."""
        numbers = [keep.cumsum() - 1 for keep in kept]
        words = {word: int(numbers[0][number]) for word, number in self.words.items() if kept[0][number]}
        keys = [np.arange(len(words))]
        for own, keep, shorter in zip(self.keys[1:], kept[1:], numbers, strict=False):
            keys.append(_packed(shorter[own[keep] >> 32], numbers[0][own[keep] & _LOW_BITS]))
        return NgramIndex(words, keys)


def count_ngrams(sentences: Sequence[Sentence], orders: int) -> tuple[NgramIndex, list[Bag]]:
    tokens = list(chain.from_iterable(map(_plain, sentences)))
    words = {word: number for number, word in enumerate(dict.fromkeys(tokens))}
    word_at = np.fromiter(map(words.__getitem__, tokens), np.int64, len(tokens))
    sentence_at = np.repeat(np.arange(len(sentences)), _lengths(sentences))
    followed = np.diff(sentence_at, append=-1) == 0

    keys, bags = [np.arange(len(words))], []
    last, gram = np.arange(len(tokens)), word_at  # where each occurrence ends, and its number
    for order in range(orders):
        if order:
            grows = followed[last]
            last = last[grows] + 1
            distinct, gram = np.unique(_packed(gram[grows], word_at[last]), return_inverse=True)
            keys.append(distinct)
        entries, count = np.unique(_packed(sentence_at[last], gram), return_counts=True)
        bags.append(Bag(entries >> 32, entries & _LOW_BITS, count))
    return NgramIndex(words, keys), bags


def _plain(sentence: Sentence) -> Sentence:
    if isinstance(sentence, str):
        raise TypeError(f"expected a list of tokens, not the string {sentence!r}; tokenize it first")
    # A tensor's elements hash by identity, and would match nothing.
    return sentence.tolist() if hasattr(sentence, "tolist") else sentence


def _lengths(sequences: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


class Matches(NamedTuple):
    """One order's n-grams: entry `ours[i]` of `candidates` is entry `theirs[i]` of `references`, for one image."""

    candidates: Bag
    references: Bag
    ours: np.ndarray
    theirs: np.ndarray


class Overlap:
    """What BLEU and CIDEr-D both start from. Candidate i describes image `images[i]`; by default, image i."""

    def __init__(
        self,
        candidates: Sequence[Sentence],
        references: Sequence[Sequence[Sentence]],
        images: np.ndarray | None = None,
        orders: int = ORDERS,
    ) -> None:
        self.candidate_image = np.arange(len(references)) if images is None else images
        if len(candidates) != len(self.candidate_image):
            raise ValueError(f"{len(candidates)} candidates, but references for {len(self.candidate_image)}")
        self.reference_counts = _lengths(references)
        if not self.reference_counts.all():
            raise ValueError("every image needs at least one reference")
        flat = list(chain.from_iterable(references))
        self.reference_image = np.repeat(np.arange(len(references)), self.reference_counts)
        self.candidate_lengths, self.reference_lengths = _lengths(candidates), _lengths(flat)
        self.index, bags = count_ngrams([*candidates, *flat], orders)
        self.matches = [self._match(bag) for bag in bags]

    def _match(self, bag: Bag) -> Matches:
        first_reference = len(self.candidate_image)
        cut = np.searchsorted(bag.sentence, first_reference)
        candidates = Bag(bag.sentence[:cut], bag.gram[:cut], bag.times[:cut])
        references = Bag(bag.sentence[cut:] - first_reference, bag.gram[cut:], bag.times[cut:])

        offered = _packed(self.reference_image[references.sentence], references.gram)
        order = np.argsort(offered, kind="stable")
        offered = offered[order]
        wanted = _packed(self.candidate_image[candidates.sentence], candidates.gram)
        start = np.searchsorted(offered, wanted)
        found = np.searchsorted(offered, wanted, side="right") - start
        ours = np.repeat(np.arange(cut), found)
        nth = np.arange(len(ours)) - np.repeat(found.cumsum() - found, found)
        return Matches(candidates, references, ours, order[start[ours] + nth])


def rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """ROUGE-L (Lin 2004) as the COCO toolkit has it: the F-score of the best precision and the best recall.

    Longest common subsequences are found a word at a time, one bit for each place in the candidate (Hyyrö 2004).
    """
    # To the toolkit, an empty caption is one empty word.
    candidate = candidate or [""]
    places: dict[str, int] = {}
    for place, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << place
    everywhere = (1 << len(candidate)) - 1
    longest, recall = 0, 0.0
    for reference in references:
        unused = everywhere
        for found in filter(None, map(places.get, reference or [""])):
            taken = unused & found
            unused = (unused + taken) | (unused - taken)
        common = len(candidate) - (unused & everywhere).bit_count()
        longest, recall = max(longest, common), max(recall, common / (len(reference) or 1))
    precision = longest / len(candidate)
    return (1 + ROUGE_BETA**2) * precision * recall / (recall + ROUGE_BETA**2 * precision) if longest else 0.0


def bleu_statistics(overlap: Overlap) -> np.ndarray:
    """[N, 2 + 2 orders]: the candidate's length, the closest reference's, then matched and total n-grams by order."""
    lengths = overlap.candidate_lengths
    image, theirs, counts = overlap.reference_image, overlap.reference_lengths, overlap.reference_counts
    by_closeness = np.lexsort((theirs, np.abs(theirs - lengths[image]), image))  # of two as close, the shorter
    columns = [lengths, theirs[by_closeness[counts.cumsum() - counts]]]
    for order, (candidates, references, ours, shared) in enumerate(overlap.matches):
        allowed = np.zeros_like(candidates.times)
        np.maximum.at(allowed, ours, references.times[shared])
        matched = np.bincount(candidates.sentence, np.minimum(candidates.times, allowed), len(lengths))
        columns += [matched, np.maximum(lengths - order, 0)]
    return np.stack(columns, axis=1).astype(np.float64)


def bleu(sums: np.ndarray, order: int) -> np.ndarray:
    """[..., K] -> [...]: BLEU (Papineni et al. 2002) from sums of `bleu_statistics`, unsmoothed as in the toolkit."""
    fractions = (sums[..., 0::2] + _ABOVE) / (sums[..., 1::2] + _BELOW)
    brevity = np.exp(np.minimum(1 - 1 / fractions[..., 0], 0))
    return brevity * fractions[..., 1 : order + 1].prod(axis=-1) ** (1 / order)


class NgramWeights(NamedTuple):
    """A corpus's log(images / images that hold it) for each of its `ngrams`, and last for any other n-gram."""

    ngrams: NgramIndex
    idf: list[np.ndarray]

    @classmethod
    def of(cls, corpus: Sequence[Sequence[Sentence]]) -> Self:
        index, bags = count_ngrams(list(chain.from_iterable(corpus)), ORDERS)
        image_of = np.repeat(np.arange(len(corpus)), [len(references) for references in corpus])
        # `NgramIndex.find` numbers an n-gram outside the corpus -1.
        return cls(index, [np.append(idf, np.log(len(corpus))) for idf in _idf(index, bags, image_of, len(corpus))])

    def score(self, overlap: Overlap) -> np.ndarray:
        found = self.ngrams.find(overlap.index)
        return _cider(overlap, [idf[grams] for idf, grams in zip(self.idf, found, strict=True)], SIGMA)

    def to_arrays(self, ids: Mapping[Any, int]) -> dict[str, np.ndarray]:
        """With each word as its id. What only one image holds weighs as much as what none does, and is left out."""
        kept = [idf[:-1] < idf[-1] for idf in self.idf]
        index = self.ngrams.only(kept)
        arrays = {"words": np.array([ids[word] for word in index.words], dtype=np.int64)}
        for order, (keys, idf, keep) in enumerate(zip(index.keys, self.idf, kept, strict=True), 1):
            arrays |= {f"keys{order}": keys, f"idf{order}": idf[np.append(keep, True)]}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], spellings: Sequence[Any]) -> Self:
        keys, idf = ([arrays[f"{name}{order}"] for order in range(1, ORDERS + 1)] for name in ("keys", "idf"))
        words = {spellings[id_]: number for number, id_ in enumerate(arrays["words"].tolist())}
        return cls(NgramIndex(words, keys), idf)


class CiderD:
    """CIDEr-D with document frequencies fixed by `corpus`: images -> references -> words or token ids.

    No score depends on what else is in the call, so this also serves as the reward in self-critical training.
    """

    def __init__(self, corpus: Sequence[Sequence[Sentence]]) -> None:
        if not len(corpus):
            raise ValueError("CIDEr-D needs the references of at least one image")
        self._corpus, self._weights = corpus, NgramWeights.of(corpus)

    def score(self, candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]) -> np.ndarray:
        """[N]: each candidate against its own list of references."""
        return self._weights.score(Overlap(candidates, references))

    def score_rows(self, candidates: Sequence[Sentence], rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """[N]: candidate i against image `rows[i]` of the corpus. Candidates of one image share the work on it."""
        distinct, images = np.unique(np.asarray(rows, dtype=np.int64), return_inverse=True)
        return self._weights.score(Overlap(candidates, [self._corpus[row] for row in distinct.tolist()], images))


def cider_d(overlap: Overlap, sigma: float = SIGMA) -> np.ndarray:
    """[N]: with document frequencies from the scored images' own references, as papers report it."""
    bags = [matches.references for matches in overlap.matches]
    return _cider(overlap, _idf(overlap.index, bags, overlap.reference_image, len(overlap.reference_counts)), sigma)


def _idf(index: NgramIndex, bags: Sequence[Bag], image_of: np.ndarray, images: int) -> list[np.ndarray]:
    frequencies = (bag.holders(image_of, len(keys)) for bag, keys in zip(bags, index.keys, strict=True))
    return [np.log(images / np.maximum(frequency, 1)) for frequency in frequencies]


def _cider(overlap: Overlap, idfs: Sequence[np.ndarray], sigma: float) -> np.ndarray:
    """With g a sentence's tf-idf vector, a candidate c scores the mean over its references r and n = 1..4 of
    10 exp(-(len c - len r)² / 2σ²) min(g(c), g(r)) · g(r) / (|g(c)| |g(r)|) (Vedantam et al. 2015).
    """
    total = np.zeros(len(overlap.candidate_lengths))
    for (candidates, references, ours, theirs), idf in zip(overlap.matches, idfs, strict=True):
        our_weight, our_norm = tf_idf(candidates, idf)
        their_weight, their_norm = tf_idf(references, idf)
        candidate, reference = candidates.sentence[ours], references.sentence[theirs]
        clipped = np.minimum(our_weight[ours], their_weight[theirs]) * their_weight[theirs]
        gap = overlap.candidate_lengths[candidate] - overlap.reference_lengths[reference]
        similarity = clipped / (our_norm[candidate] * their_norm[reference]) * np.exp(-(gap**2) / (2 * sigma**2))
        total += np.bincount(candidate, similarity, len(total))
    return 10 * total / (len(idfs) * overlap.reference_counts[overlap.candidate_image])


def tf_idf(bag: Bag, idf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tf-idf weight of each entry, and each sentence's norm (1 for a zero vector)."""
    weight = bag.times * idf[bag.gram]
    norm = np.sqrt(np.bincount(bag.sentence, weight**2))
    return weight, np.where(norm > 0, norm, 1)
