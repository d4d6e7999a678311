"""What an experiment is: systems to train, and claims to test on them. From Python, a TOML file, or keys to vary."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

from mia.config import built_in_recipes, read_recipe, read_toml
from mia.config.settings import keys_of
from mia.errors import InputError, unknown
from mia.files import StrPath

FOLDER = Path(__file__).parent / "tables"
LONGEST_LABEL, LONGEST_NAME, MOST_SYSTEMS = 50, 100, 500
CAPTION_COLUMNS = ("Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr")
CAPTION_METRICS = ("bleu", "meteor", "rouge", "cider", "endings")
VQA_COLUMNS = ("yes/no", "number", "other", "overall", "ten answers")


def as_name(text: str) -> str:
    """`text` as a part of a file's name."""
    return "_".join(re.findall(r"[^\W_]+", text.lower()))


@dataclass(frozen=True)
class System:
    """A row. Its `keys` win over the command's overrides. `baseline` is the label of the row to set it against.

    published  the paper's figure for the table's criterion, or its figures by score, as the paper prints them
    members    more than 1 makes an ensemble of runs that differ in their seed
    decoding   keys such as `beam`, under which the same run or runs write this row's captions
    start      the label of an earlier row, whose run of the same seed this one starts from, as with `init`
    """

    label: str
    recipe: str
    keys: Mapping[str, Any] = field(default_factory=dict)
    baseline: str | None = None
    published: float | Mapping[str, float] | None = None
    members: int = 1
    decoding: Mapping[str, Any] = field(default_factory=dict)
    start: str | None = None


@dataclass(frozen=True)
class Claim:
    """A question, such as "Does MIA help?". The answer is yes for a pair of labels whose first scores higher.

    With `lower`, the first must score lower. `score` is a key of the table's scores, by default its criterion.
    """

    text: str
    pairs: Sequence[tuple[str, str]]
    score: str | None = None
    lower: bool = False


@dataclass(frozen=True)
class Table:
    """`criterion` is the score that differences are taken of: a mean over photos or questions.

    `columns` are keys of scores, or "minutes" of training. `needs` are keys that the command must override, and
    `keys` hold for every row unless it does. `published_note` is shown only beside the published figures.
    """

    name: str
    title: str
    systems: Sequence[System]
    claims: Sequence[Claim] = ()
    columns: Sequence[str] = CAPTION_COLUMNS
    metrics: Sequence[str] = CAPTION_METRICS
    criterion: str = "CIDEr"
    note: str = ""
    needs: Sequence[str] = ()
    keys: Mapping[str, Any] = field(default_factory=dict)
    published_note: str = ""
    description: str = ""

    def __post_init__(self) -> None:
        labels = [system.label for system in self.systems]
        if not as_name(self.name) or Path(self.name).name != self.name:
            raise InputError(f"a table's name must do as a file's, and {self.name!r} does not")
        if not 0 < len(labels) <= MOST_SYSTEMS:
            raise InputError(f"a table has from 1 to {MOST_SYSTEMS} systems, not {len(labels)}")
        if repeated := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(f"two systems have the label {repeated[0]!r}")
        for label in (label for pair in self.pairs() for label in pair):
            if label not in labels:
                raise unknown("system", label, labels)
        for place, system in enumerate(self.systems):
            if system.members < 1:
                raise InputError(f"{system.label!r}: members must be at least 1, not {system.members}")
            plain = [earlier.label for earlier in self.systems[:place] if earlier.members == 1 and not earlier.decoding]
            if system.start and system.start not in plain:
                raise unknown("earlier system of one run to start from", system.start, plain)

    def labelled(self, label: str) -> Self:
        """The same table under a name and a title of its own, to stand beside its like on other data."""
        if not as_name(label) or len(label) > LONGEST_LABEL:
            raise InputError(f"--label must hold a letter or a digit, and at most {LONGEST_LABEL} characters")
        return replace(self, name=f"{self.name}_{as_name(label)}", title=f"{self.title}: {label}")

    def unpublished(self) -> Self:
        """Without the papers' figures, which say nothing about other data."""
        return replace(self, systems=[replace(system, published=None) for system in self.systems], published_note="")

    def only(self, *labels: str) -> Self:
        """These rows, and what the claims ask of them."""
        claims = (replace(own, pairs=[pair for pair in own.pairs if {*pair} <= {*labels}]) for own in self.claims)
        systems = [system for system in self.systems if system.label in labels]
        return replace(self, systems=systems, claims=[claim for claim in claims if claim.pairs])

    def pairs(self) -> list[tuple[str, str]]:
        """Every difference that a row or a claim needs."""
        of_rows = [(system.label, system.baseline) for system in self.systems if system.baseline]
        return list(dict.fromkeys([*of_rows, *(pair for claim in self.claims for pair in claim.pairs)]))


