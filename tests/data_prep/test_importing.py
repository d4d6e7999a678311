import base64
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from mia.data.journal import Journal
from mia.errors import InputError
from mia.extractors import check_same_extractor
from mia.extractors.pixels import Pixels

RELEASED = "64838f035c8341af95f5bccaee29d959"


def save_features(folder, values):
    """Each photo gets as many regions as its value, all of that value, with one box in pixels."""
    folder.mkdir()
    for name, value in values.items():
        np.savez(folder / f"{name}.npz", x=np.full((value, 3), value), boxes=np.tile([10, 5, 20, 20], (value, 1)))
    return folder


def tsv_row(id, value):
    boxes, values = (base64.b64encode(np.float32(array).tobytes()).decode() for array in ([0, 0, 5, 5], [value] * 6))
    return f"{id}\t10\t10\t1\t{boxes}\t{values}"


def test_features_join_by_name_and_take_their_scale_from_the_photo(album):
    album.add("b.png", "a.png")
    data = album.prepare(
        captions=album.captions(), features=save_features(album.folder / "own", {"a": 2, "b": 1, "z": 3})
    )
    assert [regions.values.tolist() for regions in data.features] == [[[2] * 3] * 2, [[1] * 3]]
    assert data.features[1].boxes.tolist() == [[10 / 40, 5 / 20, 20 / 40, 20 / 20]]
    assert data.summary["left_out"] == {"features of photos that are not in the data set": {"count": 1, "first": ["z"]}}


def test_features_need_no_photos_and_a_damaged_row_is_reported(album):
    features = album.write("own.tsv", "\n".join([tsv_row(9, 1)[:-8], tsv_row(4, 4), tsv_row(7, 0)[:-8], tsv_row(7, 7)]))
    captions = album.write("captions.json", [{"image_id": id, "caption": f"see {id}"} for id in (7, 9, 4)])
    with pytest.raises(InputError, match=r"own\.tsv, line 1.*--skip-broken"):
        album.prepare(images=None, captions=captions, features=features)
    data = album.prepare(images=None, captions=captions, features=features, skip_broken=True)
    assert [(photo.id, regions.values[0, 0]) for photo, regions in zip(data.photos, data.features, strict=True)] == [
        (4, 4),
        (7, 7),
    ]
    assert data.images_dir is None
    assert any("line 3" in fault for fault in data.summary["left_out"]["damaged features"]["first"])


def test_files_of_features_are_one_extractor_only_if_the_user_says_so(album):
    folders = [save_features(album.folder / name, {name: value}) for name, value in [("train", 1), ("test", 2)]]

    def specs(name):
        return [
            album.prepare(
                images=None, features=path, features_name=name, out=album.folder / f"{path.name}-{name}"
            ).extractor
            for path in folders
        ]

    check_same_extractor(*specs("mine"), "test")
    with pytest.raises(InputError, match="another extractor"):
        check_same_extractor(*specs(None), "test")


def test_another_data_sets_features_give_what_extracting_them_would(album):
    album.add("a.png", "b.png", "c.png").prepare()
    captions = album.captions(["c.png", "a.png"])
    extracted = album.prepare(captions=captions, out=album.folder / "extracted")
    copied = album.prepare(captions=captions, features=album.out, out=album.folder / "copied")
    assert (copied.fingerprint, copied.extractor) == (extracted.fingerprint, extracted.extractor)
    assert album.contents(copied.folder / "features") == album.contents(extracted.folder / "features")


def test_the_official_file_and_its_per_image_copy_agree(album, shared_data):
    tsv, files = (
        album.prepare(images=None, features=shared_data / "formats" / name, out=album.folder / name)
        for name in ("bottom-up.tsv", "per-image")
    )
    assert (
        [str(photo.id) for photo in tsv.photos]
        == [str(photo.id) for photo in files.photos]
        == ["150367", "283426", "524881"]
    )
    assert tsv.features[0].values.shape == (36, 2048)
    np.testing.assert_array_equal(*([regions.values for regions in data.features] for data in (tsv, files)))


def test_features_are_copied_by_the_photos_content_and_the_rest_extracted(album, monkeypatch):
    old = album.add("kept.png", "renamed.png", "replaced.png", "a.png", "b.png").prepare()
    album.add("replaced.png", "new.png")
    for name, new_name in ("renamed", "other"), ("a", "swap"), ("b", "a"), ("swap", "b"):
        (album.images / f"{name}.png").rename(album.images / f"{new_name}.png")
    fresh = album.prepare(out=album.folder / "fresh")

    photos, extract = [], Pixels.extract
    monkeypatch.setattr(Pixels, "extract", lambda self, batch: photos.extend(batch) or extract(self, batch))
    copied = album.prepare(features=old.folder, out=album.folder / "copied")
    assert [photo.getpixel((0, 0)) for photo in photos] == [(160, 96, 32), (96, 96, 32)]
    assert (copied.fingerprint, copied.digests) == (fresh.fingerprint, fresh.digests)
    assert album.contents(copied.folder / "features") == album.contents(fresh.folder / "features")


