"""Run a numba kernel on torch's own threads.

numba's thread pool would compete with torch's, which spins between operators. So a kernel is a
plain C callback that torch's OpenMP team runs, or this thread alone if torch has no OpenMP.

A kernel's only argument is its frame: a count of the threads that have joined, the address of
the team's barrier, then (address, rows, columns) for each matrix. The first two matrices have a
row for each thread: the board on which they claim work, and scratch space.
"""

import ctypes
from array import array
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import types
from numba.np.numpy_support import carray

from skimqa.engine.kernels.compiling import callback, inline, inline_view, intrinsic

CACHE_LINE = 16  # floats
Argument = torch.Tensor | int | list[int]  # a 2-D CPU tensor, a number, or the `fields` of some

_CPU = torch.device("cpu")
_torch = ctypes.CDLL(torch._C.__file__)
_run_on_team = getattr(_torch, "GOMP_parallel", None)
_BARRIER = ctypes.cast(getattr(_torch, "GOMP_barrier", 0), ctypes.c_void_p).value
if _run_on_team is not None:
    _run_on_team.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _run_on_team.restype = None


class Kernel:
    """Decorates `function(frame)`, which is compiled when it is first called."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        self.function = function

    @cached_property
    def compiled(self) -> Any:
        return callback(self.function)

    def __call__(self, *arguments: Argument, scratch: int = 0) -> None:
        """`scratch` is the number of floats that one thread needs."""
        threads = 1 if _run_on_team is None else torch.get_num_threads()
        board = (ctypes.c_int64 * (threads * CACHE_LINE))()
        space = floats(threads, -(-scratch // CACHE_LINE) * CACHE_LINE)
        team = [0, _BARRIER or 0, ctypes.addressof(board), threads, CACHE_LINE]
        frame = array("q", fields(team, space, *arguments))
        if _run_on_team is None:
            self.compiled.ctypes((ctypes.c_int64 * len(frame)).from_buffer(frame))
        else:
            _run_on_team(self.compiled.address, frame.buffer_info()[0], threads, 0)


def fields(*arguments: Argument) -> list[int]:
    """The arguments as a frame holds them. They must outlive it."""
    found: list[int] = []
    for argument in arguments:
        if isinstance(argument, list):
            found += argument
        elif isinstance(argument, int):
            found += (argument, 0, 0)
        elif argument.is_contiguous():
            found += (argument.data_ptr(), *argument.shape)
        else:
            raise ValueError("Kernels take contiguous tensors.")
    return found


def floats(rows: int, columns: int) -> torch.Tensor:
    """An uninitialised matrix for kernels, whatever torch's default dtype and device are."""
    return torch.empty(rows, columns, dtype=torch.float32, device=_CPU)


@intrinsic
def _pointer(_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), emit


@inline_view
def view(address: int, rows: int, columns: int, dtype: Any) -> Any:
    return carray(_pointer(address), (rows, columns), dtype)


@inline
def number(frame: Any, index: int) -> Any:
    """The kernel's argument number `index`, an integer."""
    return frame[8 + 3 * index]


@inline_view
def matrix(frame: Any, index: int, dtype: Any) -> Any:
    """The kernel's argument number `index`, as an array."""
    at = 8 + 3 * index
    return view(frame[at], frame[at + 1], frame[at + 2], dtype)


@inline
def carve(space: Any, rows: int, columns: int) -> Any:
    """Floats (rows, columns) from the start of `space`, and the rest from the next cache line."""
    used = -(-rows * columns // CACHE_LINE) * CACHE_LINE
    return view(space.ctypes.data, rows, columns, np.float32), space[used:]
