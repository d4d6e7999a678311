"""Scoring captions against their photos: find each photo, embed both, and apply CLIPScore's formulas."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mia.data.dataset import FEATURES, MANIFEST, PreparedData
from mia.data.photos import list_folder
from mia.data.readers import Entry, PhotoIndex
from mia.data.records import Id
from mia.errors import InputError, a_few, log
from mia.extractors.dual_encoder import DualEncoder
from mia.extractors.vision_transformers import SIGLIP_KINDS
from mia.extractors.weights import Weights, find_again, find_weights
from mia.files import StrPath
from mia.metrics.captions import check_predictions, check_references
from mia.metrics.photo_text import PAPERS_MODEL, PROMPT, photo_text_measures
from mia.metrics.scores import Scores, describe_references, join
from mia.text.languages import Language
from mia.text.markers import unwrapped


def score_photo_text(
    predictions: Mapping[Id, str],
    images: StrPath | PreparedData,
    references: Mapping[Id, Sequence[str]] | None = None,
    *,
    scorer: StrPath | None = None,
    device: str = "auto",
) -> Scores:
    """How well each caption fits its photo, which its key names by file name or id. `images` is a folder of photos
    or a prepared data set, and `scorer` a CLIP or a SigLIP by hub name or folder."""
    if references is not None:
        check_references(references, "references")
    predictions = join(list(references or predictions), predictions, "images", subset=None)
    entries = [Entry(id_, captions=tuple(references[id_]) if references else ()) for id_ in predictions]
    return PhotoScorer(images, scorer, device).score(entries, [predictions])[0]


class PhotoScorer:
    """The photos of a folder or a data set, and the model that judges captions of them, which loads on first use."""

    def __init__(self, images: StrPath | PreparedData, scorer: StrPath | None = None, device: str = "auto") -> None:
        if not isinstance(images, PreparedData) and all(Path(images, name).exists() for name in (MANIFEST, FEATURES)):
            images = PreparedData(images)
        self._data = images if isinstance(images, PreparedData) else None
        if isinstance(images, PreparedData):
            self.place, self._folder = images.folder, images.images_dir
            self._photos = [Entry(photo.id, photo.file_name) for photo in images.photos]
        else:
            self.place = self._folder = Path(images)
            self._photos = [Entry(name, name) for name in list_folder(images)[0]]
        self._index = PhotoIndex(self._photos)
        self._scorer, self._device = scorer, device

    def find(self, entries: Sequence[Entry]) -> list[Entry]:
        """Each entry's photo."""
        return [self._photos[row] for row in self._rows(entries)]

    def warn_if_backbone(self, spec: Mapping[str, Any], of_what: object) -> None:
        if self._encoder.is_backbone(spec):
            log.warning(
                "%s is the scorer and also the backbone of %s, whose captions it may therefore favour; "
                "--scorer names another model",
                self._encoder.name,
                of_what,
            )

    def score(self, entries: Sequence[Entry], systems: Sequence[Mapping[Id, str]]) -> list[Scores]:
        """Each system has a caption for every entry. Either all entries have references, or none has."""
        ids, rows = [entry.id for entry in entries], self._rows(entries)
        systems = list(map(check_predictions, systems))
        if self._scorer is None and not Language(text for system in systems for text in system.values()).is_english:
            raise InputError(
                "the captions are not in English, which is all that clipscore's usual models read; "
                "name one that reads them with --scorer MODEL"
            )
        photos = self._embed_photos(rows)
        if self._data:
            self.warn_if_backbone(self._data.extractor, f"any run trained on {self.place}")
        references = [list(map(unwrapped, entry.captions)) for entry in entries]
        # Sorted, so that the order of a file cannot change which texts share a batch, and with it their rounding.
        texts = sorted({text for group in [*references, *(system.values() for system in systems)] for text in group})
        vectors = dict(zip(texts, self._encoder.embed_texts(list(map(PROMPT.format, texts))), strict=True))

        theirs = [np.stack([vectors[text] for text in own]) for own in references] if all(references) else None
        signature = self._signature(ids, references)
        ours = (np.stack([vectors[system[id_]] for id_ in ids]) for system in systems)
        measures = (
            photo_text_measures(photos, own, theirs, self._encoder.name, self._encoder.stretch, signature)
            for own in ours
        )
        return [Scores(own, ids, "images", "Scores x100") for own in measures]

    def _rows(self, entries: Sequence[Entry]) -> list[int]:
        index = self._index
        try:
            rows = [index.find_file(one.file_name) if one.file_name else index.find(one.id) for one in entries]
        except InputError as error:
            raise InputError(f"{self.place}: {error}") from error
        if missing := [one.file_name or one.id for one, row in zip(entries, rows, strict=True) if row is None]:
            raise InputError(f"{self.place}: has no photo for {len(missing)} of {len(rows)} captions: {a_few(missing)}")
        return [row for row in rows if row is not None]

    def _embed_photos(self, rows: Sequence[int]) -> np.ndarray:
        data = self._data
        if data and data.features.embeddings is not None and self._encoder.embeds_as(data.extractor):
            return data.features.embeddings[rows]
        if not self._folder or not self._folder.is_dir():
            raise InputError(
                f"{self.place}: has neither its photos nor their embeddings by {self._encoder.name}; "
                "give the folder of photos as --images"
            )
        distinct, places = np.unique(rows, return_inverse=True)
        paths = [self._folder / str(self._photos[row].file_name) for row in distinct]
        return self._encoder.embed_photos(paths).astype(np.float16)[places]  # rounded as a data set rounds them

    def _signature(self, ids: Sequence[Id], references: Sequence[Sequence[str]]) -> str:
        encoder = self._encoder
        name = Path(encoder.name).name if Path(encoder.name).is_absolute() else encoder.name
        return (
            f"photo-text model={name}:{encoder.digest} precision={encoder.precision} "
            f"stretch={encoder.stretch.weight:.3g}cos{encoder.stretch.offset:+.3g} "
            f"images={len(ids)} refs={describe_references(ids, references)}"
        )

    @cached_property
    def _encoder(self) -> DualEncoder:
        return DualEncoder(self._default() if self._scorer is None else _named(str(self._scorer)), self._device)

    def _default(self) -> Weights:
        """The model whose embeddings the data set holds, else the paper's, else SigLIP."""
        data = self._data
        if data and data.features.embeddings is not None and data.extractor["kind"] in SIGLIP_KINDS:
            return find_again(data.extractor["name"], data.extractor.get("revision"))
        papers = Weights(PAPERS_MODEL)
        try:
            papers.settings()
        except InputError:
            log.warning("%s cannot be downloaded, so this is SigLIP's PhotoText, and not CLIPScore", PAPERS_MODEL)
            return find_weights("siglip")
        return papers


def _named(scorer: str) -> Weights:
    if scorer == "clip":
        return Weights(PAPERS_MODEL)
    if scorer != "siglip" and "/" not in scorer and not Path(scorer).exists():
        raise InputError(f"unknown scorer {scorer!r}; give clip, siglip, a hub name (owner/model) or a folder")
    return find_weights(scorer)
