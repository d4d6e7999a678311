"""The start, end and padding tokens that models and training scripts leave around a text."""

import re
from collections.abc import Iterable

_MARKER = (
    r"</?(?:s|start|end|stop|bos|eos|sos|pad|null|cls|sep|end_of_turn)>|<\|\w{1,30}\|>"
    r"|\[(?:cls|sep|pad|start|end|bos|eos|sos)\]|\b(?:start|end)seq\b"
)
_SPLIT = re.compile(f"({_MARKER})", re.IGNORECASE)


def markers_in(texts: Iterable[str]) -> list[str]:
    """The markers that `texts` hold, once each. As words they would match, and raise every score."""
    # One search of all the texts is far quicker than one of each, and most files have nothing to search for.
    whole = "\n".join(texts)
    if "<" not in whole and "[" not in whole and "seq" not in whole.lower():
        return []
    return list(dict.fromkeys(_SPLIT.findall(whole)))


def without_markers(text: str) -> str:
    """`<start> a dog <end> <pad>` gives `a dog`."""
    return " ".join(filter(None, map(str.strip, _SPLIT.split(text)[::2])))
