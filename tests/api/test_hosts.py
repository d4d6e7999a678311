"""The recipe `pretrained`, and untouched hosts. The expected values come from transformers' own classes."""

import json
import shutil

import pytest
from PIL import Image
from torch.testing import assert_close

import mia
from tests.fixtures.runs import as_words

transformers = pytest.importorskip("transformers")
pytest.importorskip("peft")

KEYS = {"epochs": 2, "lr": 0.01, "refiner_lr_factor": 1, "batch_size": 8, "max_length": 6, "precision": "fp32"}
KEYS |= {"adapter_width": 8, "concept_folds": 0}
ASK = "Describe this image in one short sentence."


@pytest.fixture(scope="module")
def bare(host_folder):
    """The host, and a function from a photo and the turns' texts to its inputs."""
    settings = {"do_image_splitting": False, "size": {"longest_edge": 8}}
    processor = transformers.AutoProcessor.from_pretrained(host_folder, **settings)

    def inputs(photo, request, answer=None):
        text = f"user:<image> {request}<end_of_utterance>\nassistant:" + (answer or "")
        return processor(text=[text], images=[[Image.open(photo).convert("RGB")]], return_tensors="pt")

    def reply(model, batch):
        ids = model.generate(**batch, max_new_tokens=6)[0, batch["input_ids"].shape[1] :]
        return " ".join(processor.decode(ids, skip_special_tokens=True).split())

    return lambda: transformers.AutoModelForImageTextToText.from_pretrained(host_folder), inputs, reply


