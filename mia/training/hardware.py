"""Where and in what precision the work runs, and with which other processes."""

import atexit
import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from mia.errors import InputError, unknown
from mia.nn.fast import fast_route

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
#: A process may wait for a lock, for concepts or for a whole stage. If another dies, the launcher ends them all.
PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Hardware:
    """A device and a precision. With an `accelerator`, the work is shared with the launcher's other processes."""

    device: torch.device
    precision: str
    accelerator: Any = None

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """This process alone: CUDA, then MPS, then the CPU; 16 bits only where the hardware has them natively.

        Under a launcher, "cuda" is this process's own GPU, from here on also for torch.
        """
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        counts = {"cuda": gpus, "mps": int(torch.backends.mps.is_available()), "cpu": 1}
        if device == "auto":
            device = next(kind for kind, count in counts.items() if count)
        elif not any(device in (kind, f"{kind}:{index}") for kind in counts for index in range(counts[kind])):
            raise InputError(f"device={device}: torch finds no such device here; use device=auto")
        if precision not in ("auto", *DTYPES):
            raise unknown("precision", precision, ("auto", *DTYPES))
        if device == "cuda" and (own := os.environ.get("LOCAL_RANK", "")).isdecimal():
            device = f"cuda:{int(own) % gpus}"  # a scheduler may show each process only its own
            torch.cuda.set_device(device)
        chosen = torch.device(device)
        return cls(chosen, _native_precision(chosen) if precision == "auto" else precision)

    def with_other_processes(self) -> Self:
        """Join the processes that accelerate or torchrun started, if any."""
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return self
        from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs

        accelerator = Accelerator(
            # Without `cpu`, processes launched on a CPU would each train on everything, unaware of the others.
            cpu=self.device.type == "cpu",
            # accelerate fixes its precision once a process, and a process may train several models.
            mixed_precision="no",
            kwargs_handlers=[
                DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False),
                InitProcessGroupKwargs(backend=None, timeout=PATIENCE),
            ],
        )
        atexit.register(accelerator.state.destroy_process_group)  # or gloo's threads may abort the exit
        device = accelerator.device if self.device.type != "cpu" else self.device
        return replace(self, device=device, accelerator=accelerator)

    @property
    def processes(self) -> int:
        return self.accelerator.num_processes if self.accelerator else 1

    @property
    def rank(self) -> int:
        return self.accelerator.process_index if self.accelerator else 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @contextlib.contextmanager
    def forward_pass(self, model: nn.Module) -> Iterator[None]:
        """The chosen precision and, on a CPU, our layers' fast route. `model`'s weights must not change inside."""
        with contextlib.ExitStack() as stack:
            if self.precision != "fp32":
                cached = not torch.is_grad_enabled() or _cached_casts_keep_gradients()
                stack.enter_context(torch.autocast(self.device.type, DTYPES[self.precision], cache_enabled=cached))
            if self.device.type == "cpu" and os.environ.get("MIA_PLAIN_KERNELS") != "1":
                stack.enter_context(fast_route(model))
            yield

    def synchronised(self, module: nn.Module) -> nn.Module:
        """`module`, wrapped so that its gradients are averaged over the processes."""
        return self.accelerator.prepare_model(module) if self.processes > 1 else module

    @contextlib.contextmanager
    def gradients_kept_local(self, module: nn.Module, keep: bool) -> Iterator[None]:
        with self.accelerator.no_sync(module) if keep and self.processes > 1 else contextlib.nullcontext():
            yield

    def sum(self, tensor: Tensor) -> Tensor:
        return self.accelerator.reduce(tensor, "sum") if self.processes > 1 else tensor

    def gather(self, items: list[Any]) -> list[Any]:
        """Every process's `items`, one process after another."""
        return self.accelerator.gather_for_metrics(items, use_gather_object=True) if self.processes > 1 else items

    def wait(self) -> None:
        if self.processes > 1:
            self.accelerator.wait_for_everyone()

    def check_room(self, weights: int) -> None:
        """Refuse a model that cannot be trained here: each weight needs a gradient and two moments, in float32."""
        import psutil

        on_gpu = self.device.type == "cuda"
        room = torch.cuda.get_device_properties(self.device).total_memory if on_gpu else psutil.virtual_memory().total
        if (needed := 16 * weights) > room:
            raise InputError(
                f"this recipe's model has {weights:,} weights, which need {needed / 2**30:,.0f} GiB to train, and "
                f"{self.device} has {room / 2**30:,.0f}; lower width or the model's other sizes"
            )

    def describe(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        else:
            name = f"{_cpu_info().get('model name') or platform.processor()}, {torch.get_num_threads()} threads"
        return f"{self.processes} x {self.device.type} ({name}), {self.precision}"


@contextlib.contextmanager
def deterministic_kernels(wanted: bool) -> Iterator[None]:
    """If `wanted`, torch takes only kernels that give the same bits every time, and refuses work that has none."""
    if not wanted:
        yield
        return
    # cuBLAS reads this when it is first used, so there is no taking it back.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    mode, tunes = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(mode > 0, warn_only=mode == 1)
        torch.backends.cudnn.benchmark = tunes


@functools.cache
def _cached_casts_keep_gradients() -> bool:
    """Older torch reuses a weight that autocast cast under `no_grad`, and that weight then silently stops training."""
    weight = torch.ones(1, 1, device="cpu", dtype=torch.float32, requires_grad=True)
    with torch.autocast("cpu", cache_enabled=True):
        with torch.no_grad():
            torch.mm(weight, weight)
        return torch.mm(weight, weight).requires_grad


def _native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    native = device.type == "cpu" and {"avx512_bf16", "amx_bf16"} & {*_cpu_info().get("flags", "").split()}
    return "bf16" if native else "fp32"


def _cpu_info() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


@functools.cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and then every step pays for faulting their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0)):
            ctypes.CDLL("libc.so.6").mallopt(option, value)
