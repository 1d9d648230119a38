"""Move between the bits of PTX's floating-point types and the host's numbers.

Halves, bfloat16 and FP8 are computed as floats. That has over twice their precision, so rounding a
sum, product, quotient or root twice gives the same result as rounding it once.
"""

from __future__ import annotations

from archfit.executor.builder import Builder, Value, constant
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Format, Rounding

FORMATS = {
    "f64": abi.FLOAT64,
    "f32": abi.FLOAT32,
    "tf32": abi.TF32,
    "f16": abi.FLOAT16,
    "bf16": abi.BFLOAT16,
    "e4m3": abi.E4M3,
    "e5m2": abi.E5M2,
}
ROUNDINGS = {"rn": Rounding.EVEN, "rz": Rounding.ZERO, "rm": Rounding.DOWN, "rp": Rounding.UP}

_SHORT_TF32 = Format(19, 8)


def scalar_of(kind: str) -> tuple[str, int]:
    """Return the type of one element of a type such as ``f16x2``, and their count."""
    return kind.removesuffix("x2"), 2 if kind.endswith("x2") else 1


def to_number(builder: Builder, bits: Value, kind: str) -> Value:
    """Return the value of one element, as a float or a double."""
    if kind in ("f32", "tf32", "f64"):
        return builder.bitcast(bits, "double" if kind == "f64" else "float")
    if kind == "f16":
        return builder.cast("fpext", builder.bitcast(bits, "half"), "float")
    if kind == "bf16":
        return builder.bitcast(builder.join([constant("i16", 0), bits]), "float")
    return builder.cast(
        "fptrunc", builder.helper("decode_number", bits, FORMATS[kind].code), "float"
    )


def to_bits(
    builder: Builder,
    number: Value,
    kind: str,
    rounding: Rounding = Rounding.EVEN,
    saturates: bool = False,
) -> Value:
    """Round a float or a double to one element of a type."""
    if kind == "f64":
        return builder.bits(builder.cast("fpext", number, "double"))
    if rounding is Rounding.EVEN and not saturates:
        if kind == "f32":
            return builder.bits(builder.cast("fptrunc", number, "float"))
        if kind == "f16" and number.type == "float":
            bits = builder.bits(builder.cast("fptrunc", number, "half"))
            return builder.select(builder.compare("uno", number, number), 0x7FFF, bits)
        if kind == "bf16" and number.type == "float":
            return builder.resize(builder.helper("round_to_bfloat", number), 16)
    form = _SHORT_TF32 if kind == "tf32" else FORMATS[kind]
    wide = builder.cast("fpext", number, "double")
    bits = builder.resize(
        builder.helper("encode_number", wide, form.code, rounding, saturates), form.width
    )
    return builder.join([constant("i13", 0), bits]) if kind == "tf32" else bits


def flushed(builder: Builder, bits: Value, kind: str) -> Value:
    """Return the bits of an element, with a subnormal number replaced by a zero of its sign."""
    form = FORMATS[kind]
    sign = 1 << form.width - 1
    exponent = sign - (sign >> form.exponent_width)
    is_tiny = builder.compare("eq", builder.apply("and", bits, exponent), 0)
    return builder.select(is_tiny, builder.apply("and", bits, sign), bits)


def saturated(builder: Builder, number: Value) -> Value:
    """Return a number limited to the range from 0 to 1. A NaN becomes 0."""
    positive = builder.select(builder.compare("ogt", number, 0.0), number, 0.0)
    return builder.select(builder.compare("ogt", positive, 1.0), 1.0, positive)


def rectified(builder: Builder, number: Value) -> Value:
    """Return a number with negative values replaced by 0. A NaN stays."""
    return builder.select(builder.compare("ole", number, 0.0), 0.0, number)
