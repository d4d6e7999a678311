"""From photos, questions and answers to a scored VQA model, through the Python interface.

python tasks/vqa.py PHOTOS questions.json answers.json --out work size=small refiner=mia
"""

import argparse
import sys
from pathlib import Path

import mia
from mia.cli import parse, run_command
from mia.config import parse_overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("questions")
    parser.add_argument("answers")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--recipe", default="vqa-up-down")
    parser.add_argument("--backbone")
    parser.add_argument("--splits")
    given = parse(parser)

    inputs = {name: getattr(given, name) for name in ("images", "questions", "answers", "splits", "backbone")}
    data = mia.prepare(**inputs, out=given.out / "data")
    mia.train(given.recipe, data, given.out / "run", **parse_overrides(given.overrides))
    model = mia.load(given.out / "run")
    print(model.evaluate(split="test"), end="\n\n")
    question = next(each for each in data.questions if data.photos[each.photo].split == "test")
    print(question.text, model.ask(given.images / data.photos[question.photo].file_name, question.text))


if __name__ == "__main__":
    sys.exit(run_command(main))
