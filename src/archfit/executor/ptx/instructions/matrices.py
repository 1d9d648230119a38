"""The matrix instructions of one warp: ``mma``, ``wmma``, ``ldmatrix`` and ``stmatrix``."""

from __future__ import annotations

import re

from archfit.executor.builder import constant
from archfit.executor.products import Arithmetic, Fragment, Product
from archfit.executor.ptx import fragments
from archfit.executor.ptx.addresses import generic_address, take_space
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import TYPE_WIDTHS, Operand
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Access

_SHAPE = re.compile(r"m(\d{1,2})n(\d{1,3})k(\d{1,3})")
_FACTORS = ("f16", "bf16", "tf32", "f64", "e4m3", "e5m2", "s8", "u8", "s4", "u4", "b1")
_SUMS = ("f16", "f32", "f64", "s32")
# wmma gives each lane 16 halves of a factor, whatever the shape.
_WMMA_HALVES = 16


def take_shape(op: Operation) -> tuple[int, int, int]:
    op.ignore("sync", "aligned")
    match = next(filter(None, map(_SHAPE.fullmatch, op.modifiers)), None)
    if match is None:
        raise op.error("needs a shape, such as m16n8k16")
    op.take(match[0])
    m, n, k = map(int, match.groups())
    if (
        m not in (8, 16, 32, 64)
        or n % 8
        or not 0 < n <= 256
        or k not in (4, 8, 16, 32, 64, 128, 256)
    ):
        raise op.not_simulated()
    return m, n, k


def take_arithmetic(op: Operation, factors: tuple[str, str], sums: tuple[str, ...]) -> Arithmetic:
    is_valid = set(factors) <= set(_FACTORS) and set(sums) <= set(_SUMS)
    if not is_valid or TYPE_WIDTHS[factors[0]] != TYPE_WIDTHS[factors[1]]:
        raise op.not_simulated()
    xors = factors[0] == "b1" and op.require("xor", "and") == "xor"
    op.take("popc")
    saturates = sums[0] == "s32" and bool(op.take("satfinite"))
    facts = op.scope.gpu.facts
    return fragments.arithmetic(
        factors[0], facts.tensor_core if facts else None, saturates=saturates, xors=xors
    )


