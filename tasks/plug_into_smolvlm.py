"""Adapt a frozen SmolVLM to your photos, with an adapter after its connector, and measure what the concepts add.

    python tasks/plug_into_smolvlm.py PHOTOS CAPTIONS SPLITS --out DIR

DIR gets the adapters, result.json, and each photo's vision tokens, which are the slowest part. Run again, the script
takes up what was finished there from the same inputs. Needs the extra `backbones`.
"""

import argparse
import copy
import functools
import random
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from gensim.parsing.preprocessing import STOPWORDS
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoProcessor

import mia
from mia.data.photos import open_photo
from mia.data.readers import read_captions, read_splits
from mia.files import content_digest, read_json, short_digest, write_json, written_aside
from mia.metrics import Scores, compare_scores, score_captions
from mia.text.ptb import tokenize
from mia.training.hardware import DTYPES, Hardware

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Describe this image in one short sentence."
SPLITS = ("train", "val", "test")
BATCH, CAPTION_BATCH, MAX_TOKENS, MIN_COUNT = 2, 21, 24, 5


@dataclass(frozen=True)
class Photo:
    name: str
    captions: tuple[str, ...]
    tokens: Tensor  # [64, 576], from the connector
    concepts: Tensor  # [C, 768]
    scores: Tensor  # [C]


class SmolVLM:
    """The frozen host, cut at its connector so that the vision tower runs once a photo and not once a step."""

    def __init__(self) -> None:
        self.processor = AutoProcessor.from_pretrained(NAME, do_image_splitting=False, size={"longest_edge": 512})
        dtype = DTYPES[Hardware.choose("cpu").precision]  # where bfloat16 is emulated, it is many times slower
        self.model = AutoModelForImageTextToText.from_pretrained(NAME, dtype=dtype).requires_grad_(False)
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": QUESTION}]}]
        self.text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        self.prompt = self.processor(text=self.text, images=Image.new("RGB", (8, 8)), return_tensors="pt").input_ids

    def tokens(self, photo: Path, cache: Path) -> Tensor:
        if not cache.exists():
            pixels = self.processor.image_processor([open_photo(photo)], return_tensors="pt").pixel_values
            with written_aside(cache) as aside:
                save_file({"tokens": self.model.get_image_features(pixels).pooler_output[0]}, aside)
        return load_file(cache)["tokens"].to(self.model.dtype)

    def embed_prompt(self, adapter: mia.Adapter | None, photos: list[Photo]) -> Tensor:
        tokens, concepts, scores = (
            torch.stack([getattr(photo, part) for photo in photos]) for part in ("tokens", "concepts", "scores")
        )
        if adapter:
            tokens = adapter(tokens, concepts, concept_scores=scores)
        ids = self.prompt.expand(len(photos), -1)
        is_image = ids[..., None] == self.model.config.image_token_id
        return self.model.get_input_embeddings()(ids).masked_scatter(is_image, tokens)

    def loss(self, adapter: mia.Adapter, photos: list[Photo], captions: list[str]) -> Tensor:
        answers = [f" {caption}<end_of_utterance>" for caption in captions]
        text = self.processor.tokenizer(answers, padding=True, padding_side="right", return_tensors="pt")
        inputs = [self.embed_prompt(adapter, photos), self.model.get_input_embeddings()(text.input_ids[:, :-1])]
        logits = self.model(inputs_embeds=torch.cat(inputs, 1), logits_to_keep=text.input_ids.shape[1]).logits
        real = text.attention_mask.bool()
        return torch.nn.functional.cross_entropy(logits[real].float(), text.input_ids[real])

    @torch.no_grad()
    def evaluate(self, adapter: mia.Adapter | None, photos: list[Photo]) -> tuple[Scores, dict[str, str]]:
        texts = []
        for start in range(0, len(photos), CAPTION_BATCH):
            prompts = self.embed_prompt(adapter, photos[start : start + CAPTION_BATCH])
            mask = torch.ones(prompts.shape[:2], dtype=torch.long)
            ids = self.model.generate(inputs_embeds=prompts, attention_mask=mask, max_new_tokens=MAX_TOKENS)
            texts += self.processor.batch_decode(ids, skip_special_tokens=True)
        captions = {photo.name: text.strip() for photo, text in zip(photos, texts, strict=True)}
        return score_captions({photo.name: photo.captions for photo in photos}, captions), captions


