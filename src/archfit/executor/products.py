"""Describe a matrix instruction to the runtime: its shape, formats and layout over the lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from archfit.executor.builder import Module, Value
from archfit.executor.runtime.abi import Format, Summing

# The row and column of a lane's element, or None if it is not part of the matrix.
Layout = Callable[[int, int], "tuple[int, int] | None"]

_NOWHERE = 0xFFFF


class Fragment(NamedTuple):
    """How many elements of a matrix each lane holds, in which format, and where they belong."""

    format: Format
    length: int
    layout: Layout

    def table(self, module: Module, lanes: int) -> Value:
        places = (self.layout(lane, index) for lane in range(lanes) for index in range(self.length))
        codes = [_NOWHERE if place is None else place[0] << 8 | place[1] for place in places]
        return module.constant_data(
            f"[{len(codes)} x i16] [{', '.join(f'i16 {c}' for c in codes)}]"
        )


class Arithmetic(NamedTuple):
    """How products are added. The numbers apply to ``Summing.TRUNCATED``; see ``products.c``."""

    summing: Summing
    fraction_bits: int = 0
    result_bits: int = 0
    block: int = 0
    saturates: bool = False


class Product(NamedTuple):
    """``D = A B + C``. In a batch, each matrix's rows follow those of the one before it."""

    m: int
    n: int
    k: int
    a: Fragment
    b: Fragment
    c: Fragment
    d: Fragment
    arithmetic: Arithmetic
    batches: int = 1
    is_sparse: bool = False
    lanes: int = 32

    def descriptor(self, module: Module) -> Value:
        """Return a pointer to the runtime's ``Product``."""
        fragments = (self.a, self.b, self.c, self.d)
        numbers = (
            *(self.m, self.n, self.k, self.batches),
            *(fragment.format.code for fragment in fragments),
            *(self.a.length, self.b.length, self.c.length, self.is_sparse),
            *self.arithmetic,
            0,
        )
        fields = [f"i32 {int(number)}" for number in numbers]
        fields += [str(fragment.table(module, self.lanes)) for fragment in fragments]
        types = ", ".join(field.partition(" ")[0] for field in fields)
        return module.constant_data(f"{{ {types} }} {{ {', '.join(fields)} }}")
