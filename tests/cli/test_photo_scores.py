"""`--images` and `mia.score_photo_text`, with tiny random models."""

import json
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mia
from benchmarks.tiny_models import small_siglip
from mia.api import photo_text
from mia.cli import main
from mia.errors import InputError
from mia.extractors import dual_encoder, weights
from mia.metrics.photo_text import PAPERS_MODEL, Stretch, photo_text_measures
from tests.extractors.builders import noise_photo
from tests.fixtures.runs import tiny

transformers = pytest.importorskip("transformers")

# Cropping leaves even margins here. An odd one is rounded one way by torchvision, and another by transformers.
SIZES = {"wide.png": (70, 40), "tall.png": (33, 91), "more/COCO_val2014_000000000042.png": (32, 32)}
CAPTIONS = {"wide.png": "A dog", "tall": "a tennis ball of a sofa", 42: "sofa"}
REFERENCES = {"wide.png": ["a dog", "a ball"], "tall": ["tennis"], 42: ["a photo", "dog of a dog"]}


def small_clip(folder):
    torch.manual_seed(0)
    spellings = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    spellings += ["<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={word: number for number, word in enumerate(spellings)}, merges=[])
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "max_position_embeddings": 40}
    vision = {"patch_size": 4, "image_size": 32}
    config = transformers.CLIPConfig(text_config=tower | text, vision_config=tower | vision, projection_dim=8)
    for part in transformers.CLIPModel(config), tokenizer, transformers.CLIPImageProcessorPil(size=32, crop_size=32):
        part.save_pretrained(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    small_clip(folder / "clip")
    small_siglip(folder / "siglip")
    small_siglip(folder / "other", seed=1)
    transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder / "siglip")
    return folder


def write(name, captions):
    Path(name).write_text(json.dumps([{"image_id": id_, "caption": text} for id_, text in captions]))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, models):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(models, "models")
    Path("photos/more").mkdir(parents=True)
    for seed, (name, size) in enumerate(SIZES.items()):
        noise_photo(*size, seed).save(f"photos/{name}")
    write("ours.json", CAPTIONS.items())
    write("references.json", [(id_, text) for id_, texts in REFERENCES.items() for text in texts])


@pytest.fixture
def printed(capsys):
    def run(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_the_formulas_by_hand():
    photos, candidates = np.array([[1, 0], [-1, 0], [1, 0], [0, -1]]), np.array([[0.6, 0.8]] * 4)
    references = [np.array(rows) for rows in ([[1, 0], [0, 1]], [[0, 1]], [[-1, 0]], [[-1, 0]])]
    alone, both = photo_text_measures(photos, candidates, references, PAPERS_MODEL, Stretch(), "")
    assert (alone.key, both.key) == ("CLIPScore", "RefCLIPScore")
    assert alone.statistics[:, 0] == pytest.approx([1.5, 0, 1.5, 0])
    assert both.statistics[:, 0] == pytest.approx([2 * 1.5 * 0.8 / 2.3, 0, 0, 0])
    [other] = photo_text_measures(photos, candidates, None, "a/siglip", Stretch.of_siglip(50, -15), "")
    # The logits are 15, -45, 15 and -55, on a scale from -50 to 15.
    assert other.key == "PhotoText" and other.statistics[:, 0] == pytest.approx([1, 5 / 65, 1, 0])


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_embeddings_are_those_of_transformers_own_pipeline(kind, monkeypatch):
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda _: False)
    folder, texts = f"models/{kind}", list(CAPTIONS.values())
    photos = [Image.open(f"photos/{name}") for name in SIZES]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=40 if kind == "clip" else 12, return_tensors="pt"
    )
    pixels = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")(photos, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder)(input_ids=tokens["input_ids"], **pixels)
    encoder = dual_encoder.DualEncoder(weights.find_weights(folder), "cpu")
    np.testing.assert_allclose(encoder.embed_texts(texts), expected.text_embeds, atol=1e-5)
    np.testing.assert_allclose(encoder.embed_photos(photos), expected.image_embeds, atol=1e-5)


