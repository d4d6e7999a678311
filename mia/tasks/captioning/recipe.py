"""The keys of a captioning recipe. docs/training.md explains each."""

from dataclasses import dataclass

from mia.config import Recipe, setting
from mia.errors import InputError


@dataclass(frozen=True, kw_only=True)
class CaptioningRecipe(Recipe):
    network = (*Recipe.network, "features", "iod_width", "iod_epochs", "iod_prior", "finetune", "ensemble")

    ensemble: int = setting(1, least=1, below=100, added=True)
    objective: str = setting("xe", choices=("xe", "scst"))
    captions_per_image: int = setting(5, least=1)
    word_prior: bool = False
    smoothing: float = setting(0.0, least=0, below=1)
    scheduled_sampling: float = setting(0.0, least=0, below=1)
    scheduled_sampling_every: int = setting(5, least=1)
    samples: int = setting(5, least=1)
    sample_temperature: float = setting(1.0, least=0.01)
    baseline: str = setting("mean", choices=("mean", "greedy"))

    features: str = setting("bottom-up", choices=("bottom-up", "only-iod", "+ent", "+iod"))
    iod_width: int = setting(1024, least=1)
    iod_epochs: int = setting(4, least=1)
    iod_prior: bool = True

    finetune: bool = False
    finetune_after: int = setting(8, least=0)
    finetune_lr: float = setting(1e-5, least=0)

    beam: int = setting(3, least=1, below=1000)
    validation_beam: int = setting(1, least=1, below=1000)
    max_length: int = setting(20, least=1, below=1000)
    length_penalty: str = setting("none", choices=("none", "wu", "average"))
    length_alpha: float = setting(0.7, least=0)
    temperature: float = setting(0.0, least=0)
    consensus: int = setting(0, least=0, below=1025, added=True)
    consensus_temperature: float = setting(0.7, least=0.01, added=True)
    no_repeats: bool = False
    no_broken_endings: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective == "scst" and self.baseline == "mean" and self.samples < 2:
            raise InputError("baseline=mean compares each sample with the others, so it needs samples=2 or more")
        if self.finetune and self.ensemble > 1:
            raise InputError("finetune=true needs ensemble=1: train the members as runs, and load them together")

    def earlier_stage(self) -> dict[str, object]:
        return {"objective": "xe"} if self.objective == "scst" else {}


#: The keys that `mia caption` and `mia evaluate` let a user change.
DECODING_KEYS = (
    "beam",
    "max_length",
    "length_penalty",
    "length_alpha",
    "temperature",
    "consensus",
    "consensus_temperature",
    "no_repeats",
    "no_broken_endings",
)
