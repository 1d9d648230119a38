"""``cvt``, between all the integer and floating-point types."""

from __future__ import annotations

from archfit.executor.builder import Value
from archfit.executor.ptx.float_types import (
    FORMATS,
    ROUNDINGS,
    flushed,
    rectified,
    saturated,
    scalar_of,
    to_bits,
    to_number,
)
from archfit.executor.ptx.instructions.floats import Directed
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import TYPE_WIDTHS
from archfit.executor.runtime.abi import Rounding

_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_INTEGERS = tuple(f"{sign}{width}" for sign in "su" for width in (8, 16, 32, 64))


def _is_float(kind: str) -> bool:
    return scalar_of(kind)[0] in FORMATS


def _range_of(kind: str) -> tuple[int, int]:
    width = TYPE_WIDTHS[kind]
    return (-(1 << width - 1), (1 << width - 1) - 1) if kind[0] == "s" else (0, (1 << width) - 1)


@translates("cvt", when=lambda op: op.has("pack") and len(op.types) in (2, 3))
def pack(op: Operation) -> None:
    builder, kind = op.builder, op.types[0]
    op.require("pack")
    op.require("sat")
    _, *sources = op.operands(len(op.types) + 1)
    high, low, *rest = (op.read(source, "s32") for source in sources)
    parts = [
        builder.resize(builder.clamp(each, *_range_of(kind)), TYPE_WIDTHS[kind])
        for each in (low, high)
    ]
    op.result(builder.resize(builder.join([*parts, *rest]), 32))


@translates(
    "cvt", when=lambda op: len(op.types) == 2 and all(kind in _INTEGERS for kind in op.types)
)
def between_integers(op: Operation) -> None:
    builder, (to, source) = op.builder, op.types
    value = op.read(op.operands(2)[1], source)
    if op.take("sat"):
        value = builder.clamp(builder.resize(value, 128, source[0] == "s"), *_range_of(to))
    op.result(builder.resize(value, TYPE_WIDTHS[to], source[0] == "s"), signed=to[0] == "s")


@translates(
    "cvt",
    when=lambda op: len(op.types) == 2 and op.types[0] in _INTEGERS and op.types[1] in FORMATS,
)
def to_integer(op: Operation) -> None:
    builder, (to, source) = op.builder, op.types
    (number,) = _source_numbers(op, 1)
    op.take("sat")  # the result is always limited
    whole = builder.intrinsic(_TO_WHOLE[op.require(*_TO_WHOLE)], number)
    kind, suffix = f"i{TYPE_WIDTHS[to]}", "f64" if source == "f64" else "f32"
    result = builder.call(kind, f"llvm.fpto{to[0]}i.sat.{kind}.{suffix}", whole)
    if source == "f64" or kind == "i64":
        result = builder.select(
            builder.compare("uno", number, number), 1 << result.width - 1, result
        )
    op.result(result, signed=to[0] == "s")


@translates(
    "cvt",
    when=lambda op: len(op.types) == 2 and op.types[0] in FORMATS and op.types[1] in _INTEGERS,
)
def from_integer(op: Operation) -> None:
    builder, (to, source) = op.builder, op.types
    value, is_signed = op.read(op.operands(2)[1], source), source[0] == "s"
    rounding, wide = ROUNDINGS[op.take(*ROUNDINGS) or "rn"], builder.resize(value, 64, is_signed)
    op.take("ftz")
    if rounding is Rounding.EVEN and to in ("f32", "f64"):
        number = builder.cast(f"{source[0]}itofp", value, "float" if to == "f32" else "double")
    elif to == "f64":
        operation = Directed.FROM_SIGNED if is_signed else Directed.FROM_UNSIGNED
        number = builder.helper(
            "round_directed", operation, rounding, builder.bitcast(wide, "double"), 0.0, 0.0
        )
    else:
        number = builder.helper("integer_to_odd", wide, is_signed)
    op.result(
        to_bits(builder, saturated(builder, number) if op.take("sat") else number, to, rounding)
    )


@translates("cvt", when=lambda op: len(op.types) == 2 and all(map(_is_float, op.types)))
def between_floats(op: Operation) -> None:
    builder, (to, lanes), flushes = op.builder, scalar_of(op.types[0]), op.has("ftz")
    numbers = _source_numbers(op, lanes)
    rounding = Rounding.AWAY if op.take("rna") else ROUNDINGS[op.take(*ROUNDINGS) or "rn"]
    if to_whole := op.take(*_TO_WHOLE):
        numbers = [builder.intrinsic(_TO_WHOLE[to_whole], number) for number in numbers]
    if limit := op.take("sat", "relu"):
        numbers = [
            (saturated if limit == "sat" else rectified)(builder, number) for number in numbers
        ]
    saturates = bool(op.take("satfinite"))
    results = [to_bits(builder, number, to, rounding, saturates) for number in numbers]
    op.result(
        builder.join(
            [flushed(builder, each, to) if flushes and to == "f32" else each for each in results]
        )
    )


def _source_numbers(op: Operation, count: int) -> list[Value]:
    """Return the numbers to convert, lowest first. Of two operands, the first is the high one."""
    builder, (kind, lanes) = op.builder, scalar_of(op.types[1])
    if lanes > count:
        raise op.not_simulated()
    sources = reversed(op.operands(1 + count // lanes)[1:])
    parts = [
        part for source in sources for part in builder.split(op.read(source, op.types[1]), lanes)
    ]
    if op.take("ftz") and kind == "f32":
        parts = [flushed(builder, part, kind) for part in parts]
    return [to_number(builder, part, kind) for part in parts]
