"""How far SPICE_approx can be trusted: its parser against FACTUAL, its ranking against people, its level against SPICE.

python benchmarks/spice.py DATA

DATA holds scoring/scene-graphs/factual-dev.csv, scoring/captions/fakecap{,-references}.json and
flickr8k/{Flickr8k.token.txt,ExpertAnnotations.txt}. The rules were developed on the first half of FACTUAL's phrases
and of Flickr8k's photos, so the second halves are reported apart.
"""

import argparse
import csv
import re
from pathlib import Path
from statistics import fmean

from scipy.stats import kendalltau

from mia.data.readers import read_captions, read_predictions
from mia.metrics import score_captions
from mia.metrics.spice import f_score, load_wordnet
from mia.text.grammar import NUMBERS, import_spacy_without_torch, load_tagger
from mia.text.graphs import SceneGraph, merge, parse_captions, require_parser


def factual_graph(text: str) -> SceneGraph:
    """`( boats , is , 5 ) , ( boats , tie to , dock )`, with its nouns made singular and its digits spelt out."""

    def singular(noun: str) -> str:
        *modifiers, head = noun.split()
        return " ".join([*modifiers, load_tagger().lemma(head, "NOUN")])

    graphs = []
    for fact in re.findall(r"\(([^()]*)\)", text):
        subject, *rest = (part.strip() for part in fact.split(","))
        subject = singular(subject)
        if not rest:
            graphs.append(SceneGraph((subject,)))
        elif len(rest) == 1 or rest[0] == "is":
            graphs.append(SceneGraph((subject,), attributes=((subject, NUMBERS.get(rest[-1], rest[-1])),)))
        else:
            other = singular(rest[-1])
            graphs.append(SceneGraph((subject, other), relations=((subject, " ".join(rest[:-1]), other),)))
    return merge(graphs)


def factual_scores(data: Path) -> dict[str, float]:
    """The mean F-score, x100, between our graph and the annotators' for each phrase."""
    with (data / "scoring/scene-graphs/factual-dev.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    meanings, _ = load_wordnet() or (None, "none")
    scores = [
        100 * f_score(ours.tuples(), factual_graph(row["scene_graph"]).tuples(), meanings)
        for ours, row in zip(parse_captions(row["caption"] for row in rows), rows, strict=True)
    ]
    half = len(scores) // 2
    return {"all": fmean(scores), "developed on": fmean(scores[:half]), "held out": fmean(scores[half:])}


def flickr8k_taus(data: Path) -> dict[str, float]:
    """Kendall's tau-c. Each rating counts on its own; a candidate that is one of its photo's references is left out."""
    lines = (data / "flickr8k/Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    captions = dict(line.split("\t") for line in lines)
    rated = [line.split() for line in (data / "flickr8k/ExpertAnnotations.txt").read_text().splitlines()]
    photos = sorted({photo for photo, *_ in rated})
    references_of = {photo: [captions[f"{photo}#{number}"] for number in range(5)] for photo in photos}
    rated = [row for row in rated if captions[row[1]] not in references_of[row[0]]]
    references = {row: references_of[photo] for row, (photo, *_) in enumerate(rated)}
    candidates = {row: captions[caption] for row, (_, caption, *_) in enumerate(rated)}
    scores = score_captions(references, candidates, ["spice"]).each("SPICE_approx")

    def tau(among: set[str]) -> float:
        pairs = [(scores[row], int(n)) for row, (photo, _, *marks) in enumerate(rated) if photo in among for n in marks]
        return float(kendalltau(*zip(*pairs, strict=True), variant="c").statistic)

    half = len(photos) // 2
    return {"all": tau(set(photos)), "developed on": tau(set(photos[:half])), "held out": tau(set(photos[half:]))}


def fakecap_score(data: Path) -> float:
    entries = read_captions(data / "scoring/captions/fakecap-references.json")
    predictions = read_predictions(data / "scoring/captions/fakecap.json").matched(entries, subset=True)
    references = {entry.id: entry.captions for entry in entries if entry.id in predictions}
    return score_captions(references, predictions, ["spice"]).values["SPICE_approx"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    import_spacy_without_torch()
    _, synonyms = load_wordnet() or (None, "none")
    print(f"parser={require_parser()} synonyms={synonyms}")
    print("FACTUAL tuple F-score:", ", ".join(f"{part} {score:.1f}" for part, score in factual_scores(data).items()))
    print("Flickr8k-Expert tau-c:", ", ".join(f"{part} {tau:.3f}" for part, tau in flickr8k_taus(data).items()))
    print(f"fakecap SPICE_approx: {fakecap_score(data):.4f} (official SPICE: 0.133)")


if __name__ == "__main__":
    main()
