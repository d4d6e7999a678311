"""The model card of an exported run: all that the run knows about itself."""

import contextlib
import json
import shlex
from collections.abc import Sequence

from mia.api.recipes import recipe_of, resolve_recipe
from mia.config import built_in_recipes
from mia.errors import InputError
from mia.extractors.specs import describe
from mia.files import read_json
from mia.hub import is_hub_id
from mia.runs.run import RESULT_NAME, Run
from mia.training.settings import MACHINE_KEYS

_TASKS = {
    "captioning": ("image-to-text", "An image captioner", "mia caption MODEL photo.jpg"),
    "vqa": ("visual-question-answering", "A visual question answerer", 'mia ask MODEL photo.jpg "What is this?"'),
}
_CARD = """\
---
library_name: mia
pipeline_tag: {tag}
base_model: {bases}
---

# {title}

A `{model}` with `refiner={refiner}`, trained with mia {release}. It has {parameters:,} weights, and reads features from
`{features}`.

## Use

`MODEL` is this folder, or its id on the hub.

```sh
{use}
```

## Training

```sh
{command}
```

It has learnt from {photos}, of the data set with the fingerprint `{fingerprint}`.
The run does not know where that is from, or under what licence: its author should add that here.

## Scores

{scores}

## Limits

It knows only {knows}, and repeats the biases of its training data. It is untested on other kinds of photo.
Pretrained parts keep their own licences.
"""


def model_card(run: Run, parts: Sequence[str]) -> str:
    """`parts` names the pretrained models that the run needs."""
    result, (tag, title, use) = read_json(run.folder / RESULT_NAME), _TASKS[run.task]
    learnt, answers = len(run.learnt()), run.vocabularies.get("answers")
    return _CARD.format(
        tag=tag,
        bases=json.dumps([name for name in parts if is_hub_id(name)]),
        title=title,
        model=run.recipe["model"],
        refiner=run.recipe["refiner"],
        release=run.release,
        parameters=result["parameters"],
        features=describe(run.extractor),
        use=use,
        command=training_command(run),
        photos=f"{learnt:,} photos" if learnt and not run.recipe["init"] else "the training split",
        fingerprint=run.data["fingerprint"],
        scores=_scores(result["validation"], 100 if run.task == "captioning" else 1),
        knows=f"{len(answers):,} answers" if answers else "the words that it was trained on",
    )


def training_command(run: Run) -> str:
    """The shortest command that gives the run's recipe. A run keeps its keys, and not its recipe's name."""
    saved = {key: value for key, value in recipe_of(run).keys().items() if key not in MACHINE_KEYS}
    names = [name for name, file in built_in_recipes().items() if file.model == saved["model"]] or [saved["model"]]
    cases: dict[str, object] = {key: saved[key] for key in ("size", "refiner", "objective") if key in saved}
    commands = []
    for name in names:
        with contextlib.suppress(InputError):
            plain, cased = (resolve_recipe(name, keys)[1].keys() for keys in ({}, cases))
            changed = {
                key: value for key, value in saved.items() if value != (plain if key in cases else cased).get(key)
            }
            commands.append([name, *(f"{key}={_as_typed(value)}" for key, value in changed.items())])
    name, *keys = min(commands, key=len, default=names[:1])
    return shlex.join(["mia", "train", name, "--data", "DATA", "--out", "RUN", *keys])


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _scores(scores: dict[str, float], scale: int) -> str:
    if not scores:
        return "The data set had no validation split, so this model has not been scored."
    rows = [scores, ["--:"] * len(scores), (f"{scale * value:.1f}" for value in scores.values())]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"On the validation split, as training measured them. They chose the epoch, so they err high.\n\n{table}"
