"""The error model of a matmul: bounds on the rounding of its inputs, its sum and its result.

docs/tolerances.md explains each term.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from archfit.hardware.model import Rounding
from archfit.simulation.tf32 import KEPT_BITS, round_to_tf32

# The margin, in standard deviations. For a million elements, the chance of a false alarm is below
# one in a thousand.
_SIGMAS = 6.5
# A rounding error is uniform within half a unit in the last place. This is its standard deviation
# relative to the unit roundoff, averaged between two powers of two.
_SPREAD = 0.42
_FLOAT32 = 2.0**-24
# FP8 units keep about 14 bits of the sum, and add it to a float32 one every 128 terms.
_FP8_SUM, _FP8_BLOCK, _FP8_PROMOTED = 2.0**-13, 32, 128


@dataclass(frozen=True)
class Arithmetic:
    """How a GPU multiplies. ``inputs`` says how the factors are rounded first, if they are."""

    name: str
    inputs: Rounding | torch.dtype | None = None
    sums_in: torch.dtype = torch.float32
    has_matrix_units: bool = True
    is_fp8: bool = False
    is_fast: bool = False

    def round_inputs(self, values: torch.Tensor) -> torch.Tensor:
        if isinstance(self.inputs, Rounding):
            return round_to_tf32(values.float(), self.inputs).double()
        return values if self.inputs is None else values.to(self.inputs).double()

    @property
    def input_unit(self) -> float:
        if isinstance(self.inputs, Rounding):
            return 2.0 ** -(KEPT_BITS[self.inputs] + 1)
        return 0.0 if self.inputs is None else _unit(self.inputs)


@dataclass(frozen=True)
class Sums:
    """Float64 sums over the ``count`` terms of each element of a product.

    ``magnitude`` is the sum of their absolute values, and ``spread`` is their Euclidean norm.
    """

    count: int
    exact: torch.Tensor
    magnitude: torch.Tensor
    spread: torch.Tensor

    @classmethod
    def of(cls, a: torch.Tensor, b: torch.Tensor) -> Sums:
        return cls(a.shape[-1], a @ b, a.abs() @ b.abs(), (a.square() @ b.square()).sqrt())


def input_noise(arithmetic: Arithmetic, sums: Sums) -> torch.Tensor:
    """Return the margin for hardware that rounds inputs or breaks ties unlike the model."""
    unit = arithmetic.input_unit
    return torch.minimum(_SIGMAS * _SPREAD * math.sqrt(2) * sums.spread, 4 * sums.magnitude) * unit


def summing_error(arithmetic: Arithmetic, sums: Sums) -> torch.Tensor:
    """Return the error of summing in any order: a random walk, plus a drift for biased errors."""
    count = sums.count
    drift = count / (4 if arithmetic.has_matrix_units else 2)
    steps = (math.sqrt(count) + 2) * sums.magnitude + drift * sums.exact.abs()
    if arithmetic.is_fp8:
        run = count if arithmetic.is_fast else min(count, _FP8_PROMOTED)
        # Each term loses half a unit of the sum so far, which on average is half the last sum.
        truncation = (1 + run / _FP8_BLOCK / 2) * sums.magnitude + run / 4 * sums.exact.abs()
        return _FLOAT32 * steps + _FP8_SUM * truncation
    if arithmetic.sums_in == torch.float16:
        return _unit(torch.float16) * math.sqrt(count) * (sums.exact.abs() + 4 * sums.spread)
    return _unit(arithmetic.sums_in) * steps


def result_error(
    dtype: torch.dtype, sums: Sums, total: torch.Tensor, *, may_split_sum: bool
) -> torch.Tensor:
    """Return the error of rounding the result to ``dtype``.

    With ``may_split_sum``, the library may round partial sums to that dtype before it adds them.
    """
    size = total.abs() + (sums.exact.abs() + 2 * sums.spread if may_split_sum else 0)
    return _unit(dtype) * (size + torch.finfo(dtype).smallest_normal)


def _unit(dtype: torch.dtype) -> float:
    """Return the unit roundoff of a dtype: the largest relative error of rounding to it."""
    mantissa_bits = {torch.float8_e4m3fnuz: 3, torch.float8_e5m2fnuz: 2}.get(dtype)
    return 2.0 ** -(mantissa_bits + 1) if mantissa_bits else float(torch.finfo(dtype).eps) / 2
