"""SIMD vectors as a Numba type, since LLVM will neither block for registers nor vectorise `exp`.

A *register* is as wide as the CPU's own. A *strip* is four registers that act as one value, which
gives the processor four independent chains of work, and a *half* is two. Arithmetic broadcasts a scalar operand.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, codegen, config, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector: TypeAlias = Any  # exists only inside compiled code


def _register_bytes() -> int:
    features = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
    enabled = features.split(",")
    return 64 if "+avx512f" in enabled else 32 if "+avx" in enabled else 16


REGISTER_BYTES = _register_bytes()
STRIP_BYTES = 4 * REGISTER_BYTES


class VectorType(types.Type):
    def __init__(self, real: types.Float, size: int) -> None:
        self.real, self.lanes = real, size * 8 // real.bitwidth
        self.suffix = f"v{self.lanes}f{real.bitwidth}"  # in the names of LLVM's intrinsics
        super().__init__(f"Vector({self.lanes} x {real})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.real.bitwidth == 32 else ir.DoubleType(), self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def broadcast(context: Any, builder: Any, value: Any, source: types.Type, kind: VectorType) -> Any:
    if source == kind:
        return value
    index = ir.IntType(32)
    first = builder.insert_element(kind.llvm(None), context.cast(builder, value, source, kind.real), index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, kind.lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    pairs = zip(values, signature.args, strict=True)
    return [broadcast(context, builder, value, source, signature.return_type) for value, source in pairs]


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    def result_type(left: types.Type, right: types.Type) -> VectorType | None:
        return next((kind for kind in (left, right) if isinstance(kind, VectorType)), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return getattr(builder, instruction)(*operands, flags=("contract",))  # allows fused multiply-add

    type_callable(operation)(lambda _: result_type)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(operation, *pair)(emit)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


def address(context: Any, builder: Any, signature: Any, values: Any, element: ir.Type) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), element.as_pointer())


def _emit_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(address(context, builder, signature, values, signature.return_type.llvm), align=1)


def _vectors_of(size: int) -> tuple[Any, Any, Any]:
    """Make `load`, `zeros` and `lanes` for vectors of `size` bytes, typed after the array they are given."""

    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        return VectorType(array.dtype, size)(array, types.intp), _emit_load

    @intrinsic
    def zeros(_: Any, array: Any) -> Any:
        kind = VectorType(array.dtype, size)
        return kind(array), lambda *_: kind.llvm(None)

    @intrinsic
    def lanes(_: Any, array: Any) -> Any:
        count = VectorType(array.dtype, size).lanes
        return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)

    return load, zeros, lanes


load_register, zero_register, register_lanes = _vectors_of(REGISTER_BYTES)
load_half, zero_half, half_lanes = _vectors_of(STRIP_BYTES // 2)
load_strip, zero_strip, strip_lanes = _vectors_of(STRIP_BYTES)


@intrinsic
def load_at_most(_: Any, array: Any, index: Any, count: Any) -> Any:
    """A register of at most `count` values, then zeros. Nothing past them is read."""
    kind, counter = VectorType(array.dtype, REGISTER_BYTES), ir.IntType(array.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(counter, kind.lanes)(list(range(kind.lanes)))
        first = builder.insert_element(lanes, builder.trunc(values[2], counter), counter(0))
        mask = builder.icmp_signed("<", lanes, picked(builder, [0] * kind.lanes, first))
        arguments = address(context, builder, signature, values, kind.llvm), ir.IntType(32)(1), mask
        return call_llvm(builder, f"llvm.masked.load.{kind.suffix}.p0", kind.llvm, *arguments, kind.llvm(None))

    return kind(array, types.intp, types.intp), emit


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]``, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, signature, values, context.get_data_type(array.dtype)))

    return array.dtype(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar of the array's own type, at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], address(context, builder, signature, values, values[2].type), align=1)

    return types.void(array, types.intp, value if isinstance(value, VectorType) else array.dtype), emit


@intrinsic
def address_of(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(address(context, builder, signature, values, ir.IntType(8)), cgutils.intp_t)

    return types.intp(array, types.intp), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a line of memory to be brought into the second cache. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        read, second_level, data = map(ir.IntType(32), (0, 2, 1))
        pointer = builder.inttoptr(values[0], cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, second_level, data)

    return types.void(types.intp), emit


@intrinsic
def if_greater(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, ``chosen if left > right else otherwise``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", *operands[:2]), *operands[2:])

    return left(left, right, chosen, otherwise), emit


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def picked(builder: Any, lanes: Iterable[int], left: Any, right: Any = None) -> Any:
    """The given lanes of two vectors laid end to end."""
    chosen = list(lanes)
    return builder.shuffle_vector(left, right or left, ir.VectorType(ir.IntType(32), len(chosen))(chosen))


def widened(builder: Any, vector: Any, element: ir.Type) -> Any:
    wide = ir.VectorType(element, vector.type.count)
    return vector if vector.type == wide else builder.fpext(vector, wide)


@intrinsic
def add_vector(_: Any, sums: Any, index: Any, vector: Any) -> Any:
    """``sums.flat[index : index + lanes] += vector``, where the sums may be of a wider type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addend = widened(builder, values[2], context.get_data_type(sums.dtype))
        place = address(context, builder, signature, values, addend.type)
        builder.store(builder.fadd(builder.load(place, align=1), addend, flags=("contract",)), place, align=1)

    return types.void(sums, types.intp, vector), emit


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop, which would spill registers or outweigh a short loop."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void(), emit
