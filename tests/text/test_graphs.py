"""The expected graphs are what each sentence says, written out from its grammar."""

import random
import subprocess
import sys

import pytest

from mia.errors import InputError
from mia.text import grammar
from mia.text.graphs import SceneGraph, link_phrases, merge, parse_captions, require_parser
from mia.text.phrases import group_phrases
from mia.text.ptb import tokenize

# A caption, and all its attributes (two fields) and relations (three).
SENTENCES = {
    # The example of Anderson et al. 2016.
    "A young girl standing on top of a tennis court": "girl,young; court,tennis; girl,stand on top of,court",
    "two red and white buses are parked next to a wall": "bus,two; bus,red; bus,white; bus,park next to,wall",
    "3 knives on a shelf": "knife,three; knife,on,shelf",
    "a dark blue car": "car,blue",
    "the sky is blue and cloudy": "sky,blue; sky,cloudy",
    "a dog is sleeping": "dog,sleep",
    "a man and a woman eat pizza and salad": "man,eat,pizza; woman,eat,pizza; man,eat,salad; woman,eat,salad",
    "a man in a hat and a woman in a coat": "man,in,hat; woman,in,coat",
    "a boy holds a bat and a girl throws a ball": "boy,hold,bat; girl,throw,ball",
    "a girl smiles while a boy holds a kite": "girl,smile; boy,hold,kite",
    "a boy kicks a ball as a dog watches": "boy,kick,ball; dog,watch",
    "a man in a red shirt holding a cup": "shirt,red; man,in,shirt; man,hold,cup",
    "a man in red holding flowers": "man,in,red; man,hold,flower",
    "a man in a hat on a bench": "man,in,hat; man,on,bench",
    "a dog carries a toy through the grass": "dog,carry,toy; dog,through,grass",
    "a cat on a table covered with paper": "cat,on,table; table,cover with,paper",
    "a cat near a vase that holds flowers": "cat,near,vase; vase,hold,flower",
    "a plate with food on it": "plate,with,food; food,on,plate",
    "a woman brushing her teeth": "woman,brush,tooth; woman,have,tooth",
    "the man's dog is brown": "man,have,dog; dog,brown",
    "a cart is being pulled by a horse": "horse,pull,cart",
    "a car parked by a tree": "car,park by,tree",
    "a snow covered hill": "snow,cover,hill",
    "a herd of sheep crossing a road": "herd,of,sheep; sheep,cross,road",
    "a lot of birds in the sky": "bird,in,sky",
    "a close up of a cat on a bed": "closeup,of,cat; cat,on,bed",
    "a slice of pizza on a plate": "slice,of,pizza; slice,on,plate",
    "a plate with a slice of cake and a fork": "plate,with,slice; slice,of,cake; plate,with,fork",
    "a bowl with carrots bananas and rice": "bowl,with,carrot; bowl,with,banana; bowl,with,rice",
    "a man sits on a beach next to his board": "man,sit on,beach; man,next to,board; man,have,board",
    "there is a lamp on the desk": "lamp,on,desk",
    "a boy is trying to catch a ball": "boy,catch,ball",
    "the man isn't wearing a hat": "",
    # Words that the tagger alone puts in the wrong class.
    "a boy with a helmet skateboards across the street": "boy,with,helmet; boy,skateboard across,street",
    "two girls wrestle in the sand": "girl,two; girl,wrestle in,sand",
    "window resting against the house": "window,rest against,house",
    "a brick building on a corner": "building,brick; building,on,corner",
    "sink in a bathroom": "sink,in,bathroom",
    "a rabbit inside of a microwave oven": "oven,microwave; rabbit,inside,oven",
    "an orange on a plate": "orange,on,plate",
    "a man in a vest standing in a bathroom": "man,in,vest; man,stand in,bathroom",
}


@pytest.mark.parametrize(("caption", "facts"), SENTENCES.items())
def test_attributes_and_relations(spacy_model, caption, facts):
    (graph,) = parse_captions([caption])
    assert {*graph.attributes, *graph.relations} == {tuple(fact.split(",")) for fact in facts.split("; ") if fact}


def test_objects_are_lemmas_in_order_of_mention(spacy_model):
    (graph,) = parse_captions(["Children, geese and two women near the benches and more geese"])
    assert graph.objects == ("child", "goose", "woman", "bench")


