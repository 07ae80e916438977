"""What top-N needs of the processor and Numba cannot say, in LLVM's portable vector IR."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gemsbok.kernels import emit_prefetch

BLOCK = 16  # items that are compared at once
GROUP = 8  # dimensions in one 64-byte line of a block's 4-bit codes
FLAGS = 64  # entries of a mask that are read at once

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def _data(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    return context.make_array(kind)(context, builder, array).data


def _load(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer()), align=1)


def _pick(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _spread(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return _pick(builder, single, [0] * BLOCK)


def _products(builder: Any, codes: Any, weights: Any, groups: Any, ahead: int) -> Any:
    """Σ code · weight for each item of a block. On x86 each pair of products is one `pmaddwd`."""
    words, wide = ir.VectorType(_I16, 2 * BLOCK), ir.VectorType(_I32, 2 * BLOCK)
    total = cgutils.alloca_once_value(builder, ir.VectorType(_I32, BLOCK)(None))
    index = groups.type
    with cgutils.for_range(builder, groups) as loop:
        line = builder.mul(loop.index, index(2 * BLOCK))
        if ahead:
            emit_prefetch(builder, builder.gep(codes, [builder.add(line, index(ahead))]))
        packed = _load(builder, codes, line, words)
        for nibble in range(4):
            values = builder.and_(builder.lshr(packed, words(4 * nibble)), words(15))
            at = builder.add(builder.mul(loop.index, index(GROUP)), index(2 * nibble))
            pair = builder.bitcast(_spread(builder, _load(builder, weights, at, _I32)), words)
            both = builder.mul(builder.sext(values, wide), builder.sext(pair, wide))
            even, odd = (_pick(builder, both, range(half, 2 * BLOCK, 2)) for half in (0, 1))
            builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
    return builder.load(total)


def _reaching(planes: int) -> Any:
    def typed(_: Any, codes: Any, steps: Any, block: Any, weights: Any, lift: Any, bar: Any) -> Any:
        """A bit for each item of `block` with step · (code·weights + lift) ≥ bar."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            table = context.make_array(codes)(context, builder, arguments[0])
            _, blocks, groups, _ = cgutils.unpack_tuple(builder, table.shape)
            number, index = arguments[2], groups.type
            query = _data(context, builder, weights, arguments[3])
            total = ir.VectorType(_I32, BLOCK)(None)
            for plane in range(planes):
                row = builder.add(builder.mul(blocks, index(plane)), number)
                start = builder.mul(row, builder.mul(groups, index(2 * BLOCK)))
                ahead = 2048 if planes == 1 else 0  # hardware prefetch stops at each page's end
                sums = _products(builder, builder.gep(table.data, [start]), query, groups, ahead)
                total = builder.add(builder.shl(total, total.type(4)), sums)
            floats = ir.VectorType(_F32, BLOCK)
            first = builder.mul(number, index(BLOCK))
            step = _load(builder, _data(context, builder, steps, arguments[1]), first, floats)
            lifted = builder.fadd(builder.sitofp(total, floats), _spread(builder, arguments[4]))
            bound = builder.fmul(step, lifted)
            reached = builder.fcmp_ordered(">=", bound, _spread(builder, arguments[5]))
            return builder.zext(builder.bitcast(reached, ir.IntType(BLOCK)), ir.IntType(64))

        return types.int64(codes, steps, types.intp, weights, *[types.float32] * 2), generate

    return intrinsic(typed)


reaching_coarse = _reaching(1)  # by the high four bits of each code
reaching_fine = _reaching(2)  # by all eight


def _flags(_: Any, mask: Any, start: Any) -> Any:
    """`mask[start : start + FLAGS]` as the bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), FLAGS)
        part = _load(builder, _data(context, builder, mask, arguments[0]), arguments[1], kind)
        return builder.bitcast(builder.icmp_unsigned("!=", part, kind(None)), ir.IntType(FLAGS))

    return types.int64(mask, types.intp), generate


def _ones(_: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


flags, ones = intrinsic(_flags), intrinsic(_ones)
