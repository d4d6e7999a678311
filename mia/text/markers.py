"""What models and training scripts leave around a text: special tokens, a chat's turns, reasoning and markdown."""

import re
from collections.abc import Iterable

_MARKER = re.compile(
    r"</?(?:s|start|end|stop|bos|eos|sos|pad|null|cls|sep|image|(?:start|end)_of_\w{1,20})>|<[|｜][\w▁]{1,30}[|｜]>"
    r"|<turn\|>|\[(?:cls|sep|pad|start|end|bos|eos|sos|/?inst)\]|\b(?:start|end)seq\b",
    re.IGNORECASE,
)
# What stands before one of these is the prompt.
_TURN = re.compile(
    r"(?:<\|im_start\|>|<\|start_header_id\|>|<start_of_turn>|<\|turn>)(?:assistant|model)\b"
    r"|<[|｜](?i:assistant)[|｜]>|\[/INST\]"
)
_BEFORE_THE_REPLY = re.compile(
    r"(?i:</(?:think|thinking|thought|reasoning)>|<answer>)|\b(?:ASSISTANT|Assistant):|^assistant[:\n]", re.MULTILINE
)
# Reasoning that was cut short holds no reply.
_AFTER_THE_REPLY = re.compile(r"</answer>|<(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
_MARKDOWN = re.compile(r"(?<![\w*])(\*{1,3}|__|`{1,3})(?![\s*])([^*`]{1,2000}?)(?<!\s)\1(?![\w*])")
_LABEL = re.compile(
    r"\A(?:#+ |[*•] |(?:(?:image )?caption|description|answer|response|output) ?:"
    r"|(?:sure\W{1,2})?here(?:['’]s| is) [^:\n]{0,40}(?:caption|description)[^:\n]{0,40}:|\s)+",
    re.IGNORECASE,
)
_MAY_BE_WRAPPED = re.compile(r"[<\[:*_`#•\n]|[sS][eE][qQ]")


def markers_in(texts: Iterable[str]) -> list[str]:
    """The special tokens that `texts` hold, once each. As words they would match, and raise every score."""
    # One search of all the texts is far quicker than one of each, and most files have nothing to search for.
    whole = "\n".join(texts)
    if "<" not in whole and "[" not in whole and "seq" not in whole.lower():
        return []
    return list(dict.fromkeys(_MARKER.findall(whole)))


def without_markers(text: str) -> str:
    """`<start> a dog <end> <pad>` gives `a dog`. Of a chat, the model's last turn is left."""
    return " ".join(filter(None, map(str.strip, _MARKER.split(_TURN.split(text)[-1]))))


def unwrapped(text: str) -> str:
    """`<think>...</think> **Caption:** A dog.</s>` gives `A dog.`"""
    if not _MAY_BE_WRAPPED.search(text):
        return text
    bare = _MARKDOWN.sub(r"\2", without_markers(text))
    bare = _LABEL.sub("", _AFTER_THE_REPLY.split(_BEFORE_THE_REPLY.split(bare)[-1])[0]).strip()
    return text if bare == text.strip() else bare