def test_a_replaced_photo_is_noticed_without_images_too(album):
    old = album.add("a.png", "b.png").prepare()
    album.add("b.png")
    with pytest.raises(InputError, match=r"b\.png: has changed since .* add --images .*images"):
        album.prepare(images=None, features=old.folder, out=album.folder / "copied")


def test_imported_features_remember_their_photos(album):
    album.add("a.png", "b.png")
    own = save_features(album.folder / "own", {"a": 1, "b": 2})
    data = album.prepare(features=own)
    assert data.digests == album.prepare(out=album.folder / "extracted").digests
    album.add("b.png")
    for again in (
        lambda: data.open_photo(1),
        lambda: album.prepare(features=own),
        lambda: album.prepare(features=data.folder, out=album.folder / "copied"),
    ):
        with pytest.raises(InputError, match=r"b\.png:? has changed"):
            again()


def test_other_boxes_are_other_features(album):
    album.add("a.png")
    own = save_features(album.folder / "own", {"a": 1})
    first = album.prepare(features=own)
    np.savez(own / "a.npz", x=np.full((1, 3), 1), boxes=[[0, 0, 20, 20]])
    with pytest.raises(InputError, match=r"a\.png has changed"):
        album.prepare(features=own)
    assert album.prepare(features=own, out=album.folder / "second").fingerprint != first.fingerprint


def test_features_are_not_found_some_by_id_and_some_by_name(album):
    captions = [{"image_id": id, "file_name": name, "caption": "a"} for id, name in [(5, "a.png"), (6, "b.png")]]
    with pytest.raises(InputError, match=r"a\.png has features under its id, but b\.png under its name"):
        album.prepare(images=None, captions=captions, features=save_features(album.folder / "own", {5: 1, "b": 2}))


def test_an_import_of_an_earlier_release_is_confirmed(album):
    """Its journal has no digests of boxes or photos, and this is the fingerprint that mia 0.8.0 gave it."""
    own = save_features(album.add("a.png").folder / "own", {"a": 1})
    data = album.prepare(features=own)
    spec = (album.out / "journal.jsonl").read_text().splitlines()[0]
    album.write("data/journal.jsonl", f'{spec}\n[["a.png","{data.receipts[0].digest}",null]]\n')
    album.write("data/manifest.json", (album.out / "manifest.json").read_text().replace(data.fingerprint, RELEASED))
    assert album.prepare(features=own).fingerprint == RELEASED


@pytest.mark.parametrize(("by", "values"), [("id", [1, 2]), ("file_name", [2, 3])])
def test_features_that_fit_both_ids_and_file_names_need_a_choice(album, by, values):
    album.add("1.png", "2.png")
    captions = [{"image_id": id, "file_name": f"{id + 1}.png", "caption": "a"} for id in (0, 1)]
    arguments = {"captions": captions, "features": save_features(album.folder / "own", {0: 1, 1: 2, 2: 3})}
    with pytest.raises(InputError, match="--features-by id or --features-by file_name"):
        album.prepare(**arguments)
    assert [regions.values[0, 0] for regions in album.prepare(**arguments, features_by=by).features] == values


def test_features_may_come_as_several_files_and_folders(album):
    (album.folder / "more").mkdir()
    files = [album.write("one.tsv", tsv_row(4, 4)), album.write("more/two.tsv.0", tsv_row(7, 7)).parent]
    captions = album.write("captions.json", [{"image_id": id, "caption": f"see {id}"} for id in (7, 4)])
    data = album.prepare(images=None, captions=captions, features=[*files, files[0]])
    assert [(photo.id, own.values[0, 0]) for photo, own in zip(data.photos, data.features, strict=True)] == [
        (4, 4),
        (7, 7),
    ]
    assert not data.summary["left_out"]
    with pytest.raises(InputError, match=r"one\.tsv and .*own: these hold features in different formats"):
        album.prepare(images=None, features=[files[0], save_features(album.folder / "own", {"a": 1})])
    with pytest.raises(InputError, match=r"gone\.tsv: cannot be read"):
        album.prepare(images=None, features=[files[0], album.folder / "gone.tsv"])


def test_an_import_waits_for_the_disk_by_the_clock_and_not_by_the_batch(album, monkeypatch):
    saves, extend = [], Journal.extend
    monkeypatch.setattr(Journal, "extend", lambda self, batches: saves.append(len(batches)) or extend(self, batches))
    clock = itertools.count(step=0.5)
    monkeypatch.setattr("mia.data.store.time", SimpleNamespace(monotonic=lambda: next(clock)))
    features = album.write("own.tsv", "\n".join(tsv_row(id, id) for id in range(10)))
    assert len(album.prepare(images=None, features=features, batch_size=1).features) == 10
    assert saves == [4, 4, 2]
