"""The share of each row of run.py that is matrix products, and the same for MIA's forward and backward pass.

    python benchmarks/products.py [--device cuda] [--json]

It is from torch's profiler, in float32. One over a share is the most that anything but faster products could gain.
"""

import argparse
import json
import re
from collections.abc import Callable

import run
import torch
from torch.profiler import profile

from mia import MIA
from mia.training import Hardware
from mia.training.updates import Updater

PRODUCT = re.compile(
    r"::(addmm|mm|bmm|baddbmm|addmv|_linear_pointwise|_scaled_dot_product\w*|_\w*attention_\w*ward)_?$"
)


def share(work: Callable[[], object], device: str) -> float:
    took = run.seconds(work, 3)
    with profile() as seen:
        work()
        run.clock()
    own = "self_cpu_time_total" if device == "cpu" else "self_device_time_total"
    return round(sum(getattr(event, own) for event in seen.key_averages() if PRODUCT.search(event.key)) / 1e6 / took, 2)


def of_captioner(name: str, work: run.Work) -> dict[str, float]:
    (task, recipe), hardware = run.captioner(name, work, "fp32"), Hardware.choose(work.device, "fp32")
    update = Updater(task.to(hardware.device).train(), recipe, hardware)
    pieces = [(work.batch(range(run.BATCH), 0).to(hardware.device), True)]
    found = {f"{name}, xe": share(lambda: update(pieces, 0, recipe.lr), work.device)}
    task.objective = run.self_critical(task, work)
    found[f"{name}, scst"] = share(lambda: update(pieces, 0, recipe.lr), work.device)
    return found | {f"{name}, beam": share(lambda: run.search(task, work, hardware), work.device)}


def of_mia(device: str, with_maps: bool) -> float:
    """On 32 photos of 49 regions, with as many concepts, or with 20 and their maps."""
    count = 20 if with_maps else 49
    module, hardware = MIA().to(device), Hardware.choose(device, "fp32")
    inputs = [torch.randn(32, rows, 512, device=device, requires_grad=True) for rows in (49, count)]
    maps = torch.randn(32, count, 49, device=device).softmax(2) if with_maps else None

    def forward_and_backward() -> None:
        with hardware.forward_pass(module):
            fused = module(*inputs, concept_maps=maps).fused
        fused.square().sum().backward()

    return share(forward_and_backward, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    work = run.Work(None, 1, arguments.device)
    found = {row: value for name in run.MODELS for row, value in of_captioner(name, work).items()}
    found |= {"MIA": of_mia(work.device, False), "MIA with maps": of_mia(work.device, True)}
    print(json.dumps(found) if arguments.json else "\n".join(f"{row}: {value:.0%}" for row, value in found.items()))


if __name__ == "__main__":
    main()
