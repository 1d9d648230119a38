"""Logic, shifts, and operations on bits and bytes."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.operation import Operation, translates

_WORDS = ("b32", "u32", "s32", "b64", "u64", "s64")
# For each mode of prmt, the usual selectors that the two low bits of its own selector stand for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@translates("and", "or", "xor")
def logic(op: Operation) -> None:
    op.result(op.builder.apply(op.name, *op.sources(2)))


@translates("not", "cnot")
def invert(op: Operation) -> None:
    builder, (a,) = op.builder, op.sources(1)
    op.result(builder.invert(a) if op.name == "not" else builder.compare("eq", a, 0))


@translates("lop3")
def look_up(op: Operation) -> None:
    builder, combining = op.builder, op.take("and", "or")
    operands = op.operands(6 if combining else 5)
    inputs, table = [op.read(operand) for operand in operands[1:4]], op.number(operands[4])
    result = constant(inputs[0].type, 0)
    for row in (row for row in range(8) if table >> row & 1):
        a, b, c = (
            each if row >> 2 - n & 1 else builder.invert(each) for n, each in enumerate(inputs)
        )
        result = builder.apply("or", result, builder.apply("and", builder.apply("and", a, b), c))
    destinations = op.items(operands[0], 2 if combining else 1, "|")
    if combining:
        op.write(
            destinations[1],
            builder.apply(
                combining, builder.compare("ne", result, 0), op.read(operands[5], "pred")
            ),
        )
    op.write(destinations[0], result)


@translates("shl", "shr")
def shift(op: Operation) -> None:
    """Unlike in C, a shift by the width or more is defined."""
    builder, (_, source, amount) = op.builder, op.operands(3)
    value, count = op.read(source), op.read(amount, "u32")
    limited = builder.resize(builder.intrinsic("umin", count, op.width - 1), op.width)
    if op.name == "shr" and op.is_signed:
        op.result(builder.apply("ashr", value, limited))
    else:
        shifted = builder.apply("shl" if op.name == "shl" else "lshr", value, limited)
        op.result(builder.select(builder.compare("ult", count, op.width), shifted, 0))


@translates("shf")
def funnel_shift(op: Operation) -> None:
    builder, (low, high, count) = op.builder, op.sources(3)
    op.only("b32")
    count = builder.resize(_limited(op, count), 64)
    both = builder.join([low, high])
    if op.require("l", "r") == "l":
        op.result(builder.field(builder.apply("shl", both, count), 32, 32))
    else:
        op.result(builder.resize(builder.apply("lshr", both, count), 32))


@translates("popc", "clz", "brev")
def count_bits(op: Operation) -> None:
    builder, (a,) = op.builder, op.sources(1)
    op.only("b32", "b64")
    if op.name == "brev":
        op.result(builder.intrinsic("bitreverse", a))
    else:
        op.result(
            builder.resize(
                builder.intrinsic("ctpop", a) if op.name == "popc" else _leading_zeros(op, a), 32
            )
        )


@translates("bfind")
def find_highest_bit(op: Operation) -> None:
    builder, (a,) = op.builder, op.sources(1)
    op.only(*_WORDS)
    if op.is_signed:
        a = builder.apply("xor", a, builder.apply("ashr", a, op.width - 1))
    zeros = builder.resize(_leading_zeros(op, a), 32)
    found = zeros if op.take("shiftamt") else builder.apply("sub", op.width - 1, zeros)
    op.result(builder.select(builder.compare("eq", a, 0), -1, found))


@translates("fns")
def find_nth_bit(op: Operation) -> None:
    op.result(op.builder.helper("find_nth_bit", *op.sources(3)))


@translates("bfe")
def extract_field(op: Operation) -> None:
    builder, (_, source, *place) = op.builder, op.operands(4)
    op.only(*_WORDS)
    value = builder.resize(op.read(source), 64, op.is_signed)
    field = builder.helper(
        "extract_bits", value, *(op.read(each, "u32") for each in place), op.is_signed
    )
    op.result(builder.resize(field, op.width))


@translates("bfi")
def insert_field(op: Operation) -> None:
    builder, (_, field, into, *place) = op.builder, op.operands(5)
    op.only("b32", "b64")
    result = builder.helper(
        "insert_bits", op.read(field), op.read(into), *(op.read(each, "u32") for each in place)
    )
    op.result(builder.resize(result, op.width))


@translates("bmsk")
def make_mask(op: Operation) -> None:
    op.result(op.builder.helper("bit_mask", *op.sources(2), op.require("clamp", "wrap") == "clamp"))


@translates("szext")
def extend(op: Operation) -> None:
    builder, (a, count) = op.builder, op.sources(2)
    op.only("u32", "s32")
    op.result(
        builder.resize(builder.helper("extract_bits", a, 0, _limited(op, count), op.is_signed), 32)
    )


@translates("prmt")
def permute(op: Operation) -> None:
    builder, (a, b, selectors) = op.builder, op.sources(3)
    op.only("b32")
    if mode := op.take(*_PERMUTATIONS):
        table = sum(each << 16 * index for index, each in enumerate(_PERMUTATIONS[mode]))
        place = builder.apply("shl", builder.resize(builder.resize(selectors, 2), 64), 4)
        selectors = builder.apply("lshr", table, place)
    op.result(builder.helper("permute_bytes", a, b, selectors))


def _leading_zeros(op: Operation, value: Value) -> Value:
    return op.builder.intrinsic("ctlz", value, constant("i1", 0))


def _limited(op: Operation, count: Value) -> Value:
    if op.require("clamp", "wrap") == "clamp":
        return op.builder.intrinsic("umin", count, 32)
    return op.builder.apply("and", count, 31)
