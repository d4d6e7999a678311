"""Scoring answers: the official VQA accuracy (Antol et al. 2015), exact match, and what a model's reply states."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from mia.data.records import Id, Question
from mia.errors import InputError, a_few, log, unknown
from mia.metrics.scores import Measure, Scores, describe_references, join
from mia.text.grammar import COLOURS, PREPOSITIONS
from mia.text.markers import unwrapped

RULES = ("current", "legacy", "replies")
ANSWER_TYPES = ("yes/no", "number", "other")
BY_QUESTION_TYPE = "question_types"
PAIRS, TEN_ANSWERS = "pairs", "ten answers"
_VOTES_FOR_FULL_MARKS = 3
_PEOPLE = 10
_WORDS_OF_A_SENTENCE = 8

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_GROUPED_DIGITS = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
# The official scorer passes a regular-expression flag, whose value is 32, where the count belongs.
_MOST_FULL_STOPS = 32
_ARTICLES = ("a", "an", "the")
_NUMBERS = "zero one two three four five six seven eight nine ten"
# Its entries for I'm, I've and I'd've never apply to lower-cased text, and it leaves "lets" and "shes" alone.
_CONTRACTIONS = """
    ain't aren't can't could've couldn't didn't doesn't don't hadn't hasn't haven't he'd he's how'd how'll how's isn't
    it'd it'll ma'am mightn't might've mustn't must've needn't not've o'clock oughtn't shan't should've shouldn't
    somebody'll somebody's someone'd someone'll someone's something'd something'll that's there'd there're there's
    they'd they'll they're they've 'twas wasn't we've weren't what'll what're what's what've when's where'd where's
    where've who'd who'll who's who've why'll why're why's won't would've wouldn't y'all you'd you'll you're you've
    couldn't've hadn't've he'd've it'd've mightn't've she'd've shouldn't've somebody'd've someone'd've something'd've
    there'd've they'd've we'd've who'd've wouldn't've y'all'll you'd've y'all'd've 'ow's'at
