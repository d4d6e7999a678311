"""The official VQA accuracy (Antol et al. 2015), and accuracy on sets that list accepted answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log, unknown
from mia.metrics.answers import REPLY_RULE, Reply, clean, for_exact_match, normalize_answer, strip_punctuation
from mia.metrics.joining import join
from mia.metrics.scores import Measure, Scores, describe_references

__all__ = ["RULES", "normalize_answer", "score_answers", "soft_score"]

RULES = ("current", "legacy", "replies")
ANSWER_TYPES = ("yes/no", "number", "other")
BY_QUESTION_TYPE = "question_types"
PAIRS, TEN_ANSWERS = "pairs", "ten answers"
_VOTES_FOR_FULL_MARKS = 3
_PEOPLE = 10
_WORDS_OF_A_SENTENCE = 8


def soft_score(matches: int, answers: int = 10) -> float:
    """The accuracy of an answer that `matches` of `answers` people gave: of ten, 0, 0.3, 0.6, 0.9, then 1.

    It is the mean, leaving out each person in turn, of min(1, matches among the rest / 3).
    """
    full = _VOTES_FOR_FULL_MARKS
    return (matches * min(full, matches - 1) + (answers - matches) * min(full, matches)) / (full * answers)


def accuracy(prediction: str, answers: Sequence[str], rules: str = "current") -> float:
    """One question's official accuracy, from 0 to 1."""
    if len(answers) == 1:
        return float(for_exact_match(prediction) == for_exact_match(answers[0]))
    if rules == "legacy":
        prediction = normalize_answer(prediction)
        if len(set(answers)) > 1:
            answers = [strip_punctuation(answer) for answer in answers]
    else:
        rewrite = normalize_answer if len(set(map(clean, answers))) > 1 else clean
        prediction, answers = rewrite(prediction), [rewrite(answer) for answer in answers]
    return soft_score(answers.count(prediction), len(answers))


def _reply_accuracy(prediction: str, question: Question, votes: bool) -> float:
    """By the answer that the reply gives. Of several, such as `racket` and `tennis racket`, the longest."""
    answers = list(map(for_exact_match, question.answers))
    if (given := for_exact_match(prediction)) not in answers:
        reply = Reply(prediction, question.text)
        found = {for_exact_match(answer) for answer in set(question.answers) if reply.gives(answer)}
        given = max(sorted(found), key=len, default=given)
    matches = answers.count(given)
    return soft_score(matches, len(answers)) if votes and len(answers) > 1 else float(matches > 0)


def are_votes(questions: Sequence[Question]) -> bool:
    """Whether several answers are each a person's, as VQA's ten are, and not a list of the accepted ones."""
    several = [question.answers for question in questions if len(question.answers) > 1]
    votes = sum(len(own) >= _PEOPLE or len(own) > max(len(set(own)), _VOTES_FOR_FULL_MARKS) for own in several)
    return bool(votes) and 2 * votes >= len(several)


def score_answers(
    questions: Sequence[Question], predictions: Mapping[Id, str], rules: str = "current", *, subset: bool = False
) -> Scores:
    """Accuracy in percent, to two decimals: overall, by answer type, on the `pairs` if any, and by question type.

    Where people's answers are votes, `rules` is the official scorer's version: "current", or "legacy" for the one in
    force until March 2021. Elsewhere, and with "replies" there too, a sentence counts as the answer that it states.
    """
    if rules not in RULES:
        raise unknown("version of the VQA rules", rules, RULES)
    predictions = join([question.id for question in questions], predictions, "questions", subset)
    votes, paired = are_votes(questions), paired_ids(questions)
    questions = [question for question in questions if question.id in predictions]
    _check_answers(questions, votes)
    if votes and rules != "replies":
        each = [accuracy(predictions[question.id], question.answers, rules) for question in questions]
        _warn_of_sentences(questions, predictions)
    else:
        each = [_reply_accuracy(predictions[question.id], question, votes) for question in questions]
    unread = [] if votes and rules != "replies" else _neither_yes_nor_no(questions, predictions)
    if rules != "replies" and 2 * len(unread) > len(questions):
        raise InputError(
            f"{len(unread)} of {len(questions)} replies are sentences that say neither yes nor no: {a_few(unread)}; "
            "have the model begin with one of the two, or count these as wrong with --rules replies"
        )
    percent = 100 * np.array(each)

    ids = list(predictions)
    name, method = _describe(questions, rules, votes)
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
    if (is_paired := np.array([question.id in paired for question in questions])).any():
        measures.append(among(PAIRS, is_paired))
    measures += [
        among(kind, question_types == kind, BY_QUESTION_TYPE) for kind in sorted(set(question_types.tolist()) - {""})
    ]
    if unread:
        share = 100 * np.isin(list(map(str, ids)), list(map(str, unread)))
        measures.append(Measure.mean("neither yes nor no", share, signature, scale=1, decimals=2, group="replies"))
    return Scores(measures, ids, "questions", f"{name} in percent")


