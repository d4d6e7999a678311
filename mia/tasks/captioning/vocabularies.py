"""A captioning run's word lists. `words` numbers its concepts and, unless a language model has its own, its tokens."""

from collections import Counter

from mia.encoding import EncodedData
from mia.errors import InputError
from mia.tasks.base import report_cuts
from mia.tasks.captioning.bare_text import read_groups
from mia.tasks.captioning.ciic.labels import class_names
from mia.tasks.captioning.examples import training_captions, training_sentences
from mia.tasks.captioning.plan import CaptionerPlan
from mia.tasks.captioning.recipe import CaptioningRecipe
from mia.tasks.splitting import Vocabularies, least_count, splitter_of, with_tokenizer
from mia.tasks.transfer import Usage
from mia.text.tokenizers import WordTokenizer
from mia.text.vocabulary import Vocabulary


def vocabularies_for(
    recipe: CaptioningRecipe, plan: CaptionerPlan, encoded: EncodedData, inherited: Vocabularies | None
) -> dict[str, list[str]]:
    data = encoded.data
    lists = with_tokenizer(recipe.tokenizer, training_captions(data), "training captions", inherited)
    sentences = list(training_sentences(data, split := splitter_of(lists)))
    tokenizer = plan.tokenizer(recipe, {"words": [], **lists})
    has_own_ids = not isinstance(tokenizer, WordTokenizer)
    tokens = list(map(tokenizer.encode, training_captions(data))) if has_own_ids else sentences
    report_cuts(tokens, "captions", recipe.max_words, "max_length")
    if inherited:
        return lists
    words = Vocabulary.from_sentences(sentences, least_count(recipe.min_count, lists)).words
    if recipe.text:
        text = (split(caption) for group in read_groups(recipe.text, data) for caption in group)
        words = list(dict.fromkeys([*words, *Vocabulary.from_sentences(text, recipe.text_min_count).words]))
    if not words:
        raise InputError(f"{data.folder}: no word occurs {recipe.min_count} times in training; add min_count=1")
    if encoded.concepts and (lists or has_own_ids):  # they may be of another language or kind than the tokens
        words = list(dict.fromkeys([*words, *encoded.concepts.words]))
    classes = {} if recipe.features == "bottom-up" else {"classes": class_names(data)}
    return {"words": words, **lists, **classes, **plan.vocabularies(recipe, data, words)}


def usage_of_words(recipe: CaptioningRecipe, plan: CaptionerPlan, encoded: EncodedData, lists: Vocabularies) -> Usage:
    if not isinstance(plan.tokenizer(recipe, lists), WordTokenizer):
        return Usage(Counter(encoded.concepts.words if encoded.concepts else ()))
    counts = Counter(word for words in training_sentences(encoded.data, splitter_of(lists)) for word in words)
    return Usage(counts, least_count(recipe.min_count, lists))
