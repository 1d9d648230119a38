"""Run dot products through ``mma``, and an exact model of what NVIDIA's tensor cores return."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from support.kernels.float_formats import FORMATS

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
# Each block multiplies a 16 x K matrix by a K x 8 one. K is 32 bytes, and B is stored transposed.
MMA = """
__global__ void k(const unsigned *a, const unsigned *b, SUM *c) {
  int g = threadIdx.x / 4, t = threadIdx.x % 4;
  a += blockIdx.x * 128 + g * 8 + t, b += blockIdx.x * 64 + g * 8 + t,
    c += blockIdx.x * 128 + g * 8 + 2 * t;
  asm("mma.sync.aligned.SHAPE {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+REGISTER"(c[0]), "+REGISTER"(c[1]), "+REGISTER"(c[64]), "+REGISTER"(c[65])
      : "r"(a[0]), "r"(a[64]), "r"(a[4]), "r"(a[68]), "r"(b[0]), "r"(b[4]));
}"""


def mma(launch, gpu, kind, a, b, c):
    """Return ``a @ b.mT + c`` for a batch of tiles, from one instruction each."""
    sums = "s32" if kind[1:] == "8" else "f32"
    source = MMA.replace("SHAPE", f"m16n8k{a.shape[-1]}.row.col.{sums}.{kind}.{kind}.{sums}")
    source = source.replace("SUM", "int" if sums == "s32" else "float").replace(
        "REGISTER", "r" if sums == "s32" else "f"
    )
    d = c.copy()
    result = launch(source, "k", len(a), 32, [a.view(np.uint32), b.view(np.uint32), d], gpu=gpu)
    assert not result.findings, str(result)
    return d


def dot_products(launch, gpu, kind, a, b, c):
    """Return ``dot(a, b) + c`` for each row. Rows that are shorter than K are padded with zeros."""
    depth = 32 // np.dtype(DTYPES[kind]).itemsize
    left, right = (np.zeros((len(a), rows, depth), DTYPES[kind]) for rows in (16, 8))
    sums = np.zeros((len(a), 16, 8), np.float32)
    left[:, 0, : a.shape[1]], right[:, 0, : a.shape[1]], sums[:, 0, 0] = a, b, c
    return mma(launch, gpu, kind, left, right, sums)[:, 0, 0]


def modelled(a, b, c, kind, block, kept_bits):
    """Return the published model's result, in exact arithmetic."""
    least = 2 - (1 << FORMATS["f32" if kind == "tf32" else kind].exponent_bits - 1)
    exponent = lambda x, low: max(math.frexp(x)[1] - 1, low)  # noqa: E731
    for start in range(0, len(a), block):
        pairs = [
            (float(x), float(y))
            for x, y in zip(a[start : start + block], b[start : start + block], strict=True)
            if x and y
        ]
        top = max(
            [exponent(x, least) + exponent(y, least) for x, y in pairs]
            + [exponent(c, -126)] * bool(c),
            default=0,
        )
        unit = Fraction(2) ** (top - kept_bits)
        total = (
            sum(
                math.trunc(Fraction(term) / unit) for term in (float(c), *(x * y for x, y in pairs))
            )
            * unit
        )
        unit = Fraction(2) ** (exponent(total, -126) - min(kept_bits, 23))
        c = float(math.trunc(total / unit) * unit)
    return c