def _neither_yes_nor_no(questions: Sequence[Question], predictions: Mapping[Id, str]) -> list[Id]:
    """`I see a kite.` may be right, but no rule can tell."""
    closed = (one for one in questions if " " in predictions[one.id] and clean(one.answers[0]).lower() in ("yes", "no"))
    replies = ((one.id, Reply(predictions[one.id])) for one in closed)
    return [id_ for id_, reply in replies if reply.is_sentence and not reply.yes_or_no and not reply.hedges]


def _warn_of_sentences(questions: Sequence[Question], predictions: Mapping[Id, str]) -> None:
    unmatched = (
        one for one in questions if for_exact_match(predictions[one.id]) not in map(for_exact_match, one.answers)
    )
    if missed := [one.id for one in unmatched if _reply_accuracy(predictions[one.id], one, votes=True)]:
        log.warning(
            "%d of %d replies hold a right answer in a sentence or other wrapping, which the official accuracy counts "
            "as wrong (%s); --rules replies reads them",
            *(len(missed), len(questions), a_few(missed, 3)),
        )


def paired_ids(questions: Sequence[Question]) -> set[Id]:
    """The questions whose text another photo has too, with another main answer. Only the photo tells them apart."""
    by_text = defaultdict(list)
    for question in questions:
        if question.answers and (text := " ".join(question.text.casefold().replace("?", " ").split())):
            by_text[text].append(question)

    def differs(same: Sequence[Question]) -> bool:
        answers = {for_exact_match(one.main_answer or one.answers[0]) for one in same}
        return len(answers) > 1 and len({one.photo for one in same}) > 1

    return {question.id for same in by_text.values() if len(same) > 1 and differs(same) for question in same}


def with_ten_answers(scores: Scores, predictions: Mapping[Id, str], voted: Sequence[Question]) -> Scores:
    """`scores`, and the official accuracy on those of their questions that `voted` has ten answers for."""
    said = {str(id_): answer for id_, answer in predictions.items()}
    voted = [question for question in voted if str(question.id) in said]
    if not are_votes(voted):
        raise InputError("the file of answers has ten answers for none of the questions that are scored")
    official = score_answers(voted, {question.id: said[str(question.id)] for question in voted})
    each, overall = {str(id_): value for id_, value in official.each("overall").items()}, official.measure("overall")
    statistics = Measure.mean(TEN_ANSWERS, [each.get(str(id_), np.nan) for id_ in scores.ids], "").statistics
    return replace(scores, measures=[*scores.measures, replace(overall, key=TEN_ANSWERS, statistics=statistics)])


def _check_answers(questions: Sequence[Question], votes: bool) -> None:
    if unanswered := [question.id for question in questions if not question.answers]:
        raise InputError(
            f"{len(unanswered)} of {len(questions)} questions have no answers to score against: {a_few(unanswered)}"
        )
    few = [question.answers for question in questions if votes and 1 < len(question.answers) < _PEOPLE]
    if few:
        log.warning(
            "VQA accuracy is made for ten answers a question, and gives full marks only where four agree; "
            "%d of %d questions have fewer",
            len(few),
            len(questions),
        )
    if 2 * sum(len(question.answers[0].split()) >= _WORDS_OF_A_SENTENCE for question in questions) > len(questions):
        log.warning("Most answers are sentences, which seldom match word for word; scores for captions may fit better")


def _describe(questions: Sequence[Question], rules: str, votes: bool) -> tuple[str, str]:
    """The measure's name for a table, and for a signature."""
    single = sum(len(question.answers) == 1 for question in questions)
    replies = f"replies={REPLY_RULE}"
    if single == len(questions):
        return "Accuracy by exact match", f"exact match normalised=yes {replies}"
    if not votes:
        return "Accuracy by exact match with any accepted answer", f"exact match normalised=yes accepted=any {replies}"
    if rules == "replies":
        return "Accuracy by votes for what a reply states (not the official one)", f"votes normalised=yes {replies}"
    if single:
        name = f"VQA accuracy ({rules} rules; exact match for {single:,} questions with one answer)"
        return name, f"vqa-accuracy rules={rules} exact-match={single}"
    return f"VQA accuracy ({rules} rules)", f"vqa-accuracy rules={rules}"
