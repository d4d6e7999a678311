"""Concepts from every source. A photo's features spell out its animal and its place, so the truth is known."""

import json
import shutil

import numpy as np
import pytest
import torch

from mia import PhotoEncoder
from mia.concepts import attach_concepts, concepts_for, heads
from mia.concepts.photos import StoredPhotos
from mia.concepts.sources import load_source
from mia.concepts.table import borrowed
from mia.concepts.texts import Texts
from mia.data.dataset import PreparedData
from mia.data.photos import open_photo
from mia.data_prep import prepare
from mia.errors import InputError

ANIMALS, PLACES = ["dog", "cat", "cow"], ["beach", "sofa"]
SPLITS = {f"photo{number:02}": "train" if number < 12 else "val" if number < 18 else "test" for number in range(20)}
TRAIN = range(12)


def shown(row):
    return ANIMALS[row % 3], PLACES[row % 2]


def caption(row):
    """Each photo also has a word of its own, which only a head that has read this caption can know."""
    return "A {} on the {}, name{}.".format(*shown(row), row)


def made(folder, *, captions=caption, splits=SPLITS, features_name="spelt", **files):
    (folder / "features").mkdir(parents=True)
    for row, name in enumerate(SPLITS):
        np.save(folder / "features" / name, np.eye(25)[[row % 3, 3 + row % 2, 5 + row]])
    if captions:
        files["captions"] = {name: [captions(row)] for row, name in enumerate(SPLITS)}
    for kind, content in files.items():
        (folder / f"{kind}.json").write_text(json.dumps(content))
    paths = {kind: folder / f"{kind}.json" for kind in files}
    return prepare(
        out=folder / "data", features=folder / "features", features_name=features_name, splits=splits, **paths
    )


@pytest.fixture(scope="module", autouse=True)
def brief_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mia.concepts.scorers.FEWEST_STEPS", 25)
        yield


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    data = made(tmp_path_factory.mktemp("learnt"))
    return data, concepts_for(data, device="cpu")


@pytest.fixture
def copy(learnt, tmp_path):
    return PreparedData(shutil.copytree(learnt[0].folder, tmp_path / "copy"))


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr("mia.concepts.heads.learn_head", lambda *_: pytest.fail("it trained a head"))


def assert_sees_the_truth(concepts):
    assert [set(concepts.of(row)[:2]) for row in range(12, 20)] == [set(shown(row)) for row in range(12, 20)]


def test_unseen_photos_get_what_they_show(learnt):
    _, concepts = learnt
    assert_sees_the_truth(concepts)
    assert (np.diff(concepts.scores) <= 0).all()
    # Of ten concepts, a caption holds the animal, the place and, in training, the photo's own word.
    assert concepts.precision == pytest.approx({"train": 0.3, "val": 0.2, "test": 0.2})


def test_only_the_training_split_has_a_say(learnt, tmp_path):
    data = made(tmp_path, captions=lambda row: caption(row) if row in TRAIN else "zebra zebra dog")
    for name in list(SPLITS)[12:]:
        np.save(tmp_path / "features" / name, np.ones((3, 25)))
    arguments = {"features": tmp_path / "features", "features_name": "spelt", "captions": tmp_path / "captions.json"}
    other = concepts_for(prepare(out=data.folder.with_name("other"), splits=SPLITS, **arguments), device="cpu")
    assert set(other.words) == {*ANIMALS, *PLACES, *(f"name{row}" for row in TRAIN)}
    torch.testing.assert_close(other.source.scorer.state_dict(), learnt[1].source.scorer.state_dict(), rtol=0, atol=0)


def test_a_large_sets_folds_learn_from_a_sample_of_the_other_photos(copy, monkeypatch):
    seen, learn = [], heads.learn_head
    monkeypatch.setattr(heads, "LARGE_SET", 11), monkeypatch.setattr(heads, "_SAMPLE_OF_A_FOLD", 5)
    monkeypatch.setattr(heads, "learn_head", lambda photos, *a, **k: seen.append(photos.rows) or learn(photos, *a, **k))
    concepts_for(copy, folds=3, device="cpu")
    for fold, rows in enumerate(seen[-3:]):
        assert len(set(rows)) == 5 and set(rows) <= set(TRAIN) - set(TRAIN[fold::3])


