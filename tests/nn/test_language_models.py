"""Tiny random language models of many families. Each one's own reading of the same ids is the reference."""

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from benchmarks.tiny_models import write_language_model
from mia.decoding import beam_search, step_through
from mia.errors import InputError
from mia.models.captioning.language_model.model import LanguageModel, pinned
from mia.nn.packing import Captions
from mia.registry import refiners

GROUPED = {"intermediate_size": 32, "num_key_value_heads": 1, "head_dim": 16}
GEMMA = GROUPED | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 512, "sliding_window": 4}
GEMMA |= {"layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0}
FAMILIES = {
    "gemma4_text": GEMMA | {"global_head_dim": 16},
    "gemma3n_text": GEMMA | {"activation_sparsity_pattern": [0.0, 0.0], "laurel_rank": 4},
    "rwkv": {"rescale_every": 1},
    "mamba": {"state_size": 4},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
    "qwen3": GROUPED,
}


def captioner_on(folder, **keys):
    sizes = {"feature_dim": 4, "vocab_size": 256, "width": 8, "heads": 2, "vocabularies": {"words": ["a"]}}
    return LanguageModel(language_model=str(folder), refiner=refiners["none"](), **sizes, **keys)


@pytest.mark.parametrize("lr_factor", [0, 1])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_is_taught_stepped_and_searched_as_it_reads_ids(family, lr_factor, tmp_path):
    pinned(str(write_language_model(tmp_path, family, **FAMILIES[family])), {}).check_causal()
    model = captioner_on(tmp_path, language_model_lr_factor=lr_factor)
    theirs, special = AutoModelForCausalLM.from_pretrained(tmp_path), model.pretrained.special
    prefix, words = [special.bos, special.pad, special.pad], [[70, 71, 72, special.eos], [80, 81, 82, special.eos]]
    context = model.pretrained.vectors(prefix).repeat(2, 1, 1).requires_grad_()
    captions = Captions.from_tokens(torch.tensor(words)[:, None], special)

    @torch.no_grad()
    def chances_along(ids):
        return theirs(input_ids=torch.tensor([prefix + ids[:-1]])).logits[0, 2:, :256].log_softmax(1)

    model.train()(context, captions).square().mean().backward()
    assert context.grad.isfinite().all()
    assert context.grad[:, 1].any()

    model.eval()
    with torch.no_grad():
        for logits in (model(context, captions), step_through(model, context, captions)):
            found = captions.by_caption.pad(logits).log_softmax(2)
            assert_close(found, torch.stack([chances_along(ids) for ids in words]), atol=1e-3, rtol=1e-3)
    best = beam_search(model, context, special, 3, 4)
    ids = [id_ for id_ in best.tokens[0].tolist() if id_ != special.pad]
    assert_close(best.scores[0], chances_along(ids)[range(len(ids)), ids].sum(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("changed", "cause"), [(lambda rows: rows[0, 0], "cannot continue a prefix"), (torch.tanh, "otherwise than its")]
)
def test_a_model_that_fails_or_differs_on_vectors_is_refused(changed, cause, tmp_path):
    def change(_, __, given):
        return (), given | ({"inputs_embeds": changed(given["inputs_embeds"])} if "inputs_embeds" in given else {})

    pretrained = pinned(str(write_language_model(tmp_path)), {})
    pretrained.stored.register_forward_pre_hook(change, with_kwargs=True)
    with pytest.raises(InputError, match=cause):
        pretrained.check_causal()


def test_a_folder_is_read_anew_for_each_model_and_once_by_each(tmp_path):
    def table(model):
        return model.pretrained.placed(torch.device("cpu")).get_input_embeddings().weight

    first = captioner_on(write_language_model(tmp_path))
    second = captioner_on(write_language_model(tmp_path, initializer_range=0.1))
    assert_close(table(first), 2 * table(second))  # the same seed, at half the spread