@pytest.fixture(scope="module")
def tuned(host_folder, scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned") / "run"
    mia.train("pretrained", scenes, out, host=host_folder, lora=2, **KEYS)
    return out


def test_an_untouched_host_says_what_transformers_does(host_folder, bare, photo, scenes, cli):
    (load, inputs, reply), model = bare, mia.load(host_folder, precision="fp32")
    assert model.caption([photo], max_length=6) == [reply(load(), inputs(photo, ASK))]
    assert model.caption([photo], max_length=6, instruction="Say.") == [reply(load(), inputs(photo, "Say."))]
    assert model.caption([photo], max_length=6, prompt="A") == ["A" + reply(load(), inputs(photo, ASK, " A"))]
    answer = reply(load(), inputs(photo, "Why?\nSay.")).lower()
    asked = ["ask", host_folder, photo, "Why?", "instruction=Say.", "max_length=6", "--precision", "fp32"]
    assert json.loads(cli(*asked, "--top", 1, "--json"))[0]["answer"] == answer
    stored = model.predict_split(scenes, max_length=6)[1]
    assert [*stored.values()][-1:] == model.caption([photo], max_length=6)
    assert "CIDEr" in cli("evaluate", host_folder, "--data", scenes.folder, "max_length=2")
    assert "overall" in cli("evaluate", host_folder, "--data", scenes.folder, "task=vqa", "max_length=2")


def test_scores_are_log_probabilities(host_folder, bare, photo):
    (load, inputs, _), model = bare, mia.load(host_folder, precision="fp32")
    best = load()(**inputs(photo, ASK)).logits[0, -1].log_softmax(0).topk(2).values
    for top in (1, 2):
        scores = [each.score for each in model.best_captions([photo], top, max_length=1)[0]]
        assert scores == pytest.approx(best[:top].tolist(), abs=1e-4)


def test_users_text_is_never_one_of_the_hosts_marks(host_folder, photo):
    model = mia.load(host_folder).using(task="vqa", max_length=3)
    assert model.answers(photo, "Is <image> here?", 1) == model.answers(photo, "Is < image> here?", 1)


def test_the_loss_falls_on_the_answers_alone(host_folder, bare, scenes, scene_files):
    (load, inputs, _), model, data = bare, mia.load(host_folder, precision="fp32"), scenes
    model.text_model.recipe = mia.api.recipes.resolve_recipe("pretrained", {"host": host_folder})[1]
    loss = model.text_model.loss(
        model.task.training_examples(model.text_model, model.encoded(data)).batch([0, 1], 0), 0
    )
    total = terms = 0
    for row in data.rows("train")[:2]:
        answer, path = f" {data.captions[row][0]}", scene_files / "images" / data.photos[row].file_name
        batch, count = inputs(path, ASK, answer + "<end_of_utterance>"), len(answer) + 1
        labels = batch["input_ids"].clone()
        labels[:, :-count] = -100
        total, terms = total + count * load()(**batch, labels=labels).loss, terms + count
    assert loss.terms == terms
    assert_close(loss.total, total)


def test_a_run_holds_only_what_was_trained_and_is_what_plug_makes_of_it(tuned, bare, photo, scenes):
    (load, inputs, reply), model = bare, mia.load(tuned, precision="fp32")
    weights = model.run.weights()
    assert all(name.startswith("refiner.") or "lora_" in name for name in weights)
    assert weights["refiner.up.visual.weight"].any()
    losses = [
        line["loss"] for line in map(json.loads, (tuned / "log.jsonl").read_text().splitlines()) if "loss" in line
    ]
    assert losses[-1] < losses[0]
    plugged = mia.plug(load(), tuned).eval()
    caption = reply(plugged, {**inputs(photo, ASK), **plugged.concepts_of([photo])})
    assert model.caption([photo]) == [caption] == [*model.predict_split(scenes)[1].values()][-1:]
    assert caption != reply(load(), inputs(photo, ASK))


def test_the_untouched_host_stays_a_candidate(host_folder, scenes, tmp_path, monkeypatch):
    scores = iter([0.5, 0.4, 0.3])
    monkeypatch.setattr("mia.tasks.hosted.Requests.validate", lambda *_: {"CIDEr": next(scores)})
    assert mia.train("pretrained", scenes, tmp_path, host=host_folder, **KEYS)["best_epoch"] == 0
    assert not mia.load(tmp_path).run.weights()["refiner.up.visual.weight"].any()


def test_it_resumes_exactly_and_makes_no_token_twice(tuned, host_folder, scenes, tmp_path, monkeypatch):
    def stop(line):
        if line["epoch"] == 2:
            raise KeyboardInterrupt

    monkeypatch.delattr("mia.models.hosts.model.HostModel.tokens_of")
    with pytest.raises(KeyboardInterrupt):
        mia.train("pretrained", scenes, tmp_path, host=host_folder, lora=2, callback=stop, **KEYS)
    mia.train("pretrained", scenes, tmp_path, host=host_folder, lora=2, **KEYS)
    assert_close(mia.load(tmp_path).run.weights(), mia.load(tuned).run.weights(), rtol=0, atol=0)


def test_it_is_exported_and_compared(tuned, host_folder, photo, tmp_path, cli):
    mia.export(tuned, tmp_path / "shared", offline=True)
    assert mia.load(tmp_path / "shared").caption([photo]) == mia.load(tuned).caption([photo])
    assert str(host_folder.parent) not in "".join(path.read_text() for path in (tmp_path / "shared").glob("*.*[nd]"))
    assert "95% interval" in cli("compare", host_folder, tuned, "--resamples", 100)


def test_an_experiment_on_questions(host_folder, scenes, tmp_path, cli):
    keys = as_words({key: value for key, value in KEYS.items() if key != "adapter_width"} | {"epochs": 1})
    arguments = ["--data", scenes.folder, "--out", tmp_path, "--seeds", 1, f"host={host_folder}", *keys]
    assert "refiner=adapter" in cli("experiment", "pretrained-vqa", "--vary", "refiner=none,adapter", *arguments)
    [untouched] = tmp_path.glob("runs/*none*")
    assert json.loads((untouched / "result.json").read_text())["steps"] == 0


def test_data_with_only_questions_trains_an_answerer(host_folder, album, tmp_path):
    names = album.add("a.png", "b.png", "c.png").names
    rows = [{"file_name": name, "question": "Is it red?", "answer": "red"} for name in names]
    data = album.prepare(questions=album.write("questions.json", rows))
    mia.train("pretrained", data, tmp_path / "run", host=host_folder, refiner="none", lora=1, epochs=1)
    assert mia.load(tmp_path / "run").run.task == "vqa"


def test_a_host_from_the_hub_is_pinned_and_its_code_never_runs(hub, host_folder, photo, scenes, tmp_path):
    commit = hub.upload("someone/host", host_folder)
    mia.train("pretrained", scenes, tmp_path / "run", host="someone/host", refiner="none", max_length=2)
    assert mia.load(tmp_path / "run").run.vocabularies["host"][0] == commit
    assert mia.load("someone/host").caption([photo], max_length=2) == mia.load(tmp_path / "run").caption([photo])
    own = shutil.copytree(host_folder, tmp_path / "own")
    (own / "code.py").write_text("raise SystemExit('ran')")
    (own / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}}))
    hub.upload("someone/own", own)
    with pytest.raises(mia.InputError, match="never runs a model's own code"):
        mia.load("someone/own")
    assert "code.py" not in hub.fetched


def test_what_cannot_work_is_refused(host_folder, scenes, tmp_path):
    for keys, message in [({}, "as in host="), ({"host": host_folder, "width": 8}, "unknown recipe key 'width'")]:
        with pytest.raises(mia.InputError, match=message):
            mia.train("pretrained", scenes, tmp_path / "run", **keys)
    host = shutil.copytree(host_folder, tmp_path / "host")
    mia.train("pretrained", scenes, tmp_path / "run", host=host, refiner="none", max_length=1)
    (host / "chat_template.jinja").unlink()
    with pytest.raises(mia.InputError, match="has changed since"):
        mia.load(tmp_path / "run")
    with pytest.raises(mia.InputError, match=r"use `mia\.plug`"):
        mia.train("pretrained", scenes, tmp_path / "other", host=host)