def test_with_folds_no_photo_is_told_its_own_caption(learnt, copy):
    whole, folded = learnt[1], concepts_for(copy, folds=5, device="cpu")
    for row in TRAIN:
        assert set(whole.of(row)[:3]) == {*shown(row), f"name{row}"}
        assert set(folded.of(row)[:2]) == set(shown(row)) and f"name{row}" not in folded.of(row)[:10]
    np.testing.assert_array_equal(folded.best[12:], whole.best[12:])
    assert folded.source.digest == whole.source.digest and folded.fingerprint != whole.fingerprint
    with pytest.raises(InputError, match="only 12 training photos"):
        concepts_for(copy, folds=13)


def test_concepts_are_kept_and_a_saved_predictor_repeats_them(learnt, copy, tmp_path, no_training):
    concepts_for(copy).source.save(tmp_path / "saved")
    assert list(load_source(tmp_path / "saved").find(StoredPhotos(copy, range(20)))) == list(
        map(learnt[1].scored, range(20))
    )


def test_questions_and_answers_stand_in_for_captions(tmp_path):
    asked = [
        {"image_id": name, "question": f"What is this on the {shown(row)[1]}?", "answer": shown(row)[0]}
        for row, name in enumerate(SPLITS)
    ]
    concepts = concepts_for(made(tmp_path, captions=None, questions=asked), device="cpu")
    assert set(concepts.words) == {*ANIMALS, *PLACES}
    assert_sees_the_truth(concepts)


def test_function_words_are_concepts_only_in_a_large_set(tmp_path, monkeypatch):
    data = made(tmp_path, captions=lambda row: "There is some {} by each other {}.".format(*shown(row)))
    assert set(Texts(data).vocabulary()) == {*ANIMALS, *PLACES}
    monkeypatch.setattr("mia.concepts.texts.SMALL_SET", len(TRAIN))
    assert set(Texts(data).vocabulary()) == {*ANIMALS, *PLACES, "there", "some", "by", "each", "other"}


def test_without_text_there_is_nothing_to_learn(tmp_path):
    with pytest.raises(InputError, match="no training photo has captions or questions"):
        concepts_for(made(tmp_path, captions=None))


@pytest.mark.parametrize("lender", ["data set", "run"])
def test_an_extractor_can_be_borrowed(learnt, tmp_path, no_training, lender):
    learnt[1].source.save(tmp_path / "run/concepts")
    data = made(tmp_path, captions=None, splits=dict.fromkeys(SPLITS, "test"))
    attach_concepts(data, str(tmp_path / "run" if lender == "run" else learnt[0].folder))
    assert_sees_the_truth(concepts_for(data, folds=2))
    assert concepts_for(data).source.learnt.among(data, "test") == set(TRAIN)  # so scores leave them out


def test_a_head_is_not_used_on_other_features_of_equal_width(learnt, tmp_path):
    with pytest.raises(InputError, match="photos are needed, but it was made without them"):
        borrowed(made(tmp_path, features_name="another"), learnt[1].source, None)


def test_a_files_concepts_replace_the_learnt_ones(copy, tmp_path, no_training, caplog):
    lists = {name: [] for name in reversed(SPLITS)} | {"photo12": ["Zebra", "dog", "the beach"], "stranger": ["x"]}
    (tmp_path / "own.json").write_text(json.dumps(lists | {"photo00": [f"w{number}" for number in range(150)]}))
    attach_concepts(copy, str(tmp_path / "own.json"))
    concepts = concepts_for(PreparedData(copy.folder), folds=2)
    assert [concepts.of(12), concepts.of(13)] == [["zebra", "dog", "the beach"], []]
    assert concepts.of(0) == [f"w{number}" for number in range(100)]
    assert concepts.precision == pytest.approx({"train": 0, "val": 2 / 60, "test": 0})
    assert "1 of its photos are not in the data set" in caplog.text
    with pytest.raises(InputError, match="a new photo cannot be given any"):
        concepts.source.find(StoredPhotos(copy, [0]))
    (tmp_path / "other").mkdir()
    with pytest.raises(InputError, match="no source to lend"):
        attach_concepts(made(tmp_path / "other", splits=dict.fromkeys(SPLITS, "test")), str(copy.folder))


