"""Concepts with no training: how well SigLIP (Zhai et al. 2023) finds that a word fits a photo.

SigLIP's probability is σ(t x·y + b), for unit embeddings x of the photo and y of the text. That is a noisy-OR over a
single region x, with weights t y, so the one kind of predictor serves for both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from tqdm import tqdm

from mia.data.records import Regions
from mia.errors import InputError, import_extra
from mia.extractors.base import Extractor
from mia.extractors.concepts.noisy_or import NoisyOr
from mia.extractors.hub_models import load_model
from mia.extractors.network import choose_device, fast_precision, to_pixels
from mia.extractors.preprocessing import usual_preprocessing
from mia.extractors.weights import Weights as Source
from mia.extractors.weights import digest_of

DEFAULT_SIGLIP = "google/siglip-base-patch16-224"
KIND = "siglip-embedding"
PROMPT = "a photo of {}"
_WORDS_AT_ONCE = 32
_HALF = usual_preprocessing(KIND)
_WHOLE_PHOTO = np.array([[0, 0, 1, 1]], np.float32)


class SiglipEmbedding(Extractor):
    """One region a photo: its unit embedding."""

    def __init__(self, source: Source, *, device: str | None = None) -> None:
        self.source, self.device = source, choose_device(device)
        self.model = load_model("SiglipModel", source.settings(), source.tensors, source.name).to(self.device)
        self.dim = self.model.config.vision_config.hidden_size
        self.digest = digest_of(source.tensors)
        self.spec = {"kind": KIND, "name": source.name, "options": {}, "dim": self.dim, "weights": self.digest}

    def extract(self, photos: Sequence[Image.Image]) -> list[Regions]:
        side = self.model.config.vision_config.image_size
        with fast_precision(self.device):
            pooled = self.model.vision_model(to_pixels(photos, (side, side), self.device, _HALF)).pooler_output
        return [Regions(row, _WHOLE_PHOTO) for row in F.normalize(pooled.float()).cpu().numpy()[:, None]]

    @torch.no_grad()
    def head_for(self, words: Sequence[str]) -> NoisyOr:
        """The head that scores `words` against this extractor's embeddings."""
        # SigLIP pools its last position, padding or not, so every text must be as long as those it was trained on.
        length = self.model.config.text_config.max_position_embeddings
        prompts = [PROMPT.format(word.lower()) for word in words]
        tokens = load_tokenizer(self.source)(prompts, padding="max_length", max_length=length, truncation=True)
        batches = torch.tensor(tokens["input_ids"], device=self.device).split(_WORDS_AT_ONCE)
        with fast_precision(self.device):
            shown = tqdm(batches, "Embedding the words", delay=2, leave=False)
            embeddings = torch.cat([self.model.text_model(batch).pooler_output.float() for batch in shown])
        head = NoisyOr(self.dim, len(words))
        head.linear.weight.copy_(F.normalize(embeddings) * self.model.logit_scale.exp())
        head.linear.bias.copy_(self.model.logit_bias)
        return head


def load_tokenizer(source: Source) -> Any:
    transformers = import_extra("transformers", "backbones", "SigLIP's concepts")
    try:
        return transformers.AutoTokenizer.from_pretrained(source.name, trust_remote_code=False)
    except Exception as error:  # transformers has no one class for a missing or damaged file
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{source.name}: its tokenizer cannot be loaded: {cause}") from error
