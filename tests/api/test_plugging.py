"""`mia.plug` in tiny random hosts. What a batch should give comes from each photo alone, or from the bare host."""

import copy
import json
import textwrap
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import mia
from mia.models.hosts.families import FAMILIES as PLACES
from tests.fixtures.hosts import FAMILIES, tiny_host
from tests.fixtures.runs import python

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

BEAMS = {"num_beams": 3, "max_new_tokens": 4, "output_scores": True, "return_dict_in_generate": True}


@pytest.fixture(scope="module")
def encoder(scenes):
    return mia.PhotoEncoder.load(scenes.folder)


@pytest.fixture(scope="module")
def photos(scene_files):
    return sorted((scene_files / "images").iterdir())[-2:]


def as_trained(model):
    torch.manual_seed(1)
    for weight in filter(lambda weight: weight.requires_grad, model.parameters()):
        weight.data.add_(0.2 * torch.randn_like(weight))
    return model.eval()


@pytest.fixture
def plugged(encoder, photos):
    """`plugged(family)` gives the model, and a function from the photos' numbers to its batch."""

    def build(family="smolvlm", change=lambda host: host):
        host, inputs = tiny_host(family)
        model = mia.plug(change(host), encoder)
        return model, lambda *rows: inputs([*rows]) | model.concepts_of([photos[row] for row in rows])

    return build


def labelled(batch):
    return batch | {"labels": batch["input_ids"].masked_fill(~torch.isin(batch["input_ids"], torch.tensor([3])), -100)}


def lora():
    return peft.LoraConfig(r=2, target_modules=["o_proj"])


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_starts_as_it_was_and_trains_only_the_adapter(plugged, family):
    (model, batch), (bare, inputs) = plugged(family), tiny_host(family)
    out = model(**labelled(batch(0, 1)))
    assert torch.equal(out.logits, bare(**labelled(inputs([0, 1]))).logits)
    out.loss.backward()
    assert model.adapter.up["visual"].weight.grad.any()
    assert {*(weight for weight in model.parameters() if weight.requires_grad)} == {*model.adapter.parameters()}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_photo_reads_its_own_concepts_and_maps_also_under_beams(plugged, family):
    model, batch = plugged(family)
    together = as_trained(model).generate(**batch(0, 1), **BEAMS).sequences_scores
    alone = [model.generate(**batch(row), **BEAMS).sequences_scores for row in (0, 1)]
    assert_close(together, torch.cat(alone), atol=1e-4, rtol=1e-4)
    with model.disabled():
        assert (model.generate(**batch(0, 1), **BEAMS).sequences_scores != together).all()
    unplaced = {name: part for name, part in batch(0, 1).items() if name != "concept_maps"}
    assert torch.equal(model(**unplaced).logits, model(**batch(0, 1)).logits) == (family == "blip-2")


def test_the_places_of_tokens():
    def places(family, aspect, photo=0, **more):
        host, inputs = tiny_host(family)
        return PLACES[family].places(host.config, inputs([0, 1]) | more, photo, aspect).tolist()

    # CLIP sees the middle half of a photo that is twice as wide as high.
    assert places("llava", 2.0)[0] == [0.25, 0, 0.375, 0.25]
    assert places("llava", 0.5)[-1] == [0.75, 0.625, 1, 0.75]
    assert places("qwen2_vl", 2.0) == [[0, 0, 0.5, 1], [0.5, 0, 1, 1]]
    assert places("blip", 1.0)[:3] == [[0, 0, 1, 1], [0, 0, 0.25, 0.25], [0.25, 0, 0.5, 0.25]]
    # Two tiles side by side or one above the other, and then the whole photo, each of 2 x 2 tokens.
    assert places("smolvlm", 1.9, tiles=[3])[::4] == [[0, 0, 0.25, 0.5], [0.5, 0, 0.75, 0.5], [0, 0, 0.5, 0.5]]
    assert places("smolvlm", 0.6, tiles=[3])[::4] == [[0, 0, 0.5, 0.25], [0, 0.5, 0.5, 0.75], [0, 0, 0.5, 0.5]]


def test_threads_each_read_their_own_concepts(plugged):
    model, batch = plugged("llava")
    batches, meeting = [batch(0), batch(0) | {"concepts": -batch(0)["concepts"]}], Barrier(2)
    expected = [as_trained(model)(**batches[0]).logits, model(**batches[1]).logits]
    model.host.model.vision_tower.register_forward_hook(lambda *_: [meeting.wait(10), None][1])
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(lambda own: model(**own).logits, batches)), expected)


def test_it_is_copied_and_moved_with_its_host(plugged):
    model, batch = plugged()
    expected, twin = as_trained(model)(**batch(0)).logits, copy.deepcopy(model)
    nn.init.zeros_(model.adapter.up["visual"].weight)
    assert_close(twin(**batch(0)).logits, expected)
    assert_close(twin.double()(**batch(0)).logits.float(), expected, atol=1e-4, rtol=1e-4)


def train(model, batch, folder, steps=2, resume=None, **arguments):
    rows = [{name: part[0] for name, part in labelled(batch(0)).items()}] * 2
    arguments |= {"max_steps": steps, "save_steps": 2, "learning_rate": 0.05, "lr_scheduler_type": "constant"}
    arguments = transformers.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **arguments)
    transformers.Trainer(model, arguments, train_dataset=rows).train(resume)
    return model.eval()(**batch(0, 1)).logits