def _registers(
    op: Operation, operand: Operand, fragment: Fragment, offset: int
) -> list[tuple[Operand, int, int]]:
    """Return each register of a fragment, with its width and its place in the lane's buffer."""
    width, bits = max(fragment.format.width, 32), fragment.length * fragment.format.width
    room = abi.OPERANDS_SIZE - offset if offset == abi.OPERAND_C else abi.OPERAND_B
    if not bits or bits % width or bits > 8 * room:
        raise op.not_simulated()
    return [
        (item, width, offset + n * width // 8)
        for n, item in enumerate(op.items(operand, bits // width))
    ]


def hand_over(op: Operation, operand: Operand, fragment: Fragment, offset: int) -> None:
    """Put the registers of a fragment into the lane's buffer."""
    for item, width, place in _registers(op, operand, fragment, offset):
        kind = f"f{width}" if fragment.format in (abi.FLOAT32, abi.FLOAT64) else f"b{width}"
        op.builder.store(op.read(item, kind), op.builder.matrix_operands, place)


def take_result(op: Operation, operand: Operand, fragment: Fragment) -> None:
    for item, width, place in _registers(op, operand, fragment, abi.OPERAND_C):
        op.write(item, op.builder.load(f"i{width}", op.builder.matrix_operands, place))


def _multiply(op: Operation, product: Product) -> None:
    builder, (d, a, b, c, *sparsity) = op.builder, op.operands(6 if product.is_sparse else 4)
    hand_over(op, a, product.a, abi.OPERAND_A)
    hand_over(op, b, product.b, abi.OPERAND_B)
    hand_over(op, c, product.c, abi.OPERAND_C)
    if sparsity:
        builder.store(op.read(sparsity[0], "b32"), builder.matrix_operands, abi.OPERAND_METADATA)
    selector = op.number(sparsity[1]) if sparsity else 0
    builder.waiting(
        "multiply_registers",
        product.descriptor(builder.module),
        builder.matrix_operands,
        selector,
        op.site,
    )
    take_result(op, d, product.d)


@translates("mma", when=lambda op: len(op.types) == 4)
def multiply(op: Operation) -> None:
    (m, n, k), (d, a, b, c) = take_shape(op), op.types
    arithmetic, is_sparse = (
        take_arithmetic(op, (a, b), (d, c)),
        bool(op.take("sp", "sp::ordered_metadata")),
    )
    orders = (op.require("row", "col"), op.require("row", "col"))
    if (m, n, k, a, is_sparse) == (8, 8, 4, "f16", False):
        factors = (
            fragments.volta_factor(orders[0], is_b=False),
            fragments.volta_factor(orders[1], is_b=True),
        )
        sums = (fragments.volta_accumulator(c), fragments.volta_accumulator(d))
        _multiply(op, Product(m, n, k, *factors, *sums, arithmetic, batches=4))
        return
    if (
        orders != ("row", "col")
        or m > 16
        or n != 8
        or (is_sparse and (m != 16 or TYPE_WIDTHS[a] not in (8, 16, 32)))
    ):
        raise op.not_simulated()
    factors = (fragments.factor(a, m, k >> is_sparse), fragments.factor(b, n, k, is_b=True))
    sums = (fragments.accumulator(c, m, n), fragments.accumulator(d, m, n))
    _multiply(op, Product(m, n, k, *factors, *sums, arithmetic, is_sparse=is_sparse))


def _wmma_factor(op: Operation, kind: str, rows: int, depth: int, *, is_b: bool) -> Fragment:
    if rows > 32 or rows * depth * TYPE_WIDTHS[kind] < 32 * 32:
        raise op.not_simulated()
    return fragments.factor(
        kind, rows, depth, is_b=is_b, count=_WMMA_HALVES if kind == "f16" else 0
    )


@translates("wmma", when=lambda op: op.has("mma") and len(op.types) in (2, 4))
def multiply_fragments(op: Operation) -> None:
    """The orders are those of the loads, and a fragment is the same for either."""
    op.ignore("mma", "row", "col", "rn")
    (m, n, k), (d, *given, c) = take_shape(op), op.types
    a, b = given or ("f16", "f16")
    arithmetic = take_arithmetic(op, (a, b), (d, c))
    factors = (_wmma_factor(op, a, m, k, is_b=False), _wmma_factor(op, b, n, k, is_b=True))
    _multiply(
        op,
        Product(
            m,
            n,
            k,
            *factors,
            fragments.accumulator(c, m, n),
            fragments.accumulator(d, m, n),
            arithmetic,
        ),
    )


@translates("wmma", when=lambda op: op.has("load", "store"))
def move_fragment(op: Operation) -> None:
    builder, is_load, matrix = (
        op.builder,
        op.require("load", "store") == "load",
        op.require("a", "b", "c", "d"),
    )
    (m, n, k), is_column_major = take_shape(op), op.require("row", "col") == "col"
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    if matrix in "ab":
        fragment = _wmma_factor(
            op, op.only(*_FACTORS), m if matrix == "a" else n, k, is_b=matrix == "b"
        )
    else:
        fragment = fragments.accumulator(op.only(*_SUMS), m, n)
    first, second, *given = op.operands(2, 3)
    registers, address = (first, second) if is_load else (second, first)
    stride = (
        op.read(given[0], "u32") if given else constant("i32", rows if is_column_major else columns)
    )
    _registers(op, registers, fragment, abi.OPERAND_C)
    if not is_load:
        hand_over(op, registers, fragment, abi.OPERAND_C)
    place = (generic_address(op, address, take_space(op)), stride, is_column_major)
    table = (fragment.table(builder.module, 32), fragment.length, fragment.format.width)
    builder.waiting(
        "move_fragment", builder.matrix_operands, *table, *place, _access(is_load), op.site
    )
    if is_load:
        take_result(op, registers, fragment)


@translates("ldmatrix", "stmatrix", when=lambda op: op.has("m8n8") and op.types == ["b16"])
def move_matrices(op: Operation) -> None:
    builder, is_load = op.builder, op.name == "ldmatrix"
    op.ignore("sync", "aligned", "m8n8")
    count, is_transposed = int(op.require("x1", "x2", "x4")[1]), bool(op.take("trans"))
    registers, address = op.operands(2) if is_load else reversed(op.operands(2))
    fragment = fragments.factor("b16", 8, 8 * count)
    builder.store(
        generic_address(op, address, take_space(op)), builder.matrix_operands, abi.OPERAND_A
    )
    if not is_load:
        hand_over(op, registers, fragment, abi.OPERAND_C)
    builder.waiting(
        "move_matrices", builder.matrix_operands, count, is_transposed, _access(is_load), op.site
    )
    if is_load:
        take_result(op, registers, fragment)


@translates("movmatrix", when=lambda op: op.types == ["b16"])
def transpose(op: Operation) -> None:
    op.ignore("sync", "aligned", "m8n8", "trans")
    op.result(op.builder.waiting("transpose_matrix", op.read(op.operands(2)[1], "b32"), op.site))


def _access(is_load: bool) -> Access:
    return Access.READ if is_load else Access.WRITE
