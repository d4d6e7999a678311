"""The reference of the public Python names, from their source and docstrings."""

import ast
import functools
import importlib.util
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from docs.tools.markdown import anchor, escaped, table

ALL = None
#: The names of docs/api.md, by module.
PUBLIC = {
    "mia": ALL,
    "mia.api": ["CaptioningModel", "VQAModel", "HostedModel"],
    "mia.api.plugging": ["Plugged"],
    "mia.nn.attachment": ["Attachment"],
    "mia.nn.mia": ["MIAOutput"],
    "mia.concepts.encoder": ["SeenPhotos"],
    "mia.concepts.locating": ["Located"],
    "mia.api.model": ["Refined"],
    "mia.explain": ALL,
    "mia.metrics": ALL,
    "mia.metrics.comparison": ["Difference"],
    "mia.metrics.coco": ALL,
    "mia.text.graphs": ALL,
    "mia.experiments": ["System", "Claim", "Table", "read_table"],
    "mia.cli.experiment": ["main"],
    "mia.data.dataset": ["PreparedData"],
    "mia.data.readers": ["read_answers"],
    "mia.concepts": ["concepts_for"],
    "mia.data_prep.scenes": ["draw_scenes"],
    "mia.extractors": ALL,
    "mia.registry": ["Registry", "captioners", "answerers", "refiners", "extractors", "concept_sources"],
    "mia.tasks.captioning": ALL,
    "mia.tasks.vqa": ALL,
    "mia.nn.refiners": ["Refiner", "Streams"],
    "mia.nn.layers": ["RegionProjection"],
    "mia.structures": ["Features", "Images"],
    "mia.integrations.allennlp": ["MutualEncoder"],
}
#: Classes of which only these members are public.
_MEMBERS = {
    "PhotoEncoder": ["__call__", "concepts", "locate", "load", "save"],
    "CaptioningModel": [
        "caption",
        "best_captions",
        "concepts",
        "locate",
        "represent",
        "evaluate",
        "predict_all",
        "network",
    ],
    "VQAModel": [
        "ask",
        "answers",
        "answer_all",
        "is_guess",
        "concepts",
        "locate",
        "represent",
        "evaluate",
        "predict_all",
        "network",
    ],
    "HostedModel": ["using", "caption", "best_captions", "ask", "answers", "answer_all", "evaluate", "predict_all"],
    "Plugged": ["concepts_of", "forward", "generate", "disabled", "save_pretrained"],
    "PreparedData": ["photos", "captions", "questions", "rows"],
    "Scores": ["values", "signatures", "each", "to_json", "report"],
    "CiderD": ["score", "score_rows"],
    "Captioner": ["encode", "start", "step", "logits", "forward", "refine"],
    "Explanation": ["to_json", "highlighted"],
    "Difference": [],
    "Table": [],
}
#: Methods that only torch, pycocoevalcap or mia itself calls.
_HIDDEN = {"extra_repr", "pin_memory", "method", "of"}
#: Classes that the library makes, so that their constructors are not public.
_HANDED_OUT = {"CaptioningModel", "VQAModel", "Attachment", "Registry", "Extractor", "Scores"}
#: Read from its file, since allennlp-light cannot be installed beside the rest.
_NOT_IMPORTED = "mia.integrations.allennlp"
_LINE_LENGTH = 100


def page() -> list[str]:
    overview, blocks = [], []
    for module, names in PUBLIC.items():
        names = names or [name for name in importlib.import_module(module).__all__ if name != "__version__"]
        links = (f"[`{name}`](#{anchor(f'{module}.{name}')})" for name in names)
        overview.append((f"`{module}`", ", ".join(links)))
        for name in names:
            blocks += [f"## `{module}.{name}`", *_entry(module, name)]
    return [
        "# Python",
        "Signatures and docstrings of [the public interface](../api.md), which says what later releases keep.\n"
        "In shapes, B is the batch, N the regions, C the concepts and D the width. A mask is True where real.\n"
        "`StrPath` is text or a path.",
        table(["Module", "Names"], overview),
        *blocks,
    ]


