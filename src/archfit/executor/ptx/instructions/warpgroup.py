"""Hopper's ``wgmma``. It is complete as soon as it is issued, so its fences do nothing."""

from __future__ import annotations

from archfit.executor.builder import Operand
from archfit.executor.products import Product
from archfit.executor.ptx import fragments
from archfit.executor.ptx.instructions.matrices import (
    hand_over,
    take_arithmetic,
    take_result,
    take_shape,
)
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import TYPE_WIDTHS, Group
from archfit.executor.runtime import abi

_ROWS_PER_WARP = 16
_DEPTH_BITS = 256


@translates("wgmma", when=lambda op: op.has("fence", "commit_group", "wait_group"))
def order(op: Operation) -> None:
    op.ignore("fence", "commit_group", "wait_group", "sync", "aligned")


@translates(
    "wgmma", when=lambda op: op.has("mma_async") and len(op.types) == 3 and not op.has("sp")
)
def multiply(op: Operation) -> None:
    builder, (m, n, k), (d_type, a_type, b_type) = op.builder, take_shape(op), op.types
    op.require("mma_async")
    arithmetic, width = take_arithmetic(op, (a_type, b_type), (d_type,)), TYPE_WIDTHS[a_type]
    if m != 64 or k * width != _DEPTH_BITS or width not in (8, 16, 32):
        raise op.not_simulated()
    d, a, b, adds_c, *rest = op.operands(4, 8)
    is_a_in_registers, has_scales = isinstance(a, Group), d_type != "s32"
    op.operands(4 + 2 * has_scales + (2 - is_a_in_registers) * (width == 16))
    options = [op.number(operand) for operand in rest]
    negates = has_scales and options[0] != options[1]
    transposes = [0, 0, *options[2:]][-2:]
    left, sums = (
        fragments.factor(a_type, _ROWS_PER_WARP, k),
        fragments.accumulator(d_type, _ROWS_PER_WARP, n),
    )
    right = fragments.factor(b_type, n, k, is_b=True)._replace(length=0)
    if is_a_in_registers:
        hand_over(op, a, left, abi.OPERAND_A)
    hand_over(op, d, sums, abi.OPERAND_C)
    product = Product(
        _ROWS_PER_WARP,
        n,
        k,
        left if is_a_in_registers else left._replace(length=0),
        right,
        sums,
        sums,
        arithmetic,
    )
    tiles = (0 if is_a_in_registers else op.read(a, "b64"), op.read(b, "b64"))
    flags: list[Operand] = [op.read(adds_c, "pred"), negates, *transposes]
    builder.waiting(
        "multiply_tiles",
        product.descriptor(builder.module),
        builder.matrix_operands,
        *tiles,
        *flags,
        op.site,
    )
    take_result(op, d, sums)