@pytest.mark.parametrize("order", ["no LoRA", "LoRA before", "LoRA after"])
def test_a_trainer_saves_what_was_trained_and_plug_reads_it(plugged, tmp_path, order):
    model, batch = plugged(change=lambda host: peft.get_peft_model(host, lora()) if order == "LoRA before" else host)
    if order == "LoRA after":
        peft.get_peft_model(model.host, lora())
    before = model(**batch(0, 1)).logits
    after = train(model, batch, tmp_path, gradient_checkpointing=True)
    assert not torch.allclose(after, before, atol=1e-3)
    assert model.adapter.up["visual"].weight.any()
    saved = load_file(tmp_path / "checkpoint-2/model.safetensors")
    of_host = {name: part for name, part in saved.items() if name.startswith("host.")}
    assert all("lora_" in name and part.any() for name, part in of_host.items())
    assert len(of_host) == (0 if order == "no LoRA" else 4)
    for _ in range(2):
        model.save_pretrained(tmp_path / "saved")
    for folder in ("checkpoint-2", "saved"):
        again = mia.plug(tiny_host("smolvlm")[0], tmp_path / folder).eval()
        assert_close(again(**batch(0, 1)).logits, after)
        assert again.encoder.source.words == model.encoder.source.words
    assert json.loads((tmp_path / "saved/plug.json").read_text())["after"] == "model.connector"


def test_a_trainer_resumes(plugged, tmp_path):
    (first, batch), (second, _) = plugged(), plugged()
    whole = train(first, batch, tmp_path, steps=4)
    assert_close(train(second, batch, tmp_path, steps=4, resume=str(tmp_path / "checkpoint-2")), whole)
    assert second.load_state_dict(first.state_dict()).missing_keys == []


def test_peft_may_wrap_the_whole_module(plugged, tmp_path):
    model, batch = plugged()
    after = train(peft.get_peft_model(model, lora()), batch, tmp_path)
    assert model.adapter.up["visual"].weight.any()
    assert_close(peft.PeftModel.from_pretrained(plugged()[0], tmp_path / "checkpoint-2")(**batch(0, 1)).logits, after)
    model.save_pretrained(tmp_path / "saved")
    assert_close(mia.plug(tiny_host("smolvlm")[0], tmp_path / "saved").eval()(**batch(0, 1)).logits, after)


def test_two_processes_learn_what_one_does(plugged, scenes, photos, tmp_path):
    script = f"""
        import accelerate, mia, torch
        from tests.fixtures.hosts import tiny_host
        accelerator, (host, inputs) = accelerate.Accelerator(cpu=True), tiny_host("llava")
        model, rank = mia.plug(host, {str(scenes.folder)!r}), accelerator.process_index
        batch = inputs([rank]) | model.concepts_of({list(map(str, photos))}[rank])
        shared = accelerator.prepare(model)
        accelerator.backward(shared(**batch).logits.square().mean())
        torch.save((model.state_dict(), model.adapter.up["visual"].weight.grad), f"{tmp_path}/{{rank}}.pt")
        accelerator.end_training()
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    python("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2, tmp_path / "script.py")
    (model, batch), (state, gradient) = plugged("llava"), torch.load(tmp_path / "1.pt")
    model.load_state_dict(state)
    model(**batch(0, 1)).logits.square().mean().backward()
    assert_close(gradient, model.adapter.up["visual"].weight.grad)


def test_an_unknown_host_gets_advice_that_works(encoder, photos):
    host = nn.Sequential()
    host.add_module("vision", nn.Linear(3, 6))
    host.add_module("head", nn.Linear(6, 2))
    with pytest.raises(mia.InputError, match=r"after=NAME\. It may be 'vision'"):
        mia.plug(host, encoder)
    model = mia.plug(host, encoder, after="vision", dim=8)
    assert model(torch.randn(2, 5, 3), **model.concepts_of(photos)).shape == (2, 5, 2)
    with pytest.raises(mia.InputError, match=r"no concepts: .*model\.concepts_of\(photos\)"):
        model(torch.randn(2, 5, 3))


def test_what_cannot_work_is_refused(plugged, encoder, tmp_path):
    model, _ = plugged()
    model.save_pretrained(tmp_path / "saved")
    with pytest.raises(mia.InputError, match="trained in a smolvlm, not in a llava"):
        mia.plug(tiny_host("llava")[0], tmp_path / "saved")
    model.adapter.save_pretrained(tmp_path / "other")
    with pytest.raises(mia.InputError, match="of something else; name a new folder"):
        model.save_pretrained(tmp_path / "other")
    with pytest.raises(mia.InputError, match="finds no concepts"):
        mia.plug(tiny_host("llava")[0], mia.PhotoEncoder("pixels"))


def test_a_saved_lora_names_no_code_to_import(plugged, tmp_path):
    plugged(change=lambda host: peft.get_peft_model(host, lora()))[0].save_pretrained(tmp_path)
    record = json.loads((tmp_path / "plug.json").read_text())
    record["loras"]["default"] |= {"megatron_core": "no_such_module", "megatron_config": {"any": 1}}
    (tmp_path / "plug.json").write_text(json.dumps(record))
    assert mia.plug(tiny_host("smolvlm")[0], tmp_path).host.peft_config["default"].megatron_config is None
