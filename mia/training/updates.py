"""One update of the weights: its rate, accumulation, mixed precision, clipping, and skipping what is not finite."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mia.training.hardware import Hardware, keep_freed_memory
from mia.training.trainable import Trainable, Training

ONE_CYCLE_START = 1 / 25


class Updater:
    """Owns the optimiser. No step makes the host wait for the device."""

    def __init__(self, model: Trainable, settings: Training, hardware: Hardware) -> None:
        self.settings, self.hardware = settings, hardware
        if hardware.device.type == "cpu":
            keep_freed_memory()
        self.optimizer = _optimizer(model, settings, hardware)
        self.scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self.model = hardware.synchronised(model)
        self.loss = torch.compile(self.model, dynamic=True) if settings.compile else self.model
        self.skipped_in_a_row = torch.zeros((), dtype=torch.long, device=hardware.device)

    def __call__(self, pieces: Sequence[tuple[Any, bool]], epoch: int, lr: float) -> Tensor:
        """Step on a batch's pieces, each with whether it counts. Returns the batch's mean loss."""
        whole = len(pieces) == 1 and self.hardware.processes == 1
        sums = torch.zeros(2, device=self.hardware.device)  # the loss, and its number of terms
        for index, (piece, counts) in enumerate(pieces):
            with self.hardware.gradients_kept_local(self.model, index < len(pieces) - 1):
                with self.hardware.forward_pass(self.model):
                    total, terms = self.loss(piece, epoch)
                sums[0] += total.detach() * counts
                sums[1] += terms * counts
                # The number of terms in a split batch is known only at the end; until then its items stand in.
                divisor = sums[1].clamp(min=1) if whole else self.settings.batch_size
                self.scaler.scale(total * counts / divisor).backward()
        total, terms = self.hardware.sum(sums)
        self.scaler.unscale_(self.optimizer)
        if not whole and (gradients := self._gradients()):
            torch._foreach_mul_(gradients, self.settings.batch_size * self.hardware.processes / terms.clamp(min=1))
        self._step(lr)
        return total / terms.clamp(min=1)

    def overflowed(self, most: int) -> bool:
        """Whether fp16 has skipped the last step, but not yet `most` in a row. This waits for the device."""
        return self.scaler.is_enabled() and 0 < int(self.skipped_in_a_row) < most

    def _parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def _gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters() if parameter.grad is not None]

    def _step(self, lr: float) -> None:
        norm = nn.utils.get_total_norm(self._gradients())
        broken = ~norm.isfinite()
        self.skipped_in_a_row = (self.skipped_in_a_row + 1) * broken
        if self.settings.clip_norm:
            nn.utils.clip_grads_with_norm_(self._parameters(), self.settings.clip_norm, norm)
        if self.settings.clip_value:
            nn.utils.clip_grad_value_(
                self._parameters(), self.settings.clip_value, foreach=False if norm.is_cpu else None
            )
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group["lr_factor"]
        if self.scaler.is_enabled():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        elif self.optimizer.defaults.get("fused"):
            self.optimizer.found_inf = broken.float()  # type: ignore[attr-defined]  # the kernel then skips the step
            self.optimizer.step()
        elif not broken.is_cpu:
            # Asking would wait for the device. With no gradient, the step only follows its momentum.
            for gradient in self._gradients():
                gradient.masked_fill_(broken, 0)
            self.optimizer.step()
        elif not broken:
            self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """What resuming needs, as tensors and as JSON."""
        moments = self.optimizer.state_dict()["state"]
        tensors = {f"{index}.{name}": tensor for index, state in moments.items() for name, tensor in state.items()}
        return tensors, {"scaler": self.scaler.state_dict(), "skipped_in_a_row": int(self.skipped_in_a_row)}

    def restore(self, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            index, _, name = key.partition(".")
            moments[int(index)][name] = tensor.clone()
        self.optimizer.load_state_dict({"state": moments, "param_groups": self.optimizer.state_dict()["param_groups"]})
        if record["scaler"]:
            self.scaler.load_state_dict(record["scaler"])
        self.skipped_in_a_row.fill_(record["skipped_in_a_row"])


def _optimizer(model: Trainable, settings: Training, hardware: Hardware) -> torch.optim.Optimizer:
    grouped = defaultdict(list)
    for name, parameter in model.network.named_parameters():
        if parameter.requires_grad:
            # Biases and norms are not decayed.
            grouped[model.lr_factor(name), settings.weight_decay * (parameter.dim() > 1)].append(parameter)
    groups = [
        {"params": group, "lr_factor": factor, "weight_decay": decay} for (factor, decay), group in grouped.items()
    ]
    betas = (settings.beta1, settings.beta2)
    if settings.optimizer == "adamax":
        return torch.optim.Adamax(groups, settings.lr, betas, settings.eps, foreach=True)
    kind = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, settings.lr, betas, settings.eps, fused=hardware.device.type in ("cpu", "cuda"))


def learning_rate(settings: Training, step: int, steps_per_epoch: int, scores: Sequence[float]) -> float:
    """The rate for update `step`, counted from 0, after validations that gave `scores`. So no scheduler is saved."""
    epoch = step // steps_per_epoch
    match settings.schedule:
        case "one-cycle":
            factor = _one_cycle(step / (settings.epochs * steps_per_epoch), settings.warmup)
        case "step":
            factor = settings.decay ** (max(0, epoch - settings.decay_start) // settings.decay_every)
        case "inverse-sqrt":
            factor = min((step + 1) / settings.warmup_steps, math.sqrt(settings.warmup_steps / (step + 1)))
        case "plateau":
            factor = settings.decay ** _plateaus(scores, settings.patience)
        case "table":
            factor = settings.lr_factors[min(epoch, len(settings.lr_factors) - 1)]
        case _:
            factor = 1.0
    return settings.lr * factor


def _one_cycle(done: float, warmup: float) -> float:
    """Half a cosine up to 1, then half a cosine down to 0."""
    if done < warmup:
        return ONE_CYCLE_START + (1 - ONE_CYCLE_START) * (1 - math.cos(math.pi * done / warmup)) / 2
    return (1 + math.cos(math.pi * (done - warmup) / (1 - warmup))) / 2


def _plateaus(scores: Sequence[float], patience: int) -> int:
    """How often more than `patience` validations in a row have failed to beat the best."""
    best, waited, plateaus = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited > patience:
            plateaus, waited = plateaus + 1, 0
    return plateaus
