"""The official VQA accuracy (Antol et al. 2015), and exact match for sets with one answer to a question."""

from collections.abc import Mapping, Sequence

import numpy as np

from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log, unknown
from mia.metrics.joining import join
from mia.metrics.scores import Measure, Scores, describe_references
from mia.metrics.vqa_text import clean, normalize_answer, strip_punctuation

__all__ = ["RULES", "normalize_answer", "score_answers", "soft_score"]

RULES = ("current", "legacy")
ANSWER_TYPES = ("yes/no", "number", "other")
BY_QUESTION_TYPE = "question_types"
_VOTES_FOR_FULL_MARKS = 3


def soft_score(matches: int, answers: int = 10) -> float:
    """The accuracy of an answer that `matches` of `answers` people gave: of ten, 0, 0.3, 0.6, 0.9, then 1.

    It is the mean, leaving out each person in turn, of min(1, matches among the rest / 3).
    """
    full = _VOTES_FOR_FULL_MARKS
    return (matches * min(full, matches - 1) + (answers - matches) * min(full, matches)) / (full * answers)


def accuracy(prediction: str, answers: Sequence[str], rules: str = "current") -> float:
    """One question's accuracy, from 0 to 1."""
    if len(answers) == 1:
        return float(_for_exact_match(prediction) == _for_exact_match(answers[0]))
    if rules == "legacy":
        prediction = normalize_answer(prediction)
        if len(set(answers)) > 1:
            answers = [strip_punctuation(answer) for answer in answers]
    else:
        rewrite = normalize_answer if len(set(map(clean, answers))) > 1 else clean
        prediction, answers = rewrite(prediction), [rewrite(answer) for answer in answers]
    return soft_score(answers.count(prediction), len(answers))


def _for_exact_match(text: str) -> str:
    # The letter "A" normalises to nothing, and must not equal "the" or a blank.
    return normalize_answer(text) or clean(text).lower().rstrip(".")


def score_answers(
    questions: Sequence[Question], predictions: Mapping[Id, str], rules: str = "current", *, subset: bool = False
) -> Scores:
    """Accuracy in percent, to two decimals: overall, by answer type and by question type.

    `rules` is the official scorer's version: "current", or "legacy" for the one in force until March 2021.
    """
    if rules not in RULES:
        raise unknown("version of the VQA rules", rules, RULES)
    predictions = join([question.id for question in questions], predictions, "questions", subset)
    questions = [question for question in questions if question.id in predictions]
    _check_answers(questions)
    percent = 100 * np.array([accuracy(predictions[question.id], question.answers, rules) for question in questions])

    ids = list(predictions)
    name, method = _describe(questions, rules)
    signature = f"{method} answers={describe_references(ids, [question.answers for question in questions])}"

    def among(key: str, chosen: np.ndarray, group: str | None = None) -> Measure:
        values = np.where(chosen, percent, np.nan)
        return Measure.mean(key, values, signature, counts="questions", scale=1, decimals=2, group=group)

    answer_types = np.array([question.answer_type or "" for question in questions])
    question_types = np.array([question.question_type or "" for question in questions])
    found = set(answer_types.tolist())
    measures = [among("overall", np.array(True))]
    measures += [among(kind, answer_types == kind) for kind in ANSWER_TYPES if kind in found]
    # A set's own types could take any name, such as "overall".
    measures += [among(f"type:{kind}", answer_types == kind) for kind in sorted(found - {"", *ANSWER_TYPES})]
    measures += [
        among(kind, question_types == kind, BY_QUESTION_TYPE) for kind in sorted(set(question_types.tolist()) - {""})
    ]
    return Scores(measures, ids, "questions", f"{name} in percent")


def _check_answers(questions: Sequence[Question]) -> None:
    if unanswered := [question.id for question in questions if not question.answers]:
        raise InputError(
            f"{len(unanswered)} of {len(questions)} questions have no answers to score against: {a_few(unanswered)}"
        )
    if few := [question.id for question in questions if 1 < len(question.answers) <= _VOTES_FOR_FULL_MARKS]:
        log.warning("VQA accuracy cannot reach 100 on questions with only two or three answers: %s", a_few(few))


def _describe(questions: Sequence[Question], rules: str) -> tuple[str, str]:
    """The measure's name for a table, and for a signature."""
    single = sum(len(question.answers) == 1 for question in questions)
    if single == len(questions):
        return "Accuracy by exact match", "exact match normalised=yes"
    if single:
        name = f"VQA accuracy ({rules} rules; exact match for {single:,} questions with one answer)"
        return name, f"vqa-accuracy rules={rules} exact-match={single}"
    return f"VQA accuracy ({rules} rules)", f"vqa-accuracy rules={rules}"