@pytest.fixture
def transparent(monkeypatch):
    """Embeddings that can be followed by hand: a photo's angle is its width in degrees, and a text's its length."""

    def at(degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)

    encoder = dual_encoder.DualEncoder
    monkeypatch.setattr(encoder, "embed_photos", lambda _, paths: at([Image.open(path).width for path in paths]))
    monkeypatch.setattr(encoder, "embed_texts", lambda _, texts: at(list(map(len, texts))))
    # "A photo depicts " has 16 characters.
    return 2.5 * np.cos(np.radians([70 - 21, 33 - 39, 32 - 20]))


def test_each_caption_meets_its_own_photo_with_no_references(printed, transparent):
    record = printed("score --predictions ours.json --images photos --scorer models/clip --each")
    assert list(record["signatures"]) == ["PhotoText"] and "model=clip:" in record["signatures"]["PhotoText"]
    assert [row["id"] for row in record["each"]] == list(CAPTIONS)
    assert [row["PhotoText"] for row in record["each"]] == pytest.approx(transparent, abs=2e-3)


def test_siglip_is_scored_by_its_own_logits(transparent):
    logits = np.exp(1.5) * transparent / 2.5 - 1  # the scale and the bias of small_siglip
    each = mia.score_photo_text(CAPTIONS, "photos", scorer="models/siglip").each("PhotoText")
    assert list(each.values()) == pytest.approx((logits + 50) / 65, abs=1e-4)


def test_references_add_the_second_score_and_the_usual_ones(printed, transparent):
    command = "score --predictions ours.json --references references.json --images photos --scorer models/clip"
    nearest = np.cos(np.radians([0, 23 - 6, 7 - 4]))
    expected = {"PhotoText": transparent.mean(), "RefPhotoText": (2 / (1 / transparent + 1 / nearest)).mean()}
    record = printed(command)
    assert {key: record[key] for key in expected} == pytest.approx(expected, abs=2e-3) and "CIDEr" in record
    assert list(printed(f"{command} --metrics CLIPScore")["signatures"]) == list(expected)
    assert mia.score_photo_text(CAPTIONS, "photos", REFERENCES, scorer="models/clip").values == {
        key: record[key] for key in expected
    }


def test_comparing_joins_systems_by_photo_whatever_they_call_it(printed, transparent):
    write("theirs.json", [("COCO_val2014_000000000042.png", "sofa"), ("wide", "")])
    record = printed("compare ours.json theirs.json --images photos --scorer models/clip --subset")
    change = 2.5 * np.cos(np.radians(70 - 16)) - transparent[0]
    assert record["PhotoText"]["difference"] == pytest.approx(change / 2, abs=2e-3)
    assert [row["photo"] for row in record["largest"]] == record["empty"]["second"] == ["wide.png"]


@pytest.fixture
def data():
    backbone = {"backbone": "models/siglip", "extractor_options": {"size": 32}}
    return mia.prepare(out="data", images="photos", captions="references.json", **backbone)


def test_a_data_sets_embeddings_are_reused_by_their_own_model_only(data, caplog):
    fresh = mia.score_photo_text(CAPTIONS, "photos", REFERENCES, scorer="models/siglip")
    other = mia.score_photo_text(CAPTIONS, "photos", REFERENCES, scorer="models/other")
    assert mia.score_photo_text(CAPTIONS, "data", REFERENCES, scorer="models/other").values == other.values
    assert "backbone" not in caplog.text
    shutil.rmtree("photos")
    stored = mia.score_photo_text(CAPTIONS, data, REFERENCES)
    assert stored.signatures == fresh.signatures != other.signatures
    assert stored.values == pytest.approx(fresh.values, abs=1e-4)
    assert "also the backbone of any run trained on data" in caplog.text
    with pytest.raises(InputError, match="neither its photos nor their embeddings"):
        mia.score_photo_text(CAPTIONS, data, scorer="models/other")


def test_embeddings_made_at_another_size_are_not_the_scorers(data):
    encoder = dual_encoder.DualEncoder(weights.find_weights("models/siglip"))
    larger = data.extractor | {"options": {"size": 64}}
    assert encoder.embeds_as(data.extractor) and encoder.is_backbone(larger) and not encoder.embeds_as(larger)


