"""What the trainer needs to know. docs/training.md explains each key."""

from typing import Annotated, Literal

from pydantic import Field

from mia.config.settings import Count, Machine, NonNegative, Numbers, Share, Size, keys_of, settings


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
