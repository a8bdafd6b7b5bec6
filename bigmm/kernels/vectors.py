"""SIMD vectors as a Numba type, since LLVM will neither block for registers nor vectorise `exp`.

A *register* is as wide as the CPU's own. A *strip* is four registers that act as one value, which
gives the processor four independent chains of work. Arithmetic broadcasts a scalar operand.
"""

import operator
from collections.abc import Callable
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
        super().__init__(f"Vector({self.lanes} x {real})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.real.bitwidth == 32 else ir.DoubleType(), self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _broadcast(context: Any, builder: Any, value: Any, source: types.Type, kind: VectorType) -> Any:
    if source == kind:
        return value
    index = ir.IntType(32)
    first = builder.insert_element(kind.llvm(None), context.cast(builder, value, source, kind.real), index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, kind.lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    pairs = zip(values, signature.args, strict=True)
    return [_broadcast(context, builder, value, source, signature.return_type) for value, source in pairs]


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


def _address(context: Any, builder: Any, signature: Any, values: Any, element: ir.Type) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), element.as_pointer())


def _vectors_of(size: int) -> tuple[Any, Any, Any]:
    """Make `load`, `zeros` and `lanes` for vectors of `size` bytes, typed after the array they are given."""

    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        kind = VectorType(array.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, kind.llvm), align=1)

        return kind(array, types.intp), emit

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
load_strip, zero_strip, strip_lanes = _vectors_of(STRIP_BYTES)


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """``array.flat[index]``, without Numba's test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, context.get_data_type(array.dtype)))

    return array.dtype(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector, or a scalar of the array's own type, at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return types.void(array, types.intp, value if isinstance(value, VectorType) else array.dtype), emit


@intrinsic
def if_greater(_: Any, left: Any, right: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, ``chosen if left > right else otherwise``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", *operands[:2]), *operands[2:])

    return left(left, right, chosen, otherwise), emit


@intrinsic
def add_lanes(_: Any, sums: Any, index: Any, vector: Any) -> Any:
    """``sums.flat[index] += sum(vector)``, for float64 sums."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        scalar, name = vector.llvm.element, f"llvm.vector.reduce.fadd.v{vector.lanes}f{vector.real.bitwidth}"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(scalar, [scalar, vector.llvm]), name)
        total = builder.call(reduce, [scalar(0), values[2]], fastmath=("reassoc", "nsz"))
        place = _address(context, builder, signature, values, ir.DoubleType())
        builder.store(builder.fadd(builder.load(place), context.cast(builder, total, vector.real, sums.dtype)), place)

    return types.void(sums, types.intp, vector), emit
