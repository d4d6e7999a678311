"""A Hugging Face tokeniser's pieces of words. Its `tokenizer.json` is all that is read: no torch, and no code."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import regex

from mia.digests import short_digest
from mia.errors import InputError, import_extra, unknown
from mia.files import read_text
from mia.hub import download_file
from mia.text.splitting import SPLITTERS, UNSPACED, WORDS, Splitter

FILE_NAME = "tokenizer.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+)(@.+)?")
_BLANK_IN_UNSPACED = regex.compile(rf"(?<={UNSPACED}) | (?={UNSPACED})")


class Pieces(Splitter):
    """`definition` is the text of a `tokenizer.json`. Capitals and punctuation stay, if the tokeniser keeps them."""

    def __init__(self, definition: str, name: str = "pieces") -> None:
        tokenizers = import_extra("tokenizers", "backbones", "a Hugging Face tokenizer")
        try:
            self.backend = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{name}: not a Hugging Face {FILE_NAME}: {error}") from error
        self.definition, self.name = definition, f"{name}:{short_digest(definition)[:8]}"
        self.backend.no_padding()
        self.backend.no_truncation()
        self.backend.encode_special_tokens = True  # a caption that spells one is only text
        self._adds_blanks = self.ids("中 文") == self.ids("中文")  # as BERT's does

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # a pickle of it leaves this out

    @classmethod
    def open(cls, name: str) -> Self:
        """By a folder, a file or a hub name, which may end in `@revision`."""
        path = Path(name).expanduser()
        if name and os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
            if path.is_dir() and not (path / FILE_NAME).is_file():
                raise _no_file(name)
            return cls(read_text(path / FILE_NAME if path.is_dir() else path), path.resolve().name)
        if (on_hub := _HUB_NAME.fullmatch(name)) and path.suffix != ".json":
            if not (file := download_file(name, [FILE_NAME])):
                raise _no_file(name)
            return cls(read_text(file), on_hub[1])
        if re.search(r"[/\\]|\.json$", name):
            raise InputError(f"{name}: no such file or folder")
        choices = unknown("tokenizer", name, ["auto", *SPLITTERS])
        raise InputError(f"{choices}; or give a Hugging Face tokenizer's hub name (owner/model) or folder")

    def ids(self, text: str) -> list[int]:
        return self.backend.encode(_one_line(text), add_special_tokens=False).ids

    def text(self, ids: Iterable[int]) -> str:
        text = _one_line(self.backend.decode(list(ids)))
        return _BLANK_IN_UNSPACED.sub("", text) if self._adds_blanks else text

    def __call__(self, text: str) -> list[str]:
        return list(map(self.backend.id_to_token, self.ids(text)))

    def scored(self, text: str) -> list[str]:
        """The pieces of the text's words. An unknown piece is its own letters, or all such would match each other."""
        text, special = " ".join(WORDS(text)), self.backend.get_added_tokens_decoder()
        found = self.backend.encode(text, add_special_tokens=False)
        pieces = zip(found.ids, found.tokens, found.offsets, strict=True)
        return [text[start:end] if id_ in special else piece for id_, piece, (start, end) in pieces]

    def join(self, tokens: Sequence[str]) -> str:
        return self.text(id_ for id_ in map(self.backend.token_to_id, tokens) if id_ is not None)


def _one_line(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())  # JSON may hold half of a surrogate pair


def _no_file(name: str) -> InputError:
    advice = "transformers writes one with AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)"
    return InputError(f"{name}: has no {FILE_NAME}; {advice}")
