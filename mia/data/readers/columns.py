"""Finding a table's columns by their usual names."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from mia.errors import InputError, a_few, unknown

Columns = Mapping[str, str]
Found = dict[str, list[str]]

PREDICTION_OPTION = "--prediction-column"
PHOTO = ("file_name", "image_id", "id")

_PHOTO = "(image|img|photo|picture|pic)"
_TRUE = "(gt|groundtruth|true|gold|correct|reference|target)"
# For each role, patterns for `plain` names from the surest to the vaguest. Two columns that fit one are ambiguous.
USUAL_NAMES: Mapping[str, Sequence[str]] = {
    "image_id": ["imageids?", "cocoid", f"{_PHOTO}id"],
    "file_name": ["filenames?", f"{_PHOTO}(name|file|filename|path)s?", f"{_PHOTO}s?|file|jpg|png", "(file)?path"],
    "caption": [
        "txt",
        f"{_TRUE}(caption|text|sentence)s?|gts?|(ground)?truths?",
        "captions?|references?",
        "sentences?|raw|refs",
        "texts?|description|comment",
        "report|phrase|target|value",
        "prediction",
    ],
    "split": ["split", "subset|set|partition"],
    "question_id": ["questionids?", "qid|quesid|qaid"],
    "question": ["question", "query", "text|prompt|user"],
    "answer": [
        "(direct|accepted|acceptable|valid)?answers",
        f"{_TRUE}answers?|gts?|(ground)?truths?",
        "answer|references?",
        "labels?|target|assistant|value",
        "prediction",
    ],
    "main_answer": ["multiplechoiceanswer|mainanswer"],
    "question_type": ["questiontype"],
    "answer_type": ["answertype"],
    "rejected": ["isrejected|isprecanned|wascancelled"],
    "concept": ["imageconcepts", "concepts?|tags?", "labels?|class|words?|keywords|value"],
    "score": ["score|conf|confidence|probability"],
    "id": ["ids?"],
}
# These are the id only where no other column names the photo, as they may number it within a split or a page.
_NUMBER_OF_PHOTO = f"{_PHOTO}(no|nr|num|number|ref|key|idx|index)|fileid"
_NUMBERED = {
    "caption": ("reference", "ref", "caption", "sentence"),
    "answer": ("answer",),
    "file_name": ("filename", "imagepath", "imagename", "image", "img", "photo"),
}


def plain(name: str) -> str:
    """`Image ID`, `imageId` and `image_id` are one name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name)).casefold()


def parse_columns(options: Iterable[str] | None) -> dict[str, str]:
    """From options such as `caption=text_en`. `split=` says that no column has that role."""
    columns = {}
    for option in options or ():
        role, equals, name = option.partition("=")
        if not equals:
            raise InputError(f"{option!r}: name a column as ROLE=NAME, such as caption=text_en")
        columns[role.strip()] = name.strip()
    check_roles(columns)
    return columns


def check_roles(columns: Columns) -> None:
    for role in columns:
        if role not in USUAL_NAMES:
            raise unknown("column role", role, USUAL_NAMES)


@dataclass(frozen=True, eq=False)
class Layout:
    """A kind of table. It has one role from each group of `needs`, and perhaps those of `extras`.

    `text` is the role of a value under a key, or of the second column where there is no header. `wrappers` are the
    likeliest names of its list in a JSON object. `names` replace the usual ones, and the command's `option`, if it has
    one, overrides them all.
    """

    what: str
    needs: tuple[tuple[str, ...], ...]
    extras: tuple[str, ...] = ()
    text: str | None = None
    wrappers: tuple[str, ...] = ("annotations",)
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    option: str | None = "--column"
    lists_photos: bool = False  # whether a photo counts that COCO's `images` list and no annotation mentions

    @property
    def roles(self) -> list[str]:
        return [role for group in (*self.needs, self.extras) for role in group]

    @property
    def own_id(self) -> str:
        """What a column called just `id` may be."""
        return "question_id" if "question_id" in self.roles else "image_id"

    def choice(self, role: str, name: str = "NAME") -> str:
        """How a user says which column has `role`."""
        return f"{self.option} {role}={name}" if self.option else f"the heading {role!r}"

    def find(self, header: Iterable[str], columns: Columns, place: str) -> Found:
        """The columns of each role that `header` has: one, or several for `caption_1`, `caption_2`, ..."""
        try:
            return _find(self, tuple(header), tuple(columns.items()))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None

    def lacking(self, found: Iterable[str], *, keyed: bool = False) -> list[tuple[str, ...]]:
        """The key of a `keyed` record can stand for an id."""
        roles = {*found, *(("image_id", "question_id") if keyed else ())}
        return [group for group in self.needs if roles.isdisjoint(group)]

    def complaint(self, header: Iterable[str], found: Collection[str], columns: Columns) -> str:
        lacking = self.lacking(found)
        wanted = " or ".join(repr(columns.get(role) or role) for role in lacking[0])
        names = a_few((name[:40] for name in header), most=20) or "nothing"
        advice = " ".join(self.choice(group[0]) for group in lacking)
        otherwise = "" if found else ", or add a header if there is none"
        return f"expected {self.what}, but there is no {wanted} among {names}; name it with {advice}{otherwise}"


NAMES_A_PHOTO = Layout("photos", (("file_name", "image_id"),))


@lru_cache(maxsize=256)
def _find(layout: Layout, header: tuple[str, ...], columns: tuple[tuple[str, str], ...]) -> Found:
    chosen = {
        role: [wanted] if wanted in header else [name for name in header if plain(name) == plain(wanted)]
        for role, wanted in columns
        if wanted and role in layout.roles
    }
    free = {name: plain(name) for name in header if not any(name in names for names in chosen.values())}
    found = {}
    for role in layout.roles:
        wanted = dict(columns).get(role)
        if role == "id" and wanted is None and layout.own_id == "question_id" and ("question_id", "") in columns:
            continue
        # One option serves all the files of a command, which may each name their ids in their own way.
        if wanted is None or (wanted and not chosen[role] and role in (*PHOTO, "question_id")):
            names = _usual(free, role, layout)
        else:
            names = chosen.get(role, [])
        if names:
            found[role] = names
    numbers = [name for name in free if re.fullmatch(_NUMBER_OF_PHOTO, free[name])]
    if numbers and "image_id" in layout.roles and "image_id" not in {*found, *dict(columns)}:
        found["number" if "file_name" in {*found, *dict(columns)} else "image_id"] = numbers[:1]
    return found


def _usual(names: Mapping[str, str], role: str, layout: Layout) -> list[str]:
    for stem in () if role in layout.names else _NUMBERED.get(role, ()):
        family = [name for name in names if names[name].rstrip("0123456789") == stem]
        if any(names[name] != stem for name in family) and (len(family) > 1 or role != "file_name"):
            return family
    for pattern in layout.names.get(role, USUAL_NAMES[role]):
        fitting = [name for name in names if re.fullmatch(pattern, names[name])]
        if len(fitting) > 1 and role != "rejected":
            raise InputError(f"the {role} could be in any of {a_few(fitting)}; choose with {layout.choice(role)}")
        if fitting:
            return fitting
    return []
