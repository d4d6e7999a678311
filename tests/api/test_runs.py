"""Training into a folder, and what a folder may be trusted with afterwards."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import mia
from mia.config import built_in_recipes
from mia.explain import explain
from mia.files import locked
from mia.runs.run import load_tensors
from mia.tasks.captioning import Captioner, Step
from tests.fixtures.runs import tiny


@pytest.fixture
def copied(captioner, tmp_path):
    return Path(shutil.copytree(captioner, tmp_path / "run"))


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def other_data(scenes, scene_files, out, **changes):
    given = {"images": scene_files / "images", "captions": scene_files / "captions.json", "features": scenes.folder}
    return mia.prepare(out=out, **given | changes)


def test_a_run_learns_and_a_raw_photo_gets_the_caption_of_its_stored_features(captioner, scenes, scene_files):
    model, photos = mia.load(captioner, precision="fp32"), [scenes.photos[row] for row in scenes.rows("test")]
    assert model.evaluate(split="train").values["CIDEr"] > 0.5
    paths = [scene_files / "images" / photo.file_name for photo in photos]
    assert model.caption([Image.open(paths[0]), *paths[1:]]) == list(model.predict_all().values())
    assert model.caption([]) == []


# Those on SigLIP's maps and on pretrained hosts have tests of their own.
@pytest.mark.parametrize("recipe", [name for name in built_in_recipes() if not name.startswith(("aligned", "pretr"))])
def test_every_recipe_trains_and_works_from_its_folder_alone(trained, recipe, photo, tmp_path, request):
    if recipe == "sgae":
        request.getfixturevalue("spacy_model")
    run = Path(shutil.copytree(trained(recipe), tmp_path / "run", ignore=shutil.ignore_patterns("stages")))
    edit(
        run / "config.json", lambda config: (config["data"].update(path="gone"), config["recipe"].update(device="cuda"))
    )
    model, at_home = mia.load(run, precision="fp32"), mia.load(trained(recipe), precision="fp32").predict_all()
    if "vqa" in recipe:
        question = mia.load(trained(recipe)).open_data(None).questions[-1]
        assert model.ask(photo, question.text) == at_home[question.id]
    else:
        assert model.caption(photo) == [at_home[60]]
    with pytest.raises(mia.InputError, match="--data"):
        model.evaluate()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize(("recipe", "keys"), [("transformer", {"objective": "scst"}), ("ciic", {}), ("vqa-ban", {})])
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_run_from_a_gpu_works_on_the_cpu(trained, recipe, keys, precision):
    run = trained(recipe, device="cuda", precision=precision, workers=2, **keys)
    on_gpu, on_cpu = (mia.load(run, device=device, precision="fp32").predict_all() for device in ("cuda", "cpu"))
    assert sum(on_gpu[id_] == on_cpu[id_] for id_ in on_cpu) >= 0.8 * len(on_cpu)


def test_loading_in_workers_changes_nothing(trained):
    weights = [(trained("aoanet", **keys) / "model.safetensors").read_bytes() for keys in ({}, {"workers": 2})]
    assert weights[0] == weights[1]


def test_the_refiner_has_its_own_rate_and_the_output_starts_at_the_word_frequencies(trained, scenes):
    still, moved = (mia.load(trained("aoanet", refiner_lr_factor=0, lr=lr)) for lr in (0, 0.01))
    assert_close(still.network.refiner.state_dict(), moved.network.refiner.state_dict(), rtol=0, atol=0)
    assert not still.network.embedding.weight.equal(moved.network.embedding.weight)
    bias, text = still.network.to_words[1].bias, " ".join(sum(scenes.captions[:48], ())).lower()
    red, eos = bias[[*still.text_model.vocabulary.encode(["red"]), 2]].exp().tolist()
    assert red / eos == pytest.approx((len(re.findall(r"\bred\b", text)) + 1) / (48 * 5 + 1), rel=1e-4)


def test_sampled_captions_vary_and_a_cold_one_is_greedy(captioner, photo):
    model = mia.load(captioner, precision="fp32")
    torch.manual_seed(0)
    assert len(set(model.caption([photo] * 8, temperature=1))) > 4
    assert model.caption([photo], temperature=1e-4) == model.caption([photo], beam=1)


def test_a_consensus_is_the_same_from_the_run_alone_from_its_data_and_in_any_batch(
    captioner, copied, scenes, photo, tmp_path
):
    keys = {"consensus": 12, "max_length": 6}
    expected = mia.load(captioner, precision="fp32").predict_all(**keys)
    assert expected != mia.load(captioner, precision="fp32").predict_all(max_length=6)
    assert mia.load(captioner, captioner, precision="fp32").predict_all(**keys) == expected
    run = tmp_path / "with-counts"
    mia.train("visual-attention", scenes, run, init=captioner, lr=0, epochs=1, **keys)
    for folder in (run, copied):
        edit(folder / "config.json", lambda config: config["data"].update(path="gone"))
    assert mia.load(run, precision="fp32").caption([photo]) == [expected[60]]
    assert " ".join(explain(mia.load(run, precision="fp32"), photo).words) == expected[60]
    assert mia.load(copied, precision="fp32").caption([photo], **keys) == [expected[60]]
    (copied / "ngrams.safetensors").unlink()
    assert mia.load(copied, precision="fp32").predict_all(scenes, **keys) == expected
    with pytest.raises(mia.InputError, match=r"consensus needs training captions.*gone"):
        mia.load(copied).caption([photo], **keys)
    shutil.copy(run / "model.safetensors", run / "ngrams.safetensors")
    with pytest.raises(mia.InputError, match="not this run's n-gram counts"):
        mia.load(run).caption([photo])


def test_references_have_no_say_in_the_captions(captioner, scenes, scene_files, tmp_path):
    (tmp_path / "other.csv").write_text(
        "file_name,caption\n" + "".join(f"{p.file_name},a cat\n" for p in scenes.photos)
    )
    other = other_data(
        scenes, scene_files, tmp_path / "data", captions=tmp_path / "other.csv", splits=scene_files / "splits"
    )
    model = mia.load(captioner)
    assert list(model.predict_split(other, "val")[1].values()) == list(model.predict_split(scenes, "val")[1].values())


def test_another_recipe_other_data_or_other_files_are_refused(trained, scenes, scene_files, tmp_path):
    run, keys = Path(shutil.copytree(trained("up-down"), tmp_path / "run")), tiny("up-down", epochs=1)
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert mia.train("up-down", scenes, run, **keys | {"accumulation": 2})["steps"] == 2
    with pytest.raises(mia.InputError, match=r"another recipe \(seed=0, not 1"):
        mia.train("up-down", scenes, run, **keys, seed=1)
    with pytest.raises(mia.InputError, match="other data"):
        mia.train("up-down", other_data(scenes, scene_files, tmp_path / "data"), run, **keys)
    with pytest.raises(mia.InputError, match="holds other files"):
        mia.train("up-down", scenes, tmp_path, **keys)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_run_goes_on_under_a_tuned_recipe_once_its_own_values_are_given(captioner, scenes, tmp_path):
    keys = {"init": captioner, "objective": "scst", "batch_size": 48, "max_length": 2}
    mia.train("visual-attention", scenes, tmp_path, **keys, epochs=6, lr=1e-4, consensus=4)
    with pytest.raises(mia.InputError, match=r"\(epochs=6, not 10; lr=0.0001, not 0.00025\); give its own values"):
        mia.train("visual-attention", scenes, tmp_path, **keys)
    assert mia.train("visual-attention", scenes, tmp_path, **keys, epochs=6, lr=1e-4)["steps"] == 6
    assert mia.load(tmp_path).recipe.consensus == 4  # training never read it
    with pytest.raises(mia.InputError, match="consensus=4, not 8"):
        mia.train("visual-attention", scenes, tmp_path, **keys, epochs=6, lr=1e-4, consensus=8)


def test_a_second_command_is_kept_out(scenes, tmp_path):
    with locked(tmp_path), pytest.raises(mia.InputError, match="another mia command"):
        mia.train("up-down", scenes, tmp_path, **tiny("up-down"))


def test_a_faulty_recipe_leaves_no_folder(scenes, tmp_path):
    (tmp_path / "t.json").write_text('[{"caption": ')
    for keys in (
        {"refiner_heads": 5},
        {"word_vectors": "none.txt"},
        {"init": tmp_path},
        {"output": "concepts"},
        {"min_length": 99},
        {"text": tmp_path / "t.json"},
    ):
        with pytest.raises(mia.InputError):
            mia.train("up-down", scenes, tmp_path / "run", **tiny("up-down", **keys))
        assert not (tmp_path / "run").exists()


def test_a_prompt_that_the_vocabulary_lacks_is_refused_before_the_first_step(scenes, tmp_path):
    with pytest.raises(mia.InputError, match="lacks 'zebu'"):
        mia.train("up-down", scenes, tmp_path, **tiny("up-down", prompt="a zebu"), callback=pytest.fail)


def test_only_a_recipe_with_the_detector_head_has_its_keys(cli):
    plain, headed = (cli("recipes", "up-down", "iod_width=8", f"features={name}") for name in ("bottom-up", "+ent"))
    assert "iod" not in plain and "iod_width = 8" in headed


def test_features_of_equal_width_from_another_extractor_are_refused(captioner, scenes, tmp_path):
    other = Path(shutil.copytree(scenes.folder, tmp_path / "data"))
    edit(other / "manifest.json", lambda manifest: manifest["extractor"].update(name="other"))
    with pytest.raises(mia.InputError, match="another extractor"):
        mia.load(captioner).evaluate(other)
    with pytest.raises(mia.InputError, match="another extractor"):
        mia.train("visual-attention", other, tmp_path / "run", init=captioner)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("vocabularies.json", lambda record: record["words"].reverse(), "not the vocabularies"),
        ("config.json", lambda record: record.update(format=3), "format 3.*upgrade"),
        ("config.json", lambda record: record["recipe"].update(width=64), "another model"),
        ("config.json", lambda record: record["recipe"].update(model="os.system"), "unknown captioner"),
        ("config.json", lambda record: record["recipe"].update(beam="three"), "recipe cannot be used"),
        ("config.json", lambda record: record["extractor"].update(name="x"), "this run's extractor"),
    ],
)
def test_a_changed_file_says_what_it_is(copied, name, change, message):
    edit(copied / name, change)
    with pytest.raises(mia.InputError, match=message):
        mia.load(copied)


@pytest.mark.parametrize("name", ["config.json", "vocabularies.json", "model.safetensors", "concepts/head.safetensors"])
def test_a_file_cut_short_is_named(copied, photo, name):
    (copied / name).write_bytes((copied / name).read_bytes()[: (copied / name).stat().st_size // 2])
    with pytest.raises(mia.InputError, match=f"{name}.*cut short"):
        mia.load(copied).caption([photo])


def test_a_pickle_is_never_opened(copied, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Trap(), copied / "model.safetensors")
    with pytest.raises(mia.InputError, match="not a safetensors file"):
        mia.load(copied)
    assert not (tmp_path / "ran").exists()


def test_self_critical_training_starts_from_the_weights_at_its_own_rate(captioner, scenes, tmp_path):
    mia.train(
        "visual-attention",
        scenes,
        tmp_path,
        init=captioner,
        objective="scst",
        epochs=1,
        lr=5e-5,
        schedule="constant",
        batch_size=48,
    )
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])["lr"] == 5e-5
    before, after = (load_tensors(run / "model.safetensors")[0] for run in (captioner, tmp_path))
    # Adam's first step moves a weight by the learning rate.
    assert max(float((before[name] - after[name]).abs().max()) for name in before) == pytest.approx(5e-5, rel=0.01)


def test_without_init_the_cross_entropy_stage_comes_first(scenes, tmp_path):
    mia.train("transformer", scenes, tmp_path, **tiny("transformer", objective="scst", epochs=1, lr=0, max_length=4))
    first = json.loads((tmp_path / "stages/first/config.json").read_text())["recipe"]
    assert (first["objective"], first["width"], first["lr"] > 0) == ("xe", 16, True)
    assert_close(*(load_tensors(run / "model.safetensors")[0] for run in (tmp_path, tmp_path / "stages/first")))


def test_twenty_self_critical_epochs_hold_no_more_tensors_or_processes_than_two(
    captioner, scenes, tmp_path, monkeypatch, request
):
    import gc

    import psutil

    from mia.models.captioning.model import CaptionerModel

    held, loss = {}, CaptionerModel.loss

    def counting(task, batch, epoch):
        if epoch in (2, 19):
            tensors = sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())
            held[epoch] = (tensors, len(psutil.Process().children()))
        return loss(task, batch, epoch)

    monkeypatch.setattr(CaptionerModel, "loss", counting)
    gc.collect()
    gc.disable()  # a step's tensors must go by themselves, since a GPU's memory does not prompt the collector
    request.addfinalizer(gc.enable)
    mia.train(
        "visual-attention",
        scenes,
        tmp_path,
        init=captioner,
        objective="scst",
        epochs=20,
        batch_size=48,
        max_length=3,
        samples=2,
    )
    assert held[19] <= held[2]
    assert held[19][1] == held[2][1]


def test_an_ensemble_of_one_run_twice_is_that_run_and_other_vocabularies_are_refused(captioner, trained, photo):
    alone, twice = (mia.load(*runs, precision="fp32") for runs in ([captioner], [captioner, captioner]))
    assert (twice.caption([photo]), twice.predict_all()) == (alone.caption([photo]), alone.predict_all())
    assert len(mia.load(captioner, trained("transformer")).predict_all()) == 6
    with pytest.raises(mia.InputError, match="its vocabulary"):
        mia.load(captioner, trained("transformer", min_count=30))


def test_a_users_own_captioner_refiner_and_extractor(album, monkeypatch):
    from mia.extractors import Extractor, Regions
    from mia.nn.refiners import Refiner, Streams
    from mia.registry import captioners, extractors, refiners

    for registry in (captioners, refiners, extractors):
        monkeypatch.setattr(registry, "_entries", dict(registry._entries))

    @extractors.register("one-colour")
    class OneColour(Extractor):
        dim = 3

        def extract(self, photos):
            return [Regions([[level / 64 for level in photo.getpixel((0, 0))]], [[0, 0, 1, 1]]) for photo in photos]

    @refiners.register("swap")
    class Swap(Refiner):
        mixes = False

        def forward(self, visual, concepts):
            return Streams(visual, visual)

    @captioners.register("bigram")
    class Bigram(Captioner):
        def __init__(self, feature_dim, vocab_size, refiner, width, scale=1.0):
            super().__init__()
            self.refiner, self.scale, self.projection = refiner, scale, torch.nn.Linear(feature_dim, width)
            self.embedding, self.to_words = torch.nn.Embedding(vocab_size, width), torch.nn.Linear(width, vocab_size)

        def encode(self, images):
            return self.projection(images.regions.mean().float())

        def start(self, context, per_image):
            return context.repeat_interleave(per_image, 0)

        def step(self, context, tokens, state):
            return Step(self.scale * (self.embedding(tokens) + state).tanh(), state)

    data = album.add("a.jpg", "b.jpg").prepare(captions=album.captions(), hold_out=0, backbone="one-colour")
    mia.train("bigram", data, album.folder / "run", **tiny("bigram", refiner="swap", scale=2, epochs=60, lr=0.05))
    model = mia.load(album.folder / "run")
    assert model.caption([album.images / "b.jpg"]) == ["see b.jpg"]
    assert model.evaluate(split="train").values["Bleu_1"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["captioning", "vqa"])
def test_runs_of_format_1_still_open(name, tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[1] / "fixtures/run-format-1", tmp_path / "released"))
    expected = json.loads((folder / "expected.json").read_text())[name]
    model = mia.load(folder / name, precision="fp32")
    assert list(model.predict_all(folder / "data", "train").values()) == expected["predictions"]


def test_a_command_takes_no_callback(cli, scenes, tmp_path):
    refusal = cli("train", "up-down", "--data", scenes.folder, "--out", tmp_path, "callback=print", fails=True)
    assert "track=NAME" in refusal
