import torch

from mia.models.vqa.layers import QuestionEncoder


def test_the_gru_runs_in_float32_outside_the_autocast_of_cuda():
    encoder, seen = QuestionEncoder(9, 4, 6), []
    encoder.gru.register_forward_pre_hook(
        lambda _, given: seen.append((torch.is_autocast_enabled("cuda"), given[0].dtype))
    )
    torch.set_autocast_enabled("cuda", True)  # `torch.autocast` would not, with no GPU
    try:
        encoder(torch.tensor([[4, 5]]), torch.ones(1, 2, 4, dtype=torch.bfloat16))
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [(False, torch.float32)]
