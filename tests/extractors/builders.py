"""Small inputs that the extractors' tests share."""

import numpy as np
import torch
from PIL import Image
from torchvision.models.resnet import BasicBlock, ResNet
from torchvision.transforms.functional import normalize, to_tensor


def noise_photo(width, height, seed=0):
    """Blotches, so that one part of the photo differs from another at any scale."""
    blotches = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BILINEAR)


def normalised(photo, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return normalize(to_tensor(photo), mean, std)[None]


def with_trained_norms(network):
    """Fresh batch norms do nothing, and would hide a mistake in folding them."""
    for name, tensor in network.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.5, 1.5)
        elif name.endswith("running_mean"):
            tensor.normal_(0, 0.1)
    return network.eval()


def small_resnet(seed=0, block=BasicBlock, depths=(1, 1, 1, 1), **shape):
    torch.manual_seed(seed)
    return with_trained_norms(ResNet(block, depths, num_classes=3, **shape))


def small_siglip(folder, seed=0, image_size=32):
    """Saves a SigLIP with a tokenizer for a few words in `folder`, and gives both."""
    import transformers

    torch.manual_seed(seed)
    spellings = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "photo", "of", "dog", "tennis", "ball", "sofa"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(spellings)})
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(spellings), "bos_token_id": 2, "eos_token_id": 3, "max_position_embeddings": 12}
    vision = {"patch_size": 4, "image_size": image_size}
    model = transformers.SiglipModel(transformers.SiglipConfig(text_config=tower | text, vision_config=tower | vision))
    model.eval().requires_grad_(False)
    model.logit_scale.fill_(1.5), model.logit_bias.fill_(-1)
    model.save_pretrained(folder), tokenizer.save_pretrained(folder)
    return model, tokenizer


def assert_near(found, expected, within=0.001):
    """By default, as near as half precision allows."""
    found, expected = np.asarray(found, np.float32), np.asarray(expected, np.float32)
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) < within * np.linalg.norm(expected)
