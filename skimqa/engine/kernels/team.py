"""How the threads of a kernel share a loop.

Each thread starts on its own run of the items, so that it meets the same tokens in every step and
knows which weights it needs next. Then it helps the others, so a slow core holds nobody up.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from skimqa.engine.kernels.compiling import inline, intrinsic, routine
from skimqa.engine.kernels.launch import matrix

_TURN = 8  # the board's column that says which of columns 0 and 1 counts the current loop


class Member(NamedTuple):
    """One thread's view of its team."""

    place: Any
    board: Any  # (threads, …) the items that have been claimed from each thread's run
    barrier: Any
    scratch: Any  # its own, uninitialised


@intrinsic
def _take_next(_context: Any, counters: Any) -> Any:
    """Add one to counters[0] atomically, and return what it was."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = arguments[0]
        if isinstance(counters, types.Array):
            first = context.make_array(counters)(context, builder, first).data
        return builder.atomic_rmw("add", first, ir.IntType(64)(1), "monotonic")

    return types.int64(counters), emit


@intrinsic
def _call(_context: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.void(address), emit


@inline
def join(frame: Any) -> Member:
    """Call it once, at the start of a kernel."""
    place = _take_next(frame)
    scratch = matrix(frame, -1, np.float32)[place]
    return Member(place, matrix(frame, -2, np.int64), frame[1], scratch)


@inline
def claimed(me: Member, count: int) -> Any:
    """Yield the items of range(count) that this thread wins. Ends when all of them are done."""
    threads, turn = len(me.board), me.board[me.place, _TURN]
    for offset in range(threads):
        owner = (me.place + offset) % threads
        first, stop = count * owner // threads, count * (owner + 1) // threads
        counter = me.board[owner, turn:]
        item = first + _take_next(counter)
        while item < stop:
            yield item
            item = first + _take_next(counter)
    _wait(me)


@routine
def _wait(me: Member) -> None:
    if len(me.board) > 1:
        _call(me.barrier)
    # The next loop counts in the other column, so this one can be cleared in peace.
    turn = me.board[me.place, _TURN]
    me.board[me.place, _TURN] = 1 - turn
    if me.place == 0:
        for owner in range(len(me.board)):
            me.board[owner, turn] = 0