def built_in_tables() -> dict[str, Table]:
    return {path.stem: read_table(path) for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def read_table(name: StrPath) -> Table:
    """A table that `mia experiment --list` names, or a TOML file."""
    if not (path := _file_of(str(name))):
        raise unknown("table", name, built_in_tables())
    document = read_toml(path)
    try:
        return _table(document, path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def choose_table(name: str, vary: Mapping[str, Sequence[Any]]) -> Table:
    """What the command's argument names: a table, or a recipe with keys to `vary`."""
    path = _file_of(name)
    if "extends" in read_toml(path) if path else _is_recipe(name):
        return _table({"recipe": name, "vary": vary}, Path(" ".join([Path(name).stem, *vary]) + ".toml"))
    if not path:
        raise unknown("table or recipe", name, {*built_in_tables(), *built_in_recipes()})
    if vary:
        raise InputError(
            f"--vary goes with a recipe, and {name} is a table; to change a key in every row, add key=value"
        )
    return read_table(path)


def parse_vary(options: Sequence[str]) -> dict[str, list[str]]:
    vary: dict[str, list[str]] = {}
    for option in options:
        key, equals, values = option.partition("=")
        if not equals:
            raise InputError(f"--vary {option}: write KEY=A,B, as in --vary iterations=1,2,3")
        vary.setdefault(key.strip().replace("-", "_"), []).extend(value.strip() for value in values.split(","))
    return vary


def task_of(systems: Sequence[System]) -> str:
    task, *others = {read_recipe(system.recipe).task for system in systems}
    if others:
        raise InputError("a table compares captioners or VQA models, and this one has both")
    return task


def _file_of(name: str) -> Path | None:
    if name.lower().endswith(".toml"):
        return Path(name)
    return next((path for path in FOLDER.glob("*.toml") if as_name(path.stem) == as_name(name)), None)


def _is_recipe(name: str) -> bool:
    try:
        read_recipe(name)
    except InputError:
        return False
    return True


def _table(document: dict[str, Any], path: Path) -> Table:
    _check_keys(document, {*_fields(Table), "recipe", "vary"} - {"name"})
    shared = {"recipe": document.pop("recipe")} if "recipe" in document else {}
    rows, claims = _entries(document, "systems"), _entries(document, "claims")
    if ("vary" in document) == bool(rows):
        raise InputError("a table needs its rows: either [[systems]], or a recipe and [vary]")
    title = path.stem
    if not rows:
        vary = document.pop("vary")
        rows = _varied(vary, Path(str(shared.get("recipe"))).stem)
        title = " by ".join(filter(None, [Path(str(shared.get("recipe"))).stem, " and ".join(vary)]))
        if rows[1:] and not claims:
            pairs = [(row["label"], row["baseline"]) for row in rows[1:]]
            claims = [{"text": "Does a setting score higher than the first?", "pairs": pairs}]
    systems = [_built(System, shared | row, f"system {number}: ") for number, row in enumerate(rows, 1)]
    systems = [replace(system, recipe=_beside(path, system.recipe)) for system in systems]
    own: dict[str, Any] = {"name": as_name(path.stem)[:LONGEST_NAME] or "table", "title": title}
    if task_of(systems) == "vqa":
        own |= {"columns": VQA_COLUMNS, "metrics": (), "criterion": "overall"}
    parsed = [_built(Claim, claim, f"claim {number}: ") for number, claim in enumerate(claims, 1)]
    return _built(Table, own | document | {"systems": systems, "claims": parsed})


def _beside(table: Path, recipe: str) -> str:
    """A recipe's file is found from the table's."""
    return str(table.parent / recipe) if recipe.lower().endswith(".toml") else recipe


def _varied(vary: Any, recipe: str) -> list[dict[str, Any]]:
    """A row for each combination of the values, set against the first. Rows share a run if only its decoding varies."""
    from mia.decoding import Decoding

    if not isinstance(vary, Mapping) or not all(isinstance(values, list) and values for values in vary.values()):
        raise InputError("[vary] gives each key a list of values, as in: iterations = [1, 2, 3]")
    if "seed" in vary:
        raise InputError("to vary the seed, use --seeds N")
    if (count := math.prod(map(len, vary.values()))) > MOST_SYSTEMS:
        raise InputError(f"these values make {count:,} rows, and a table has at most {MOST_SYSTEMS}")
    rows: list[dict[str, Any]] = []
    for values in itertools.product(*vary.values()):
        keys = dict(zip(vary, values, strict=True))
        label = ", ".join(f"{key}={value}" for key, value in keys.items()) or recipe
        decoding = {key: keys.pop(key) for key in vary if key in keys_of(Decoding)}
        rows.append(
            {"label": label, "keys": keys, "decoding": decoding, "baseline": rows[0]["label"] if rows else None}
        )
    return rows


def _entries(document: dict[str, Any], name: str) -> list[dict[str, Any]]:
    entries = document.pop(name, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"begin each of the {name} with a line [[{name}]]")
    return entries


def _fields(kind: Any) -> list[str]:
    return [each.name for each in fields(kind)]


def _check_keys(given: Mapping[str, Any], known: Any, place: str = "") -> None:
    for key in sorted(given.keys() - set(known)):
        raise InputError(f"{place}{unknown('entry', key, known)}. A recipe's own keys go under `keys`")


def _built(kind: Any, given: Mapping[str, Any], place: str = "") -> Any:
    from pydantic import TypeAdapter, ValidationError

    _check_keys(given, _fields(kind), place)
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        fault = error.errors()[0]
    if not fault["loc"]:
        raise fault["ctx"]["error"]
    cause = "is missing" if fault["type"] == "missing" and not fault["loc"][1:] else f"is not valid: {fault['msg']}"
    raise InputError(f"{place}{fault['loc'][0]} {cause}")
