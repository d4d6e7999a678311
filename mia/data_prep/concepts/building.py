"""Each way to give a data set concepts. A method returns a folder under `derived`, made only if it is missing."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.readers import PhotoIndex
from mia.data.records import Id
from mia.data_prep.concepts.features import features_of, has_features_of
from mia.data_prep.concepts.learning import LabelledPhotos, learn_head
from mia.data_prep.concepts.table import NO_WORD, Concepts, write_concepts
from mia.data_prep.concepts.texts import Texts
from mia.errors import InputError, a_few, log
from mia.extractors.concepts.predictor import CONCEPTS_KEPT, ConceptPredictor, short_digest
from mia.extractors.concepts.siglip import SiglipEmbedding
from mia.extractors.specs import describe, spec_digest

Table = tuple[ConceptPredictor, np.ndarray, np.ndarray]  # see `mia.data_prep.concepts.table`
_PHOTOS_AT_ONCE = 32


class Builder:
    def __init__(self, data: PreparedData, device: str | None = None) -> None:
        self.data, self.device = data, device

    def learnt(self, spec: dict[str, Any]) -> Path:
        """A noisy-OR head on the features of the extractor `spec`, trained on the training split."""

        def make(texts: Texts, work: Path) -> Table:
            words = texts.vocabulary()
            photos = self._labelled(texts, words, spec)
            predictor = ConceptPredictor(
                f"a noisy-OR head on {describe(spec)}",
                words,
                learn_head(photos, work, "concepts", self.device),
                spec,
                trained_on=self._names(photos.rows),
            )
            return self._for_every_photo(predictor)

        return self._kept(f"learnt-{spec_digest(spec)}", make)

    def held_out(self, whole: Concepts, folds: int) -> Path:
        """`whole`, but each training photo's concepts come from a head that was trained without that photo."""

        def make(texts: Texts, work: Path) -> Table:
            photos = self._labelled(texts, whole.words, whole.predictor.extractor)
            if folds > len(photos):
                raise InputError(f"concept_folds={folds}: {self.data.folder} has only {len(photos)} training photos")
            best, scores = whole.best.copy(), whole.scores.copy()
            for fold in range(folds):
                seen = [row for index, row in enumerate(photos.rows) if index % folds != fold]
                name = f"concepts, fold {fold + 1} of {folds}"
                head = learn_head(replace(photos, rows=seen), work / str(fold), name, self.device)
                unseen = list(photos.rows[fold::folds])
                best[unseen], scores[unseen] = self._rank(replace(whole.predictor, head=head), unseen)
            return whole.predictor, best, scores

        return self._kept(f"{folds}-folds-{whole.predictor.digest}", make)

    def similar(self, siglip: SiglipEmbedding, words: list[str] | None) -> Path:
        """SigLIP's similarity to `words`, or else to the concept vocabulary."""

        def make(texts: Texts, work: Path) -> Table:
            chosen = words or texts.vocabulary()
            source = f"the similarities of {siglip.source.name}"
            return self._for_every_photo(ConceptPredictor(source, chosen, siglip.head_for(chosen), siglip.spec))

        return self._kept(f"similar-{short_digest([siglip.digest, words])}", make)

    def borrowed(self, predictor: ConceptPredictor) -> Path:
        """The concepts that a predictor made elsewhere gives these photos."""
        scored = self._names([*self.data.rows("val"), *self.data.rows("test")])
        if seen := sorted({*scored} & {*predictor.trained_on}):
            log.warning(
                "The concept extractor has learnt the text of photos named like %d validation or test photos of %s "
                "(%s). If they are the same photos, their scores will be too high.",
                *(len(seen), self.data.folder, a_few(seen, 3)),
            )
        return self._kept(f"borrowed-{predictor.digest}", lambda texts, work: self._for_every_photo(predictor))

    def listed(self, path: Path, lists: Mapping[Id, Sequence[str]]) -> Path:
        """The `lists` that the file `path` holds. Every photo needs one, which may be empty."""
        by_row = [[*dict.fromkeys(words)][:CONCEPTS_KEPT] for words in self._by_row(path, lists)]

        def make(texts: Texts, work: Path) -> Table:
            words = sorted({word for concepts in by_row for word in concepts})
            indices = {word: index for index, word in enumerate(words)}
            best = np.full((len(by_row), max(map(len, by_row))), NO_WORD)
            for row, concepts in enumerate(by_row):
                best[row, : len(concepts)] = [indices[word] for word in concepts]
            return ConceptPredictor(f"the file {path.name}", words, None, {}), best, np.full(best.shape, np.nan)

        return self._kept(f"listed-{short_digest(by_row)}", make)

    def _kept(self, name: str, make: Callable[[Texts, Path], Table]) -> Path:
        # The checkpoints outlast an interruption, as the unfinished folder does not.
        work = self.data.folder / "derived" / f".training-concepts-{name}"

        def build(folder: Path) -> None:
            texts = Texts(self.data)
            write_concepts(folder, *make(texts, work), texts)
            shutil.rmtree(work, ignore_errors=True)

        return self.data.derived(f"concepts-{name}", build)

    def _labelled(self, texts: Texts, words: list[str], spec: dict[str, Any]) -> LabelledPhotos:
        indices = {word: index for index, word in enumerate(words)}
        labels = {row: [indices[word] for word in texts.words(row) if word in indices] for row in texts.rows("train")}
        return LabelledPhotos(features_of(self.data, spec, self.device), list(labels), labels, len(words))

    def _for_every_photo(self, predictor: ConceptPredictor) -> Table:
        predictor = replace(predictor, own_extractor=not has_features_of(self.data, predictor.extractor))
        return predictor, *self._rank(predictor, range(len(self.data.photos)))

    def _rank(self, predictor: ConceptPredictor, rows: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        features = features_of(self.data, predictor.extractor, self.device)
        starts = tqdm(
            range(0, len(rows), _PHOTOS_AT_ONCE), "Concepts", unit="batch", delay=2, leave=False, disable=None
        )
        batches = [predictor.rank([features[row] for row in rows[at : at + _PHOTOS_AT_ONCE]]) for at in starts]
        best, scores = map(np.concatenate, zip(*batches, strict=True))
        return best, scores

    def _names(self, rows: Sequence[int]) -> list[str]:
        return [PurePosixPath(self.data.photos[row].file_name).name for row in rows]

    def _by_row(self, path: Path, lists: Mapping[Id, Sequence[str]]) -> list[Sequence[str]]:
        photos, index = self.data.photos, PhotoIndex(self.data.photos)
        names: dict[int, Id] = {}
        for name in lists:
            if (row := index.find(name)) is not None and names.setdefault(row, name) != name:
                raise InputError(f"{path}: {names[row]!r} and {name!r} are both the photo {photos[row].file_name}")
        if missing := [photo.id for row, photo in enumerate(photos) if row not in names]:
            raise InputError(
                f"{path}: has no concepts for {len(missing):,} of the {len(photos):,} photos: {a_few(missing)}. "
                "Add them; a photo's list may be empty"
            )
        if unused := len(lists) - len(names):
            log.warning("%s: %s of its photos are not in the data set, and are left out", path, f"{unused:,}")
        return [lists[names[row]] for row in range(len(photos))]
