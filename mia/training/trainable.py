"""What the trainer is given: its settings, the examples, and the thing that it trains."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import Field
from torch import Tensor, nn

from mia.config.settings import Count, Machine, NonNegative, Numbers, Share, Size, keys_of, settings
from mia.runs.run import load_weights


@settings
class Training:
    epochs: Size = 30
    batch_size: Size = 32
    seed: Count = 0

    optimizer: Literal["adam", "adamw", "adamax"] = "adam"
    lr: NonNegative = 5e-4
    beta1: Share = 0.9
    beta2: Share = 0.999
    eps: NonNegative = 1e-8
    weight_decay: NonNegative = 0.0
    clip_value: NonNegative = 0.0
    clip_norm: NonNegative = 0.0

    schedule: Literal["constant", "one-cycle", "step", "inverse-sqrt", "plateau", "table"] = "constant"
    warmup: Share = 0.3
    warmup_steps: Size = 20_000
    decay: NonNegative = 0.8
    decay_every: Size = 3
    decay_start: Count = 0
    patience: Count = 3
    lr_factors: Numbers = (1.0,)
    validate_every: Size = 1

    device: Machine[Literal["auto", "cpu", "cuda", "mps"]] = "auto"
    precision: Machine[Literal["auto", "fp32", "bf16", "fp16"]] = "auto"
    accumulation: Machine[Size] = 1
    workers: Machine[Annotated[int, Field(ge=-1)]] = -1
    compile: Machine[bool] = False
    deterministic: Machine[bool] = False
    track: Machine[str] = ""
    checkpoint_seconds: Machine[NonNegative] = 120.0


MACHINE_KEYS = tuple(name for name, key in keys_of(Training).items() if key.is_("machine"))


class Examples(Protocol):
    """Numbered items, usually photos, that can be gathered into batches."""

    def __len__(self) -> int: ...

    def batch(self, items: Sequence[int], epoch: int) -> Any:
        """Tensors on the CPU, in dataclasses, tuples or dicts. The same arguments must give the same batch."""


class Loss(NamedTuple):
    """A sum, and the number of its terms. Kept apart, they give the true mean over pieces and processes."""

    total: Tensor
    terms: Tensor | int


class Trainable(nn.Module):
    """A network with its loss, its predictions and its scores. Only `network` is saved."""

    network: nn.Module
    #: The key of `score` that picks the best checkpoint; higher is better.
    criterion: str
    #: What logs multiply the criterion by, to show it as tables do.
    criterion_scale: float = 1

    def loss(self, batch: Any, epoch: int) -> Loss:
        raise NotImplementedError

    def predict(self, batch: Any) -> Sequence[Any]:
        """Plain Python values, from the batch's inputs alone. Needed only with validation examples."""
        raise NotImplementedError

    def score(self, predictions: Sequence[Any], examples: Any) -> Mapping[str, float]:
        """Scores for what `predict` gave, batch after batch, for all of `examples` in order."""
        raise NotImplementedError

    def lr_factor(self, parameter_name: str) -> float:
        """The multiple of the learning rate at which one of the model's parameters trains."""
        return 1.0

    def is_pretrained(self, tensor_name: str) -> bool:
        """Whether building the model brings this tensor, from a pretrained part that stays frozen."""
        return False

    def stored_state(self) -> dict[str, Tensor]:
        """What a checkpoint holds of the model."""
        return {name: tensor for name, tensor in self.network.state_dict().items() if not self.is_pretrained(name)}

    def load_stored(self, weights: Mapping[str, Tensor], place: Path) -> None:
        pretrained = {name: tensor for name, tensor in self.network.state_dict().items() if self.is_pretrained(name)}
        load_weights(self.network, pretrained | dict(weights), place)

    def forward(self, batch: Any, epoch: int) -> Loss:
        # Distributed training synchronises only what passes through `forward`.
        return self.loss(batch, epoch)


class Minimising(Trainable):
    """A network and its loss, `loss(network, batch, epoch)`, for a stage that validates nothing."""

    def __init__(self, network: nn.Module, loss: Callable[[Any, Any, int], Loss]) -> None:
        super().__init__()
        self.network, self._loss = network, loss

    def loss(self, batch: Any, epoch: int) -> Loss:
        return self._loss(self.network, batch, epoch)
