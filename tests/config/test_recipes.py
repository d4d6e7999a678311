import pytest

from mia import InputError
from mia.api.recipes import resolve_recipe
from mia.config import parse_overrides


def keys_of(name, *words):
    return resolve_recipe(str(name), parse_overrides(words))[1].keys()


def test_later_layers_win():
    assert [keys_of("up-down")[key] for key in ("width", "lr", "attention_width")] == [1000, 5e-4, 512]
    assert keys_of("up-down", "objective=scst")["lr"] == 5e-5
    assert keys_of("up-down", "objective=scst", "lr=1e-2")["lr"] == 0.01
    assert keys_of("vqa-ban", "lr-factors=1,.5", "project=Yes")["lr_factors"] == [1.0, 0.5]


def test_a_users_file_wins_over_the_size_of_the_recipe_it_extends(tmp_path):
    path = tmp_path / "mine.TOML"
    path.write_bytes(b'\xef\xbb\xbfextends = "transformer"\r\nsize = "small"\r\nlayers = 3\r\n')
    assert [keys_of(path)[key] for key in ("model", "layers", "optimizer")] == ["transformer", 3, "adamw"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["up-dwon"], "Did you mean 'up-down'"),
        (["up-down", "refinr=mia"], "unknown recipe key 'refinr'. Did you mean 'refiner'"),
        (["up-down", "learning_rate=1"], "Did you mean 'lr'"),
        (["up-down", "refiner=MIA"], "Did you mean 'mia'"),
        (["up-down", "size=smal"], "Did you mean 'small'"),
        (["up-down", "epochs=1.5"], "whole number"),
        (["up-down", "epochs=0"], "at least 1"),
        (["up-down", "attention_width=0"], "at least 1"),
        (["up-down", "lr=nan"], "must be a number"),
        (["up-down", "dropout=1"], "below 1"),
        (["up-down", "seed=1", "seed=2"], "given twice"),
        (["up-down", "small"], "key=value"),
        (["up-down", "objective=scst", "samples=1"], "samples=2"),
        (["vqa-ban", "beam=3"], "unknown recipe key"),
    ],
)
def test_bad_overrides(words, message):
    with pytest.raises(InputError, match=message):
        keys_of(*words)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layers = 3", "extends"),
        ('extends = "up-down"\nlayers = 3', "unknown recipe key 'layers'"),
        ('extends = "up-down"\n[small.adaptor]\nlr = 1', "Did you mean 'adapter'"),
        ("extends = ", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=["no base", "unknown key", "unknown case", "cut short", "nested"],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        keys_of(tmp_path / "mine.toml")
