"""How well a caption fits its photo, by the formulas of CLIPScore and RefCLIPScore (Hessel et al. 2021).

For unit embeddings v of the photo, c of the caption and r of each reference, the first is max(2.5 c·v, 0), and the
second is the harmonic mean of that and max(max c·r, 0). SigLIP's cosines take another line than 2.5 c·v.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mia.metrics.scores import Measure

PAPERS_MODEL = "openai/clip-vit-base-patch32"
PROMPT = "A photo depicts {}"
# The range of siglip-base's logits on right and wrong captions of COCO's validation photos, rounded outwards.
LOWEST_LOGIT, HIGHEST_LOGIT = -50, 15


class Stretch(NamedTuple):
    """The line that takes a model's usual cosines of a photo and a text to the range from 0 to 1. CLIP's by default."""

    weight: float = 2.5
    offset: float = 0.0

    @classmethod
    def of_siglip(cls, logit_scale: float, logit_bias: float) -> "Stretch":
        """Most wrong captions have a negative cosine there, and CLIP's line would tie them all at 0."""
        span = HIGHEST_LOGIT - LOWEST_LOGIT
        return cls(logit_scale / span, (logit_bias - LOWEST_LOGIT) / span)


def photo_text_measures(
    photos: np.ndarray,
    candidates: np.ndarray,
    references: Sequence[np.ndarray] | None,
    model: str,
    stretch: Stretch,
    signature: str,
) -> list[Measure]:
    """photos, candidates [N, E]; references [R, E] for each photo. Another model's figures take other keys."""
    key = "CLIPScore" if model == PAPERS_MODEL else "PhotoText"
    candidates = candidates.astype(np.float64)
    fit = (stretch.weight * (candidates * photos).sum(axis=1) + stretch.offset).clip(min=0)
    measures = [Measure.mean(key, fit, signature)]
    if references is not None:
        nearest = np.array(
            [(theirs @ ours).max(initial=0) for ours, theirs in zip(candidates, references, strict=True)]
        )
        harmonic = np.divide(2 * fit * nearest, fit + nearest, out=np.zeros_like(fit), where=fit + nearest > 0)
        measures.append(Measure.mean(f"Ref{key}", harmonic, signature))
    return measures
