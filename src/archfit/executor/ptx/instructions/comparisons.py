"""Comparison and selection."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.float_types import FORMATS, flushed, scalar_of, to_number
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import TYPE_WIDTHS

_ORDERS = ("eq", "ne", "lt", "le", "gt", "ge")
_UNSIGNED = {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_FOR_FLOATS = {
    **{order: f"o{order}" for order in _ORDERS},
    **{f"{order}u": f"u{order}" for order in _ORDERS},
    "num": "ord",
    "nan": "uno",
}
_ONES = {"f16": 0x3C00, "bf16": 0x3F80, "f32": 0x3F80_0000}


def integer_condition(op: Operation, *, is_signed: bool) -> str:
    order = op.require(*_ORDERS, *_UNSIGNED)
    return _UNSIGNED.get(order) or (order if order in ("eq", "ne") else "us"[is_signed] + order)


def _comparisons(op: Operation, kind: str, *, with_inverse: bool) -> list[Value]:
    """Return the comparison of each element, combined with the instruction's predicate."""
    builder, combining, (scalar, lanes) = op.builder, op.take("and", "or", "xor"), scalar_of(kind)
    operands, flushes = op.operands(4 if combining else 3), op.take("ftz")
    sides = [builder.split(op.read(operand, kind), lanes) for operand in operands[1:3]]
    if scalar in FORMATS:
        condition = _FOR_FLOATS[op.require(*_FOR_FLOATS)]
        sides = [
            [
                to_number(builder, flushed(builder, each, scalar) if flushes else each, scalar)
                for each in side
            ]
            for side in sides
        ]
    else:
        condition = integer_condition(op, is_signed=kind[0] == "s")
    results = [builder.compare(condition, *pair) for pair in zip(*sides, strict=True)]
    if with_inverse and lanes == 1:
        results.append(builder.invert(results[0]))
    return [
        builder.apply(combining, each, op.read(operands[3], "pred")) if combining else each
        for each in results
    ]


@translates("setp")
def set_predicate(op: Operation) -> None:
    results = _comparisons(op, op.type, with_inverse=True)
    for destination, result in zip(
        op.items(op.instruction.operands[0], kind="|"), results, strict=False
    ):
        op.write(destination, result)


@translates("set", when=lambda op: len(op.types) == 2)
def set_number(op: Operation) -> None:
    result_type, source_type = op.types
    results = _comparisons(op, source_type, with_inverse=False)
    kind = f"i{max(TYPE_WIDTHS[result_type] // len(results), 1)}"
    true = constant(kind, _ONES.get(scalar_of(result_type)[0], -1))
    op.result(op.builder.join([op.builder.select(result, true, 0) for result in results]))


@translates("selp")
def select(op: Operation) -> None:
    _, a, b, condition = op.operands(4)
    op.result(op.builder.select(op.read(condition, "pred"), op.read(a), op.read(b)))


@translates("slct", when=lambda op: op.types[1:] in (["s32"], ["f32"]))
def select_by_sign(op: Operation) -> None:
    builder, (_, a, b, c), (kind, tested) = op.builder, op.operands(4), op.types
    sign = op.read(c, tested)
    if tested == "f32":
        sign = to_number(builder, flushed(builder, sign, "f32") if op.take("ftz") else sign, "f32")
    condition = builder.compare("oge" if tested == "f32" else "sge", sign, 0)
    op.result(builder.select(condition, op.read(a, kind), op.read(b, kind)))
