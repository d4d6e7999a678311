"""Finding a table's columns by their usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mia.errors import InputError, a_few, unknown

Columns = Mapping[str, str]

# For each role, groups of names from the surest to the vaguest. Two columns of one group are ambiguous.
_USUAL_NAMES = {
    "image_id": ["image_id", "cocoid", "img_id photo_id picture_id", "imgid"],
    "file_name": [
        "file_name",
        "image_name image_file image_filename image_path img_name img_path photo_name",
        "image img photo picture file",
        "file_path path",
    ],
    "caption": ["caption captions", "sentence sentences references raw", "text description comment prediction"],
    "split": ["split", "subset set partition"],
    "question_id": ["question_id", "qid ques_id"],
    "question": ["question", "query", "text"],
    "answer": ["answers", "answer", "label prediction"],
    "main_answer": ["multiple_choice_answer main_answer"],
    "question_type": ["question_type"],
    "answer_type": ["answer_type"],
    "concept": ["image_concepts", "concept concepts tag tags", "label labels class word words keywords"],
    "score": ["score conf confidence probability"],
    "id": ["id"],
}
_MAY_BE_NUMBERED = {"caption": ("caption", "sentence", "reference"), "answer": ("answer",)}


def plain(name: str) -> str:
    """`Image ID`, `imageId` and `image_id` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold()


def parse_columns(options: Iterable[str] | None) -> dict[str, str]:
    """From options such as `caption=text_en`. `split=` says that no column has that role."""
    columns = {}
    for option in options or ():
        role, equals, name = option.partition("=")
        if not equals:
            raise InputError(f"--column {option}: write it as ROLE=NAME, such as caption=text_en")
        columns[role.strip()] = name.strip()
    check_roles(columns)
    return columns


def check_roles(columns: Columns) -> None:
    for role in columns:
        if role not in _USUAL_NAMES:
            raise unknown("column role", role, _USUAL_NAMES)


def find_columns(header: Sequence[str], roles: Iterable[str], columns: Columns, place: str) -> dict[str, list[int]]:
    """The positions of each role that `header` has: one, or several for `caption_1`, `caption_2`, ..."""
    names = [plain(name) for name in header]
    chosen = {plain(name) for name in columns.values() if name}
    found = {}
    for role in roles:
        if role in columns:
            positions = _positions(names, [plain(columns[role])]) if columns[role] else []
        else:
            positions = _usual_positions(["" if name in chosen else name for name in names], role)
        alike = [names[position] for position in positions]
        numbered = len(set(alike)) == len(alike) and len({name.rstrip("0123456789") for name in alike}) == 1
        if len(positions) > 1 and not numbered:
            rivals = a_few(header[position] for position in positions)
            raise InputError(f"{place}: the {role} could be in any of {rivals}; choose with --column {role}=NAME")
        if positions:
            found[role] = positions
    return found


def _usual_positions(names: Sequence[str], role: str) -> list[int]:
    for stem in _MAY_BE_NUMBERED.get(role, ()):
        family = [position for position, name in enumerate(names) if name.rstrip("0123456789") == stem]
        if any(names[position] != stem for position in family):
            return family
    groups = (_positions(names, [plain(name) for name in group.split()]) for group in _USUAL_NAMES[role])
    return next(filter(None, groups), [])


def _positions(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    return [position for position, name in enumerate(names) if name in wanted]
