"""True sentences about a scene: captions, and questions with their answers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from mia.data_prep.scenes.layout import COLOURS, KINDS, Shape

ANSWERS_PER_QUESTION = 10
MOST_DISSENT = 3
NUMBER_WORDS = ("zero", "one", "two", "three")

# Other ways to give a right answer, so that ten answers differ as real ones do.
_OTHER_WORDS = {
    "purple": "violet",
    "yellow": "gold",
    "circle": "disc",
    "square": "box",
    "diamond": "rhombus",
    "middle": "center",
    **{str(number): word for number, word in enumerate(NUMBER_WORDS)},
}


@dataclass(frozen=True)
class Asked:
    text: str
    question_type: str
    answer_type: str
    answer: str


def captions_of(shapes: Sequence[Shape], random: Random) -> list[str]:
    """Five captions, each stressing something else: colours, sizes, places, the count, and how the shapes lie."""
    coloured = [_a(shape.colour, shape.kind) for shape in shapes]
    sized = [_a(shape.size, shape.colour, shape.kind) for shape in shapes]
    placed = [f"{name} {_where(shape)}" for name, shape in zip(coloured, shapes, strict=True)]
    count = f"{NUMBER_WORDS[len(shapes)]} shape{'s' if len(shapes) > 1 else ''}"
    captions = [
        f"{random.choice(('a picture of', 'a drawing of', 'there is'))} {_listed(coloured)}",
        _listed(sized) + random.choice(("", " on a plain background")),
        _listed(placed),
        f"{count}: {_listed(coloured)}",
        _how_they_lie(shapes, coloured) if len(shapes) > 1 else f"{sized[0]} {_where(shapes[0])}",
    ]
    random.shuffle(captions)
    return [f"{caption.capitalize()}." for caption in captions]


def questions_of(shapes: Sequence[Shape], random: Random) -> list[Asked]:
    """One yes/no question (yes half of the time), one number question and two others."""
    shape = random.choice(shapes)
    absent = [kind for kind in KINDS if all(kind != other.kind for other in shapes)]
    kind, verdict = random.choice([(random.choice(shapes).kind, "yes"), (random.choice(absent), "no")])
    colour = random.choice([random.choice(shapes).colour, random.choice(list(COLOURS))])
    of_colour = sum(other.colour == colour for other in shapes)
    numbers = [
        Asked("How many shapes are there?", "how many", "number", str(len(shapes))),
        Asked(f"How many {colour} shapes are there?", "how many", "number", str(of_colour)),
    ]
    others = [
        Asked(f"What color is the {shape.kind}?", "what color is the", "other", shape.colour),
        Asked(f"Where is the {shape.colour} {shape.kind}?", "where is the", "other", shape.place),
        Asked(f"What is the shape {_where(shape)}?", "what is the", "other", shape.kind),
    ]
    return [
        Asked(f"Is there a {kind}?", "is there a", "yes/no", verdict),
        random.choice(numbers),
        *random.sample(others, 2),
    ]


def ten_answers(answer: str, random: Random) -> list[str]:
    dissent = random.randint(0, MOST_DISSENT)
    answers = [answer] * (ANSWERS_PER_QUESTION - dissent) + [_OTHER_WORDS.get(answer, answer)] * dissent
    random.shuffle(answers)
    return answers


def _how_they_lie(shapes: Sequence[Shape], names: Sequence[str]) -> str:
    """`a red circle above a blue square that is to the left of a green star`"""
    relations = [first.relation_to(second) for first, second in itertools.pairwise(shapes)]
    links = [f"to the {relation}" if relation.endswith(" of") else relation for relation in relations]
    return f"{names[0]} " + " that is ".join(f"{link} {name}" for link, name in zip(links, names[1:], strict=True))


def _where(shape: Shape) -> str:
    preposition = {"middle": "in", "left": "on", "right": "on"}.get(shape.place, "at")
    return f"{preposition} the {shape.place}"


def _a(*words: str) -> str:
    return " ".join(["an" if words[0][0] in "aeiou" else "a", *words])


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
