"""The recipe language-model, on tiny random models. transformers' own loss and search are the references."""

import json
import shutil
from collections import defaultdict

import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import mia
from benchmarks.tiny_models import write_language_model
from mia.api.recipes import resolve_recipe
from mia.decoding import beam_search, greedy, step_through
from mia.explain import explain
from mia.models.captioning.batches import CaptionBatch, encode_captions
from mia.training import Hardware
from tests.fixtures.language_models import of_bytes
from tests.fixtures.runs import as_words, tiny
from tests.tasks.building import FEATURES, WORDS, images

RECIPE = "language-model"
CAPTIONS = [["A red circle.", "Zwölf Sterne, 中文!"], ["a <|endoftext|> square"], ["star"]]
LLAMA = {"intermediate_size": 32, "num_key_value_heads": 1}
KINDS = {
    "gpt2": {},
    "llama": LLAMA | {"vocab_size": 384},  # more rows than the tokeniser has pieces
    "gemma2": LLAMA | {"head_dim": 16, "final_logit_softcapping": 2.0, "sliding_window": 4},
    "opt": {"ffn_dim": 32, "word_embed_proj_dim": 16, "init_std": 0.2},
    "mamba": {"state_size": 4},
    "openai-gpt": {},  # it keeps no cache
}


def task_on(folder, **keys):
    kind, recipe = resolve_recipe(RECIPE, tiny(RECIPE, language_model=str(folder), **keys))
    torch.manual_seed(0)
    return kind.model_type(recipe, FEATURES, defaultdict(lambda: WORDS)).eval()


