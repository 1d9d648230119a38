"""A slow, exact model of floating-point formats, from IEEE 754's definitions."""

import math
from fractions import Fraction
from typing import NamedTuple


class Format(NamedTuple):
    exponent_bits: int
    fraction_bits: int
    has_infinity: bool = True

    @property
    def width(self):
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def sign(self):
        return 1 << self.width - 1

    @property
    def largest(self):
        return self.sign - 1 - (1 << self.fraction_bits if self.has_infinity else 1)

    def _size(self, code):
        exponent, fraction = divmod(code, 1 << self.fraction_bits)
        whole = fraction + (bool(exponent) << self.fraction_bits)
        return whole * Fraction(2) ** (
            max(exponent, 1) + 1 - (1 << self.exponent_bits - 1) - self.fraction_bits
        )

    def value(self, bits):
        code = bits % self.sign
        if code > self.largest:
            size = math.inf if self.has_infinity and code == self.largest + 1 else math.nan
        else:
            size = float(self._size(code))
        return -size if bits & self.sign else size

    def bits(self, number, mode="rn", saturates=False):
        """Round a Fraction or a float, by choosing between its two neighbours."""
        if number != number:
            return self.sign - 1
        sign = self.sign * (number < 0 or (number == 0 and math.copysign(1, number) < 0))
        if abs(number) == math.inf:
            return sign | (self.largest + (not saturates))
        size = abs(Fraction(number))
        above = self._first_code_from(size)
        below = above if self._size(above) == size else above - 1
        if mode in ("rn", "rna"):
            excess = 2 * size - self._size(above) - self._size(below)
            code = (
                above
                if excess > 0 or (excess == 0 and (mode == "rna" or above % 2 == 0))
                else below
            )
        else:
            code = above if mode == ("rm" if sign else "rp") else min(below, self.largest)
        return sign | min(code, self.largest + (not saturates))

    def _first_code_from(self, size):
        exponent = (
            size.numerator.bit_length()
            - size.denominator.bit_length()
            + (1 << self.exponent_bits - 1)
        )
        if size >= self._size(self.largest + 1):
            return self.largest + 1
        for field in range(max(exponent - 3, 0) if size else 0, 1 << self.exponent_bits):
            first, step = (
                self._size(field << self.fraction_bits),
                self._size((field << self.fraction_bits) + 1)
                - self._size(field << self.fraction_bits),
            )
            if (count := math.ceil((size - first) / step)) <= 1 << self.fraction_bits:
                return (field << self.fraction_bits) + max(count, 0)
        raise AssertionError(size)

    def flushed(self, bits):
        return bits & self.sign if bits % self.sign < 1 << self.fraction_bits else bits

    def same(self, a, b):
        """Return whether two results agree. Any NaN equals any other."""
        return a == b or (math.isnan(self.value(a)) and math.isnan(self.value(b)))

    def edges(self):
        one, normal = self.bits(1), 1 << self.fraction_bits
        sizes = (
            0,
            1,
            normal - 1,
            normal,
            one - 1,
            one,
            one + 1,
            self.bits(2.5),
            self.bits(Fraction(1, 3)),
        )
        sizes += (self.largest, self.largest + 1, self.sign - 1)
        return [size | sign for size in sizes for sign in (0, self.sign)]


FORMATS = {
    "f64": Format(11, 52),
    "f32": Format(8, 23),
    "f16": Format(5, 10),
    "bf16": Format(8, 7),
    "e4m3": Format(4, 3, has_infinity=False),
    "e5m2": Format(5, 2),
}