"""
_SPELLINGS = {
    **{
        word[:at] + word[at + 1 :]: word for word in _CONTRACTIONS.split() for at in range(len(word)) if word[at] == "'"
    },
    **{word: str(number) for number, word in enumerate(_NUMBERS.split())},
    "none": "0",
    "somebody'd": "somebodyd",  # the official table has this one backwards
}
_TYPOGRAPHY = str.maketrans("−–‘’“”", "--''\"\"")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(,\d{3})+(?!,?\d)")
_MEANINGFUL = re.compile(r"[<>=+]|(?<![^\W\d])-(?=[$.]?\d)|(?<=\w)-(?![\w-])|(?<=\d)[,/](?=\d)|\ba(?=\W*$)")
_TO_FULL_WIDTH = 0xFEE0

# Raise this with any change to how replies are read: it is part of the signature.
REPLY_RULE = "first-statement-1"
_ANSWER_IS = re.compile(r"\banswer(?: is\b:?| ?:)|\\boxed\b", re.IGNORECASE)
_LEAD_IN = re.compile(r"\A\W*(?:(?:in|from|based on|looking at|according to) [^,.]{1,40}|sure|well), |\Aoption ")
_YES_OR_NO = re.compile(r"\W*(yes|no)(?:\W*$|\s*[,.;:!(–—\n]|\s+-|\s+(?=(?:it|there|i|the|this|that|he|she|they)\b))")
_LONE_YES_OR_NO = re.compile(r"(?:[.!,;\n]|\band|\bbut|\bor) *(yes|no) *(?=[.!,;\n]|$)")
_STATEMENT_END = re.compile(
    r"[.!;:)](?:\s|$)|[\n(—。，]|\s[-–]\s|,? (?:because|since|which|while|and (?:it|they|he|she|is|are|has))\b"
    r"|, (?=not\b|as\b|with\b|\w+ing\b)"
)
_DOUBT = re.compile(
    r"(?:not|n't|unable to|hard to|difficult to|impossible to) (?:\w+ ){0,2}(?:sure|certain|tell|say|know|determine)\b"
    r"|\b(?:unsure|uncertain|unclear|no idea)\b"
)
_HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibly|probably|likely|might|may|could|if|whether|guess|doubt)\b|\?"
)
_SECOND_THOUGHT = re.compile(r"[.!;\n] *(?:or|maybe|perhaps|actually|wait)\b|, or\b")
_NEGATION = re.compile(r"\b(?:no|not|never|neither|nor|cannot|without|except|but|than|instead|unlike)\b|n't\b")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|see|shows|appears|looks|seems)\b|\b(?:it|that|there|he|she)'s\b")
_NUMBER = re.compile(
    r"\W?\d.*|eleven|twelve|\w+teen|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|dozen|hundred|thousand"
)
_ENDS_A_PHRASE = {*PREPOSITIONS, "is", "are", "was", "were", "that", "here", "there", "next", "can", "shown", "visible"}
_NOT_ITS_LAST_WORD = ("hot dog", "teddy bear")
_ASKS = {"colour": re.compile(r"(?i)\b(what|which)\b.*\bcolou?rs?\b"), "count": re.compile(r"(?i)\bhow many\b")}


def clean(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


@lru_cache(maxsize=1 << 16)
def strip_punctuation(text: str) -> str:
    """A mark is deleted if it touches a blank anywhere, or the text has a number like 1,000; else it is a blank."""
    stripped, has_number = text, _GROUPED_DIGITS.search(text)
    for mark in _PUNCTUATION:
        if mark in text:
            stripped = stripped.replace(mark, "" if has_number or f"{mark} " in text or f" {mark}" in text else " ")
    return _FULL_STOP.sub("", stripped, count=_MOST_FULL_STOPS)


@lru_cache(maxsize=1 << 16)
def normalize_answer(text: str) -> str:
    """The official rules, quirks included: `Two dogs.` gives `2 dogs`, `t-shirt` `t shirt`, and `A` nothing."""
    words = strip_punctuation(clean(text)).lower().split()
    return " ".join(_SPELLINGS.get(word, word) for word in words if word not in _ARTICLES)


@lru_cache(maxsize=1 << 16)
def for_exact_match(text: str) -> str:
    """As `normalize_answer`, but `-5`, `>10`, `1,5`, `B+` and `vitamin A` keep what tells them from other answers."""
    text = unicodedata.normalize("NFC", clean(text)).lower().translate(_TYPOGRAPHY)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    # Their full-width forms are marks that the official rules leave alone.
    marked = _MEANINGFUL.sub(lambda mark: f" {chr(ord(mark[0]) + _TO_FULL_WIDTH)} ", text)
    return normalize_answer(marked) or text.rstrip(".")


class Reply:
    """What a model said to a question. A bare answer gives only itself, and a sentence what it first states."""

    def __init__(self, text: str, question: str = "") -> None:
        self._asked = for_exact_match(question).split()
        *lead, bare = map(str.strip, _ANSWER_IS.split(unwrapped(text)))
        said = _LEAD_IN.sub("", bare.lower().translate(_TYPOGRAPHY))
        opening = _YES_OR_NO.match(said)
        self.yes_or_no = opening[1] if opening else None
        self._statement = _STATEMENT_END.split(said[opening.end() if opening else 0 :].lstrip("( "), maxsplit=1)[0]
        # "I do not think the answer is": a clause, where "Question: Is it? Answer:" has none.
        clause = re.split(r"[.?!\n]", "".join(lead[-1:]).lower())[-1]
        is_withdrawn = _HEDGE.search(clause) or _DOUBT.search(clause) or _NEGATION.search(clause.rpartition(",")[2])
        self._whole = [text] if is_withdrawn else [text, bare]
        self.hedges = bool(
            is_withdrawn
            or _DOUBT.search(said)
            or _HEDGE.search(self._statement)
            or _SECOND_THOUGHT.search(said)
            or (opening and set(_LONE_YES_OR_NO.findall(said)) - {opening[1]})
        )
        is_written = bare[:1].isupper() and bare.endswith((".", "!"))
        self._is_fragment = is_written and len(self._statement.split()) < 4 and not _VERB.search(self._statement)
        self.is_sentence = is_written or bool(_VERB.search(self._statement))

    def gives(self, answer: str) -> bool:
        wanted = for_exact_match(answer)
        if wanted in map(for_exact_match, self._whole):
            return True
        if self.hedges:
            return False
        if wanted in ("yes", "no"):
            return wanted == self.yes_or_no
        if wanted == for_exact_match(self._statement):
            return True
        is_letter = len(wanted) == 1 and wanted.isalpha()
        return self.is_sentence and not is_letter and self._states(wanted.split())

    def _states(self, wanted: list[str]) -> bool:
        """Whether these words stand in the statement as a whole phrase, not denied and with no rival beside them."""
        text = re.sub(r"\b(there (?:is|are)) no\b", r"\1 0", self._statement) if wanted == ["0"] else self._statement
        words = for_exact_match(text.replace(", ", " and ")).split()
        at = next((at for at in range(len(words)) if words[at : at + len(wanted)] == wanted), None)
        if at is None or not wanted:
            return False
        others = words[:at] + words[at + len(wanted) :]
        new = [word for word in others if word not in self._asked or (_kind_of(word) and "or" in self._asked)]
        before, after = "".join(words[:at][-1:]), "".join(others[at:][:1])
        kind = _kind_of(wanted[-1])
        if _NEGATION.search(" ".join(others)) or (kind and kind in map(_kind_of, new)):
            return False
        if any(word == "and" or (word and not word[0].isalnum()) for word in (before, after)):  # a list, or a sign
            return False
        if kind == "number":
            return before not in ("least", "most", "over", "under")
        if self._is_fragment:
            return set(new) <= PREPOSITIONS
        ends = kind or after not in new or after in _ENDS_A_PHRASE or after.endswith(("ing", "ed", "s"))
        return bool(ends) and f"{before} {wanted[0]}" not in _NOT_ITS_LAST_WORD


def _kind_of(word: str) -> str | None:
    """Two words of one kind are rival answers."""
    if _NUMBER.fullmatch(word):
        return "number"
    return "colour" if word in COLOURS else "side" if word in ("left", "right") else None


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
    unread: list[Id] = []
    if votes and rules != "replies":
        each = [accuracy(predictions[question.id], question.answers, rules) for question in questions]
        _warn_of_sentences(questions, predictions)
    else:
        each = [_reply_accuracy(predictions[question.id], question, votes) for question in questions]
        unread = _neither_yes_nor_no(questions, predictions, must_be_few=rules != "replies")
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


def _neither_yes_nor_no(questions: Sequence[Question], predictions: Mapping[Id, str], must_be_few: bool) -> list[Id]:
    """`I see a kite.` may be right, but no rule can tell."""
    closed = (one for one in questions if " " in predictions[one.id] and clean(one.answers[0]).lower() in ("yes", "no"))
    replies = ((one.id, Reply(predictions[one.id])) for one in closed)
    unread = [id_ for id_, reply in replies if reply.is_sentence and not reply.yes_or_no and not reply.hedges]
    if must_be_few and 2 * len(unread) > len(questions):
        raise InputError(
            f"{len(unread)} of {len(questions)} replies are sentences that say neither yes nor no: {a_few(unread)}; "
            "have the model begin with one of the two, or count these as wrong with --rules replies"
        )
    return unread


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


def with_colours_and_counts(scores: Scores, questions: Sequence[Question]) -> Scores:
    """`scores` of these `questions`, and the accuracy on those that ask for a colour, or how many, in English."""
    overall, texts = scores.measure("overall"), {question.id: question.text for question in questions}
    chosen = {key: np.array([[bool(asks.search(texts[id_]))] for id_ in scores.ids]) for key, asks in _ASKS.items()}
    more = (replace(overall, key=key, statistics=overall.statistics * own) for key, own in chosen.items() if own.any())
    return replace(scores, measures=[*scores.measures, *more])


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
