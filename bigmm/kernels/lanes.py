"""Operations across a vector's lanes: sums, sets of lanes, and transposition."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigmm.kernels.vectors import (
    REGISTER_BYTES,
    STRIP_BYTES,
    VectorType,
    address,
    broadcast,
    call_llvm,
    picked,
    widened,
)


def _sum_of(builder: Any, vector: Any, kind: VectorType) -> Any:
    scalar, name = kind.llvm.element, f"llvm.vector.reduce.fadd.{kind.suffix}"
    return call_llvm(builder, name, scalar, scalar(0), vector, fastmath=("reassoc", "nsz"))


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    return vector.real(vector), lambda context, builder, signature, values: _sum_of(builder, values[0], vector)


@intrinsic
def highest_lane(_: Any, vector: Any) -> Any:
    """None may be NaN."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.{vector.suffix}"
        return call_llvm(builder, name, vector.llvm.element, values[0], fastmath=("nnan", "nsz"))

    return vector.real(vector), emit


@intrinsic
def sum_four(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """A vector of the sums of four registers, for little more than the price of one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n = max(a.lanes, 4)

        def interleaved(left: Any, right: Any, step: int) -> Any:
            """Lanes `step` apart are added; sums from the left and from the right take turns."""
            own = picked(builder, (i + n if i & step else i for i in range(n)), left, right)
            return builder.fadd(
                own, picked(builder, (i - step + n if i & step else i + step for i in range(n)), left, right)
            )

        w, x, y, z = (picked(builder, range(n), value, a.llvm(None)) for value in values)
        total = interleaved(interleaved(w, x, 1), interleaved(y, z, 1), 2)
        while (n := n // 2) >= 4:
            total = builder.fadd(picked(builder, range(n), total), picked(builder, range(n, 2 * n), total))
        return total

    return VectorType(a.real, a.real.bitwidth // 2)(a, b, c, d), emit


@intrinsic
def as_strip(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four registers laid end to end."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = (picked(builder, range(2 * a.lanes), *values[i : i + 2]) for i in (0, 2))
        return picked(builder, range(4 * a.lanes), *halves)

    return VectorType(a.real, STRIP_BYTES)(a, b, c, d), emit


@intrinsic
def add_lanes(_: Any, sums: Any, index: Any, vector: Any) -> Any:
    """``sums.flat[index] += sum(vector)``, for float64 sums."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        total = context.cast(builder, _sum_of(builder, values[2], vector), vector.real, sums.dtype)
        place = address(context, builder, signature, values, ir.DoubleType())
        builder.store(builder.fadd(builder.load(place), total), place)

    return types.void(sums, types.intp, vector), emit


def _bits(builder: Any, truths: Any) -> Any:
    return builder.zext(builder.bitcast(truths, ir.IntType(truths.type.count)), ir.IntType(64))


@intrinsic
def lanes_above(_: Any, vector: Any, limit: Any) -> Any:
    """The set of lanes that exceed a scalar, as the bits of an integer."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _bits(
            builder, builder.fcmp_ordered(">", values[0], broadcast(context, builder, values[1], limit, vector))
        )

    return types.int64(vector, limit), emit


@intrinsic
def any_above(_: Any, vector: Any, limit: Any) -> Any:
    """Whether that set has a member. Folding a strip into one register first makes this much quicker."""
    register = VectorType(vector.real, REGISTER_BYTES)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        highest = limits = broadcast(context, builder, values[1], limit, register)
        for first in range(0, vector.lanes, register.lanes):
            part = picked(builder, range(first, first + register.lanes), values[0])
            highest = builder.select(builder.fcmp_ordered(">", part, highest), part, highest)
        return cgutils.is_not_null(builder, _bits(builder, builder.fcmp_ordered(">", highest, limits)))

    return types.boolean(vector, limit), emit


@intrinsic
def pop_lane(_: Any, lanes: Any) -> Any:
    """The lowest of a set of lanes, and the set without it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = values[0]
        rest = builder.and_(bits, builder.sub(bits, bits.type(1)))
        return context.make_tuple(builder, signature.return_type, [builder.cttz(bits, cgutils.true_bit), rest])

    return types.UniTuple(types.int64, 2)(types.int64), emit


@intrinsic
def transpose_four(_: Any, source: Any, at: Any, source_pitch: Any, target: Any, to: Any, target_pitch: Any) -> Any:
    """Transpose a square of 4 x 4 values into a target of the same or a wider type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def lines(kind: Any, array: Any, index: Any, pitch: Any) -> list[Any]:
            data = context.make_array(kind)(context, builder, array).data
            starts = (builder.gep(data, [builder.add(index, builder.mul(pitch, pitch.type(i)))]) for i in range(4))
            line = ir.VectorType(context.get_data_type(kind.dtype), 4)
            return [builder.bitcast(start, line.as_pointer()) for start in starts]

        a, b, c, d = (builder.load(line, align=1) for line in lines(source, *values[:3]))
        low, high = ([picked(builder, (i, i + 4, i + 1, i + 5), *two) for two in ((a, b), (c, d))] for i in (0, 2))
        turned = (picked(builder, (i, i + 1, i + 4, i + 5), *two) for two in (low, high) for i in (0, 2))
        for vector, line in zip(turned, lines(target, *values[3:]), strict=True):
            builder.store(widened(builder, vector, context.get_data_type(target.dtype)), line, align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit
