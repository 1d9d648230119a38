"""Integer arithmetic."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.operation import Operation, translates

INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
_PACKED = ("s16x2", "u16x2")


def _is_integer(op: Operation) -> bool:
    return not op.is_float


def _sign(op: Operation) -> str:
    return "s" if op.is_signed else "u"


def _add_with_carry(
    op: Operation, a: Value, b: Value, *, subtracts: bool, reads_carry: bool
) -> Value:
    """Return the sum or difference, and with ``.cc`` keep its carry.

    The flag holds the adder's own carry, so after a subtraction it is the inverse of the borrow.
    """
    builder, width = op.builder, a.width
    carry = builder.load("i1", op.scope.carry) if reads_carry else constant("i1", subtracts)
    terms = [
        builder.resize(each, 2 * width)
        for each in (a, builder.invert(b) if subtracts else b, carry)
    ]
    total = builder.apply("add", builder.apply("add", terms[0], terms[1]), terms[2])
    if op.take("cc"):
        builder.store(builder.field(total, width, 1), op.scope.carry)
    return builder.resize(total, width)


@translates("add", "sub", "addc", "subc", when=_is_integer)
def add(op: Operation) -> None:
    builder, (a, b), operation = op.builder, op.sources(2), op.name[:3]
    if op.only(*INTEGERS, *_PACKED) in _PACKED:
        pairs = zip(builder.split(a, 2), builder.split(b, 2), strict=True)
        op.result(builder.join([builder.apply(operation, *pair) for pair in pairs]))
    elif op.name.endswith("c") or op.has("cc"):
        op.result(
            _add_with_carry(
                op, a, b, subtracts=operation == "sub", reads_carry=op.name.endswith("c")
            )
        )
    elif op.take("sat"):
        op.result(builder.intrinsic(f"{_sign(op)}{operation}.sat", a, b))
    else:
        op.result(builder.apply(operation, a, b))


@translates("mul", "mad", "madc", "mul24", "mad24", when=_is_integer)
def multiply(op: Operation) -> None:
    builder, width, adds = op.builder, op.width, op.name.startswith("mad")
    op.only(*INTEGERS)
    part, operands = op.require("lo", "hi", "wide"), op.operands(3 + adds)
    factors = [op.read(operand) for operand in operands[1:3]]
    is_short = op.name.endswith("24")
    if is_short:
        factors = [builder.resize(factor, 24) for factor in factors]
    if part == "lo" and not is_short:
        product = builder.apply("mul", *factors)
    else:
        product = builder.apply(
            "mul", *(builder.resize(f, 2 * width, op.is_signed) for f in factors)
        )
        if part != "wide":
            product = builder.field(
                product, 0 if part == "lo" else 16 if is_short else width, width
            )
    if adds:
        addend = op.read(operands[3], f"b{product.width}")
        if op.name == "madc" or op.has("cc"):
            product = _add_with_carry(
                op, product, addend, subtracts=False, reads_carry=op.name == "madc"
            )
        elif op.take("sat"):
            product = builder.intrinsic("sadd.sat", product, addend)
        else:
            product = builder.apply("add", product, addend)
    op.result(product)


@translates("div", "rem", when=_is_integer)
def divide(op: Operation) -> None:
    """The result of a division by zero is unspecified, and is all ones here."""
    builder, (a, b) = op.builder, op.sources(2)
    op.only(*INTEGERS)
    is_unsafe = is_zero = builder.compare("eq", b, 0)
    if op.is_signed:
        overflows = builder.apply(
            "and", builder.compare("eq", b, -1), builder.compare("eq", a, 1 << op.width - 1)
        )
        is_unsafe = builder.apply("or", is_zero, overflows)
    result = builder.apply(f"{_sign(op)}{op.name}", a, builder.select(is_unsafe, 1, b))
    op.result(builder.select(is_zero, -1, result))


@translates("abs", "neg", when=_is_integer)
def change_sign(op: Operation) -> None:
    builder, (a,) = op.builder, op.sources(1)
    op.only("s16", "s32", "s64")
    negated = builder.apply("sub", 0, a)
    op.result(negated if op.name == "neg" else builder.intrinsic("smax", a, negated))


@translates("min", "max", when=_is_integer)
def extreme(op: Operation) -> None:
    builder, (a, b) = op.builder, op.sources(2)
    count = 2 if op.only(*INTEGERS, *_PACKED) in _PACKED else 1
    pairs = zip(builder.split(a, count), builder.split(b, count), strict=True)
    results = [builder.intrinsic(f"{_sign(op)}{op.name}", *pair) for pair in pairs]
    if op.take("relu"):
        results = [builder.intrinsic("smax", result, 0) for result in results]
    op.result(builder.join(results))


@translates("sad")
def add_absolute_difference(op: Operation) -> None:
    builder, (a, b, c) = op.builder, op.sources(3)
    op.only(*INTEGERS)
    high, low = (builder.intrinsic(f"{_sign(op)}{which}", a, b) for which in ("max", "min"))
    op.result(builder.apply("add", c, builder.apply("sub", high, low)))


@translates("dp4a", "dp2a", when=lambda op: len(op.types) == 2)
def dot_product(op: Operation) -> None:
    builder = op.builder
    a, b, total = (op.read(operand, "b32") for operand in op.operands(4)[1:])
    left, right = builder.split(a, 4 if op.name == "dp4a" else 2), builder.split(b, 4)
    if op.name == "dp2a":
        right = right[:2] if op.require("lo", "hi") == "lo" else right[2:]
    for pair in zip(left, right, strict=True):
        factors = (
            builder.resize(part, 32, kind[0] == "s")
            for part, kind in zip(pair, op.types, strict=True)
        )
        total = builder.apply("add", total, builder.apply("mul", *factors))
    op.result(total)
