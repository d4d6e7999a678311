"""The plain data inside a pickle, found by walking its opcodes. Nothing is imported, built or called.

gensim saves its models as pickles, and all that we want from one is a list of words and an array.
"""

import pickletools
from dataclasses import dataclass
from typing import IO, Any

_MARK = object()
_LITERALS = ("INT", "LONG", "STRING", "UNICODE", "BYTES", "BYTEARRAY", "FLOAT")


@dataclass(eq=False)
class Sealed:
    """Stands for whatever the pickle would have imported or called: its arguments, and the state meant for it."""

    arguments: list[Any]
    state: Any = None


def walk_pickle(file: IO[bytes]) -> Any:
    """Strings, numbers, bytes, lists and dicts as they are, tuples as lists, and all else as `Sealed`."""
    stack: list[Any] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(file):
        name = opcode.name
        if name == "MARK":
            stack.append(_MARK)
        elif name == "MEMOIZE" or name.endswith("PUT"):
            memo[len(memo) if name == "MEMOIZE" else argument] = stack[-1]
        elif name.endswith("GET"):
            stack.append(memo[argument])
        elif name == "STOP":
            return stack.pop()
        else:
            operands = _pop_operands(stack, opcode)
            if opcode.stack_after:
                stack.append(_result(name, argument, operands))
    raise ValueError("the pickle has no end")


def _pop_operands(stack: list[Any], opcode: pickletools.OpcodeInfo) -> list[Any]:
    marked = []
    count = len(opcode.stack_before)
    if pickletools.markobject in opcode.stack_before:
        count = opcode.stack_before.index(pickletools.markobject)
        while (item := stack.pop()) is not _MARK:
            marked.append(item)
    return [*marked, *(stack.pop() for _ in range(count))][::-1]


def _result(name: str, argument: Any, operands: list[Any]) -> Any:
    if any(kind in name for kind in _LITERALS):
        return argument
    if "TUPLE" in name or "LIST" in name:
        return operands
    if "DICT" in name:
        return _by_text_key(operands)
    if name not in ("APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"):
        return {"NEWTRUE": True, "NEWFALSE": False}.get(name, Sealed(operands))
    target, *items = operands
    if isinstance(target, list):
        target += items
    elif isinstance(target, dict):
        target |= _by_text_key(items)
    elif isinstance(target, Sealed) and name == "BUILD":
        target.state = items[0]
    return target


def _by_text_key(items: list[Any]) -> dict[str, Any]:
    return {key: value for key, value in zip(items[::2], items[1::2], strict=False) if isinstance(key, str)}
