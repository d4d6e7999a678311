"""How well each score follows people's ratings of captions: Kendall's tau-c on Flickr8k-Expert.

python benchmarks/human_agreement.py FLICKR8K [--metrics bleu,meteor,rouge,cider,spice] [--scorer siglip]

FLICKR8K holds ExpertAnnotations.txt and Flickr8k.token.txt (Hodosh et al. 2013), and for --scorer the folder images.
The protocol is that of Hessel et al. 2021: a caption that is one of its photo's references is left out, and each of
the three ratings of the others is an observation. The intervals draw photos with replacement.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from mia.data.readers import Entry
from mia.files import read_text
from mia.metrics import score_captions
from mia.metrics.scores import aligned

RESAMPLES = 200


def read_ratings(folder: Path) -> tuple[list[Entry], dict[int, str], np.ndarray]:
    """Each rated pair's photo with its references, its caption, and its ratings [N, 3]."""
    captions = dict(line.split("\t") for line in read_text(folder / "Flickr8k.token.txt").splitlines())
    entries, candidates, ratings = [], {}, []
    for photo, caption, *marks in map(str.split, read_text(folder / "ExpertAnnotations.txt").splitlines()):
        references = tuple(captions[f"{photo}#{number}"] for number in range(5))
        if captions[caption] not in references:
            candidates[len(entries)] = captions[caption]
            entries.append(Entry(len(entries), photo, captions=references))
            ratings.append(list(map(int, marks)))
    return entries, candidates, np.array(ratings)


def tau(scores: np.ndarray, ratings: np.ndarray) -> float:
    return 100 * kendalltau(scores.repeat(ratings.shape[1]), ratings.ravel(), variant="c").statistic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--metrics", default="bleu,meteor,rouge,cider")
    parser.add_argument("--scorer", action="append", default=[], help="a CLIP or a SigLIP; may be repeated")
    arguments = parser.parse_args()
    entries, candidates, ratings = read_ratings(arguments.folder)
    results = [score_captions({entry.id: entry.captions for entry in entries}, candidates, arguments.metrics)]
    for scorer in arguments.scorer:
        from mia.api.photo_text import PhotoScorer

        results += PhotoScorer(arguments.folder / "images", scorer).score(entries, [candidates])

    photos = np.unique([entry.file_name for entry in entries], return_inverse=True)[1]
    pairs_of = [np.flatnonzero(photos == photo) for photo in range(photos.max() + 1)]
    draws = np.random.default_rng(0).integers(len(pairs_of), size=(RESAMPLES, len(pairs_of)))
    resamples = [np.concatenate([pairs_of[photo] for photo in draw]) for draw in draws]
    table = [("", "tau-c x100", "95% interval", "")]
    for scores in results:
        for key, signature in scores.signatures.items():
            each = np.array(list(scores.each(key).values()))
            if np.isnan(each).any():  # such as SPICE's colours, for a photo whose captions name none
                continue
            low, high = np.quantile([tau(each[rows], ratings[rows]) for rows in resamples], [0.025, 0.975])
            table.append((key, f"{tau(each, ratings):.1f}", f"[{low:.1f}, {high:.1f}]", signature))
    print(f"{ratings.size:,} ratings of {len(entries):,} captions, on {len(pairs_of):,} photos")
    print(aligned(table, "<>><"))


if __name__ == "__main__":
    main()
