"""Integer, bit and video instructions equal Python's own arithmetic on unbounded integers."""

import operator
from fractions import Fraction

import pytest

from support.kernels.instructions import clamped, value_of, width_of

KINDS = ("s16", "u16", "s32", "u32", "s64", "u64")
BINARY = {
    "add": operator.add,
    "sub": operator.sub,
    "mul.lo": operator.mul,
    "min": min,
    "max": max,
    "div": lambda a, b: int(Fraction(a, b)) if b else None,
    "rem": lambda a, b: a - b * int(Fraction(a, b)) if b else None,
}


def on_values(function, *kinds):
    return lambda *bits: function(*map(value_of, bits, kinds))


def bit_list(value, width):
    return [value >> place & 1 for place in range(width)]


def from_bits(bits):
    return sum(bit << place for place, bit in enumerate(bits))


def parts(value, kind):
    return [value_of(value >> start, kind) for start in range(0, 32, width_of(kind))]


def packed(values, width):
    return sum(value % (1 << width) << width * place for place, value in enumerate(values))


@pytest.mark.parametrize("kind", ["s16", "u32", "s64"])
@pytest.mark.parametrize("name", BINARY)
def test_arithmetic(instructions, name, kind):
    instructions.check(
        f"{name}.{kind} d, a, b", kind, f"{kind} {kind}", on_values(BINARY[name], kind, kind)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_high_half_of_a_product(instructions, kind):
    reference = on_values(lambda a, b, c: (a * b >> width_of(kind)) + c, *[kind] * 3)
    instructions.check(f"mad.hi.{kind} d, a, b, c", kind, f"{kind} " * 3, reference)


@pytest.mark.parametrize(
    ("code", "result", "operands", "function"),
    [
        ("mul.wide.s16 d, a, b", "s32", "s16 s16", operator.mul),
        ("mad.wide.u32 d, a, b, c", "u64", "u32 u32 u64", lambda a, b, c: a * b + c),
        (
            "mul24.lo.s32 d, a, b",
            "s32",
            "s32 s32",
            lambda a, b: value_of(a, "s24") * value_of(b, "s24"),
        ),
        (
            "mad24.hi.u32 d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: (a % 2**24 * (b % 2**24) >> 16) + c,
        ),
        ("add.sat.s32 d, a, b", "s32", "s32 s32", lambda a, b: clamped(a + b, "s32")),
        ("sub.sat.s32 d, a, b", "s32", "s32 s32", lambda a, b: clamped(a - b, "s32")),
        (
            "mad.hi.sat.s32 d, a, b, c",
            "s32",
            "s32 s32 s32",
            lambda a, b, c: clamped((a * b >> 32) + c, "s32"),
        ),
        ("abs.s32 d, a", "s32", "s32", abs),
        ("neg.s64 d, a", "s64", "s64", operator.neg),
        ("sad.s32 d, a, b, c", "s32", "s32 s32 s32", lambda a, b, c: abs(a - b) + c),
        (
            "max.s16x2.relu d, a, b",
            "u32",
            "u32 u32",
            lambda a, b: packed(map(max, parts(a, "s16"), parts(b, "s16"), (0, 0)), 16),
        ),
        (
            "add.u16x2 d, a, b",
            "u32",
            "u32 u32",
            lambda a, b: packed(map(operator.add, parts(a, "u16"), parts(b, "u16")), 16),
        ),
        (
            "dp4a.s32.u32 d, a, b, c",
            "s32",
            "u32 u32 s32",
            lambda a, b, c: c + sum(map(operator.mul, parts(a, "s8"), parts(b, "u8"))),
        ),
        (
            "dp2a.hi.u32.s32 d, a, b, c",
            "s32",
            "u32 u32 s32",
            lambda a, b, c: c + sum(map(operator.mul, parts(a, "u16"), parts(b, "s8")[2:])),
        ),
        ("and.b16 d, a, b", "u16", "u16 u16", operator.and_),
        ("xor.pred d, a, b", "pred", "pred pred", operator.xor),
        ("not.b64 d, a", "u64", "u64", operator.invert),
        ("cnot.b32 d, a", "u32", "u32", operator.not_),
        ("lop3.b32 d, a, b, c, 0xCA", "u32", "u32 u32 u32", lambda a, b, c: (a & b) | (~a & c)),
        ("shl.b64 d, a, b", "u64", "u64 u32", lambda a, b: a << min(b, 64)),
        ("shr.u16 d, a, b", "u16", "u16 u32", operator.rshift),
        ("shr.s32 d, a, b", "s32", "s32 u32", operator.rshift),
        (
            "shf.l.wrap.b32 d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
        ),
        (
            "shf.r.clamp.b32 d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: (b << 32 | a) >> min(c, 32),
        ),
        ("popc.b64 d, a", "u32", "u64", int.bit_count),
        ("clz.b32 d, a", "u32", "u32", lambda a: 32 - a.bit_length()),
        ("brev.b64 d, a", "u64", "u64", lambda a: from_bits(bit_list(a, 64)[::-1])),
        ("bfind.s64 d, a", "u32", "s64", lambda a: max(a, ~a).bit_length() - 1),
        ("bfind.shiftamt.u32 d, a", "u32", "u32", lambda a: 32 - a.bit_length() if a else -1),
        ("bmsk.wrap.b32 d, a, b", "u32", "u32 u32", lambda a, b: (1 << b % 32) - 1 << a % 32),
        (
            "bmsk.clamp.b32 d, a, b",
            "u32",
            "u32 u32",
            lambda a, b: (1 << min(b, 32)) - 1 << min(a, 32),
        ),
        (
            "szext.clamp.s32 d, a, b",
            "s32",
            "u32 u32",
            lambda a, b: value_of(a, f"s{min(b, 32)}") if b else 0,
        ),
        (
            "fns.b32 d, a, 3, 2",
            "u32",
            "u32",
            lambda a: [*(n for n in range(3, 32) if a >> n & 1), -1, -1][1],
        ),
        ("selp.b64 d, a, b, c", "u64", "u64 u64 pred", lambda a, b, c: a if c else b),
        ("slct.u32.s32 d, a, b, c", "u32", "u32 u32 s32", lambda a, b, c: a if c >= 0 else b),
        ("set.le.u32.s64 d, a, b", "u32", "s64 s64", lambda a, b: -(a <= b)),
        (
            "setp.hi.and.u32 d|p, a, b, !c",
            "pred pred",
            "u32 u32 pred",
            lambda a, b, c: (a > b and not c, a <= b and not c),
        ),
        (
            "cvt.pack.sat.s16.s32 d, a, b",
            "u32",
            "s32 s32",
            lambda a, b: packed([clamped(b, "s16"), clamped(a, "s16")], 16),
        ),
        (
            "cvt.pack.sat.u8.s32.b32 d, a, b, c",
            "u32",
            "s32 s32 u32",
            lambda a, b, c: c << 16 | clamped(a, "u8") << 8 | clamped(b, "u8"),
        ),
        (
            "vabsdiff.u32.s32.s32.add d, a.b1, b.h1, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: abs(parts(a, "s8")[1] - parts(b, "s16")[1]) + c,
        ),
        ("vadd.s32.u32.s32.sat d, a, b", "s32", "u32 s32", lambda a, b: clamped(a + b, "s32")),
        (
            "vshr.u32.u32.u32.clamp.add d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: (a >> b) + c,
        ),
        (
            "vsub4.s32.s32.s32.sat d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: packed(
                [clamped(x - y, "s8") for x, y in zip(parts(a, "s8"), parts(b, "s8"), strict=True)],
                8,
            ),
        ),
        (
            "vabsdiff4.u32.u32.u32.add d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: c + sum(map(abs, map(operator.sub, parts(a, "u8"), parts(b, "u8")))),
        ),
        (
            "vset2.u32.u32.lt d, a, b, c",
            "u32",
            "u32 u32 u32",
            lambda a, b, c: packed(map(operator.lt, parts(a, "u16"), parts(b, "u16")), 16),
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) and "," in value else "",
)
def test_one_form(instructions, code, result, operands, function):
    instructions.check(code, result, operands, on_values(function, *operands.split()))


@pytest.mark.parametrize(("name", "function"), [("add", operator.add), ("sub", operator.sub)])
def test_a_carry_joins_two_halves(instructions, name, function):
    code = (
        f"{{ .reg .b32 x<4>; mov.b64 {{x0, x1}}, a; mov.b64 {{x2, x3}}, b; {name}.cc.u32 x0, x0, "
        f"x2; {name}c.u32 x1, x1, x3; mov.b64 d, {{x0, x1}}; }} mov.b64 d, d"
    )
    instructions.check(code, "u64", "u64 u64", function)


def test_a_product_with_carries(instructions):
    code = "mad.lo.cc.u64 d, a, b, c; madc.hi.u64 p, a, b, 0"
    instructions.check(code, "u64 u64", "u64 u64 u64", lambda a, b, c: (a * b + c, a * b + c >> 64))


@pytest.mark.parametrize("kind", ["u32", "s32", "s64"])
def test_extracting_a_field(instructions, kind):
    def reference(a, start, length):
        bits, start, length = bit_list(a, width_of(kind)), start % 256, length % 256
        field = bits[start : start + length]
        sign = bits[min(start + length, len(bits)) - 1] if kind[0] == "s" and length else 0
        return from_bits(field + [sign] * 64)

    instructions.check(f"bfe.{kind} d, a, b, c", kind, f"{kind} u32 u32", reference)


def test_inserting_a_field(instructions):
    def reference(a, b, start, length):
        bits = bit_list(b, 600)
        bits[start % 256 : start % 256 + length % 256] = bit_list(a, length % 256)
        return from_bits(bits)

    instructions.check("bfi.b32 d, a, b, c, e", "u32", "u32 u32 u32 u32", reference)


@pytest.mark.parametrize(
    ("mode", "source"),
    [
        ("", lambda c, n: c >> 4 * n & 15),
        (".f4e", lambda c, n: c % 4 + n),
        (".b4e", lambda c, n: (c % 4 - n) % 8),
        (".rc8", lambda c, n: c % 4),
        (".ecl", lambda c, n: max(c % 4, n)),
        (".ecr", lambda c, n: min(c % 4, n)),
        (".rc16", lambda c, n: c % 2 * 2 + n % 2),
    ],
)
def test_permuting_bytes(instructions, mode, source):
    def reference(a, b, c):
        choices = parts(a, "s8") + parts(b, "s8")
        choices += [byte >> 7 for byte in choices]
        return packed([choices[source(c, n)] for n in range(4)], 8)

    instructions.check(f"prmt.b32{mode} d, a, b, c", "u32", "u32 u32 u32", reference)


@pytest.mark.parametrize("pair", ["s8.s32", "u16.s64", "s32.u32", "u64.s16", "s64.u8"])
def test_converting_integers(instructions, pair):
    to, source = pair.split(".")
    instructions.check(f"cvt.{pair} d, a", to, source, on_values(int, source))
    if pair != "s64.u8":
        instructions.check(
            f"cvt.sat.{pair} d, a", to, source, on_values(lambda a: clamped(a, to), source)
        )


def test_the_comparison_notices_a_wrong_reference(instructions):
    with pytest.raises(AssertionError, match="is 0x"):
        instructions.check("add.sat.s32 d, a, b", "s32", "s32 s32", operator.add)
