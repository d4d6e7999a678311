import gzip
import random
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from mia.errors import InputError
from mia.metrics import check_metrics, coco, meteor_words, score_captions
from mia.metrics.meteor import EXACT, PARAPHRASE, STEM, Match, align, meteor_statistics
from mia.metrics.meteor_words import JAR, load_tables, meteor_folder, normalise
from mia.text.ptb import tokenize
from tests.metrics.toolkit import PREDICTIONS, REFERENCES, published


@pytest.fixture
def made_up(tmp_path, monkeypatch):
    """A folder laid out as METEOR's, with tables of a few lines."""
    folder = tmp_path / "meteor"
    (folder / "data").mkdir(parents=True)
    with zipfile.ZipFile(folder / "meteor-1.5.jar", "w") as jar:
        jar.writestr("function/english.words", "a\nthe\non\nto\n")
        jar.writestr("nonbreaking/english.prefixes", "# a remark\n\nvs\npp #NUMERIC_ONLY#\n")
        jar.writestr("synonym/english.synsets", "couch\n1 2\nsofa\n1\nsit\n3\nperch\n3\n")
        jar.writestr("synonym/english.exceptions", "sit\nsat\n")
    (folder / "data/paraphrase-en.gz").write_bytes(
        gzip.compress(b"0.1\nright next to\nbeside\n0.2\nright next to\nby\n")
    )
    monkeypatch.setenv("MIA_METEOR", str(folder))
    monkeypatch.setenv("MIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")
    return folder


def meteor(candidate, *references):
    return score_captions({1: references}, {1: candidate}, ["meteor"]).values["METEOR"]


def by_hand(precision, recall, chunks, matches):
    return precision * recall / (0.85 * precision + 0.15 * recall) * (1 - 0.6 * (chunks / matches) ** 0.2)


def test_each_stage_by_hand(made_up):
    assert meteor("A red T-shirt.", "a cat", "a red t shirt") == pytest.approx(1)
    assert meteor("", "a cat") == meteor("dog", "a cat") == meteor("dog", "...") == 0
    # Function words weigh 0.25 and content words 0.75; a stem or a paraphrase counts 0.6, and a synonym 0.8.
    matched = 0.6 * 0.75 + 0.8 * 0.75 + 0.25 + 0.25 + 0.8 * 0.75
    expected = by_hand(matched / 2.75, matched / 3.75, chunks=2, matches=5)
    assert meteor("cats sat on a sofa", "the cat perches on a red couch") == pytest.approx(expected)
    long, short = (1 + 0.6 * 1.75) / 2.75, (1 + 0.6 * 0.75) / 2.5
    pair = "right next to a dog", "sits beside a dog"
    assert meteor(*pair) == pytest.approx(by_hand(long, short, chunks=1, matches=4))
    assert meteor(*pair[::-1]) == pytest.approx(by_hand(short, long, chunks=1, matches=4))


@pytest.mark.parametrize(
    ("text", "printed_by_the_jar"),
    [
        ("t-shirt a-b-c-d a--b -lrb- a-", "t shirt a b-c d a b -lrb- a-"),
        ("'s n't o'clock 1990's 5'10 '' `a", "' s n 't o 'clock 1990 's 5 ' 10 \" ' a"),
        ("a/b $5 3:30 1,000 a,b,c", "a / b $ 5 3 : 30 1,000 a , b,c"),
        (
            "u.s. st. louis no. 5 vs. 5 pp. 5 pp. , 1.5 a... end.",
            "us st. louis no . 5 vs. 5 pp. 5 pp . , 1.5 a ... end .",
        ),
        ("Café привет 中文 1\xa01/2 a\u2013b", "café привет 中 文 1 1 / 2 a - b"),
    ],
)
def test_the_normaliser(text, printed_by_the_jar):
    assert normalise(text, {"vs": False, "pp": True}) == printed_by_the_jar.split()


def test_an_inexact_word_with_rivals_is_not_worth_a_chunk():
    one, other = Match(0, 1, 0, 1, STEM), Match(2, 1, 0, 1, STEM)
    assert align([[one]]) == ((one,), 1)
    assert align([[one, other]]) == ((), 0)


def test_alignments_cover_no_word_twice_and_count_their_chunks():
    generator = random.Random(0)
    for _ in range(200):
        options = [[] for _ in range(8)]
        for _ in range(generator.randrange(20)):
            ours, theirs = generator.randrange(6), generator.randrange(6)
            lengths = generator.choices([1, 1, 2, 3], k=2)
            stage = EXACT if lengths == [1, 1] else PARAPHRASE
            options[theirs].append(Match(ours, lengths[0], theirs, lengths[1], stage))
        matches, chunks = align(options)
        words = [("ours", match.ours + step) for match in matches for step in range(match.our_length)]
        words += [("theirs", match.theirs + step) for match in matches for step in range(match.their_length)]
        assert len(set(words)) == len(words)
        ends = {(match.ours + match.our_length, match.theirs + match.their_length) for match in matches}
        assert chunks == sum((match.ours, match.theirs) not in ends for match in matches)