@pytest.mark.parametrize("form", [str.upper, "  {}!\r\n".format, lambda text: " ".join(tokenize(text))])
def test_case_blanks_and_tokenising_change_nothing(spacy_model, form):
    caption = "A man’s T-shirt is on a chair (near a bed)"
    plain, changed = parse_captions([caption, form(caption)])
    assert changed == plain
    assert ("t-shirt", "on", "chair") in plain.relations


def test_a_caption_that_names_nothing_keeps_its_place(spacy_model):
    graphs = parse_captions(["", "a cat", "...", "\0\n", "a dog", "a cat"])
    assert [graph.objects for graph in graphs] == [(), ("cat",), (), (), ("dog",), ("cat",)]
    assert parse_captions([]) == []


def test_a_graph_does_not_depend_on_its_batch(spacy_model, monkeypatch):
    together = parse_captions(SENTENCES)
    monkeypatch.setattr("mia.text.graphs._BATCH", 1)
    assert parse_captions(SENTENCES) == together


def assert_well_formed(graph):
    nouns = {noun for noun, _ in graph.attributes} | {
        noun for one, _, other in graph.relations for noun in (one, other)
    }
    assert nouns <= set(graph.objects)
    assert all(word and word == word.strip() for fact in graph.tuples() for word in fact)


def test_any_run_of_words_gives_a_well_formed_graph(spacy_model):
    rng = random.Random(0)
    words = [*" ".join(SENTENCES).split(), *"猫 café 🐈 \ud800 , . 's n't 1/2 - themselves who".split()]  # noqa: SIM905
    for graph in parse_captions(" ".join(rng.choices(words, k=rng.randrange(14))) for _ in range(400)):
        assert_well_formed(graph)


def test_the_rules_survive_any_tags():
    rng = random.Random(0)
    texts = [*" ".join(SENTENCES).lower().split(), *sorted(grammar.REFLEXIVES | grammar.RELATIVES | grammar.SHADES)]
    tags = "NN NN NNS JJ DT CD VB VBZ VBG VBN MD IN TO RP RB CC , . POS PRP PRP$ EX WDT".split()  # noqa: SIM905
    for _ in range(3000):
        words = [grammar.Word(text, rng.choice(tags), lemma=text) for text in rng.choices(texts, k=rng.randrange(12))]
        assert_well_formed(link_phrases(group_phrases(words)))


def test_merge_is_a_union_in_order():
    first = SceneGraph(("dog", "ball"), (("dog", "brown"),), (("dog", "chase", "ball"),))
    second = SceneGraph(("grass", "dog"), (("dog", "brown"), ("dog", "small")), (("dog", "on", "grass"),))
    assert merge(iter([first, second])) == SceneGraph(
        ("dog", "ball", "grass"),
        (("dog", "brown"), ("dog", "small")),
        (("dog", "chase", "ball"), ("dog", "on", "grass")),
    )
    assert merge([]) == SceneGraph()


@pytest.mark.parametrize(
    ("texts", "message"), [("a dog", "not one string"), (["a dog " * 501], "over 1000 words"), ([None], "None")]
)
def test_bad_captions_are_refused(texts, message):
    with pytest.raises(InputError, match=message):
        parse_captions(texts)


def test_a_folder_that_is_no_model_is_named(spacy_model, tmp_path, monkeypatch):
    monkeypatch.setenv("MIA_SPACY_MODEL", str(tmp_path))
    with pytest.raises(InputError, match=r"MIA_SPACY_MODEL=.*config\.cfg"):
        require_parser()
    (tmp_path / "config.cfg").write_text("[nlp")
    with pytest.raises(InputError, match=r"cannot be loaded from .*spacy download en_core_web_sm"):
        require_parser()


def test_without_spacy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setenv("MIA_SPACY_MODEL", "not-loaded-before")
    with pytest.raises(InputError, match=r"\[graphs\]"):
        require_parser()


def test_commands_parse_without_importing_torch(spacy_model):
    program = """
import importlib.util, sys
from mia.text.graphs import parse_captions
from mia.text.grammar import import_spacy_without_torch
import_spacy_without_torch()
print(parse_captions(["a dog"])[0].objects, "torch" in sys.modules, bool(importlib.util.find_spec("torch")))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout == "('dog',) False True\n"
