"""Emits vector instructions, for the inner loops that LLVM does not find in scalar code."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

INT32 = ir.IntType(32)


class Vectors:
    """Works on an intrinsic's array arguments, which it knows by their numbers."""

    def __init__(self, kind: Any, context: Any, builder: Any, signature: Any, arguments: Any):
        self.kind, self.context, self.builder = kind, context, builder
        self.arrays = list(zip(signature.args, arguments, strict=True))

    def address(self, argument: int, *index: Any) -> Any:
        kind, value = self.arrays[argument]
        array = self.context.make_array(kind)(self.context, self.builder, value)
        at = [cgutils.intp_t(i) if isinstance(i, int) else i for i in index]
        return cgutils.get_item_pointer(self.context, self.builder, kind, array, at)

    def load(self, argument: int, *index: Any) -> Any:
        address = self.builder.bitcast(self.address(argument, *index), self.kind.as_pointer())
        return self.builder.load(address, align=4)

    def store(self, value: Any, argument: int, *index: Any) -> None:
        address = self.builder.bitcast(self.address(argument, *index), value.type.as_pointer())
        self.builder.store(value, address, align=4)

    def spread(self, argument: int, *index: Any) -> Any:
        """One element, in every lane."""
        value = self.builder.load(self.address(argument, *index))
        lane = self.builder.insert_element(self.kind(None), value, INT32(0))
        return self.builder.shuffle_vector(lane, lane, ir.VectorType(INT32, self.kind.count)(None))

    def variable(self, value: Any = None) -> Any:
        return cgutils.alloca_once_value(self.builder, value or self.kind(None))

    def pick(self, lanes: list[int], first: Any, second: Any) -> Any:
        """These lanes of the two vectors, end to end."""
        return self.builder.shuffle_vector(first, second, ir.VectorType(INT32, len(lanes))(lanes))

    def call(self, name: str, *values: Any, returns: Any = None, **options: Any) -> Any:
        """One of LLVM's intrinsics, which returns its first argument's type unless told."""
        kind = ir.FunctionType(returns or values[0].type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values, **options)
