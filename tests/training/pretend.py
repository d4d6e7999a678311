"""A second device, pretended. Its tensors say that they are on the meta device, and keep their values on the CPU.

As on a GPU, mixing them with the CPU's tensors fails, and so does `numpy()`.
"""

import contextlib

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, CPU, aten = torch.device("meta"), torch.device("cpu"), torch.ops.aten
#: CUDA lets these take a tensor of the CPU's after their first argument.
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Elsewhere(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"Elsewhere({self.held})"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})


def _run(operation, arguments, keywords):
    tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, Tensor)]
    theirs = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
    wanted = keywords.get("device") or (DEVICE if theirs else CPU)
    if not theirs and wanted != DEVICE:
        return operation(*arguments, **keywords)
    kind = operation.overloadpacket
    if kind in _INDEXING and isinstance(arguments[0], Elsewhere):
        tensors = arguments[2:3]
    if theirs and kind is not aten.copy_ and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
        raise RuntimeError(f"{operation} was given tensors on two devices")
    held, named = tree_map_only(Elsewhere, lambda tensor: tensor.held, (arguments, keywords))
    result = operation(*held, **named | ({"device": CPU} if "device" in named else {}))
    if torch.Tag.inplace_view in operation.tags:
        return return_and_correct_aliasing(operation, arguments, keywords, arguments[0])
    if wanted == CPU or (kind is aten.copy_ and id(result) not in theirs):
        return result
    return tree_map_only(Tensor, lambda held: theirs[id(held)] if id(held) in theirs else Elsewhere(held), result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return _run(operation, arguments, keywords or {})


class _Literals(TorchFunctionMode):
    """torch drops the numbers of a tensor that it is to make on the meta device, before any operation runs."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function in (torch.tensor, torch.as_tensor) and str(keywords.get("device")) == "meta":
            return function(*arguments, **keywords | {"device": CPU}).to(DEVICE)
        if function is Tensor.new_tensor and isinstance(arguments[0], Elsewhere):
            return function(arguments[0].held, *arguments[1:], **keywords).to(DEVICE)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(arguments[0], Elsewhere):
            tensor, index, *value = arguments
            parts = index if isinstance(index, tuple) else (index,)
            index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts)
            value = [
                each if isinstance(each, Tensor) else torch.tensor(each, dtype=tensor.dtype).to(DEVICE)
                for each in value
            ]
            return function(tensor, index, *value)
        return function(*arguments, **keywords)


@contextlib.contextmanager
def another_device():
    with _Literals(), _Operations():
        yield DEVICE
