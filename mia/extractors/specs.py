"""Telling whether two sets of features came from the same extractor."""

from collections.abc import Mapping
from typing import Any

from mia.errors import InputError
from mia.files import StrPath


def check_same_extractor(expected_spec: Mapping[str, Any], found_spec: Mapping[str, Any], place: StrPath) -> None:
    """Refuse features from another extractor, even of equal width: a model reads them as nonsense, with no error.

    Equal weights are the same extractor wherever they are kept. `place` says where `found_spec` is from.
    """
    expected, found = _flat(expected_spec), _flat(found_spec)
    differing = [key for key in expected | found if expected.get(key) != found.get(key) and key != "name"]
    same_name = expected.get("name") == found.get("name")
    if not differing and (same_name or expected.get("weights")):
        return
    if same_name:
        cause = "; ".join(f"{key} {found.get(key)!r}, not {expected.get(key)!r}" for key in differing)
    else:
        cause = f"{describe(found_spec)}, not {describe(expected_spec)}"
    raise InputError(
        f"{place}: the features come from another extractor than expected: {cause}. "
        f"A model reads only the features that it was trained on: use {describe(expected_spec)}"
    )


def describe(spec: Mapping[str, Any]) -> str:
    """`timm/resnet50.a1_in1k (size=224)`"""
    options = ", ".join(f"{key}={value}" for key, value in spec.get("options", {}).items())
    name = str(spec.get("name") or spec.get("kind") or "unnamed features")
    return f"{name} ({options})" if options else name


def _flat(spec: Mapping[str, Any]) -> dict[str, Any]:
    options = {f"option {key}": value for key, value in spec.get("options", {}).items()}
    return {key: value for key, value in spec.items() if key != "options"} | options
