"""Telling whether two sets of features came from the same extractor."""

from collections.abc import Mapping
from typing import Any

from mia.digests import short_digest
from mia.errors import InputError, log
from mia.extractors.preprocessing import preprocessing_of_spec
from mia.files import StrPath
from mia.hub import COPY

#: Specs that mia 0.2 wrote lack these, and so do those of registered extractors.
OPTIONAL_KEYS = ("preprocessing", "revision", COPY)


def same_extractor(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Equal weights are the same extractor under any name, revision or precision.

    Preprocessing counts if both specs state it.
    """
    return not _differences(first, second) and (first.get("name") == second.get("name") or bool(first.get("weights")))


def check_same_extractor(expected_spec: Mapping[str, Any], found_spec: Mapping[str, Any], place: StrPath) -> None:
    """Refuse features from another extractor, even of equal width: a model reads them as nonsense, with no error.

    `place` says where `found_spec` is from.
    """
    if same_extractor(expected_spec, found_spec):
        wanted, used = preprocessing_of_spec(expected_spec), preprocessing_of_spec(found_spec)
        if wanted != used:
            log.warning("%s: its photos were scaled with %s, not %s, so the features differ", place, used, wanted)
        return
    differences = _differences(expected_spec, found_spec)
    if expected_spec.get("name") == found_spec.get("name") or differences.keys() == {"preprocessing"}:
        cause = "; ".join(f"{key} {found!r}, not {expected!r}" for key, (expected, found) in differences.items())
    else:
        cause = f"{describe(found_spec)}, not {describe(expected_spec)}"
    raise InputError(
        f"{place}: the features come from another extractor than expected: {cause}. "
        f"A model reads only the features that it was trained on: use {describe(expected_spec)}"
    )


def check_same_precision(expected_spec: Mapping[str, Any], found_spec: Mapping[str, Any], place: StrPath) -> None:
    """`check_same_extractor` for the features of one data set, whose spec must be true of them all."""
    check_same_extractor(expected_spec, found_spec, place)
    expected, found = (bool(spec.get("options", {}).get("int8")) for spec in (expected_spec, found_spec))
    if expected != found:
        raise InputError(
            f"{place}, with{'' if expected else 'out'} the option int8; keep to that, or name a new folder"
        )


def describe(spec: Mapping[str, Any]) -> str:
    """`timm/resnet50.a1_in1k (size=224)`"""
    options = ", ".join(f"{key}={value}" for key, value in spec.get("options", {}).items())
    name = str(spec.get("name") or spec.get("kind") or "unnamed features")
    return f"{name} ({options})" if options else name


def without_optional_keys(spec: Mapping[str, Any]) -> dict[str, Any]:
    """The spec of the same weights with their kind's usual preprocessing."""
    return {key: value for key, value in spec.items() if key not in OPTIONAL_KEYS}


def essentials(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What goes into digests: no revision, and a preprocessing only if it is unusual. Older digests so still hold."""
    plain = without_optional_keys(spec)
    is_usual = preprocessing_of_spec(spec) == preprocessing_of_spec(plain)
    return plain if is_usual else plain | {"preprocessing": spec["preprocessing"]}


def spec_digest(spec: Mapping[str, Any]) -> str:
    """Names what is derived from an extractor's features, wherever its weights are kept."""
    named = essentials(spec) | ({"name": None} if spec.get("weights") else {})
    return short_digest(named)


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    ignored = {"name", "revision", COPY, "option int8"} | ({"preprocessing"} - (first.keys() & second.keys()))
    one, other = _flat(first), _flat(second)
    pairs = {key: (one.get(key), other.get(key)) for key in one | other if key not in ignored}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _flat(spec: Mapping[str, Any]) -> dict[str, Any]:
    options = {f"option {key}": value for key, value in spec.get("options", {}).items()}
    return {key: value for key, value in spec.items() if key != "options"} | options