def batch_of(task):
    references = [encode_captions(own, task.tokenizer) for own in CAPTIONS]
    return CaptionBatch.of(images(), references, task.tokenizer, 1, 40, epoch=1)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_logits_are_the_language_models_own_after_the_prefix(kind, tmp_path):
    task = task_on(write_language_model(tmp_path, kind, **KINDS[kind]))
    theirs, model, size = AutoModelForCausalLM.from_pretrained(tmp_path), task.network, len(task.tokenizer)
    context, captions, special = model.encode(images()), batch_of(task).captions, task.tokenizer.special

    def logits_after(image, ids):
        words = theirs.get_input_embeddings()(torch.tensor(ids, dtype=torch.long))
        return theirs(inputs_embeds=torch.cat([context[image], words])[None]).logits[0, context.shape[1] - 1 :, :size]

    found = captions.by_caption.pad(model(context, captions))
    for image, own in enumerate(CAPTIONS):
        expected = logits_after(image, task.tokenizer.encode(own[-1]))
        assert_close(found[image, : len(expected)], expected, atol=1e-4, rtol=1e-4)
    assert_close(step_through(model, context, captions), model(context, captions), atol=1e-4, rtol=1e-4)

    best = beam_search(model, context, special, 3, 4)
    for image, ids in enumerate(best.tokens.tolist()):
        ids = [id_ for id_ in ids if id_ != special.pad]
        chances = logits_after(image, ids[:-1]).log_softmax(1)
        assert_close(best.scores[image], chances[range(len(ids)), ids].sum(), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_greedy_captions_are_those_that_transformers_generates():
    task, theirs = task_on(of_bytes()), AutoModelForCausalLM.from_pretrained(of_bytes())
    context, special = task.network.encode(images()), task.tokenizer.special
    expected = theirs.generate(
        inputs_embeds=context, max_new_tokens=6, suppress_tokens=[special.pad], pad_token_id=special.pad
    )
    assert_close(greedy(task.network, context, special, 6), expected)


def test_any_text_keeps_its_spelling_and_cannot_end_itself():
    tokenizer = task_on(of_bytes()).tokenizer
    assert tokenizer.special.pad != tokenizer.special.eos
    for text in (text for own in CAPTIONS for text in own):
        assert tokenizer.decode([*tokenizer.encode(f" {text}\0\n"), tokenizer.special.eos, 70]) == text
    assert tokenizer.words(tokenizer.encode("A red circle.")) == ["a", "red", "circle"]


def test_matrices_kept_in_half_precision_give_what_autocast_would():
    frozen, tuned = task_on(of_bytes()), task_on(of_bytes(), language_model_lr_factor=1)
    with torch.autocast("cpu", torch.bfloat16):
        assert frozen.loss(batch_of(frozen), 0) == tuned.loss(batch_of(tuned), 0)
    with Hardware.choose("cpu", "fp32").forward_pass(frozen):
        assert_close(frozen.loss(batch_of(frozen), 0), tuned.loss(batch_of(tuned), 0))


def test_a_run_stores_the_language_model_only_if_it_trains_it(trained, scenes, tmp_path):
    frozen, pretrained = trained(RECIPE), load_file(f"{of_bytes()}/model.safetensors")
    parts = {name.partition(".")[0] for name in load_file(frozen / "model.safetensors")}
    assert parts == {"projection", "embedding", "concept_embedding", "refiner", "prefix"}
    mia.train(RECIPE, scenes, tmp_path / "run", **tiny(RECIPE, init=frozen, epochs=1, language_model_lr_factor=0.01))
    name = "transformer.h.0.mlp.c_fc.weight"
    moved = load_file(tmp_path / "run/model.safetensors")[f"tuned_language_model.{name}"] - pretrained[name]
    assert 0 < moved.abs().max() < 1e-4  # two steps of Adam, each of at most about 0.01 x 1.5e-3
    assert len(mia.load(tmp_path / "run").predict_all()) == 6


def test_it_is_compared_prompted_explained_and_rewarded(trained, captioner, photo, cli):
    run = trained(RECIPE)
    assert json.loads(cli("compare", run, captioner, "--json"))["signatures"]["CIDEr"].count("tokenizer=ptb") == 1
    model = mia.load(run)
    assert model.caption(photo, prompt="Voilà: a")[0].startswith("Voilà: a")
    assert explain(model, photo).text == model.caption(photo)[0]
    assert len(model.caption(photo, consensus=4)) == 1
    assert mia.load(trained(RECIPE, objective="scst", init=run, samples=2, max_length=4)).run.finished


def test_a_run_finds_its_model_from_anywhere_and_refuses_another(scenes, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(of_bytes(), "mine")
    mia.train(RECIPE, scenes, "run", **tiny(RECIPE, language_model="mine", epochs=1))
    monkeypatch.chdir("run")
    expected = mia.load(".").predict_all()
    cli("export", ".", "--out", tmp_path / "shared", "--offline")
    write_language_model(tmp_path / "mine", initializer_range=0.1)
    assert mia.load(tmp_path / "shared").predict_all(scenes) == expected
    with pytest.raises(mia.InputError, match="not the weights and tokens of the language model"):
        mia.load(".")


def test_what_cannot_be_a_decoder_is_refused_before_any_work(scenes, tmp_path, cli):
    def refusal(**keys):
        return cli("train", RECIPE, "--data", scenes.folder, "--out", tmp_path / "run", *as_words(keys), fails=True)

    assert "reads the words ahead" in refusal(language_model=write_language_model(tmp_path / "bert", "bert"))
    assert "has no config.json" in refusal(language_model=tmp_path)
    assert "cannot be downloaded" in refusal(language_model="nobody/nothing")
    assert "has its own" in refusal(language_model=of_bytes(), tokenizer="words")
    assert "1,024 positions at most" in refusal(language_model=of_bytes(), prefix_length=1000)
    assert not (tmp_path / "run").exists()


def test_distilgpt2_continues_a_prefix_of_words_as_it_would_the_text(downloads):
    task = task_on("distilbert/distilgpt2")
    ids = [task.tokenizer.special.bos, *task.tokenizer.encode("one, two, three, four,")]
    found = greedy(task.network, task.network.pretrained.vectors(ids)[None], task.tokenizer.special, 3)
    assert task.tokenizer.decode(found[0].tolist()) == "five, six"
