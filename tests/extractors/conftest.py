import pytest


@pytest.fixture
def float32_on_cpu(monkeypatch):
    """Keeps comparisons equally tight on processors that have bfloat16."""
    monkeypatch.setattr("mia.extractors.network.has_bfloat16", lambda device: device.type == "cuda")
