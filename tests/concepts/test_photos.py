import numpy as np
import pytest

from mia.concepts import photos
from mia.data.dataset import PreparedData


@pytest.mark.parametrize(("seconds", "read_again"), [(0, 44), (1000, 60)])
def test_features_for_concepts_go_on_from_their_last_save(scenes, monkeypatch, seconds, read_again):
    opened, open_photo, name = [], PreparedData.open_photo, f"saved-every-{seconds}"

    def fails_once(data, row):
        opened.append(row)
        if opened.count(20) == 1 and row == 20:
            raise KeyboardInterrupt
        return open_photo(data, row)

    monkeypatch.setattr(PreparedData, "open_photo", fails_once)
    monkeypatch.setattr(photos, "SECONDS_BETWEEN_SAVES", seconds)
    with pytest.raises(KeyboardInterrupt):
        photos._extracted(scenes, scenes.extractor, "cpu", name)
    before = len(opened) + 1  # each attempt first tries one photo
    store = photos._extracted(scenes, scenes.extractor, "cpu", name)
    assert opened[before:] == [*range(60 - read_again, 60)]
    for row in range(60):
        np.testing.assert_array_equal(store[row].values, scenes.features[row].values)
