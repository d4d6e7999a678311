"""ROUGE-L (Lin 2004), as the COCO toolkit computes it."""

from collections.abc import Sequence

BETA = 1.2


def rouge_l(candidate: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The F-score of the best precision and the best recall, which may come from different references.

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
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision) if longest else 0.0