def test_a_file_must_cover_every_photo(copy, tmp_path):
    (tmp_path / "own.csv").write_text("image_id,tags\n" + "".join(f"{name},dog\n" for name in list(SPLITS)[1:]))
    with pytest.raises(InputError, match="no concepts for 1 of the 20 photos: 'photo00'"):
        attach_concepts(copy, str(tmp_path / "own.csv"))


def test_only_siglip_takes_a_word_list(copy):
    with pytest.raises(InputError, match="only SigLIP takes a word list"):
        attach_concepts(copy, "noisy-or", words="words.txt")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("best.npy", lambda raw: raw[:-4], "damaged"),
        ("best.npy", lambda raw: raw[:-4] + raw[-8:-4], "not the concepts that were written"),
        ("predictor/head.safetensors", lambda raw: raw[:-4], r"head\.safetensors"),
        ("predictor/predictor.json", lambda raw: raw.replace(b'"dog"', b'"fox"'), "not made for the words"),
        ("concepts.json", lambda raw: raw.replace(b'"format": 1', b'"format": 2'), "upgrade mia"),
    ],
)
def test_damage_is_named(copy, name, damage, message):
    [path] = copy.folder.glob(f"derived/concepts-learnt-*/{name}")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        concepts_for(copy)


def test_concepts_may_come_from_another_backbone_than_the_features(album, tmp_path):
    album.add("a.png", "b.png", "c.png")
    (tmp_path / "blank").mkdir()
    for name in "abc":
        np.save(tmp_path / "blank" / name, np.zeros(2))
    data = album.prepare(
        captions=album.write("captions.json", {"a.png": ["black"], "b.png": ["maroon"], "c.png": ["red"]}),
        splits=dict.fromkeys(album.names, "train"),
        features=tmp_path / "blank",
        concepts="pixels",
        device="cpu",
    )
    concepts = concepts_for(data)
    assert [concepts.of(row)[0] for row in range(3)] == ["black", "maroon", "red"]
    assert PhotoEncoder.of(concepts.source.extractor, concepts.source)([album.images / "b.png"]).words == [
        concepts.of(1)
    ]


def test_siglip_gives_transformers_own_probabilities(album, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: False)
    torch.manual_seed(0)
    words, folder = ["dog", "tennis ball", "sofa"], tmp_path / "siglip"
    spellings = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *f"a photo of {' '.join(words)}".split()]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(spellings)})
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(spellings), "bos_token_id": 2, "eos_token_id": 3, "max_position_embeddings": 12}
    config = transformers.SiglipConfig(
        text_config=tower | text, vision_config=tower | {"patch_size": 4, "image_size": 8}
    )
    model = transformers.SiglipModel(config).eval().requires_grad_(False)
    model.logit_scale.fill_(1.5), model.logit_bias.fill_(-1)
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)

    album.add("a.png", "b.png", "c.png")
    data = album.prepare(concepts=folder, concept_words=album.write("words.txt", "\n".join(words)), device="cpu")
    photos = [open_photo(album.images / name) for name in album.names]
    colours = torch.tensor([photo.getpixel((0, 0)) for photo in photos]) / 127.5 - 1
    prompts = tokenizer([f"a photo of {word}" for word in words], padding="max_length", max_length=12)["input_ids"]
    output = model(input_ids=torch.tensor(prompts), pixel_values=colours[..., None, None].expand(3, 3, 8, 8))
    expected, order = output.logits_per_image.sigmoid().sort(descending=True)

    concepts = concepts_for(data)
    np.testing.assert_allclose(concepts.scores, expected, atol=1e-3)
    ranked = [[words[index] for index in row] for row in order]
    assert list(map(concepts.of, range(3))) == ranked == PhotoEncoder.load(data.folder)(photos).words
