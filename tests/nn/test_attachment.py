"""The adapter inside tiny random models. The expected values come from calling it by hand, with no hook."""

import copy
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mia import Adapter, InputError
from tests.fixtures.adapters import trained_adapter
from tests.fixtures.hosts import tiny_host

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION, TEXT = SIZES | {"image_size": 8, "patch_size": 2}, SIZES | {"vocab_size": 30, "initializer_range": 0.5}
IMAGE = 29
BEAMS = {"num_beams": 3, "max_new_tokens": 4, "output_scores": True, "return_dict_in_generate": True}


def smolvlm():
    text = TEXT | {"model_type": "llama", "num_key_value_heads": 2, "pad_token_id": 0}
    config = transformers.Idefics3Config(vision_config=VISION, text_config=text, image_token_id=IMAGE, pad_token_id=0)
    inputs = {"input_ids": torch.tensor([[1, *[IMAGE] * 4, 3]] * 2), "pixel_values": torch.randn(2, 1, 3, 8, 8)}
    return transformers.Idefics3ForConditionalGeneration(config).eval(), inputs


def vit_to_text():
    decoder = transformers.BertConfig(**TEXT, is_decoder=True, add_cross_attention=True)
    model = transformers.VisionEncoderDecoderModel(
        encoder=transformers.ViTModel(transformers.ViTConfig(**VISION)), decoder=transformers.BertLMHeadModel(decoder)
    )
    model.generation_config.decoder_start_token_id = 1
    return model.eval(), {"pixel_values": torch.randn(2, 3, 8, 8)}


@pytest.fixture
def adapter():
    return trained_adapter(16)


@pytest.fixture
def given(adapter):
    return torch.randn(2, 3, 5), torch.tensor([[True, True, True], [True, False, False]]), torch.rand(2, 3)


def by_hand(adapter, tokens, given):
    return adapter(tokens, given[0], None, *given[1:])


class Pair(NamedTuple):
    tokens: torch.Tensor
    other: str


def test_the_host_is_changed_only_while_concepts_are_given(adapter, given):
    host, inputs = smolvlm()
    before, names, embed = host(**inputs).logits, list(host.state_dict()), host.get_input_embeddings()
    tokens = host.model.connector(host.model.vision_model(inputs["pixel_values"][:, 0]).last_hidden_state)
    rows = embed(inputs["input_ids"])
    expected = host(inputs_embeds=torch.cat([rows[:, :1], by_hand(adapter, tokens, given), rows[:, 5:]], 1)).logits
    assert not torch.allclose(expected, before, atol=1e-3)

    attached = adapter.attach(host, "model.connector")
    with attached.given(*given):
        with attached.disabled():
            assert torch.equal(host(**inputs).logits, before)
        assert_close(host(**inputs).logits, expected)
    with pytest.raises(InputError, match=r"no concepts: call the host inside `with attached\.given"):
        host(**inputs)
    attached.remove()
    assert torch.equal(host(**inputs).logits, before)
    assert list(host.state_dict()) == names
    with pytest.raises(InputError, match="attach it again"), attached.given(*given):
        pass


def test_a_new_float32_adapter_leaves_a_bfloat16_host_as_it_is_and_learns(given):
    (host, inputs), adapter = smolvlm(), Adapter(16, 5)
    before = host.bfloat16().requires_grad_(False)(**inputs).logits
    with adapter.attach(host, "model.connector").given(*given):
        out = host(**inputs, labels=inputs["input_ids"])
    out.loss.backward()
    assert torch.equal(out.logits, before)
    assert adapter.up["visual"].weight.grad.any()


@pytest.mark.parametrize(("build", "after"), [(smolvlm, "model.connector"), (vit_to_text, "encoder")])
def test_beam_search_over_a_batch_equals_that_of_each_photo(adapter, given, build, after):
    host, inputs = build()
    untouched = host.generate(**inputs, **BEAMS)
    attached = adapter.attach(host, after)
    with attached.given(*given):
        together = host.generate(**inputs, **BEAMS)
    assert not torch.allclose(together.sequences_scores, untouched.sequences_scores, atol=1e-4)
    for photo in (slice(0, 1), slice(1, 2)):
        with attached.given(*(part[photo] for part in given)):
            alone = host.generate(**{name: value[photo] for name, value in inputs.items()}, **BEAMS)
        assert_close(alone.sequences_scores, together.sequences_scores[photo])


def test_rows_repeated_for_beams_share_their_photos_concepts(adapter, given):
    host, tokens, mask = nn.Sequential(nn.Identity()), torch.randn(2, 4, 16), torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1]])
    with adapter.attach(host, "0").given(*given, visual_mask=mask):
        found = host(tokens[[0, 0, 0, 1, 1, 1]])
    assert_close(found, adapter(tokens, given[0], mask, *given[1:])[[0, 0, 0, 1, 1, 1]])


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], [0, 1, 2, 3], [0, 1, 0, 1]])
def test_a_batch_that_is_not_the_concepts_is_refused(adapter, given, rows):
    host = nn.Sequential(nn.Identity())
    message = f"'0' gives a batch of {len(rows)}, and the concepts are for 2"
    with pytest.raises(InputError, match=message), adapter.attach(host, "0").given(*given):
        host(torch.randn(4, 4, 16)[rows])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda tokens: (tokens, "kept"),
        lambda tokens: [tokens, "kept"],
        lambda tokens: Pair(tokens, "kept"),
        lambda tokens: transformers.modeling_outputs.BaseModelOutput(tokens, attentions="kept"),
    ],
)
def test_the_first_item_of_an_output_is_the_tokens(adapter, given, wrap):
    host, tokens = nn.Sequential(nn.Identity()), torch.randn(2, 4, 16)
    with adapter.attach(host, "0").given(*given):
        found = host(wrap(tokens))
    assert type(found) is type(wrap(tokens))
    assert_close(found[0], by_hand(adapter, tokens, given))
    assert getattr(found, "last_hidden_state", found[0]) is found[0]
    assert found[1] == "kept"


