"""From a name, a path or a saved spec to an extractor."""

import functools
import inspect
import json
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from mia.errors import InputError, unknown
from mia.extractors.base import MAX_SIZE, MIN_SIZE, Extractor
from mia.extractors.pixels import Pixels
from mia.extractors.specs import (
    check_same_extractor,
    describe,
    preprocessing_of_spec,
    preprocessing_of_weights,
    size_of_weights,
)
from mia.files import StrPath
from mia.migrations import upgraded_spec
from mia.registry import extractors

if TYPE_CHECKING:
    from mia.extractors.weights import Weights

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
REGISTERED = "registered"

extractors.register("pixels")(Pixels)

# Saved specs hold these keys. A class is imported only when it is needed, since torchvision takes seconds to.
BACKBONES = {
    "resnet": "resnet:ResNetGrid",
    "dinov2": "vision_transformers:DinoGrid",
    "siglip": "vision_transformers:SiglipGrid",
    "siglip-embedding": "vision_transformers:SiglipEmbedding",
}
DETECTORS = {"detr": "detectors:Detr", "faster-rcnn": "detectors:FasterRCNN"}

_MODEL_TYPES = {"dinov2": "dinov2", "siglip": "siglip", "siglip_vision_model": "siglip", "detr": "detr"}
# Some of timm's variants, such as resnetblur50, have a plain ResNet's weights but compute something else.
_PLAIN_RESNET = re.compile(r"resnet\d+|resnext\d+_\d+x\d+d|wide_resnet\d+_2")


def open_extractor(
    backbone: StrPath | None = None, detector: StrPath | None = None, *, device: str | None = None, **options: Any
) -> Extractor:
    """A backbone's grid or a detector's regions, by registered name, hub name, folder or file.

    With neither, the default ResNet-50. `options` belong to the extractor and are recorded in its spec.
    A `size` that is not given is the checkpoint's own.
    """
    if backbone is not None and detector is not None:
        raise InputError("give a backbone or a detector, not both: a detector's features come from its own backbone")
    name = str(detector if detector is not None else backbone if backbone is not None else DEFAULT_BACKBONE)
    if name in extractors:
        return _build(REGISTERED, name, extractors[name], options, device)

    from mia.extractors.weights import find_weights

    weights = find_weights(name)
    kind = identify(weights, as_detector=detector is not None)
    if "size" not in options and (size := size_of_weights(weights, kind)) is not None:
        if type(size) is not int or not MIN_SIZE <= size <= MAX_SIZE:
            raise InputError(f"{name}: its files state the size {size!r}, which cannot be used; give the option size")
        options["size"] = size
    return _open(kind, weights, options, device)


def load_extractor(spec: Mapping[str, Any], *, device: str | None = None) -> Extractor:
    """The extractor that `spec` describes, with its preprocessing. Weights that have changed are refused."""
    spec = upgraded_spec(spec)
    kind, name, options = spec.get("kind"), spec.get("name"), spec.get("options")
    if not (isinstance(kind, str) and isinstance(name, str) and isinstance(options, Mapping)):
        raise InputError(
            f"these features ({describe(spec)}) were made outside mia, so it cannot make them for a new photo; "
            "to work on photos, train on a data set prepared with --backbone or --detector"
        )
    if kind == REGISTERED:
        if name not in extractors:
            raise InputError(f"no extractor named {name!r} is registered; import or install the code that registers it")
        builder = extractors[name]
    else:
        from mia.extractors.weights import weights_of

        builder = functools.partial(builder_of(kind), weights_of(spec), preprocessing_of_spec(spec))
    extractor = _build(kind, name, builder, options, device)
    extractor.spec |= {key: spec[key] for key in ("preprocessing", "revision") if key in spec}
    check_same_extractor(spec, extractor.spec, name)
    return extractor


def open_siglip_embedding(name: StrPath = "siglip", *, device: str | None = None) -> Extractor:
    """SigLIP for its photos' embeddings alone, as one region each: for concepts beside another backbone's features."""
    from mia.extractors.vision_transformers import SIGLIP_EMBEDDING
    from mia.extractors.weights import find_weights

    return _open(SIGLIP_EMBEDDING, find_weights(str(name)), {}, device)


def _open(kind: str, weights: "Weights", options: Mapping[str, Any], device: str | None) -> Extractor:

    preprocessing = preprocessing_of_weights(weights, kind)
    builder = functools.partial(builder_of(kind), weights, preprocessing)
    extractor = _build(kind, weights.name, builder, options, device)
    extractor.spec["preprocessing"] = preprocessing.model_dump(mode="json")
    if weights.revision:
        extractor.spec["revision"] = weights.revision
    return extractor


def _build(
    kind: str, name: str, builder: Callable[..., Extractor], options: Mapping[str, Any], device: str | None
) -> Extractor:
    parameters = inspect.signature(builder).parameters
    settings = _with_defaults(name, parameters, options)
    extractor = builder(**settings, **({"device": device} if "device" in parameters else {}))
    if not isinstance(extractor, Extractor) or not hasattr(extractor, "dim"):
        raise InputError(f"the extractor {name!r} must be a mia.extractors.Extractor that sets `dim`")
    if kind != REGISTERED and settings.get("int8") is False:
        del settings["int8"]  # specs, and so digests, name it only where it is used
    extractor.spec = {
        "kind": kind,
        "name": name,
        "options": settings,
        "dim": int(extractor.dim),
        "weights": extractor.digest,
    }
    return extractor


def _with_defaults(name: str, parameters: Mapping[str, inspect.Parameter], given: Mapping[str, Any]) -> dict[str, Any]:
    """Every option as JSON holds it. Defaults are written out, so that changing one later spoils no saved run."""
    defaults = {
        key: parameter.default
        for key, parameter in parameters.items()
        if key != "device" and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    for key in given:
        if not defaults:
            raise InputError(f"the extractor {name} has no options, but was given {key}")
        if key not in defaults:
            raise unknown(f"option of {name}", key, defaults)
    settings = defaults | dict(given)
    for key, value in settings.items():
        if value is inspect.Parameter.empty:
            raise InputError(f"the extractor {name} needs the option {key}")
    try:
        return json.loads(json.dumps(settings, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"the options of the extractor {name} are saved as JSON, but: {error}") from error


def builder_of(kind: str) -> Callable[..., Extractor]:
    if place := (BACKBONES | DETECTORS).get(kind):
        return pkgutil.resolve_name(f"mia.extractors.{place}")
    raise InputError(f"this mia has no extractor of the kind {kind!r}; upgrade mia")


def identify(weights: "Weights", *, as_detector: bool) -> str:
    kind = _kind_of(weights)
    if as_detector != (kind in DETECTORS):
        role, other = ("backbone", "detector") if as_detector else ("detector", "backbone")
        raise InputError(f"{weights.name}: this is a {role}, not a {other}; give it as --{role}")
    return kind


def _kind_of(weights: "Weights") -> str:
    settings = weights.settings()
    stated = str(settings.get("model_type") or settings.get("architecture") or "")
    if not stated:
        return "faster-rcnn" if any(name.startswith("rpn.") for name in weights.tensors) else "resnet"
    if stated in _MODEL_TYPES:
        return _MODEL_TYPES[stated]
    if _PLAIN_RESNET.fullmatch(stated):
        return "resnet"
    raise InputError(
        f"{weights.name}: mia has no extractor for the architecture {stated!r}. It reads ResNets as timm or "
        "torchvision save them, DINOv2, SigLIP, DETR and Faster R-CNN; any other can be added to "
        "mia.registry.extractors"
    )
