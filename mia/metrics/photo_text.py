"""How well a caption fits its photo, by the formulas of CLIPScore and RefCLIPScore (Hessel et al. 2021).

For unit embeddings v of the photo, c of the caption and r of each reference, the first is 2.5 max(c·v, 0), and the
second is the harmonic mean of that and max(max c·r, 0).
"""

from collections.abc import Sequence

import numpy as np

from mia.metrics.scores import Measure

PHOTO_TEXT = "clipscore"
PAPERS_MODEL = "openai/clip-vit-base-patch32"
PROMPT = "A photo depicts {}"
WEIGHT = 2.5


def photo_text_measures(
    photos: np.ndarray, candidates: np.ndarray, references: Sequence[np.ndarray] | None, model: str, signature: str
) -> list[Measure]:
    """photos, candidates [N, E]; references [R, E] for each photo. Another model's figures take other keys."""
    key = "CLIPScore" if model == PAPERS_MODEL else "PhotoText"
    candidates = candidates.astype(np.float64)
    fit = WEIGHT * (candidates * photos).sum(axis=1).clip(min=0)
    measures = [Measure.mean(key, fit, signature)]
    if references is not None:
        nearest = np.array(
            [(theirs @ ours).max(initial=0) for ours, theirs in zip(candidates, references, strict=True)]
        )
        harmonic = np.divide(2 * fit * nearest, fit + nearest, out=np.zeros_like(fit), where=fit + nearest > 0)
        measures.append(Measure.mean(f"Ref{key}", harmonic, signature))
    return measures
