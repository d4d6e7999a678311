"""What a scene holds, and true sentences about it: one to three shapes of different kinds, each in its own ninth."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

SIDE = 224
KINDS = ("circle", "square", "triangle", "diamond", "star")
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 160, 40),
    "blue": (40, 90, 220),
    "yellow": (240, 215, 30),
    "purple": (150, 40, 165),
    "orange": (240, 150, 30),
}
RADII = {"small": (17, 20), "large": (28, 32)}
PLACES = ("top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right")
MOST_SHAPES = 3
JITTER = 4

CONFOUNDED_PAIR = ("circle", "star")
PAIR_RATE = 0.4
PAIR_BREAK_RATE = 0.02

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
class Shape:
    """`slot` indexes PLACES. The centre and the radius are in pixels."""

    kind: str
    colour: str
    size: str
    slot: int
    x: int
    y: int
    radius: int

    @property
    def place(self) -> str:
        return PLACES[self.slot]

    def relation_to(self, other: "Shape") -> str:
        rows, columns = self.slot // 3 - other.slot // 3, self.slot % 3 - other.slot % 3
        if rows:
            return "above" if rows < 0 else "below"
        return "left of" if columns < 0 else "right of"


def any_kinds(random: Random) -> list[str]:
    return random.sample(KINDS, random.randint(1, MOST_SHAPES))


def kinds_with_pair(random: Random, *, together: bool) -> list[str]:
    """Each of the pair is about as common either way; only their tie to each other changes."""
    has_first = random.random() < PAIR_RATE
    has_second = has_first != (random.random() < PAIR_BREAK_RATE) if together else random.random() < PAIR_RATE
    present = [kind for kind, has in zip(CONFOUNDED_PAIR, (has_first, has_second), strict=True) if has]
    others = [kind for kind in KINDS if kind not in CONFOUNDED_PAIR]
    return present + random.sample(others, random.randint(1, MOST_SHAPES - len(present)))


def arrange(kinds: list[str], random: Random) -> list[Shape]:
    """Give each kind a colour, a size and a place. The shapes come back in reading order."""
    shapes = []
    for kind, slot in zip(kinds, random.sample(range(len(PLACES)), len(kinds)), strict=True):
        x, y = (round((third + 0.5) * SIDE / 3) + random.randint(-JITTER, JITTER) for third in (slot % 3, slot // 3))
        size = random.choice(list(RADII))
        shapes.append(Shape(kind, random.choice(list(COLOURS)), size, slot, x, y, random.randint(*RADII[size])))
    return sorted(shapes, key=lambda shape: shape.slot)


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
