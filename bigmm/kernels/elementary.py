"""Vector `exp` and `log`, accurate to a few units in the last place on the ranges that a softmax needs."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bigmm.kernels.vectors import VectorType


class _Format(NamedTuple):
    mantissa_bits: int
    bias: int
    exp_degree: int
    log_terms: int
    exp_cutoff: float  # far enough above underflow that products with the result stay out of subnormals


_FORMATS = {32: _Format(23, 127, 5, 5, -45.0), 64: _Format(52, 1023, 10, 10, -300.0)}


class _Emitter:
    """Shorthand for emitting arithmetic on one vector type, and on its bits."""

    def __init__(self, builder: Any, kind: VectorType) -> None:
        self.builder, self.kind, self.width = builder, kind, kind.real.bitwidth
        self.integers = ir.VectorType(ir.IntType(self.width), kind.lanes)

    def real(self, value: float) -> Any:
        return self.kind.llvm([value] * self.kind.lanes)

    def integer(self, value: int) -> Any:
        return self.integers([value] * self.kind.lanes)

    def pattern(self, value: float) -> int:
        return int(np.array(value, f"f{self.width // 8}").view(f"i{self.width // 8}"))

    def to_bits(self, value: Any) -> Any:
        return self.builder.bitcast(value, self.integers)

    def from_bits(self, bits: Any) -> Any:
        return self.builder.bitcast(bits, self.kind.llvm)

    def multiply_add(self, left: Any, right: Any, addend: Any) -> Any:
        product = self.builder.fmul(left, right, flags=("contract",))
        return self.builder.fadd(product, addend, flags=("contract",))

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.real(coefficient))
        return total


def _exp_coefficients(degree: int) -> list[float]:
    """Nearly the best within log(2) / 2 of 0, and exact at 0: a long Taylor series, cut short as a Chebyshev one."""
    slope = np.polynomial.Polynomial([1 / math.factorial(power + 1) for power in range(18)])
    series = slope.convert(np.array([-0.5, 0.5]) * math.log(2), np.polynomial.Chebyshev).cutdeg(degree - 1)
    return [1.0, *map(float, series.convert(kind=np.polynomial.Polynomial).coef)]


@intrinsic
def exp_nonpositive(_: Any, vector: Any) -> Any:
    """exp(x) = 2^n exp(x - n log 2) for x <= 0; exactly 0 below the cutoff."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, form, x = _Emitter(builder, vector), _FORMATS[vector.real.bitwidth], values[0]
        rounder = e.real(1.5 * 2**form.mantissa_bits)  # adding it leaves the nearest integer in the low bits
        rounded = e.multiply_add(x, e.real(1 / math.log(2)), rounder)
        rest = e.multiply_add(builder.fsub(rounded, rounder), e.real(-math.log(2)), x)
        series = e.polynomial(rest, _exp_coefficients(form.exp_degree))
        exponent = builder.shl(e.to_bits(rounded), e.integer(form.mantissa_bits))
        result = e.from_bits(builder.add(e.to_bits(series), exponent))
        return builder.select(builder.fcmp_ordered(">", x, e.real(form.exp_cutoff)), result, e.real(0.0))

    return vector(vector), emit


@intrinsic
def log_positive(_: Any, vector: Any) -> Any:
    """log(2^n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        e, form = _Emitter(builder, vector), _FORMATS[vector.real.bitwidth]
        lowest, unit = e.pattern(math.sqrt(0.5)), 2**form.mantissa_bits
        bits = builder.add(e.to_bits(values[0]), e.integer(e.pattern(1.0) - lowest))
        m = e.from_bits(builder.add(builder.and_(bits, e.integer(unit - 1)), e.integer(lowest)))
        biased = builder.or_(builder.lshr(bits, e.integer(form.mantissa_bits)), e.integer(e.pattern(unit)))
        n = builder.fsub(e.from_bits(biased), e.real(float(unit + form.bias)))
        ratio = builder.fdiv(builder.fsub(m, e.real(1.0)), builder.fadd(m, e.real(1.0)))
        series = e.polynomial(builder.fmul(ratio, ratio), [2 / (2 * i + 1) for i in range(form.log_terms)])
        return e.multiply_add(n, e.real(math.log(2)), builder.fmul(ratio, series))

    return vector(vector), emit
