"""What training and decoding cost at the papers' sizes, beside a plain implementation, in one run.

    python benchmarks/run.py [--captions captions.json] [--device cuda] [--json]

A cost is seconds times the GFLOP/s of a 2048 x 2048 float32 product in the same run, so it carries over between
machines, roughly. The work: 36 x 2048 regions, 9,487 words, real captions cut to 16 words, fresh weights that never
end a caption; 10 images x 5 captions or samples for an update, and 50 images for a beam of 3. Without
COCO's captions, random words of about their lengths stand in, and the output says so.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import plain
import torch

from mia import MIA
from mia.api.recipes import resolve_recipe
from mia.data.collate import pad_groups
from mia.data.readers import read_captions
from mia.decoding import CiderScorer
from mia.models.captioning.batches import CaptionBatch
from mia.models.captioning.objectives import SelfCritical
from mia.nn.packing import Captions
from mia.structures import Features, Images
from mia.text.ptb import tokenize
from mia.text.vocabulary import Vocabulary
from mia.training import Hardware, fit, predict

SPECIAL = Vocabulary.special
WORDS, STEPS, BATCH, BEAM_BATCH, BEAM = 9487, 16, 10, 50, 3
MODELS = ("up-down", "transformer")


def clock() -> float:
    """The time, once the device has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median, after one call to warm up."""
    work()
    times = []
    for _ in range(repeats):
        started = clock()
        work()
        times.append(clock() - started)
    return statistics.median(times)


def matmul_rate(device: str) -> float:
    square = torch.randn(2048, 2048, device=device)
    return 2 * 2048**3 / seconds(lambda: square @ square, 5) / 1e9


def sentences_of(path: Path | None) -> list[list[list[str]]]:
    """Five captions for each of 1,000 photos."""
    if path:
        return [[tokenize(text)[:STEPS] for text in entry.captions[:5]] for entry in read_captions([path])[:1000]]
    chance, words = random.Random(0), [f"w{rank}" for rank in range(WORDS)]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, WORDS + 1)))
    return [[chance.choices(words, cum_weights=zipf, k=chance.randint(8, 13)) for _ in range(5)] for _ in range(1000)]


class Work:
    """Examples for mia's trainer. The clock is read whenever it asks for a batch, so a lap is one whole step."""

    def __init__(self, path: Path | None, repeats: int, device: str = "cpu") -> None:
        sentences, self.device = sentences_of(path), device
        words = Vocabulary.from_sentences(itertools.chain(*sentences)).words[:WORDS]
        self.words = words + [f"<{number}>" for number in range(WORDS - len(words))]
        vocabulary = Vocabulary(self.words)
        self.references = [[[*vocabulary.encode(sentence), SPECIAL.eos] for sentence in own] for own in sentences]
        self.features, self.repeats = torch.rand(BEAM_BATCH, 36, 2048).half(), repeats
        self.clock: list[float] = []

    def __len__(self) -> int:
        return BATCH * (self.repeats + 2)

    def images(self, count: int) -> Images:
        regions = Features(self.features[:count].clone(), torch.ones(count, 36, dtype=torch.bool))
        return Images(regions, torch.zeros(count, 36, 4), torch.zeros(count, 1, dtype=torch.long))

    def batch(self, items: Sequence[int], epoch: int) -> CaptionBatch:
        self.clock.append(clock())
        references = [self.references[item] for item in items]
        captions = Captions.from_tokens(pad_groups(references, SPECIAL.pad), SPECIAL)
        return CaptionBatch(self.images(len(items)), captions, references.copy)

    def lap(self, task: Any, recipe: Any) -> float:
        self.clock.clear()
        fit(task, recipe, self, name=recipe.model)
        return statistics.median(after - before for before, after in itertools.pairwise(self.clock[1:]))


class BeamWork:
    def __init__(self, work: Work) -> None:
        self.work = work

    def __len__(self) -> int:
        return BEAM_BATCH

    def batch(self, items: Sequence[int], epoch: int) -> Images:
        return self.work.images(len(items))


def captioner(name: str, work: Work, precision: str) -> tuple[Any, Any]:
    """A model that never ends a caption, and its recipe."""
    keys = {"refiner": "none", "epochs": 1, "lr": 1e-6, "max_length": STEPS, "validation_beam": BEAM}
    kind, recipe = resolve_recipe(name, keys | {"device": work.device, "precision": precision, "workers": 0})
    task: Any = kind.model_type(recipe, 2048, {"words": work.words})
    task.network.to_words[-1].bias.data[SPECIAL.eos] = -100
    return task, recipe


def self_critical(task: Any, work: Work) -> SelfCritical:
    return SelfCritical(CiderScorer.of(task.tokenizer, work.references), 5, "greedy", STEPS)


def search(task: Any, work: Work, hardware: Hardware) -> list[str]:
    return predict(task, task.predict, BeamWork(work), hardware)


def time_mia(name: str, work: Work, precision: str) -> dict[str, float]:
    (task, recipe), hardware = captioner(name, work, precision), Hardware.choose(work.device, precision)
    times = {"xe": work.lap(task, recipe)}
    task.objective = self_critical(task, work)
    times["scst"] = work.lap(task, recipe)
    assert all(len(caption.split()) == STEPS for caption in search(task, work, hardware))
    return times | {"beam": seconds(lambda: search(task, work, hardware), work.repeats)}


