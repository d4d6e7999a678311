"""Training a run and using one. docs/api.md lists what is public."""

from pathlib import Path

from mia.api.captioning import CaptioningModel
from mia.api.exporting import export_model
from mia.api.hosted import HostedModel, Untouched
from mia.api.model import Model
from mia.api.training import train
from mia.api.vqa import VQAModel
from mia.errors import InputError, unknown
from mia.files import StrPath
from mia.hub import is_other_model
from mia.models.hosts.recipe import PRETRAINED
from mia.runs.run import Run
from mia.training import Hardware

__all__ = ["CaptioningModel", "HostedModel", "Model", "VQAModel", "export", "load", "train"]

_KINDS: dict[str, type[Model]] = {"captioning": CaptioningModel, "vqa": VQAModel}


def load(run: StrPath, *others: StrPath, device: str = "auto", precision: str = "auto") -> Model:
    """A trained model, by its run's folder, a ready model's name or a hub id, on this machine's best device.

    A vision-language model from transformers, by its folder or hub id, is used untouched.
    With `others`, an ensemble of captioners that share a vocabulary.
    """
    hardware = Hardware.choose(device, precision)
    first, *rest = runs = [Untouched.of(str(own)) if is_other_model(own) else Run.open(own) for own in (run, *others)]
    for opened in runs:
        if opened.task not in _KINDS:
            raise InputError(f"{opened.folder}: {unknown('task', opened.task, _KINDS)}")
        if rest and (opened.task != "captioning" or opened.recipe.get("model") == PRETRAINED):
            raise InputError(f"{opened.folder}: only mia's own captioners form an ensemble, and this run is none")
    if rest:
        return CaptioningModel(first, hardware, [CaptioningModel(other, hardware) for other in rest])
    return (HostedModel if first.recipe.get("model") == PRETRAINED else _KINDS[first.task])(first, hardware)


def export(run: StrPath, out: StrPath, *, offline: bool = False, half: bool = False) -> Path:
    """Write a finished run into the new folder `out`, fit for a hub. Returns that folder.

    `offline` adds the pretrained parts, and `half` stores the trained weights in half precision.
    """
    export_model(load(run, device="cpu"), Path(out), offline=offline, half=half)
    return Path(out)
