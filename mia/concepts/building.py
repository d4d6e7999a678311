"""Each way to give a data set concepts. A table is made only if the data set does not have it yet."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from mia.concepts.learning import LabelledPhotos, learn_head
from mia.concepts.logistic import Logistic
from mia.concepts.photos import StoredPhotos, features_of, names_of
from mia.concepts.ridge import Ridge, fit_ridge
from mia.concepts.similarity import embed_words, required_tower, similarity_head
from mia.concepts.sources import CONCEPTS_KEPT, ConceptSource, Head, ScoredWords, read_by_head, spell
from mia.concepts.start import Start
from mia.concepts.table import PHOTOS_AT_ONCE, Concepts, Found, find_all, kept_table
from mia.concepts.texts import Texts, word_shares
from mia.data.dataset import PreparedData
from mia.data.readers import PhotoIndex
from mia.data.records import Id
from mia.digests import short_digest
from mia.errors import InputError, a_few, log
from mia.extractors.opening import open_siglip_embedding
from mia.extractors.specs import describe, spec_digest
from mia.extractors.text_tower import text_tower_of
from mia.extractors.weights import find_weights
from mia.registry import concept_sources

SIGLIP = "siglip"
LOGISTIC_FOLDS = 5


@concept_sources.register("noisy-or")
def noisy_or(
    data: PreparedData, device: str | None, backbone: dict[str, Any] | None = None, start: Start | None = None
) -> Concepts:
    """A noisy-OR head on the features of the data set or of another `backbone`, trained on the training split."""
    spec = backbone or data.extractor

    def make(texts: Texts, work: Path) -> Found:
        words = texts.vocabulary()
        photos = _labelled(texts, words, spec, device)
        scorer = learn_head(photos, work, "concepts", device, start)
        names = names_of(data, photos.rows)
        return _of_all(
            Head(f"a noisy-OR head on {describe(spec)}", words, scorer, spec, trained_on=names), data, device
        )

    return kept_table(data, f"learnt-{start.digest if start else spec_digest(spec)}", make)


def held_out(
    data: PreparedData, whole: Concepts, folds: int, device: str | None, start: Start | None = None
) -> Concepts:
    """`whole`, but each training photo's concepts come from a noisy-OR head that was trained without that photo."""
    head = whole.source
    if folds < 2 or not whole.folder.name.startswith("concepts-learnt-") or not isinstance(head, Head):
        return whole

    def make(texts: Texts, work: Path) -> Found:
        photos = _labelled(texts, head.words, head.extractor, device)
        if folds > len(photos):
            raise InputError(f"concept_folds={folds}: {data.folder} has only {len(photos)} training photos")
        found = {row: whole.scored(row) for row in range(len(data.photos))}
        for fold in range(folds):
            seen = [row for index, row in enumerate(photos.rows) if index % folds != fold]
            name, unseen = f"concepts, fold {fold + 1} of {folds}", photos.rows[fold::folds]
            scorer = learn_head(replace(photos, rows=seen), work / str(fold), name, device, start)
            found |= zip(unseen, find_all(replace(head, scorer=scorer), data, unseen, device), strict=True)
        return head, list(found.values())

    return kept_table(data, f"{folds}-folds-{head.digest}", make)


@concept_sources.register("ridge")
def ridge(data: PreparedData, device: str | None) -> Concepts:
    """A ridge regression on each photo's embedding, or else its mean feature. Training photos' scores are held out."""
    spec, embedded = data.extractor, data.features.embeddings is not None

    @torch.no_grad()
    def make(texts: Texts, work: Path) -> Found:
        words, rows = texts.vocabulary(), texts.rows("train")
        inputs = _one_vector_each(data, rows, embedded)
        fit = fit_ridge(inputs, torch.from_numpy(word_shares([[texts.words(row)] for row in rows], words)))
        scorer = Ridge(*fit.weight.shape)
        scorer.linear.load_state_dict({"weight": fit.weight.T, "bias": fit.bias})
        head = Head(f"a ridge head on {describe(spec)}", words, scorer, spec, embedded, trained_on=names_of(data, rows))
        found = dict(enumerate(_of_all(head, data, device)[1]))
        return head, list((found | dict(zip(rows, spell(words, *head.best_of(fit.held_out)), strict=True))).values())

    return kept_table(data, f"ridge-{spec_digest(spec)}", make)


