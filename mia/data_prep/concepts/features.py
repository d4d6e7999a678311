"""The features that a concept head reads: the data set's own, or those of another extractor, made once and kept."""

from collections.abc import Mapping
from typing import Any

from tqdm import tqdm

from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.data.store import HEADER, FeatureStore, FeatureWriter
from mia.errors import InputError
from mia.extractors import check_same_extractor
from mia.extractors.concepts.predictor import load_concept_extractor
from mia.extractors.specs import describe, spec_digest
from mia.files import locked, read_json, write_json

BATCH_SIZE = 8


def has_features_of(data: PreparedData, spec: Mapping[str, Any]) -> bool:
    try:
        check_same_extractor(spec, data.extractor, data.folder)
    except InputError:
        return False
    return True


def features_of(data: PreparedData, spec: Mapping[str, Any], device: str | None) -> FeatureStore:
    """Every photo's features from the extractor `spec`. An interrupted extraction goes on where it stopped."""
    if has_features_of(data, spec):
        return data.features
    folder = data.folder / "derived" / f"features-{spec_digest(spec)}"
    if (folder / HEADER).exists():
        return FeatureStore(folder)
    if data.images_dir is None or not data.images_dir.is_dir():
        cause = f"they are no longer in {data.images_dir}" if data.images_dir else "it was prepared without --images"
        raise InputError(f"{data.folder}: concepts from {describe(spec)} need the photos, and {cause}")
    with locked(folder, wait=True):
        if not (folder / HEADER).exists():
            extractor = load_concept_extractor(spec, device)
            progress = folder / "progress.json"
            done, total = read_json(progress) if progress.exists() else 0, len(data.photos)
            with (
                FeatureWriter(folder, dim=extractor.dim, keep=done) as writer,
                tqdm(desc="Features for concepts", total=total, initial=done, unit="photo", delay=1) as bar,
            ):
                for start in range(done, total, BATCH_SIZE):
                    paths = [data.images_dir / photo.file_name for photo in data.photos[start : start + BATCH_SIZE]]
                    for path, regions in zip(paths, extractor([open_photo(path) for path in paths]), strict=True):
                        writer.append(regions, path)
                    writer.flush()
                    write_json(progress, start + len(paths))
                    bar.update(len(paths))
                writer.finish()
    return FeatureStore(folder)
