"""``cp.async``, Hopper's bulk copies and TMA, and the instructions that edit a tensor map."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.addresses import SCOPES, generic_address, take_space
from archfit.executor.ptx.instructions.barriers import mbarrier_address
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.symbols import Register
from archfit.executor.ptx.syntax import Operand

_RANKS = ("1d", "2d", "3d", "4d", "5d")
# In the order of the enumeration in tensor_copies.c.
_MAP_FIELDS = (
    *("global_address", "rank", "box_dim", "global_dim", "global_stride", "element_stride"),
    *("elemtype", "interleave_layout", "swizzle_mode", "fill_mode"),
)


def _without_hint(op: Operation, least: int, most: int | None = None) -> tuple[Operand, ...]:
    hints = op.has("L2::cache_hint")
    op.ignore("async", "L2")
    operands = op.operands(least + hints, most and most + hints)
    return operands[: len(operands) - hints]


@translates(
    "cp", when=lambda op: op.has("bulk") and op.has("commit_group", "wait_group", "prefetch")
)
def bulk_group(op: Operation) -> None:
    """Bulk copies are complete at once, so there is nothing to wait for."""
    op.modifiers.clear()


@translates("cp", when=lambda op: op.has("bulk") and not op.has("reduce"))
def bulk_copy(op: Operation) -> None:
    builder, is_tensor = op.builder, op.take("tensor")
    op.require("bulk")
    to_space, from_space = take_space(op), take_space(op)
    signals = op.require("mbarrier::complete_tx::bytes", "bulk_group") != "bulk_group"
    operands = _without_hint(op, (2 if is_tensor else 3) + signals)
    barrier = generic_address(op, operands[-1], "shared") if signals else constant("i64", 0)
    if not is_tensor:
        to, source = (
            generic_address(op, operands[0], to_space),
            generic_address(op, operands[1], from_space),
        )
        builder.waiting("copy_bulk", to, source, op.read(operands[2], "u32"), barrier, op.site)
        return
    op.take("tile")
    rank = _RANKS.index(op.require(*_RANKS)) + 1
    tile, tensor = operands[:2] if signals else operands[1::-1]
    corner = builder.matrix_operands
    for axis, item in enumerate(op.items(op.items(tensor, 2, "[")[1], rank)):
        builder.store(op.read(item, "s32"), corner, 4 * axis)
    places = (generic_address(op, tile, "shared"), generic_address(op, tensor, None))
    builder.waiting("copy_tile", *places, corner, rank, barrier, op.site)


@translates("cp", when=lambda op: op.has("commit_group", "wait_group", "wait_all"))
def group(op: Operation) -> None:
    op.require("async")
    action = op.require("commit_group", "wait_group", "wait_all")
    if action == "wait_group":
        op.builder.waiting("wait_for_copies", op.number(op.operands(1)[0]))
    else:
        op.builder.waiting("commit_copies" if action == "commit_group" else "finish_all_copies")


@translates("cp", when=lambda op: op.has("mbarrier") and op.has("arrive"))
def arrive_after_copies(op: Operation) -> None:
    """Without ``.noinc`` the barrier also expects this arrival, so its count does not change."""
    op.ignore("async", "mbarrier", "arrive")
    count = int(bool(op.take("noinc")))
    op.builder.waiting("finish_all_copies")
    op.builder.runtime(
        "arrive_at_mbarrier", mbarrier_address(op, op.operands(1)[0]), count, 0, False, op.site
    )


@translates("cp", when=lambda op: op.has("ca", "cg"))
def copy(op: Operation) -> None:
    op.require("ca", "cg")
    to, source, given, *rest = _without_hint(op, 3, 4)
    size = op.number(given)
    if size not in (4, 8, 16) or (take_space(op), take_space(op)) != ("shared", "global"):
        raise op.error("copies 4, 8 or 16 bytes from global to shared memory")
    places = (generic_address(op, to, "shared"), generic_address(op, source, "global"))
    op.builder.waiting(
        "start_copy", *places, size, _source_size(op, rest[0], size) if rest else size, op.site
    )


def _source_size(op: Operation, operand: Operand, size: int) -> Value:
    """Return the bytes to read. A predicate in that place says to read none."""
    register = op.symbol(operand)
    if isinstance(register, Register) and register.width == 1:
        return op.builder.select(op.read(operand, "pred"), 0, size)
    return op.read(operand, "u32")


@translates("tensormap", when=lambda op: op.has("replace"))
def replace_field(op: Operation) -> None:
    op.ignore("replace", "tile", "b1024")
    field, (address, *axis, value) = _MAP_FIELDS.index(op.require(*_MAP_FIELDS)), op.operands(2, 3)
    place = generic_address(op, address, take_space(op))
    op.builder.runtime(
        "replace_in_tensor_map",
        place,
        field,
        op.read(axis[0], "u32") if axis else 0,
        op.read(value),
        op.site,
    )


@translates("tensormap", when=lambda op: op.has("cp_fenceproxy"))
def publish_map(op: Operation) -> None:
    op.ignore(
        "cp_fenceproxy", "global", "shared", "tensormap", "release", "sync", "aligned", *SCOPES
    )
    to, source, _ = op.operands(3)
    op.builder.waiting(
        "publish_tensor_map",
        generic_address(op, to, "global"),
        generic_address(op, source, "shared"),
        op.site,
    )
