import json
import random
import subprocess
from pathlib import Path

import pytest

from mia.text.ptb import LONGEST_TOKEN, tokenize

# The right sides are pycocoevalcap 1.2's.
TOOLKIT = {
    "A man's T-shirt (red), isn't it?": "a man 's t-shirt -lrb- red -rrb- is n't it",
    "...": "",
    "": "",
    "can't won't cannot gonna": "ca n't wo n't can not gon na",
    "man’s isn’t “hi” ‘hi’ dogs'": "man 's is n't hi hi dogs",
    "o'clock d'oeuvres rock'n'roll '90s": "o'clock d'oeuvres rock 'n' roll '90s",
    "$5.00 £5 50% 10:30am 1,000 3.5mm": "$ 5.00 # 5 50 % 10:30 am 1,000 3.5 mm",
    "1 1/2 and/or w/ ½": "1\xa01/2 and/or w / 1/2",
    "b&w B&W AT&T &amp;": "b & w b&w at&t &",
    "St. no. No. 5 U.S. t.v. wash. Wash.": "st. no no. 5 u.s. t.v. wash wash.",
    "dog.The dog,the dog., cat": "dog.the dog the dog. cat",
    "plan B. A dog": "plan b a dog",
    "plan B. Dogs run": "plan b. dogs run",
    "a -- b [c] !! :)": "a b -lsb- c -rsb- !! :-rrb-",
    "Café naïve собака, 狗在跑。 a🐶b": "café naïve собака 狗在跑 。 a b",
}


@pytest.mark.parametrize(("text", "expected"), TOOLKIT.items())
def test_tokens_are_the_toolkits(text, expected):
    assert " ".join(tokenize(text)) == expected


@pytest.mark.parametrize("word", ["कुत्ता", "ನಾಯಿ", "බල්ලා", "ឆ្កែ", "ခွေး", "𠮷野家", "كَلْب", "cafe\u0301"])
def test_every_script_survives_with_its_marks(word):
    assert tokenize(f"{word}, {word}.") == [word, word]


@pytest.mark.parametrize("blank", ["\n", "\r", "\r\n", "\t", "\x0b", "\x0c", "\x85", "\xa0", "\u2028", "\0"])
@pytest.mark.parametrize(("ending", "tokens"), [("", []), (" 1 2", ["1", "2"])])
def test_a_line_break_is_only_a_blank(blank, ending, tokens):
    assert tokenize(f"a{blank}dog{ending}{blank}") == ["a", "dog", *tokens]


def test_a_caption_that_ends_in_an_initial_loses_its_stop():
    assert tokenize("The letter K.") == tokenize("The letter K") == ["the", "letter", "k"]


def test_a_result_can_be_changed_without_changing_the_next():
    tokenize("dog").append("cat")
    assert tokenize("dog") == ["dog"]


def test_an_endless_word_is_cut_and_loses_nothing():
    assert tokenize("x" * (2 * LONGEST_TOKEN + 1)) == ["x" * LONGEST_TOKEN, "x" * LONGEST_TOKEN, "x"]


def test_any_text_gives_tokens_that_can_be_joined_and_split():
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(chr(chance.randrange(chance.choice([128, 128, 0x3000, 0x1FFFF]))) for _ in range(20))
        tokens = tokenize(text)
        assert all(token and " " not in token and len(token.splitlines()) == 1 for token in tokens), repr(text)


@pytest.fixture
def stanford(java):
    """The toolkit's tokens. Its own wrapper writes into site-packages, so this calls its jar."""
    wrapper = pytest.importorskip("pycocoevalcap.tokenizer.ptbtokenizer")
    jar = Path(wrapper.__file__).with_name(wrapper.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-Dfile.encoding=UTF-8", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer"]

    def differences(texts):
        # The toolkit reads on into the next caption, so each is followed by the same one.
        lines = "".join(" ".join(text.splitlines()) + "\nA dog\n" for text in texts)
        done = subprocess.run([*command, "-preserveLines", "-lowerCase"], input=lines.encode(), capture_output=True)
        printed = done.stdout.decode().splitlines()[::2]
        theirs = ([word for word in line.split(" ") if word and word not in wrapper.PUNCTUATIONS] for line in printed)
        return [(text, tokens) for text, tokens in zip(texts, theirs, strict=True) if tokenize(text) != tokens]

    return differences


def test_every_real_caption_matches_the_toolkit(stanford, shared_data):
    lines = (shared_data / "flickr8k/Flickr8k.token.txt").read_text(encoding="utf-8").splitlines()
    texts = [line.split("\t")[1] for line in lines]
    for path in [shared_data / "coco/captions.json", *(shared_data / "scoring/captions").glob("*.json")]:
        if path.name != "expected.json":
            records = json.loads(path.read_text(encoding="utf-8"))
            records = records if isinstance(records, list) else records["annotations"]
            texts += [record["caption"] for record in records]
    assert len(texts) > 100_000
    assert stanford(texts) == []


def test_random_punctuation_matches_the_toolkit(stanford):
    chance = random.Random(0)
    spelt = "a A dog The DOG is can t s n't 's St no No etc U x o d y 1 12 555"
    words = [*spelt.split(), "1000", "3.5", "café", "com", "www", "cannot", "t.v"]
    marks = " " * 25 + "..,,''--\"/()!?:;&$%#*+=_[]@<>`’“”…—"

    def piece():
        return chance.choice(words) + "".join(chance.choices(marks, k=chance.choice([1, 1, 2])))

    assert stanford([piece() + piece() + piece() for _ in range(3000)]) == []
