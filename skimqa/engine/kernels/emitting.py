"""Writes LLVM's vector instructions, for the loops that it does not find in scalar code."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.np.arrayobj import populate_array

INT32, FLOAT = ir.IntType(32), ir.FloatType()


def spread(builder: Any, value: Any, lanes: int) -> Any:
    """One number, in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


def call(builder: Any, name: str, *values: Any, returns: Any = None) -> Any:
    """One of LLVM's intrinsics, which returns its first argument's type unless told."""
    kind = ir.FunctionType(returns or values[0].type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values)


def float_call(builder: Any, name: str, *values: Any) -> Any:
    """An intrinsic that takes floats or vectors of them, none of which is NaN."""
    lanes = getattr(values[0].type, "count", None)
    result = call(builder, f"{name}.v{lanes}f32" if lanes else f"{name}.f32", *values)
    result.fastmath |= {"nnan", "nsz"}
    return result


def prefetch(builder: Any, address: Any, level: int, to_write: bool = False) -> None:
    """Ask for a line to come to cache `level`. An address outside any array does no harm."""
    options = INT32(int(to_write)), INT32(4 - level), INT32(1)
    byte = builder.bitcast(address, cgutils.voidptr_t)
    call(builder, "prefetch.p0", byte, *options, returns=ir.VoidType())


def array_at(context: Any, builder: Any, kind: Any, address: Any, rows: Any, columns: Any) -> Any:
    """A contiguous matrix of numba's type `kind`, in memory that something else owns."""
    array, size = context.make_array(kind)(context, builder), columns.type(kind.dtype.bitwidth // 8)
    data, strides = builder.inttoptr(address, array.data.type), [builder.mul(columns, size), size]
    return populate_array(array, data, [rows, columns], strides, size, meminfo=None)._getvalue()


class Emitter:
    """Loads and stores vectors in an intrinsic's array arguments, which it knows by number."""

    def __init__(self, lanes: int, context: Any, builder: Any, signature: Any, arguments: Any):
        self.lanes, self.context, self.builder = lanes, context, builder
        self.arrays = list(zip(signature.args, arguments, strict=True))

    def address(self, argument: int, *index: Any) -> Any:
        kind, value = self.arrays[argument]
        array = self.context.make_array(kind)(self.context, self.builder, value)
        at = [cgutils.intp_t(i) if isinstance(i, int) else i for i in index]
        return cgutils.get_item_pointer(self.context, self.builder, kind, array, at)

    def load(self, argument: int, *index: Any) -> Any:
        element = self.context.get_value_type(self.arrays[argument][0].dtype)
        pointer = ir.VectorType(element, self.lanes).as_pointer()
        address = self.builder.bitcast(self.address(argument, *index), pointer)
        return self.builder.load(address, align=4)

    def store(self, value: Any, argument: int, *index: Any) -> None:
        address = self.builder.bitcast(self.address(argument, *index), value.type.as_pointer())
        self.builder.store(value, address, align=4)

    def spread(self, argument: int, *index: Any) -> Any:
        return spread(self.builder, self.builder.load(self.address(argument, *index)), self.lanes)

    def zeros(self, element: Any) -> Any:
        """A variable, which will live in a register."""
        return cgutils.alloca_once_value(self.builder, ir.VectorType(element, self.lanes)(None))

    def add_products(self, sums: list[Any], steps: list[Any], right: Any, add: Any) -> None:
        """Steps of a matrix product: sums[r][c] gains first_argument[r, step] * right(step)[c].

        `add(builder, total, pairs)` takes a pair of factors for each step.
        """
        builder, rights = self.builder, [right(step) for step in steps]
        for row, totals in enumerate(sums):
            lefts = [self.spread(0, row, step) for step in steps]
            for column, total in totals.items():
                pairs = [(left, own[column]) for left, own in zip(lefts, rights, strict=True)]
                builder.store(add(builder, builder.load(total), pairs), total)
