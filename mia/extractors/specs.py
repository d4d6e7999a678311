"""What a spec says of an extractor: how it scales pixels, and whether two sets of features came from the same one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from mia.errors import InputError
from mia.files import StrPath, short_digest
from mia.hub import COPY
from mia.migrations import upgraded_spec

if TYPE_CHECKING:
    from mia.extractors.weights import Weights

Deviation = Annotated[FiniteFloat, Field(gt=0)]
PROCESSOR_CONFIG = "preprocessor_config.json"
_FILTER_NAMES = {member.value: member.name.lower() for member in Image.Resampling}

#: These say where weights are kept, and not what is computed with them.
_PLACES = ("revision", COPY)


class Preprocessing(BaseModel, frozen=True):
    """A photo is stretched with the filter `resample`, and each channel becomes (pixel / 255 - mean) / std."""

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    std: tuple[Deviation, Deviation, Deviation]
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = "bicubic"

    def resize(self, photo: Image.Image, size: tuple[int, int]) -> Image.Image:
        return photo.resize(size, Image.Resampling[self.resample.upper()])


IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_SIGLIP = Preprocessing(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))


def usual_preprocessing(kind: str) -> Preprocessing:
    """For weights that state none. Digests leave these values out, so they never change."""
    return _SIGLIP if kind.startswith("siglip") else IMAGENET


def preprocessing_of_spec(spec: Mapping[str, Any]) -> Preprocessing:
    return _checked(spec.get("preprocessing"), f"the spec of {spec.get('name')}")


def preprocessing_of_weights(weights: "Weights", kind: str) -> Preprocessing:
    """From timm's config.json or transformers' preprocessor_config.json."""
    config, processor = weights.settings(), {}
    if "architecture" in config:
        place, timms = f"{weights.name}: config.json", _timms(config)
        stated = {"mean": timms.get("mean"), "std": timms.get("std"), "resample": timms.get("interpolation")}
    else:
        place, processor = f"{weights.name}: {PROCESSOR_CONFIG}", weights.settings(PROCESSOR_CONFIG)
        stated = _transformers(processor)
    stated = {key: value for key, value in stated.items() if value is not None}
    found = _checked(usual_preprocessing(kind).model_dump() | stated, place)
    factor = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    if not (isinstance(factor, int | float) and factor > 0):
        raise InputError(f"{place}: its rescale_factor cannot be used: {factor!r}")
    scale = round(255 * factor, 4) or 255 * factor  # files round 1 / 255
    scaled = {key: [value / scale for value in getattr(found, key)] for key in ("mean", "std")}
    return _checked(found.model_dump() | scaled, place)


def size_of_weights(weights: "Weights", kind: str) -> Any:
    """The side at which the checkpoint reads photos, or a detector's shorter side. None if its files do not say."""
    config = weights.settings()
    if "architecture" in config:
        return _side(_timms(config).get("input_size"))
    processor, tower = weights.settings(PROCESSOR_CONFIG), config.get("vision_config", config)
    built_for = _side(tower.get("image_size")) if isinstance(tower, Mapping) else None
    cropped = _side(processor.get("crop_size")) if processor.get("do_center_crop", True) else None
    given = cropped or _side(processor.get("size"))
    # SigLIP knows one size alone. DINOv2 has positions for 518 pixels, and its processor gives it 224.
    return built_for or given if kind.startswith("siglip") else given or built_for


def _side(size: Any) -> Any:
    if isinstance(size, Mapping):
        return size.get("shortest_edge") or size.get("height")
    return size[-1] if isinstance(size, list) and size else size


def _timms(config: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = config.get("pretrained_cfg")
    return inner if isinstance(inner, Mapping) else config  # some files hold its keys at the top


def _transformers(config: Mapping[str, Any]) -> dict[str, Any]:
    mean, std = (config.get("image_mean"), config.get("image_std")) if config.get("do_normalize", True) else (0, 1)
    mean, std = ([value] * 3 if isinstance(value, int | float) else value for value in (mean, std))
    resample: Any = config.get("resample")
    return {
        "mean": mean,
        "std": std,
        "resample": _FILTER_NAMES[resample] if resample in list(_FILTER_NAMES) else resample,
    }


def _checked(stated: Any, place: str) -> Preprocessing:
    try:
        return Preprocessing.model_validate(stated)
    except ValidationError as error:
        fault = error.errors()[0]
        part = fault["loc"][0] if fault["loc"] else "preprocessing"
        raise InputError(f"{place}: its {part} cannot be used: {fault['msg']}, not {fault['input']!r}") from error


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
