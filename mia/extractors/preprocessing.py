"""How a photo's pixels are scaled for a network, as the files beside its weights state it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from PIL import Image
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from mia.errors import InputError

if TYPE_CHECKING:
    from mia.extractors.weights import Weights

Deviation = Annotated[FiniteFloat, Field(gt=0)]
PROCESSOR_CONFIG = "preprocessor_config.json"
_FILTER_NAMES = {member.value: member.name.lower() for member in Image.Resampling}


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
    """For weights and specs that state none. Saved runs rely on these values, so they never change."""
    return _SIGLIP if kind.startswith("siglip") else IMAGENET


def preprocessing_of_spec(spec: Mapping[str, Any]) -> Preprocessing:
    if "preprocessing" not in spec:
        return usual_preprocessing(str(spec.get("kind")))
    return _checked(spec["preprocessing"], f"the spec of {spec.get('name')}")


def preprocessing_of_weights(weights: "Weights", kind: str) -> Preprocessing:
    """From timm's config.json or transformers' preprocessor_config.json. Their sizes and crops are not used."""
    config = weights.settings()
    if "architecture" in config:
        file_name, stated = "config.json", _timms(config)
    else:
        file_name, stated = PROCESSOR_CONFIG, _transformers(weights.settings(PROCESSOR_CONFIG))
    stated = {key: value for key, value in stated.items() if value is not None}
    return _checked(usual_preprocessing(kind).model_dump() | stated, f"{weights.name}: {file_name}")


def _timms(config: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(config.get("pretrained_cfg"), Mapping):  # older files hold its keys at the top
        config = config["pretrained_cfg"]
    return {"mean": config.get("mean"), "std": config.get("std"), "resample": config.get("interpolation")}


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
