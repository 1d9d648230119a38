"""How NVIDIA's matrix instructions spread a matrix over a warp, and how its tensor cores add.

The lanes form eight groups of four. A group holds one row of each tile of eight rows, and each of
its lanes holds a register's worth of adjacent elements.
"""

from __future__ import annotations

from archfit.executor.products import Arithmetic, Fragment
from archfit.executor.ptx.float_types import FORMATS
from archfit.executor.ptx.syntax import TYPE_WIDTHS
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Format, Style, Summing
from archfit.hardware.model import TensorCore

_FLOAT32_FRACTION_BITS = 23


def format_of(kind: str) -> Format:
    return FORMATS.get(kind) or Format(
        TYPE_WIDTHS[kind], 0, Style.SIGNED if kind[0] == "s" else Style.UNSIGNED
    )


def factor(kind: str, rows: int, depth: int, *, is_b: bool = False, count: int = 0) -> Fragment:
    """Return the fragment of A, or of B with ``rows`` as its columns.

    With a ``count`` larger than a lane's share, the elements repeat.
    """
    form = format_of(kind)
    run, share = max(32 // form.width, 1), rows * depth // 32

    def layout(lane: int, index: int) -> tuple[int, int]:
        tile, place = divmod(index % share, run)
        row = lane // 4 + 8 * (tile % (rows // 8))
        column = (lane % 4 + 4 * (tile // (rows // 8))) * run + place
        return (column, row) if is_b else (row, column)

    return Fragment(form, count or share, layout)


def accumulator(kind: str, rows: int, columns: int) -> Fragment:
    def layout(lane: int, index: int) -> tuple[int, int]:
        column_tile, row_tile = divmod(index // 2, rows // 8)
        return lane // 4 + 8 * row_tile, 8 * column_tile + 2 * (lane % 4) + index % 2

    return Fragment(format_of(kind), rows * columns // 32, layout)


def volta_factor(order: str, *, is_b: bool) -> Fragment:
    """Return A or B of ``m8n8k4`` on halves, where the warp computes four separate products."""

    def layout(lane: int, index: int) -> tuple[int, int]:
        batch, half = lane % 16 // 4, 4 * (lane // 16)
        holds_depth = (order == "row") != is_b
        across, depth = (lane % 4, index) if holds_depth else (index, lane % 4)
        return (4 * batch + depth, across + half) if is_b else (8 * batch + across + half, depth)

    return Fragment(abi.FLOAT16, 4, layout)


def volta_accumulator(kind: str) -> Fragment:
    def layout(lane: int, index: int) -> tuple[int, int]:
        first = 8 * (lane % 16 // 4) + 4 * (lane // 16)
        if kind == "f16":
            return first + lane % 4, index
        return first + (lane & 1) + (index & 2), (index & 5) + (lane & 2)

    return Fragment(format_of(kind), 8, layout)


def arithmetic(
    kind: str, core: TensorCore | None, *, saturates: bool = False, xors: bool = False
) -> Arithmetic:
    """Return how a GPU adds the products of this type. With no model, the sum is rounded once."""
    if kind not in FORMATS:
        return Arithmetic(Summing.XOR if xors else Summing.INTEGER, saturates=saturates)
    if kind == "f64":
        return Arithmetic(Summing.FUSED)
    width = FORMATS[kind].width
    if core and width > 8:
        block = core.block * 16 // width
        return Arithmetic(Summing.TRUNCATED, core.fraction_bits, _FLOAT32_FRACTION_BITS, block)
    if core and (bits := core.fp8_fraction_bits):
        return Arithmetic(Summing.TRUNCATED, bits, bits, 2 * core.block)
    return Arithmetic(Summing.ONCE)
