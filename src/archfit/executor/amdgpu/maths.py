"""AMD's arithmetic intrinsics, on which its maths library is built.

Those that the hardware approximates, such as ``rcp`` and ``exp2``, give the host's result.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from archfit.executor.amdgpu.calls import Call, translates
from archfit.executor.amdgpu.syntax import vector_of
from archfit.executor.builder import Builder, Value, constant, suffix_of
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Format, Rounding

_FRACTION_BITS = {"half": 11, "float": 24, "double": 53}
_TABLE_WORDS = 48


def fp8_format(call: Call, name: str) -> Format:
    is_fnuz = call.state.gpu.facts and call.state.gpu.facts.fp8_fnuz
    formats = (abi.E4M3_FNUZ, abi.E5M2_FNUZ) if is_fnuz else (abi.E4M3, abi.E5M2)
    return formats[name == "bf8"]


def _vector(builder: Builder, kind: str, elements: Sequence[Value]) -> Value:
    return builder.bitcast(builder.join([builder.bits(element) for element in elements]), kind)


@translates(r"(rcp|rsq|sqrt|log|exp2|sin|cos)(?=\.f\d+$)")
def function(call: Call) -> Value:
    builder, name = call.builder, call.match[1]
    x = builder.cast("fpext", call.arguments[0], "double")
    if name in ("sin", "cos"):
        x = builder.apply("fmul", x, math.tau)  # the argument is in turns
    if name != "rcp":
        x = builder.intrinsic({"rsq": "sqrt", "log": "log2"}.get(name, name), x)
    return builder.cast(
        "fptrunc", builder.apply("fdiv", 1.0, x) if name in ("rcp", "rsq") else x, call.type
    )


@translates("fract")
def fraction(call: Call) -> Value:
    builder, (x,) = call.builder, call.arguments
    rest = builder.apply("fsub", x, builder.intrinsic("floor", x))
    return builder.intrinsic("minimum", rest, 1 - 2.0 ** -_FRACTION_BITS[call.type])


@translates(r"frexp\.(mant|exp)")
def split_number(call: Call) -> Value:
    builder, (x,) = call.builder, call.arguments
    pair = builder.call(f"{{ {x.type}, i32 }}", f"llvm.frexp.{suffix_of(x.type)}.i32", x)
    if call.match[1] == "mant":
        return builder.emit(x.type, f"extractvalue {pair}, 0")
    is_finite = builder.compare("olt", builder.intrinsic("fabs", x), math.inf)
    return builder.select(is_finite, builder.emit("i32", f"extractvalue {pair}, 1"), 0)


@translates("ldexp")
def scale(call: Call) -> Value:
    return call.builder.call(call.type, f"llvm.ldexp.{suffix_of(call.type)}.i32", *call.arguments)


@translates("class")
def classify(call: Call) -> Value:
    x = call.arguments[0]
    return call.builder.call(
        "i1", f"llvm.is.fpclass.{suffix_of(x.type)}", x, constant("i32", call.number(1) & 1023)
    )


@translates("fmed3")
def median(call: Call) -> Value:
    builder, (a, b, c) = call.builder, call.arguments
    low, high = builder.intrinsic("minnum", a, b), builder.intrinsic("maxnum", a, b)
    middle = builder.intrinsic("maxnum", low, builder.intrinsic("minnum", high, c))
    has_nan = builder.apply("or", builder.compare("uno", a, b), builder.compare("uno", c, c))
    return builder.select(has_nan, builder.intrinsic("minnum", low, c), middle)


@translates(r"trig\.preop")
def segment_of_two_over_pi(call: Call) -> Value:
    words = ", ".join(f"i64 {word}" for word in _two_over_pi())
    table = call.builder.module.constant_data(f"[{_TABLE_WORDS} x i64] [{words}]")
    return call.builder.helper("segment_of_two_over_pi", table, *call.arguments)


@cache
def _two_over_pi() -> list[int]:
    """Return the first bits of 2/pi as words, from Machin's formula."""
    bits = 64 * _TABLE_WORDS
    one = 1 << bits + 64

    def arctangent(inverse: int) -> int:
        return sum(
            (-1) ** n * (one // inverse ** (2 * n + 1) // (2 * n + 1)) for n in range(bits // 4)
        )

    value = (2 * one << bits) // (16 * arctangent(5) - 4 * arctangent(239))
    return [value >> bits - 64 * (n + 1) & (1 << 64) - 1 for n in range(_TABLE_WORDS)]


@translates("perm")
def permute(call: Call) -> Value:
    return call.builder.helper("permute_amd_bytes", *call.arguments)


@translates("align(bit|byte)")
def funnel_shift(call: Call) -> Value:
    high, low, count = call.arguments
    return call.builder.intrinsic(
        "fshr", high, low, call.builder.apply("shl", count, 3 * (call.match[1] == "byte"))
    )


@translates(r"([su])bfe(?=\.i32)")
def extract_field(call: Call) -> Value:
    builder, (value, *place), is_signed = call.builder, call.arguments, call.match[1] == "s"
    return builder.helper(
        "extract_bits",
        builder.resize(value, 64, is_signed),
        *(builder.apply("and", n, 31) for n in place),
        is_signed,
    )


@translates(r"mul\.([iu])24")
def multiply_short(call: Call) -> Value:
    builder = call.builder
    return builder.apply(
        "mul",
        *(builder.resize(builder.resize(x, 24), 64, call.match[1] == "i") for x in call.arguments),
    )


@translates("(s|u|su)dot([248])")
def integer_dot(call: Call) -> Value:
    builder, arguments, count = call.builder, call.arguments, int(call.match[2])
    is_mixed = call.match[1] == "su"
    signs = [bool(call.number(n)) for n in (0, 2)] if is_mixed else [call.match[1] == "s"] * 2
    sides = (
        builder.split(builder.bits(x), count)
        for x in (arguments[1:4:2] if is_mixed else arguments[:2])
    )
    is_signed = call.match[1] != "u"
    total = builder.resize(arguments[-2], 64, is_signed)
    for pair in zip(*sides, strict=True):
        total = builder.apply(
            "add", total, builder.apply("mul", *map(builder.resize, pair, (64, 64), signs))
        )
    low = -(1 << 31) * is_signed
    return builder.clamp(total, low, low + (1 << 32) - 1) if call.number(-1) else total


@translates(r"fdot2$")
def half_dot(call: Call) -> Value:
    builder, (a, b, c, _) = call.builder, call.arguments
    if call.number(3):
        raise call.unsupported()
    total = builder.cast("fpext", c, "double")
    for pair in zip(*(builder.split(builder.bits(x), 2) for x in (a, b)), strict=True):
        total = builder.intrinsic(
            "fma", *(builder.helper("decode_number", x, abi.FLOAT16.code) for x in pair), total
        )
    return builder.cast("fptrunc", total, "float")


def _narrowed(builder: Builder, x: Value, form: Format, rounding: Rounding) -> Value:
    return builder.resize(
        builder.helper(
            "encode_number", builder.cast("fpext", x, "double"), form.code, rounding, False
        ),
        form.width,
    )


@translates(r"cvt\.pkrtz")
def pack_halves(call: Call) -> Value:
    return call.builder.join(
        [_narrowed(call.builder, x, abi.FLOAT16, Rounding.ZERO) for x in call.arguments]
    )


@translates(r"cvt\.pk\.(fp8|bf8)\.f32$")
def pack_fp8(call: Call) -> Value:
    builder, (a, b, old, _), form = call.builder, call.arguments, fp8_format(call, call.match[1])
    halves = builder.split(old, 2)
    halves[call.number(3)] = builder.join(
        [_narrowed(builder, x, form, Rounding.EVEN) for x in (a, b)]
    )
    return builder.join(halves)


@translates(r"cvt\.(?:pk\.)?f32\.(fp8|bf8)$")
def unpack_fp8(call: Call) -> Value:
    builder, count, code = (
        call.builder,
        vector_of(call.type)[0],
        fp8_format(call, call.match[1]).code,
    )
    chosen = builder.split(call.arguments[0], 4)[count * call.number(1) % 4 :][:count]
    return _vector(
        builder,
        call.type,
        [
            builder.cast("fptrunc", builder.helper("decode_number", x, code), "float")
            for x in chosen
        ],
    )
