"""MIA inside a model that knows nothing of this library: a captioner on torch.nn.Transformer.

It trains for a moment on made-up features, and then spells the captions that it has learnt.
"""

import torch
from torch import Tensor, nn

from mia import MIA

WORDS = ["<start>", "<end>", "a", "red", "blue", "kite", "boat"]
START, END = 0, 1


class Captioner(nn.Module):
    def __init__(self, feature_dim: int, width: int = 32, longest: int = 8) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(len(WORDS), width), nn.Embedding(longest, width)
        self.refine = MIA(dim=width, heads=4, visual_dim=feature_dim)  # in place of a linear projection
        self.transformer = nn.Transformer(width, 4, 1, 1, 2 * width, batch_first=True)
        self.output = nn.Linear(width, len(WORDS))

    def forward(self, regions: Tensor, region_mask: Tensor, concepts: Tensor, previous: Tensor) -> Tensor:
        refined = self.refine(regions, self.words(concepts), visual_mask=region_mask)
        length, padding = previous.shape[1], ~refined.mask  # torch's masks are True where a row is padding
        hidden = self.transformer(
            refined.fused,
            self.words(previous) + self.positions.weight[:length],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(length),
            src_key_padding_mask=padding,
            memory_key_padding_mask=padding,
        )
        return self.output(hidden)


def main() -> None:
    torch.manual_seed(0)
    regions, region_mask = torch.randn(2, 5, 64), torch.arange(5) < torch.tensor([[5], [3]])
    concepts = torch.tensor([[5, 3], [6, 4]])  # best first: kite, red; boat, blue
    captions = torch.tensor([[START, 2, 3, 5, END], [START, 2, 4, 6, END]])
    model = Captioner(feature_dim=64)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(60):
        logits = model(regions, region_mask, concepts, captions[:, :-1])
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.transpose(1, 2), captions[:, 1:]).backward()
        optimizer.step()

    said = captions[:, :1]
    for _ in range(3):
        said = torch.cat([said, model.eval()(regions, region_mask, concepts, said)[:, -1:].argmax(2)], 1)
    for caption in said.tolist():
        print(" ".join(WORDS[word] for word in caption[1:]))


if __name__ == "__main__":
    main()
