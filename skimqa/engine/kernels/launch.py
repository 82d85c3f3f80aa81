"""Run a numba kernel on torch's own threads.

numba's thread pool would compete with torch's, which spins between operators. So a kernel is a
plain C callback that torch's OpenMP team runs, or this thread alone if torch has no OpenMP.

A kernel's only argument is its frame: a count of the threads that have joined, the address of
the team's barrier, then (address, rows, columns) for each matrix. The first two matrices have a
row for each thread: the board on which they claim work, and scratch space.
"""

import ctypes
import os
from array import array
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numba import types

from skimqa.engine.kernels.compiling import callback, inline, intrinsic
from skimqa.engine.kernels.emitting import array_at

CACHE_LINE = 16  # floats
Argument = torch.Tensor | np.ndarray | int | list[int]  # a list is the `fields` of some others

_CPU = torch.device("cpu")
_DTYPES = {torch.float32, torch.uint8, torch.int32, torch.int64}
_torch = ctypes.CDLL(torch._C.__file__)
_run_on_team = getattr(_torch, "GOMP_parallel", None)
_BARRIER = ctypes.cast(getattr(_torch, "GOMP_barrier", 0), ctypes.c_void_p).value
if _run_on_team is not None:
    _run_on_team.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    _run_on_team.restype = None
    # Threads do not survive a fork, and a child would wait for them for ever. Dismissed just
    # before it, the team is formed again in both processes when it is next needed.
    if dismiss := getattr(_torch, "omp_pause_resource_all", None):
        os.register_at_fork(before=partial(dismiss, 1))


def has_team() -> bool:
    """False where torch's OpenMP cannot be called, as on Windows."""
    return _run_on_team is not None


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
    """The arguments as a frame holds them. They must outlive it. A vector is one row."""
    found: list[int] = []
    for argument in arguments:
        if isinstance(argument, list):
            found += argument
        elif isinstance(argument, int):
            found += (argument, 0, 0)
        else:
            x = torch.from_numpy(argument) if isinstance(argument, np.ndarray) else argument
            if not (x.is_contiguous() and x.is_cpu and x.dtype in _DTYPES):
                raise ValueError("Kernels take contiguous CPU tensors of float32 or integers.")
            found += (x.data_ptr(), *(1, *x.shape)[-2:])
    return found


def floats(rows: int, columns: int) -> torch.Tensor:
    """An uninitialised matrix for kernels, whatever torch's default dtype and device are."""
    return torch.empty(rows, columns, dtype=torch.float32, device=_CPU)


# As functions, the next three would be compiled anew for each constant that they are called with.
@intrinsic
def view(_context: Any, address: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return array_at(context, builder, signature.return_type, *arguments[:3])

    return dtype.instance_type[:, ::1](types.intp, types.intp, types.intp, dtype), emit


@intrinsic
def number(_context: Any, frame: Any, index: Any) -> Any:
    """The kernel's argument number `index`, an integer."""
    return types.int64(frame, types.intp), lambda _, builder, __, own: _entry(builder, *own)[0]


@intrinsic
def matrix(_context: Any, frame: Any, index: Any, dtype: Any) -> Any:
    """The kernel's argument number `index`, as an array."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return array_at(context, builder, signature.return_type, *_entry(builder, *arguments[:2]))

    return dtype.instance_type[:, ::1](frame, types.intp, dtype), emit


def _entry(builder: Any, frame: Any, index: Any) -> list[Any]:
    """frame[8 + 3 * index :][:3]"""
    entry = builder.gep(frame, [builder.mul(index, index.type(3))])
    return [builder.load(builder.gep(entry, [index.type(8 + part)])) for part in range(3)]


@inline
def carve(space: Any, rows: int, columns: int) -> Any:
    """Floats (rows, columns) from the start of `space`, and the rest from the next cache line."""
    used = -(-rows * columns // CACHE_LINE) * CACHE_LINE
    return view(space.ctypes.data, rows, columns, np.float32), space[used:]
