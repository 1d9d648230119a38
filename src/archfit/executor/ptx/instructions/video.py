"""The video instructions, which work on chosen bytes or halves of their operands."""

from __future__ import annotations

import re

from archfit.executor.builder import Builder, Value, constant
from archfit.executor.ptx.instructions.comparisons import integer_condition
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import Name, Operand

_COMMON = ("vadd", "vsub", "vabsdiff", "vmin", "vmax", "vset")
_SIMD = tuple(f"{name}{count}" for name in (*_COMMON, "vavrg") for count in (2, 4))
_WIDTHS = {"b": 8, "h": 16}


def _has_types(op: Operation) -> bool:
    return len(op.types) == (2 if op.name.startswith("vset") else 3)


def _without_selector(op: Operation, operand: Operand, pattern: str) -> tuple[Operand, str]:
    if not isinstance(operand, Name) or not operand.selector:
        return operand, ""
    if not re.fullmatch(pattern, operand.selector):
        raise op.error(f"cannot select .{operand.selector}")
    return operand._replace(selector=""), operand.selector


def _combined(builder: Builder, name: str, a: Value, b: Value) -> Value:
    if name in ("add", "sub"):
        return builder.apply(name, a, b)
    if name in ("min", "max"):
        return builder.intrinsic(f"s{name}", a, b)
    if name == "absdiff":
        return builder.apply(
            "sub", builder.intrinsic("smax", a, b), builder.intrinsic("smin", a, b)
        )
    if name == "avrg":
        total = builder.apply("add", a, b)
        return builder.apply(
            "ashr",
            builder.apply("add", total, builder.resize(builder.compare("sge", total, 0), 64)),
            1,
        )
    return builder.resize(builder.compare(name, a, b), 64)


def _limited(op: Operation, value: Value, width: int) -> Value:
    if op.types[0][0] == "s":
        return op.builder.clamp(value, -(1 << width - 1), (1 << width - 1) - 1)
    return op.builder.clamp(value, 0, (1 << width) - 1)


def _scalar_source(op: Operation, operand: Operand, kind: str) -> Value:
    operand, selector = _without_selector(op, operand, "b[0-3]|h[01]")
    value = op.read(operand, "b32")
    if selector:
        value = op.builder.split(value, 32 // _WIDTHS[selector[0]])[int(selector[1])]
    return op.builder.resize(value, 64, kind[0] == "s")


@translates(*_COMMON, "vshl", "vshr", when=_has_types)
def scalar(op: Operation) -> None:
    builder, (destination, *sources) = op.builder, op.operands(3, 4)
    a, b = (_scalar_source(op, *pair) for pair in zip(sources, op.types[-2:], strict=False))
    if op.name in ("vshl", "vshr"):
        count = (
            builder.intrinsic("umin", b, 32)
            if op.require("clamp", "wrap") == "clamp"
            else builder.apply("and", b, 31)
        )
        result = builder.apply("shl" if op.name == "vshl" else "ashr", a, count)
    else:
        result = _combined(
            builder,
            integer_condition(op, is_signed=True) if op.name == "vset" else op.name[1:],
            a,
            b,
        )
    destination, selector = _without_selector(op, destination, "b[0-3]|h[01]")
    width = _WIDTHS[selector[0]] if selector else 32
    if op.take("sat"):
        result = _limited(op, result, width)
    second = op.take("add", "min", "max")
    if second or selector:
        c = builder.resize(
            op.read(op.operands(4)[3], "b32"), 64, op.name != "vset" and op.types[0][0] == "s"
        )
        result = (
            _combined(builder, second, result, c)
            if second
            else builder.helper("insert_bits", result, c, width * int(selector[1]), width)
        )
    op.write(destination, builder.resize(result, 32))


@translates(*_SIMD, when=_has_types)
def simd(op: Operation) -> None:
    builder, count, (destination, *sources, last) = op.builder, int(op.name[-1]), op.operands(4)
    letter, width = ("b", 8) if count == 4 else ("h", 16)
    pairs = [
        _without_selector(op, source, f"{letter}[0-{2 * count - 1}]{{{count}}}")
        for source in sources
    ]
    elements = [
        part for source, _ in pairs for part in builder.split(op.read(source, "b32"), count)
    ]
    sides = []
    for side, ((_, selector), kind) in enumerate(zip(pairs, op.types[-2:], strict=True)):
        chosen = [int(digit) for digit in reversed(selector[1:])] or range(
            side * count, (side + 1) * count
        )
        sides.append([builder.resize(elements[index], 64, kind[0] == "s") for index in chosen])
    name = integer_condition(op, is_signed=True) if op.name.startswith("vset") else op.name[1:-1]
    results = [_combined(builder, name, *pair) for pair in zip(*sides, strict=True)]
    if op.take("sat"):
        results = [_limited(op, result, width) for result in results]
    destination, mask = _without_selector(op, destination, f"{letter}[0-{count - 1}]+")
    written, c = [not mask or str(lane) in mask for lane in range(count)], op.read(last, "b32")
    if op.take("add"):
        for result, is_written in zip(results, written, strict=True):
            c = builder.apply(
                "add", c, builder.resize(result, 32) if is_written else constant("i32", 0)
            )
    else:
        lanes = zip(results, builder.split(c, count), written, strict=True)
        c = builder.join(
            [builder.resize(new, width) if is_written else old for new, old, is_written in lanes]
        )
    op.write(destination, c)
