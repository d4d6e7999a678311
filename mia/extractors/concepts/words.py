"""Which words can be concepts."""

from collections.abc import Collection, Iterable, Sequence

from mia.text.vocabulary import Vocabulary

VOCABULARY_SIZE = 1000

# Fang et al.'s list: these are in most captions, whatever the photo shows.
FUNCTION_WORDS = frozenset(["a", "an", "and", "are", "at", "in", "is", "next", "of", "on", "the", "to", "two", "with"])
_ASKING = """
    what which who whose where when why how many much does do did can could would has have was were be there this that
    these those it its 's any kind type color picture photo image shown yes no
"""
# And these are in most questions and answers.
QUESTION_WORDS = FUNCTION_WORDS | frozenset(_ASKING.split())
_BRACKETS = frozenset(["-lrb-", "-rrb-", "-lsb-", "-rsb-", "-lcb-", "-rcb-"])  # as the tokeniser spells them


def concept_vocabulary(sentences: Iterable[Sequence[str]], left_out: Collection[str] = FUNCTION_WORDS) -> list[str]:
    """The 1,000 most frequent words, less those of them that are `left_out`. Punctuation is no word."""
    words = Vocabulary.from_sentences(sentences).words
    words = [word for word in words if word not in _BRACKETS and any(map(str.isalnum, word))]
    return [word for word in words[:VOCABULARY_SIZE] if word not in left_out]
