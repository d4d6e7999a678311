"""What a scene holds: one to three shapes of different kinds, each in its own ninth of the picture."""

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
