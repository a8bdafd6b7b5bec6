"""Vectors of bytes, whose arithmetic stops at 0 and 255, and the ways between bytes and float registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from bigmm.kernels.compilation import helper
from bigmm.kernels.vectors import REGISTER_BYTES, Vector, VectorType, address, call_llvm, if_greater

BYTE_LANES = 64  # a cache line, which LLVM splits into registers
LANES = REGISTER_BYTES // 4

_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)
_BYTE_VECTOR = ir.VectorType(_BYTE, BYTE_LANES)
_REGISTER = VectorType(types.float32, REGISTER_BYTES)


class _BytesType(types.Type):
    pass


@register_model(_BytesType)
class _BytesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _BytesType) -> None:
        super().__init__(manager, kind, _BYTE_VECTOR)


_BYTES = _BytesType("Bytes")


def _lanewise(name: str) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return call_llvm(builder, f"llvm.{name}.v{BYTE_LANES}i8", _BYTE_VECTOR, *values)

        return _BYTES(_BYTES, _BYTES), emit

    return operation


plus, minus, lower, higher = map(_lanewise, ("uadd.sat", "usub.sat", "umin", "umax"))


@intrinsic
def above(_: Any, left: Any, right: Any) -> Any:
    """255 where ``left > right``, and 0 elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sext(builder.icmp_unsigned(">", *values), _BYTE_VECTOR)

    return _BYTES(_BYTES, _BYTES), emit


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_BYTE_VECTOR(None), values[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, BYTE_LANES)(None))

    return _BYTES(types.uint8), emit


@intrinsic
def load_bytes(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature, values, _BYTE_VECTOR), align=1)

    return _BYTES(array, types.intp), emit


@intrinsic
def store_bytes(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, signature, values, _BYTE_VECTOR), align=1)

    return types.void(array, types.intp, _BYTES), emit


@intrinsic
def first_difference(_: Any, left: Any, right: Any) -> Any:
    """The first lane in which two vectors differ, or BYTE_LANES."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.icmp_unsigned("!=", *values), ir.IntType(BYTE_LANES))
        return builder.cttz(bits, cgutils.false_bit)

    return types.int64(_BYTES, _BYTES), emit


def _widen(builder: Any, narrow: Any) -> Any:
    return builder.sitofp(builder.zext(narrow, ir.VectorType(_INDEX, LANES)), _REGISTER.llvm)


@intrinsic
def load_levels(_: Any, array: Any, index: Any) -> Any:
    """Bytes, as a float register."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = address(context, builder, signature, values, ir.VectorType(_BYTE, LANES))
        return _widen(builder, builder.load(place, align=1))

    return _REGISTER(array, types.intp), emit


@intrinsic
def load_colours(_: Any, array: Any, index: Any) -> Any:
    """Bytes in the order RGBRGB..., as three float registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mixed = builder.load(address(context, builder, signature, values, ir.VectorType(_BYTE, 3 * LANES)), align=1)
        picks = [ir.VectorType(_INDEX, LANES)(list(range(channel, 3 * LANES, 3))) for channel in range(3)]
        channels = [_widen(builder, builder.shuffle_vector(mixed, mixed, pick)) for pick in picks]
        return context.make_tuple(builder, signature.return_type, channels)

    return types.UniTuple(_REGISTER, 3)(array, types.intp), emit


@intrinsic
def store_levels(_: Any, array: Any, index: Any, register: Any) -> Any:
    """Write floats from 0 to 255 as bytes, rounding down."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        whole = builder.fptosi(values[2], ir.VectorType(_INDEX, LANES))
        narrow = builder.trunc(whole, ir.VectorType(_BYTE, LANES))
        builder.store(narrow, address(context, builder, signature, values, narrow.type), align=1)

    return types.void(array, types.intp, _REGISTER), emit


@intrinsic
def sqrt(_: Any, register: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_llvm(builder, f"llvm.sqrt.{_REGISTER.suffix}", _REGISTER.llvm, *values)

    return _REGISTER(_REGISTER), emit


@helper
def at_least(register: Vector, floor: Vector) -> Vector:
    return if_greater(register, floor, register, floor)


@helper
def at_most(register: Vector, ceiling: Vector) -> Vector:
    return if_greater(register, ceiling, ceiling, register)