@pytest.mark.parametrize(("reachable", "key"), [(True, "CLIPScore"), (False, "PhotoText")])
def test_the_default_is_the_papers_model_and_no_other_takes_its_name(reachable, key, monkeypatch, caplog):
    def download(repository, names):
        if repository == PAPERS_MODEL and not reachable:
            raise InputError("403")
        return Path("models", "clip" if repository == PAPERS_MODEL else "siglip", names[0])

    def tokenizer(found):
        return transformers.AutoTokenizer.from_pretrained(found.file("config.json").parent)

    monkeypatch.setattr(weights, "download_file", download)
    monkeypatch.setattr(dual_encoder, "load_tokenizer", tokenizer)
    assert list(photo_text.score_photo_text(CAPTIONS, "photos").values) == [key]
    assert ("not CLIPScore" in caplog.text) != reachable


def test_another_language_needs_a_scorer_by_name():
    german = dict.fromkeys(CAPTIONS, "Ein Hund läuft.")
    with pytest.raises(mia.InputError, match=r"not in English.*--scorer"):
        mia.score_photo_text(german, "photos")
    assert list(mia.score_photo_text(german, "photos", scorer="models/clip").values) == ["PhotoText"]


def test_a_caption_that_is_cut_is_named(caplog):
    mia.score_photo_text({"wide": "dog " * 50, "tall": "dog"}, "photos", scorer="models/clip")
    assert "reads 40 tokens, so it cuts 1 " in caplog.text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score --predictions ours.json", "need --references FILE"),
        ("score --predictions ours.json --images absent", "absent: cannot be read as a folder"),
        ("score --predictions ours.json --images photos/more", "no photo for 2 of 3 captions: 'wide.png', 'tall'"),
        ("score --predictions twice.json --images photos", "1 photos have more than one prediction: 'wide.png'"),
        ("score --predictions ours.json --images photos --metrics cider", "for cider, add --references"),
        ("score --predictions ours.json --references references.json --metrics clipscore", "add --images"),
        ("score --predictions ours.json --references references.json --scorer siglip", "add --images"),
        ("score --predictions ours.json --references references.json --images photos --metrics bleu", "read only by"),
        ("score --predictions ours.json --images photos --scorer resnet50", "unknown scorer 'resnet50'"),
        ("score --predictions ours.json --images photos --scorer ./photos", "not a CLIP or a SigLIP"),
        ("score --predictions answers.json --images photos", "--images is only for captions"),
        ("compare ours.json one.json --images photos", "2 images have a caption in only one: 'tall', 42; to score"),
    ],
)
def test_bad_input_exits_2_with_its_cause(capsys, command, message):
    write("twice.json", [("wide", "a"), ("wide.png", "b")])
    write("one.json", [("wide", "a")])
    Path("answers.json").write_text('[{"question_id": 1, "answer": "no"}]')
    assert main(command.split()) == 2
    captured = capsys.readouterr()
    assert message in captured.err.splitlines()[-1] and not captured.out


def test_a_run_judged_by_its_own_backbone_is_warned_of(scene_files, printed, caplog):
    files = {"images": scene_files / "images", "captions": scene_files / "captions.json"}
    data = mia.prepare(out="data", backbone="models/siglip", extractor_options={"size": 32}, **files)
    mia.train("up-down", data, "run", **tiny("up-down", epochs=1, refiner="none"))
    shutil.copytree(files["images"], "scenes")
    assert printed("compare run run --images scenes --scorer models/other")["verdicts"]["PhotoText"] == "no difference"
    assert "backbone" not in caplog.text
    printed("compare run run --images scenes --scorer models/siglip")
    assert "also the backbone of run," in caplog.text


def test_evaluating_a_run_with_images_is_scoring_its_predictions(captioner, scene_files, cli):
    photos = ["--images", scene_files / "images", "--scorer", "models/siglip", "--json"]
    found = json.loads(cli("evaluate", captioner, "--predictions", "own.json", *photos))
    references = ["--references", scene_files / "captions.json", "--subset"]
    expected = json.loads(cli("score", "--predictions", "own.json", *references, *photos))
    for key in "CIDEr", "PhotoText":
        assert found[key] == pytest.approx(expected[key])
    alone = json.loads(cli("evaluate", captioner, "--metrics", "clipscore", *photos))
    assert alone["PhotoText"] == pytest.approx(expected["PhotoText"]) and "CIDEr" not in alone
    assert "add --images DIR" in cli("evaluate", captioner, "--metrics", "clipscore", fails=True)
    assert "--metrics leaves out" in cli("evaluate", captioner, "--metrics", "bleu", *photos, fails=True)
