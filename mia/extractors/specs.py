"""Telling whether two sets of features came from the same extractor."""

from collections.abc import Mapping
from typing import Any

from mia.digests import short_digest
from mia.errors import InputError
from mia.extractors.preprocessing import PROCESSOR_CONFIG, usual_preprocessing
from mia.files import StrPath
from mia.hub import COPY
from mia.migrations import upgraded_spec

#: These say where weights are kept, and not what is computed with them.
_PLACES = ("revision", COPY)


def same_extractor(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Equal weights are the same extractor under any name, revision or precision."""
    return not _differences(first, second) and (first.get("name") == second.get("name") or bool(first.get("weights")))


def check_same_extractor(expected_spec: Mapping[str, Any], found_spec: Mapping[str, Any], place: StrPath) -> None:
    """Refuse features from another extractor, even of equal width: a model reads them as nonsense, with no error.

    `place` says where `found_spec` is from.
    """
    expected_spec, found_spec = upgraded_spec(expected_spec), upgraded_spec(found_spec)
    if same_extractor(expected_spec, found_spec):
        return
    differences, wanted = _differences(expected_spec, found_spec), describe(expected_spec)
    if expected_spec.get("name") == found_spec.get("name") or differences.keys() == {"preprocessing"}:
        cause = "; ".join(f"{key} {found!r}, not {expected!r}" for key, (expected, found) in differences.items())
    else:
        cause = f"{describe(found_spec)}, not {wanted}"
    if differences.keys() == {"preprocessing"}:
        wanted = f"a copy of the folder of {wanted} whose {PROCESSOR_CONFIG}, or timm's config.json, states the latter"
    raise InputError(
        f"{place}: the features come from another extractor than expected: {cause}. "
        f"A model reads only the features that it was trained on: use {wanted}"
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


def essentials(spec: Mapping[str, Any]) -> dict[str, Any]:
    """What goes into digests: no revision or copy, and a preprocessing only if it is unusual for its kind."""
    essential = {key: value for key, value in spec.items() if key not in _PLACES}
    if essential.get("preprocessing") == usual_preprocessing(str(spec.get("kind"))).model_dump(mode="json"):
        del essential["preprocessing"]
    return essential


def spec_digest(spec: Mapping[str, Any]) -> str:
    """Names what is derived from an extractor's features, wherever its weights are kept."""
    named = essentials(spec) | ({"name": None} if spec.get("weights") else {})
    return short_digest(named)


def _differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    ignored = {"name", *_PLACES, "option int8"}
    one, other = _flat(first), _flat(second)
    pairs = {key: (one.get(key), other.get(key)) for key in one | other if key not in ignored}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _flat(spec: Mapping[str, Any]) -> dict[str, Any]:
    options = {f"option {key}": value for key, value in spec.get("options", {}).items()}
    return {key: value for key, value in spec.items() if key != "options"} | options
