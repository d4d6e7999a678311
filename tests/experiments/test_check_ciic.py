import runpy
from types import SimpleNamespace

from tests.fixtures.runs import ROOT

SCRIPT = runpy.run_path(str(ROOT / "experiments/check_ciic.py"))


def test_a_trained_ciic_computes_its_equations_term_by_term(trained, scenes):
    figures, entries = SCRIPT["check"](scenes, trained("ciic", visual_dictionary="class-means", dictionaries="frozen"))
    assert [figure < 1e-5 for name, figure in figures.items() if name.startswith("Error")] == [True] * 3
    assert entries


def test_invented_shapes_are_counted_by_whether_their_partner_is_there():
    data = SimpleNamespace(true_labels=lambda: {1: {"circle"}, 2: {"star"}, 3: {"square"}, 4: {"circle", "star"}})
    captions = {1: "a circle and a star", 2: "a star", 3: "a square", 4: "a circle and a star"}
    assert SCRIPT["invented"](captions, data) == "1 of 2 times beside its partner, 0 of 2 without it"
