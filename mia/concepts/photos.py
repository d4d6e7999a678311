"""What a concept source looks at: some photos, new or of a data set, and any extractor's features of them."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

from PIL import Image
from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.data.records import Regions
from mia.data.store import HEADER, FeatureStore, FeatureWriter
from mia.errors import InputError
from mia.extractors import load_extractor
from mia.extractors.specs import describe, same_extractor, spec_digest
from mia.files import locked, read_json, write_json

BATCH_SIZE = 8


class Photos(Protocol):
    @property
    def images(self) -> list[Image.Image]:
        """The photos themselves, in RGB."""

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        """Their features from the extractor of this spec, by default the model's own. Nothing is extracted twice.

        With `embedded`, each has its `embedding` if that extractor gives one.
        """


class StoredPhotos:
    """These `rows` of a data set."""

    def __init__(self, data: PreparedData, rows: Sequence[int], device: str | None = None) -> None:
        self.data, self.rows, self.device = data, rows, device

    @property
    def images(self) -> list[Image.Image]:
        return _open(self.data, self.rows, "these concepts")

    def regions(self, extractor: Mapping[str, Any] | None = None, *, embedded: bool = False) -> list[Regions]:
        store = features_of(self.data, extractor or self.data.extractor, self.device, embedded=embedded)
        return [store[row] for row in self.rows]


def names_of(data: PreparedData, rows: Sequence[int]) -> list[str]:
    """Without their folders, to tell whether two data sets may share a photo."""
    return [PurePosixPath(data.photos[row].file_name).name for row in rows]


def _open(data: PreparedData, rows: Sequence[int], purpose: str) -> list[Image.Image]:
    if data.images_dir is None or not data.images_dir.is_dir():
        cause = f"they are no longer in {data.images_dir}" if data.images_dir else "it was prepared without --images"
        raise InputError(f"{data.folder}: {purpose} need the photos, and {cause}")
    return [open_photo(data.images_dir / data.photos[row].file_name) for row in rows]


def features_of(
    data: PreparedData, spec: Mapping[str, Any], device: str | None, *, embedded: bool = False
) -> FeatureStore:
    """Every photo's features from the extractor `spec`. An interrupted extraction goes on where it stopped."""
    if same_extractor(spec, data.extractor) and not (embedded and data.features.embeddings is None):
        return data.features
    folder = data.derived_path(f"{'embedded-' * embedded}features-{spec_digest(spec)}")
    if (folder / HEADER).exists():
        return FeatureStore(folder)
    purpose = f"concepts from {describe(spec)}"
    _open(data, (), purpose)
    with locked(folder, wait=True):
        if not (folder / HEADER).exists():
            extractor, progress = load_extractor(spec, device=device), folder / "progress.json"
            done, total = read_json(progress) if progress.exists() else 0, len(data.photos)
            with FeatureWriter(folder, dim=extractor.dim, keep=done) as writer:
                for start in tqdm(range(done, total, BATCH_SIZE), "Features for concepts", delay=1, disable=None):
                    rows = range(start, min(start + BATCH_SIZE, total))
                    for row, regions in zip(rows, extractor(_open(data, rows, purpose)), strict=True):
                        writer.append(regions, data.photos[row].file_name)
                    writer.flush()
                    write_json(progress, rows.stop)
                writer.finish()
    return FeatureStore(folder)
