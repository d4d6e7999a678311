import numpy as np
import pytest

from mia.concepts import photos
from mia.data import store
from mia.data.dataset import PreparedData


@pytest.mark.parametrize("seconds", [0, 1000])
def test_features_for_concepts_go_on_after_the_last_whole_batch(scenes, monkeypatch, seconds):
    opened, open_photo, name = [], PreparedData.open_photo, f"saved-every-{seconds}"

    def fails_once(data, row):
        opened.append(row)
        if opened.count(20) == 1 and row == 20:
            raise KeyboardInterrupt
        return open_photo(data, row)

    monkeypatch.setattr(PreparedData, "open_photo", fails_once)
    monkeypatch.setattr(store, "SECONDS_BETWEEN_SAVES", seconds)
    with pytest.raises(KeyboardInterrupt):
        photos._extracted(scenes, scenes.extractor, "cpu", name)
    before = len(opened) + 1  # each attempt first tries one photo
    features = photos._extracted(scenes, scenes.extractor, "cpu", name)
    assert opened[before:] == [*range(16, 60)]
    for row in range(60):
        np.testing.assert_array_equal(features[row].values, scenes.features[row].values)
