"""MIA in front of a Hugging Face encoder-decoder: google/flan-t5-small reads refined features as if they were words.

It trains MIA alone for a moment on made-up features, and then generates. Needs the extra `backbones`.
"""

import torch
from torch import Tensor, nn
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from mia import MIA

NAME = "google/flan-t5-small"


class Captioner(nn.Module):
    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(NAME)
        self.t5 = AutoModelForSeq2SeqLM.from_pretrained(NAME).requires_grad_(False)
        self.refine = MIA(dim=self.t5.config.d_model, visual_dim=feature_dim, feedforward=512, dropout=0.0)

    def inputs(self, regions: Tensor, concepts: list[list[str]]) -> dict[str, Tensor]:
        """A concept may be several of T5's tokens, so its vector is their mean."""
        embed = self.t5.get_input_embeddings()
        pieces = [self.tokenizer(words, add_special_tokens=False).input_ids for words in concepts]
        vectors = torch.stack([torch.stack([embed(torch.tensor(ids)).mean(0) for ids in own]) for own in pieces])
        refined = self.refine(regions, vectors)
        return {"inputs_embeds": refined.fused, "attention_mask": refined.mask}

    def loss(self, regions: Tensor, concepts: list[list[str]], captions: list[str]) -> Tensor:
        text = self.tokenizer(captions, padding=True, return_tensors="pt")
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)
        return self.t5(**self.inputs(regions, concepts), labels=labels).loss

    @torch.no_grad()
    def caption(self, regions: Tensor, concepts: list[list[str]]) -> list[str]:
        tokens = self.t5.generate(**self.inputs(regions, concepts), max_new_tokens=8)
        return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)


def main() -> None:
    torch.manual_seed(0)
    regions, concepts = torch.randn(2, 4, 64), [["kite", "red"], ["boat", "blue"]]
    model = Captioner(feature_dim=64)
    optimizer = torch.optim.Adam(model.refine.parameters(), 3e-4)
    for _ in range(150):
        loss = model.loss(regions, concepts, ["a red kite", "a blue boat"])
        if loss < 0.15:
            break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("\n".join(model.caption(regions, concepts)))


if __name__ == "__main__":
    main()