def time_plain(name: str, work: Work) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):
        model = {"up-down": plain.UpDown, "transformer": plain.Transformer}[name](WORDS + 4).to(work.device)
    optimizer, features, repeats = (
        torch.optim.Adam(model.parameters(), 1e-6),
        work.features.float().to(work.device),
        max(1, work.repeats // 2),
    )
    batches = itertools.cycle([work.references[at : at + BATCH] for at in range(0, len(work), BATCH)])
    jobs = {
        "xe": lambda: plain.update(
            optimizer,
            plain.cross_entropy(model, features[:BATCH], pad_groups(next(batches), SPECIAL.pad).flatten(0, 1)),
        ),
        "scst": lambda: plain.update(optimizer, plain.self_critical(model, features[:BATCH], next(batches), STEPS)),
        "beam": lambda: plain.beam_search(model, features, BEAM, STEPS),
    }
    return {job: seconds(call, repeats) for job, call in jobs.items()}


def time_generate(repeats: int, device: str) -> float | None:
    """transformers' beam search on an encoder and a decoder of the Transformer's size."""
    try:
        from transformers import BartConfig, BartForConditionalGeneration
    except ImportError:
        return None
    sizes = {"layers": 6, "attention_heads": 8, "ffn_dim": 2048}
    stacks = {f"{stack}_{key}": size for stack in ("encoder", "decoder") for key, size in sizes.items()}
    model = BartForConditionalGeneration(BartConfig(vocab_size=WORDS + 4, d_model=512, **stacks)).to(device).eval()
    options = {"num_beams": BEAM, "min_new_tokens": STEPS, "max_new_tokens": STEPS, "forced_eos_token_id": None}
    regions = torch.randn(BEAM_BATCH, 36, 512, device=device)
    return seconds(lambda: model.generate(inputs_embeds=regions, **options), max(1, repeats // 2))


def mia_rates(repeats: int, device: str) -> dict[str, float]:
    """GFLOP/s of the default MIA's forward and backward pass on 32 x 49 rows, alone and under the trainer's kernels."""
    module, inputs = MIA().to(device), [torch.randn(32, 49, 512, device=device, requires_grad=True) for _ in range(2)]
    gigaflop = 4 * 32 * 49 * 6 * (4 * 512**2 + 2 * 512 * 2048 + 2 * 49 * 512) / 1e9

    def in_trainer() -> None:
        with Hardware.choose(device, "fp32").forward_pass(module):
            fused = module(*inputs).fused
        fused.square().sum().backward()

    alone = seconds(lambda: module(*inputs).fused.square().sum().backward(), repeats)
    return {"alone": gigaflop / alone, "trainer": gigaflop / seconds(in_trainer, repeats)}


def measure(captions: Path | None, repeats: int, with_others: bool, device: str) -> dict[str, Any]:
    torch.manual_seed(0)
    work, rates = Work(captions, repeats, device), [matmul_rate(device)]
    found: dict[str, Any] = {"cost": {}, "plain": {}, "bf16": {}}
    generate = time_generate(repeats, device) if with_others else None
    for name in MODELS if with_others else ():
        found["plain"][name] = time_plain(name, work)
    for name in MODELS:
        found["cost"][name] = time_mia(name, work, "fp32")
        if Hardware.choose(device).precision == "bf16":
            found["bf16"][name] = time_mia(name, work, "bf16")
        rates.append(matmul_rate(device))
    rate = statistics.median(rates)
    costs = {
        kind: {name: {job: round(rate * took) for job, took in jobs.items()} for name, jobs in models.items()}
        for kind, models in found.items()
    }
    return costs | {
        "generate": generate and round(rate * generate),
        "mia_share_of_matmul": {key: round(value / rate, 2) for key, value in mia_rates(repeats, device).items()},
        "matmul_gflops": round(rate),
        "hardware": Hardware.choose(device).describe(),
        "captions": "real" if captions else "generated",
    }


def show(found: dict[str, Any]) -> None:
    """In brackets: how many times as fast as Plain in this run."""
    print(f"{found['hardware']}; float32 product at {found['matmul_gflops']} GFLOP/s; {found['captions']} captions\n")
    print("| Work | Plain | mia, fp32 | mia, bf16 |\n|---|--:|--:|--:|")
    for name, jobs in found["cost"].items():
        for job in jobs:
            usual, *ours = (found[kind].get(name, {}).get(job, "") for kind in ("plain", "cost", "bf16"))
            cells = [f"{cost} ({usual / cost:.1f}x)" if cost and usual else str(cost) for cost in ours]
            print(f"| {name}, {job} | {usual} | {' | '.join(cells)} |")
    print()
    if generate := found["generate"]:
        print(f"transformers' generate: {generate}, {generate / found['cost']['transformer']['beam']:.1f} times mia's")
    print(f"MIA, forward and backward, as a share of the product's rate: {found['mia_share_of_matmul']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    shared = Path(os.environ.get("MIA_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    coco = shared / "coco/captions.json"
    parser.add_argument("--captions", type=Path, default=coco if coco.exists() else None, help="COCO's captions")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only-mia", action="store_true", help="leave out the plain implementation and transformers")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    found = measure(arguments.captions, arguments.repeats, not arguments.only_mia, arguments.device)
    print(json.dumps(found, indent=1)) if arguments.json else show(found)


if __name__ == "__main__":
    main()