def checkpointed(host, reentrant):
    host = copy.deepcopy(host).train()
    host.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return host


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("after", ["model.connector", "model.text_model.layers.0", "model.text_model.layers.0.mlp"])
def test_gradient_checkpointing_changes_no_gradient(adapter, given, after, reentrant):
    host, inputs = smolvlm()
    gradients = []
    for model in (checkpointed(host.requires_grad_(False), reentrant), host):
        adapter.zero_grad()
        with adapter.attach(model, after).given(*given):
            model(**inputs, labels=inputs["input_ids"], use_cache=False).loss.backward()
        gradients.append([weight.grad for weight in adapter.parameters()])
    assert all(gradient.any() for gradient in gradients[0])
    assert_close(*gradients)


def test_a_checkpoint_is_never_recomputed_without_its_own_concepts(adapter, given):
    host, inputs = smolvlm()
    host, inputs = checkpointed(host, False), inputs | {"labels": inputs["input_ids"], "use_cache": False}
    attached = adapter.attach(host, "model.text_model.layers.0.mlp")
    with attached.given(*given):
        first, second = host(**inputs).loss, host(**inputs).loss
    with pytest.raises(InputError, match=r"no concepts: .* backward\(\) inside the same"):
        first.backward()
    with pytest.raises(InputError, match="another batch's concepts"), attached.given(-given[0], *given[1:]):
        (second + host(**inputs).loss).backward()


@pytest.mark.parametrize("name", ["connector", "model.conector"])
def test_a_wrong_name_points_to_the_right_one(adapter, name):
    with pytest.raises(InputError, match=rf"no sub-module '{name}'\. Did you mean 'model\.connector'"):
        adapter.attach(smolvlm()[0], name)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("model.vision_model.embeddings.patch_embedding", r"gives \[2, 16, 4, 4\]"),
        ("lm_head", "visual_dim=30"),
        ("model.text_model.layers", "never called"),
    ],
)
def test_a_wrong_place(adapter, given, after, message):
    host, inputs = smolvlm()
    with pytest.raises(InputError, match=message), adapter.attach(host, after).given(*given):
        host(**inputs)


def test_words_are_not_concepts(adapter):
    with pytest.raises(InputError, match="must be a tensor"), adapter.attach(nn.Identity(), "").given([["dog"]]):
        pass


def test_a_compiled_host_stays_one_graph_and_reads_each_batchs_concepts(adapter, given):
    host, tokens = nn.Sequential(nn.Identity()), torch.randn(2, 4, 16)
    attached, compiled = adapter.attach(host, "0"), torch.compile(host, backend="eager", fullgraph=True)
    for batch, stance in ((given, "default"), ((-given[0], *given[1:]), "fail_on_recompile")):
        with attached.given(*batch), torch.compiler.set_stance(stance):
            assert_close(compiled(tokens), by_hand(adapter, tokens, batch))


def test_it_trains_moves_and_is_copied_with_its_host(adapter, given):
    host, tokens = nn.Sequential(nn.Sequential(nn.Identity())).requires_grad_(False), torch.randn(2, 4, 16)
    attached, expected = adapter.attach(host, "0"), by_hand(adapter, tokens, given)
    assert list(host.parameters()) == list(adapter.parameters())
    twin = copy.deepcopy(host).double()
    nn.init.zeros_(adapter.up["visual"].weight)
    with attached.given(*given):
        assert_close(twin(tokens.double()).float(), expected)


@pytest.mark.parametrize("after", ["model.visual", "model.visual.merger"])
def test_flat_tokens_read_their_own_photos_concepts(adapter, given, after):
    host, inputs = tiny_host("qwen2_vl")
    pixels = inputs([0, 1])["pixel_values"], inputs([0, 1])["image_grid_thw"]
    before = host.model.get_image_features(*pixels).pooler_output
    with adapter.attach(host, after).given(*given):
        found = host.model.get_image_features(*pixels).pooler_output
    for photo in (0, 1):
        assert_close(found[photo], by_hand(adapter, before[photo][None], [part[[photo]] for part in given])[0])


def test_a_photos_tiles_are_read_together(adapter, given):
    host, tokens = nn.Sequential(nn.Identity()), torch.randn(3, 4, 16)
    with adapter.attach(host, "0").given(*given, tiles=[1, 2]):
        found = host(tokens)
    assert_close(found[1:].view(1, 8, 16), by_hand(adapter, tokens[1:].view(1, 8, 16), [part[1:] for part in given]))


@pytest.mark.parametrize("inner", ["", ".encoder", ".encoder.layers.1", ".post_layernorm"])
def test_a_place_that_llava_never_reads_is_refused(adapter, given, inner):
    host, inputs = tiny_host("llava")
    with pytest.raises(InputError, match=r"no effect; attach it after 'model\.multi_modal_projector'"):
        adapter.attach(host, f"model.vision_tower{inner}")
    before = host(**inputs([0, 1])).logits
    with adapter.attach(host, "model.vision_tower.encoder.layers.0").given(*given):
        assert not torch.allclose(host(**inputs([0, 1])).logits, before, atol=1e-3)