def _entry(module: str, name: str) -> Iterator[str]:
    if module == _NOT_IMPORTED:
        yield from _class(name, [_definitions(module)[name]])
        return
    value = getattr(importlib.import_module(module), name)
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("mia.")]
        yield from _class(name, [_definitions(base.__module__)[base.__name__] for base in ours])
    elif callable(value):
        yield from _function(name, _definitions(value.__module__)[value.__name__])
    else:
        yield f"The [`Registry`](#miaregistryregistry) in which each {value.kind} is enrolled."


@functools.cache
def _definitions(module: str) -> dict[str, Any]:
    spec = importlib.util.find_spec(module)
    return _named(ast.parse(spec.loader.get_source(module)))


def _named(node: Any) -> dict[str, Any]:
    return {each.name: each for each in node.body if isinstance(each, ast.FunctionDef | ast.ClassDef)}


def _class(name: str, lineage: list[ast.ClassDef]) -> Iterator[str]:
    """`lineage` is the class and then its bases."""
    members: dict[str, Any] = {}
    for node in lineage:
        members |= {key: member for key, member in _named(node).items() if key not in members}
    fields = [ast.unparse(each) for node in lineage[::-1] for each in node.body if isinstance(each, ast.AnnAssign)]
    if name not in _HANDED_OUT:
        if "__init__" in members:
            yield _code(name, _arguments(members["__init__"]))
        elif fields := [field for field in fields if "ClassVar" not in field]:
            yield _code(name, fields)
    yield from _docstring([node for node in lineage if node.name == lineage[0].name][-1])
    public = [key for key in members if key == "__call__" or not (key.startswith("_") or key in _HIDDEN)]
    for key in _MEMBERS.get(name, public):
        yield f"### `{name}.{key}`"
        yield from _function(key, members[key])


def _function(name: str, node: ast.FunctionDef) -> Iterator[str]:
    result, marks = ast.unparse(node.returns).strip("'"), " ".join(map(ast.unparse, node.decorator_list))
    if "property" in marks:
        yield f"```text\n{name}: {result}\n```"
    else:
        yield _code(name, _arguments(node), " -> ContextManager" if "contextmanager" in marks else f" -> {result}")
    yield from _docstring(node)


def _arguments(node: ast.FunctionDef) -> list[str]:
    def written(argument: ast.arg, default: ast.expr | None = None) -> str:
        kind = ast.unparse(argument.annotation).strip("'")
        return f"{argument.arg}: {kind}" + (f" = {ast.unparse(default)}" if default else "")

    given = node.args
    ordered = [argument for argument in (*given.posonlyargs, *given.args) if argument.arg not in ("self", "cls")]
    defaults = [None] * (len(ordered) - len(given.defaults)) + given.defaults
    star = [f"*{written(given.vararg)}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    rest = [f"**{written(given.kwarg)}"] if given.kwarg else []
    return [*map(written, ordered, defaults), *star, *map(written, given.kwonlyargs, given.kw_defaults), *rest]


def _code(name: str, arguments: list[str], result: str = "") -> str:
    line = f"{name}({', '.join(arguments)}){result}"
    if len(line) > _LINE_LENGTH:
        line = "".join([f"{name}(\n", *(f"    {argument},\n" for argument in arguments), f"){result}"])
    return f"```text\n{line}\n```"


def _docstring(node: Any) -> Iterator[str]:
    """`Args:` becomes a table, and equations and aligned columns keep their layout."""
    if not (docstring := ast.get_docstring(node)):
        raise LookupError(f"{node.name} is public, and has no docstring")
    for paragraph in docstring.split("\n\n"):
        if paragraph.startswith("Args:\n"):
            entries = re.split(r"\n(?=\S)", textwrap.dedent(paragraph.partition("\n")[2]))
            pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
            yield table(["Argument", "Meaning"], ([f"`{names}`", escaped(text)] for names, text in pairs))
        elif "   " in paragraph:
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield escaped(paragraph)
