"""What the training photos' texts say."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse

from mia.concepts.texts import Texts
from mia.data.dataset import PreparedData
from mia.models.vqa.word_scores import Mentions
from mia.tasks.vqa.text import meaning
from mia.text.vocabulary import Vocabulary


class MentionTable:
    """`words` [photos, W] and `answers` [photos, A] are 1 where a training photo's texts hold an entry's words.

    The texts are its captions or, if the training split has none, its questions and answers. `rows` have any.
    """

    def __init__(self, data: PreparedData, vocabulary: Vocabulary, answers: Sequence[str]) -> None:
        texts, holders = Texts(data), defaultdict(set)
        self.data, self.vocabulary, self.answer_list, self.rows = data, vocabulary, answers, texts.rows("train")
        for row in self.rows:
            for word in texts.words(row):
                holders[meaning(word)].add(row)

        def table(entries: Sequence[str]) -> sparse.csr_array:
            held = ([holders[meaning(word)] for word in texts.language.splitter.scored(entry)] for entry in entries)
            columns = [sorted(set.intersection(*own)) if own else [] for own in held]
            rows = np.array([row for own in columns for row in own], int)
            cells = (np.ones(len(rows), np.float32), rows, np.cumsum([0, *map(len, columns)]))
            return sparse.csc_array(cells, shape=(len(data.photos), len(entries))).tocsr()

        self.words, self.answers = table([""] * len(vocabulary.special) + vocabulary.words), table(answers)

    def of(self, rows: Sequence[int]) -> Mentions:
        words, answers = (
            torch.from_numpy(part[list(rows)].astype(bool).toarray()) for part in (self.words, self.answers)
        )
        return Mentions(torch.from_numpy(np.isin(rows, self.rows)), words, answers)