def test_the_signature_names_the_engine_and_follows_the_tables(made_up):
    before = score_captions(REFERENCES, PREDICTIONS, ["meteor"]).signatures["METEOR"]
    assert "engine=python" in before and meteor("by", "right next to") > 0
    (made_up / "data/paraphrase-en.gz").write_bytes(gzip.compress(b"0.1\ncar\nvan\n"))
    assert score_captions(REFERENCES, PREDICTIONS, ["meteor"]).signatures["METEOR"] != before
    assert meteor("by", "right next to") == 0


def test_a_cache_that_cannot_be_written_is_done_without(made_up, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert meteor("by", "right next to") > 0
    assert "could not be cached" in caplog.text


def test_a_damaged_cache_is_named_and_deleting_it_helps(made_up, tmp_path):
    load_tables()
    [index] = tmp_path.rglob("*.sqlite")
    index.write_bytes(b"x" * 5000)
    meteor_words._load.cache_clear()
    with pytest.raises(InputError, match=f"{index.name}: is damaged"):
        meteor("by", "right next to")
    index.unlink()
    meteor_words._load.cache_clear()
    assert meteor("by", "right next to") > 0


@pytest.mark.parametrize("name", ["meteor-1.5.jar", "data/paraphrase-en.gz"])
def test_missing_or_cut_tables_are_an_error_and_never_an_approximation(made_up, name, tmp_path):
    (made_up / name).write_bytes((made_up / name).read_bytes()[:-12])
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        check_metrics(["meteor"])
    assert not list(tmp_path.rglob("*.sqlite*"))
    (made_up / name).unlink()
    with pytest.raises(InputError, match=f"has no {name}"):
        check_metrics(["meteor"])


def test_a_caption_that_splits_into_too_many_words_is_named(made_up):
    with pytest.raises(InputError, match=r"up to 1,000 words.*begins '狗狗"):
        meteor("狗" * 1001, "a dog")
    with pytest.raises(InputError, match="up to 300 tokens; these images have longer: 1"):
        meteor("a " * 301, "a")


def test_without_its_tables_meteor_fails_at_once_and_its_advice_works(made_up, monkeypatch):
    monkeypatch.delenv("MIA_METEOR")
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    with pytest.raises(InputError, match=r"pip install .*, or set MIA_METEOR"):
        check_metrics("bleu,meteor")
    monkeypatch.setenv("MIA_METEOR", str(made_up))
    assert meteor("a dog", "a dog") == 1


def by_the_jar(java, candidates, references):
    lines = (
        " ||| ".join(["SCORE", *map(" ".join, [*theirs, ours])])
        for ours, theirs in zip(candidates, references, strict=True)
    )
    options = ["-Xmx2G", "-XX:-UsePerfData", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US"]
    command = [java, *options, "-jar", meteor_folder() / JAR, "-", "-", "-stdio", "-l", "en", "-norm"]
    done = subprocess.run(command, input="\n".join(lines) + "\n", encoding="utf-8", capture_output=True, check=True)
    rows = np.loadtxt(done.stdout.splitlines()[-len(candidates) :])
    # The jar forgives a whole match its one chunk only later, as it sums the rows.
    rows[(rows[:, 21:] == rows[:, :2]).all(axis=1) & (rows[:, 20] == 1), 20] = 0
    return rows


def test_the_toolkits_figure_without_java(shared_data, monkeypatch):
    pytest.importorskip("pycocoevalcap")
    monkeypatch.setenv("PATH", "")
    references, predictions, expected = published(shared_data, "fakecap")
    gts = {id_: [" ".join(tokenize(text)) for text in texts] for id_, texts in references.items()}
    score, _ = coco.Meteor().compute_score(gts, {id_: [" ".join(tokenize(text))] for id_, text in predictions.items()})
    assert score == pytest.approx(expected["METEOR"], abs=1e-12)


def test_every_statistic_equals_the_jars_on_crowded_and_odd_sentences(java):
    pytest.importorskip("pycocoevalcap")
    generator = random.Random(0)
    crowded = """a a the of in on is are man men guy person people dog dogs sits sat sitting seated next to beside near
        front top lot many number large big group there 's realize realization"""
    odd = [*"abs12..,--''`/$éB中", "No", "pp", "vs", "u.s", "-lrb-"]

    def sentence(image):
        if image % 3:
            return generator.choices(crowded.split(), k=generator.randint(1, 16))
        return ["".join(generator.choices(odd, k=generator.randint(1, 4))) for _ in range(5)]

    candidates = [[], *map(sentence, range(1, 600))]
    references = [[sentence(image) for _ in range(generator.randint(1, 3))] for image in range(600)]
    references[1].append(candidates[1])
    np.testing.assert_array_equal(meteor_statistics(candidates, references), by_the_jar(java, candidates, references))