class Photos:
    """Each split's photos, encoded when first asked for. The concepts' words come from the training captions alone."""

    def __init__(self, host: SmolVLM, options: argparse.Namespace) -> None:
        self.host, self.folder, self.cache = host, options.photos, options.out / "tokens"
        self.captions = {entry.file_name: entry.captions for entry in read_captions(options.captions)}
        split_of = read_splits(options.splits)
        self.names = {
            split: [name for name in split_of if split_of[name] == split][::every]
            for split, every in zip(SPLITS, options.every, strict=True)
        }
        self.digests = {name: content_digest(self.folder / name) for own in self.names.values() for name in own}
        counts = Counter(
            word for name in self.names["train"] for text in self.captions[name] for word in tokenize(text)
        )
        words = sorted(word for word, count in counts.items() if count >= MIN_COUNT and word not in STOPWORDS)
        self.encode = mia.PhotoEncoder("siglip", words=words)
        self.of = functools.cache(lambda split: [self._load(name) for name in self.names[split]])

    def digest(self) -> str:
        """Of each split's photos and captions."""
        return short_digest(
            [[(self.digests[name], self.captions[name]) for name in own] for own in self.names.values()]
        )

    def _load(self, name: str) -> Photo:
        seen = self.encode([self.folder / name])
        tokens = self.host.tokens(self.folder / name, self.cache / f"{self.digests[name]}.safetensors")
        return Photo(name, self.captions[name], tokens, seen.concepts[0], seen.scores[0])


def train(host: SmolVLM, photos_of: Callable[[str], list[Photo]], folder: Path, settings: dict) -> mia.Adapter:
    """The adapter after the epoch with the best validation CIDEr. An epoch reads one caption of each photo."""
    log = folder / "training.json"
    if log.exists() and read_json(log)["settings"] == settings:
        return mia.Adapter.from_pretrained(folder)
    photos, val = photos_of("train"), photos_of("val")
    torch.manual_seed(settings["seed"])
    chance = random.Random(settings["seed"])
    adapter = mia.Adapter(photos[0].tokens.shape[-1], photos[0].concepts.shape[-1], iterations=2)
    optimizer, starts = torch.optim.AdamW(adapter.parameters()), range(0, len(photos), BATCH)
    steps = settings["epochs"] * len(starts)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings["lr"], steps, pct_start=0.05)
    candidates, ciders = [], []
    for epoch in range(settings["epochs"] + 1):  # epoch 0 is the untouched host, so that it can win
        shuffled = chance.sample(photos, len(photos))
        for start in starts if epoch else ():
            batch = shuffled[start : start + BATCH]
            optimizer.zero_grad()
            host.loss(adapter, batch, [chance.choice(photo.captions) for photo in batch]).backward()
            torch.nn.utils.clip_grad_norm_(adapter.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        candidates.append(copy.deepcopy(adapter))
        ciders.append(host.evaluate(adapter, val)[0].values["CIDEr"])
        print(f"{folder.name}, epoch {epoch}: validation CIDEr {100 * ciders[-1]:.1f}", file=sys.stderr)
    best = candidates[ciders.index(max(ciders))]
    log.unlink(missing_ok=True)
    best.save_pretrained(folder)
    write_json(log, {"settings": settings, "validation CIDEr": ciders})
    return best


def without_concepts(photos: list[Photo]) -> list[Photo]:
    return [replace(photo, concepts=photo.concepts[:0], scores=photo.scores[:0]) for photo in photos]


def with_others_concepts(photos: list[Photo]) -> list[Photo]:
    """From half the list away, since neighbours in a data set are often alike."""
    others = photos[len(photos) // 2 :] + photos[: len(photos) // 2]
    return [replace(own, concepts=its.concepts, scores=its.scores) for own, its in zip(photos, others, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("photos", "captions", "splits"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--every", type=int, nargs=3, default=[1, 1, 1], help="use every n-th of train, val and test")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--lr", type=float, default=5e-3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    host = SmolVLM()
    photos = Photos(host, options)
    settings = {key: getattr(options, key) for key in ("every", "epochs", "lr", "seed")}
    settings |= {"host": NAME, "question": QUESTION, "batch": BATCH, "photos": [*map(len, photos.names.values())]}
    settings |= {"inputs": photos.digest()}
    adapter = train(host, photos.of, options.out / "adapter", settings)
    control = train(host, lambda split: without_concepts(photos.of(split)), options.out / "control", settings)

    test = photos.of("test")
    systems = {
        "adapter": host.evaluate(adapter, test),
        "untouched": host.evaluate(None, test),
        "another photo's concepts": host.evaluate(adapter, with_others_concepts(test)),
        "trained without concepts": host.evaluate(control, without_concepts(test)),
    }
    results = {}
    for name, (scores, captions) in systems.items():
        comparison = compare_scores(scores, systems["adapter"][0])
        cider, _, gain, low, high = (100 * figure for figure in comparison.differences["CIDEr"][:5])
        print(f"{name:25} CIDEr {cider:5.1f}; the adapter's lead {gain:+.1f} [{low:+.1f}, {high:+.1f}]")
        results[name] = {"scores": scores.values} | ({} if name == "adapter" else {"lead": comparison.to_json()})
        write_json(options.out / "captions" / f"{name}.json", captions, indent=2)
    curves = {
        name: read_json(options.out / name / "training.json")["validation CIDEr"] for name in ("adapter", "control")
    }
    write_json(options.out / "result.json", {"settings": settings, "validation CIDEr": curves, "test": results}, 2)


if __name__ == "__main__":
    main()
