"""A row of float32 as one SIMD value, for Numba kernels.

Left to itself the compiler keeps a short vector in memory and guards every loop over it. A `Vector`
has its length in its type, so it lives in registers and its arithmetic has no loops. It supports
`a + b`, `a - b` and `scalar * a`. All of it is generic LLVM IR, for any processor.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gemsbok.kernels import emit_prefetch

LANES = 8
CACHE_LINE = 64
FLOAT, INT = ir.FloatType(), ir.IntType(32)
PART = ir.VectorType(FLOAT, LANES)
FUSED = ("contract",)


class Vector(types.Type):  # type: ignore[misc]
    """`length` floats, in parts of `LANES`. The last part is padded with zeros."""

    def __init__(self, length: int) -> None:
        super().__init__(f"Vector{length}")
        self.length, self.parts = length, -(-length // LANES)


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.ArrayType(PART, vector.parts))


def _primitive(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(define))


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT, len(lanes))(lanes))


def _row_start(context: Any, builder: Any, signature: Any, arguments: Any, length: int) -> Any:
    """The address of a row, given a C-contiguous matrix and a row number as first arguments."""
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.gep(matrix.data, [builder.mul(row, row.type(length))])


def _part_pointers(builder: Any, start: Any, length: int) -> list[tuple[Any, Any]]:
    """Each part's type in memory and address. The last one stops where the row does."""
    found = []
    for offset in range(0, length, LANES):
        kind = ir.VectorType(FLOAT, min(LANES, length - offset))
        found.append((kind, builder.bitcast(builder.gep(start, [INT(offset)]), kind.as_pointer())))
    return found


@_primitive
def zeros(_: Any, length: Any) -> Any:
    """`zeros(length)`, where the length is a constant."""
    vector = Vector(length.literal_value)
    return vector(length), lambda context, *_: context.get_constant_null(vector)


@_primitive
def load(_: Any, matrix: Any, row: Any, length: Any) -> Any:
    """`load(matrix, row, length)`, where the length is the matrix's width and a constant."""
    vector = Vector(length.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = _row_start(context, builder, signature, arguments, vector.length)
        parts = []
        for kind, pointer in _part_pointers(builder, start, vector.length):
            lanes = [min(lane, kind.count) for lane in range(LANES)]
            parts.append(_shuffle(builder, builder.load(pointer, align=4), kind(None), lanes))
        return cgutils.pack_array(builder, parts)

    return vector(matrix, row, length), emit


@_primitive
def store(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """`store(matrix, row, vector)`, where the matrix is as wide as the vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _row_start(context, builder, signature, arguments, vector.length)
        for number, (kind, pointer) in enumerate(_part_pointers(builder, start, vector.length)):
            part = builder.extract_value(arguments[2], number)
            builder.store(_shuffle(builder, part, part, list(range(kind.count))), pointer, align=4)

    return types.void(matrix, row, vector), emit


@_primitive
def prefetch(_: Any, matrix: Any, row: Any, length: Any) -> Any:
    """Start to bring into the cache what `load` would read. No row number is unsafe."""
    floats = length.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _row_start(context, builder, signature, arguments, floats)
        for offset in [*range(0, floats, CACHE_LINE // 4), floats - 1]:
            emit_prefetch(builder, builder.gep(start, [INT(offset)]))

    return types.void(matrix, row, length), emit


@_primitive
def dot(_: Any, a: Any, b: Any) -> Any:
    """`dot(a, b)`, summed in a fixed order."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, each) for each in arguments), strict=True)
        terms = [builder.fmul(x, y, flags=FUSED) for x, y in pairs]
        sums = terms[:2]  # two chains, so that one need not wait for the other
        for number, term in enumerate(terms[2:]):
            sums[number % 2] = builder.fadd(sums[number % 2], term, flags=FUSED)
        total = builder.fadd(*sums) if len(sums) == 2 else sums[0]
        while (half := total.type.count // 2) > 0:
            low = _shuffle(builder, total, total, list(range(half)))
            total = builder.fadd(low, _shuffle(builder, total, total, list(range(half, 2 * half))))
        return builder.extract_element(total, INT(0))

    return types.float32(a, b), emit


def _define(symbol: Any, instruction: str, left: Any) -> None:
    """Give vectors an operator, whose left side is a vector or a scalar for every lane."""

    @type_callable(symbol)  # type: ignore[untyped-decorator]
    def result(_: Any) -> Any:
        return lambda a, b: b if isinstance(a, left) and isinstance(b, Vector) else None

    @lower_builtin(symbol, left, Vector)  # type: ignore[untyped-decorator]
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rights = cgutils.unpack_tuple(builder, arguments[1])
        if left is Vector:
            lefts = cgutils.unpack_tuple(builder, arguments[0])
        else:
            scalar = context.cast(builder, arguments[0], signature.args[0], types.float32)
            first = builder.insert_element(PART(None), scalar, INT(0))
            lefts = [_shuffle(builder, first, first, [0] * LANES)] * len(rights)
        apply = getattr(builder, instruction)
        parts = [apply(x, y, flags=FUSED) for x, y in zip(lefts, rights, strict=True)]
        return cgutils.pack_array(builder, parts)


_define(operator.add, "fadd", Vector)
_define(operator.sub, "fsub", Vector)
_define(operator.mul, "fmul", types.Float)
