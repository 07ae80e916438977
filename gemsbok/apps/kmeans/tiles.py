"""Arithmetic on a tile of points at once, in LLVM's portable vector IR.

Numba would keep a tile's sums in memory and branch on each comparison, at up to thrice the time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

TILE = 32

_INT = ir.IntType(32)
_LANES = ir.VectorType(ir.DoubleType(), TILE)
_FUSED = ("contract",)


def _arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments, strict=True)
        if isinstance(kind, types.Array)
    ]


def _line(builder: Any, array: Any, number: Any = None) -> Any:
    start = builder.bitcast(array.data, _LANES.as_pointer())
    return start if number is None else builder.gep(start, [number])


def _spread(builder: Any, value: Any) -> Any:
    single = builder.insert_element(_LANES(None), value, _INT(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INT, TILE)(None))


def _pick(builder: Any, a: Any, comparison: str, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _copy(_: Any, source: Any, column: Any, start: Any, tile: Any) -> Any:
    """tile[column] = source[column, start : start + TILE]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        whole, part = _arrays(context, builder, signature, arguments)
        kind = ir.VectorType(context.get_data_type(tile.dtype), TILE).as_pointer()
        at = builder.mul(arguments[1], builder.extract_value(whole.shape, 1))
        line = builder.bitcast(builder.gep(whole.data, [builder.add(at, arguments[2])]), kind)
        target = builder.gep(builder.bitcast(part.data, kind), [arguments[1]])
        builder.store(builder.load(line, align=4), target, align=4)

    return types.void(source, types.intp, types.intp, tile), generate


def _measure(
    _: Any, numbers: Any, slots: Any, centres: Any, centre: Any, base: Any, out: Any
) -> Any:
    """`out` = max(0, base - 2 Σ centre[slots[j]]) + Σ (numbers[j] - centre[j])², for each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile, held, means, totals = _arrays(context, builder, signature, arguments)
        row = builder.mul(arguments[3], builder.extract_value(means.shape, 1))

        def mean(index: Any) -> Any:
            return builder.load(builder.gep(builder.gep(means.data, [row]), [index]))

        total = cgutils.alloca_once_value(builder, _LANES(None))
        with cgutils.for_range(builder, builder.extract_value(held.shape, 0)) as loop:
            line = builder.gep(held.data, [builder.mul(loop.index, row.type(TILE))])
            shares = _LANES(None)
            for lane in map(_INT, range(TILE)):
                slot = builder.zext(builder.load(builder.gep(line, [lane])), row.type)
                shares = builder.insert_element(shares, mean(slot), lane)
            builder.store(builder.fadd(builder.load(total), shares), total)
        twice = builder.fadd(builder.load(total), builder.load(total))
        rest = builder.fsub(_spread(builder, arguments[4]), twice)
        builder.store(_pick(builder, rest, ">", _LANES(None)), total)
        with cgutils.for_range(builder, builder.extract_value(tile.shape, 0)) as loop:
            line = builder.load(_line(builder, tile, loop.index), align=8)
            gap = builder.fsub(line, _spread(builder, mean(loop.index)))
            square = builder.fmul(gap, gap, flags=_FUSED)
            builder.store(builder.fadd(builder.load(total), square, flags=_FUSED), total)
        builder.store(builder.load(total), _line(builder, totals), align=8)

    return types.void(numbers, slots, centres, types.intp, types.float64, out), generate


def _rank(_: Any, totals: Any, centre: Any, first: Any, second: Any, nearest: Any) -> Any:
    """Keep each lane's two least totals, and the centre of the least. The first of a tie stays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        places = [_line(builder, each) for each in _arrays(context, builder, signature, arguments)]
        new, best, runner_up, label = (builder.load(place, align=8) for place in places)
        better = builder.fcmp_ordered("<", new, best)
        kept = (
            _pick(builder, new, "<", best),
            _pick(builder, _pick(builder, new, ">", best), "<", runner_up),
            builder.select(better, _spread(builder, arguments[1]), label),
        )
        for value, place in zip(kept, places[1:], strict=True):
            builder.store(value, place, align=8)

    return types.void(totals, types.float64, first, second, nearest), generate


copy, measure, rank = intrinsic(_copy), intrinsic(_measure), intrinsic(_rank)
