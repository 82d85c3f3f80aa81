"""Counts the matrix products of any Python function with fvcore, which traces what torch runs."""

from collections.abc import Callable, Iterable
from math import prod
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

try:
    # On import it scripts two losses that are of no use here, and torch no longer has `script`.
    with patch.object(torch.jit, "script", lambda function: function, create=True):
        from fvcore.nn import FlopCountAnalysis
        from fvcore.nn.jit_handles import get_shape
except ImportError as error:
    raise ImportError("Counting FLOPs needs fvcore: pip install 'skimqa[flops]'") from error

_UNCOUNTED = ("batch_norm", "group_norm", "layer_norm", "instance_norm", "adaptive_avg_pool2d")
_SIZES = (torch.Tensor.size, torch.Tensor.numel)
_LOGICAL = {f"__{side}{name}__" for side in ("", "r", "i") for name in ("and", "or", "xor")}


def traced_flops(work: Callable[[Any], object], parts: Iterable[str] = ()) -> dict[str, int]:
    """FLOPs of `work(within)`: all of them under "", and those of `within[part](call)` by part."""
    counter = FlopCountAnalysis(_Call(work, parts), torch.zeros(1))
    counter.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    counter.tracer_warnings("none").ancestor_mode("caller")
    handles: dict[str, Any] = dict.fromkeys(_UNCOUNTED, _nothing) | {
        "scaled_dot_product_attention": _attention,  # fvcore would count it as nothing
        "matmul": _product(0),  # its own handle misses broadcasting
        "baddbmm": _product(1),
    }
    for name, handle in handles.items():
        counter.set_op_handle(f"aten::{name}", handle)
    counts = counter.by_module().items()
    return {name.removeprefix("parts."): 2 * int(count) for name, count in counts}


def _nothing(_inputs: list[Any], _outputs: list[Any]) -> int:
    return 0


def _attention(inputs: list[Any], _outputs: list[Any]) -> int:
    queries, keys, values = map(get_shape, inputs[:3])
    return int(prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1]))


def _product(left: int) -> Callable[[list[Any], list[Any]], int]:
    return lambda inputs, outputs: prod(get_shape(outputs[0])) * get_shape(inputs[left])[-1]


def _constant(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a weight asks for gradients too."""
    return tensor.data if tensor.requires_grad or isinstance(tensor, nn.Parameter) else tensor


class _Part(nn.Module):
    def forward(self, call: Callable[[], Any]) -> Any:
        return call()


class _Call(nn.Module):
    def __init__(self, work: Callable[[Any], object], parts: Iterable[str]) -> None:
        super().__init__()
        self.work, self.parts = work, nn.ModuleDict({name: _Part() for name in parts})

    def forward(self, anchor: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with torch.no_grad(), _Plainly() as mode:
            self.work(self.parts)
        return anchor + 0, *mode.results


class _Plainly(TorchFunctionMode):
    """Lets ordinary code run under the tracer, and lose nothing.

    The tracer refuses weights that it was not shown, fails on `mask | True`, turns sizes into
    tensors, and deletes work whose result leaves through NumPy, as every policy's does.
    """

    def __init__(self) -> None:
        super().__init__()
        self.results: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, _constant, (args, kwargs or {}))
        if getattr(func, "__name__", "") in _LOGICAL:
            args = tree_map_only(bool, torch.tensor, args)
        outcome = func(*args, **kwargs)
        if isinstance(outcome, torch.Size):
            return torch.Size(map(int, outcome))
        if func in _SIZES:
            return int(outcome)
        tensors = (leaf for leaf in tree_leaves(outcome) if isinstance(leaf, torch.Tensor))
        self.results += [tensor.sum() for tensor in tensors]
        return outcome
