"""Pairing predictions with references by id, never by position."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from mia.data.records import Id
from mia.errors import InputError, a_few


def join(ids: Sequence[Id], predictions: Mapping[Id, str], unit: str, subset: bool | None) -> dict[Id, str]:
    """The predictions under the references' `ids`, in their order. 42 is "42", but "007" is not "7".

    `subset` lets ids go unpredicted; it is None where the caller offers no such choice.
    """
    if not predictions:
        raise InputError("there are no predictions to score")
    known, given = _by_text(ids, "references"), _by_text(predictions, "predictions")
    missing = [id_ for key, id_ in known.items() if key not in given]
    faults = []
    if extra := [id_ for key, id_ in given.items() if key not in known]:
        faults.append(f"{len(extra)} of {len(given)} predictions have no reference: {a_few(extra)}")
    if missing and not subset:
        advice = "" if subset is None else " (subset=True scores only those covered)"
        covered = f"{len(known) - len(missing)} of {len(known)} {unit}"
        faults.append(f"the predictions cover {covered}; missing: {a_few(missing)}{advice}")
    if faults:
        raise InputError("; ".join(faults))
    joined = {id_: predictions[given[key]] for key, id_ in known.items() if key in given}
    if wrong := [id_ for id_, text in joined.items() if not isinstance(text, str)]:
        raise InputError(f"each prediction must be one string, unlike those for {a_few(wrong)}")
    return joined


def _by_text(ids: Iterable[Id], what: str) -> dict[str, Id]:
    ids = list(ids)
    by_text = {str(id_): id_ for id_ in ids}
    if len(by_text) < len(ids):
        repeated = [key for key, times in Counter(map(str, ids)).items() if times > 1]
        raise InputError(f"the {what} repeat {len(repeated)} of their ids: {a_few(repeated)}")
    return by_text
