import pytest

from mia.text.naming import names_twice


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("a television with a tv on top of it", True),
        ("a group of motorcycles parked on a motorcycle", True),
        ("a bathroom with a sink toilet and sink", True),
        ("a street sign with a green street sign on it", True),
        ("a bus parked next to buses", True),
        ("a dog sitting by a dog lying down", True),
        ("a tennis player on a tennis court", False),
        ("a laptop computer on a desk", False),
        ("a man and a woman on a bench with a dog", False),
        ("der hund und der ball", False),
        ("", False),
    ],
)
def test_naming_one_thing_twice(caption, expected):
    assert names_twice(caption.split()) == expected