@concept_sources.register("logistic")
def logistic(data: PreparedData, device: str | None, start: Start | None = None) -> Concepts:
    """A logistic regression on the same vector, from the backbone's text vectors if it has any. Held out in folds."""
    spec, embedded = data.extractor, data.features.embeddings is not None

    def make(texts: Texts, work: Path) -> Found:
        words, rows = texts.vocabulary(), texts.rows("train")
        inputs = _one_vector_each(data, rows, embedded)
        shares = torch.from_numpy(word_shares([[*map(set, texts.sentences(row))] for row in rows], words))
        tower = text_tower_of(spec, device) if embedded else None
        vectors = embed_words(tower, words) if tower else None
        scorer, names = Logistic.fit(inputs, shares, vectors, start), names_of(data, rows)
        head = Head(f"a logistic head on {describe(spec)}", words, scorer, spec, embedded, trained_on=names)
        found = dict(enumerate(_of_all(head, data, device)[1]))
        for fold in range(LOGISTIC_FOLDS if len(rows) >= LOGISTIC_FOLDS else 0):
            unseen = torch.arange(len(rows)) % LOGISTIC_FOLDS == fold
            logits = Logistic.fit(inputs[~unseen], shares[~unseen], vectors, start).logits(inputs[unseen])
            found |= zip(rows[fold::LOGISTIC_FOLDS], spell(words, *head.best_of(logits)), strict=True)
        return head, list(found.values())

    return kept_table(data, f"logistic-{start.digest if start else spec_digest(spec)}", make)


@concept_sources.register(SIGLIP)
def similar(
    data: PreparedData, device: str | None, words: list[str] | None = None, model: str | None = None
) -> Concepts:
    """A SigLIP's similarity to `words`, or else to the concept vocabulary. Its stored embeddings serve, if any."""
    name = find_weights(model or SIGLIP).name
    is_stored = data.extractor.get("name") == name and data.features.embeddings is not None
    spec = data.extractor if is_stored else open_siglip_embedding(name, device=device).spec

    def make(texts: Texts, work: Path) -> Found:
        return _of_all(similarity_head(spec, words or texts.vocabulary(), device), data, device)

    digest = [spec_digest(spec), required_tower(spec, device).digest] if is_stored else spec["weights"]
    return kept_table(data, f"similar-{short_digest([digest, words])}", make)


def borrowed(data: PreparedData, source: ConceptSource, device: str | None) -> Concepts:
    """The concepts that a source made elsewhere gives these photos."""
    warn_of_learnt_photos(data, source)
    return kept_table(data, f"borrowed-{source.digest}", lambda texts, work: _of_all(source, data, device))


def warn_of_learnt_photos(data: PreparedData, source: ConceptSource) -> None:
    if seen := sorted({*names_of(data, [*data.rows("val"), *data.rows("test")])} & {*source.trained_on}):
        log.warning(
            "The concept source has learnt the text of photos named like %d validation or test photos of %s (%s). "
            "If they are the same photos, their scores will be too high.",
            *(len(seen), data.folder, a_few(seen, 3)),
        )


def copied(data: PreparedData, table: Concepts) -> Concepts:
    """The table of another data set of the same photos, kept with this one so that its runs need no other."""

    def copy(folder: Path) -> None:
        shutil.copytree(table.folder, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)

    return Concepts.open(data.derived(f"concepts-copied-{table.fingerprint}", copy))


def listed(data: PreparedData, path: Path, lists: Mapping[Id, ScoredWords]) -> Concepts:
    """The `lists` that the file `path` holds. Every photo needs one, which may be empty."""
    found = [dict(list(own.items())[:CONCEPTS_KEPT]) for own in _by_row(data, path, lists)]
    name = f"listed-{short_digest([list(own.items()) for own in found])}"
    return kept_table(data, name, lambda texts, work: (ConceptSource(f"the file {path.name}", []), found))


def _of_all(source: ConceptSource, data: PreparedData, device: str | None) -> Found:
    return source, find_all(source, data, range(len(data.photos)), device)


def _one_vector_each(data: PreparedData, rows: Sequence[int], embedded: bool) -> torch.Tensor:
    batches = (StoredPhotos(data, rows[at : at + PHOTOS_AT_ONCE]) for at in range(0, len(rows), PHOTOS_AT_ONCE))
    return torch.cat([Ridge.inputs(read_by_head(photos, data.extractor, embedded)) for photos in batches])


def _labelled(texts: Texts, words: list[str], spec: dict[str, Any], device: str | None) -> LabelledPhotos:
    indices = {word: index for index, word in enumerate(words)}
    labels = {row: [indices[word] for word in texts.words(row) if word in indices] for row in texts.rows("train")}
    return LabelledPhotos(features_of(texts.data, spec, device), list(labels), labels, len(words))


def _by_row(data: PreparedData, path: Path, lists: Mapping[Id, ScoredWords]) -> Sequence[ScoredWords]:
    photos, index = data.photos, PhotoIndex(data.photos)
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
