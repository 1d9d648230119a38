"""Operations between the lanes of a warp."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import Operand

# In the order of the enumerations in nvidia_lanes.c.
_SHUFFLES = ("up", "down", "bfly", "idx")
_REDUCTIONS = ("add", "and", "or", "xor", "umin", "umax", "smin", "smax")


def _with_mask(op: Operation, count: int) -> tuple[tuple[Operand, ...], Value, bool]:
    """Return the other operands, the mask, and whether there is one. Old forms have none."""
    if not op.take("sync"):
        return op.operands(count), constant("i32", 0), False
    *operands, mask = op.operands(count + 1)
    return tuple(operands), op.read(mask, "b32"), True


def _write_pair(op: Operation, value: Value, predicate: Value) -> None:
    for destination, each in zip(
        op.items(op.instruction.operands[0], kind="|"), (value, predicate), strict=False
    ):
        op.write(destination, each)


@translates("shfl")
def shuffle(op: Operation) -> None:
    builder, mode = op.builder, _SHUFFLES.index(op.require(*_SHUFFLES))
    op.only("b32")
    (_, *sources), mask, is_masked = _with_mask(op, 4)
    builder.program.reads_undefined = True
    result = builder.waiting("shuffle", mode, *map(op.read, sources), mask, is_masked, op.site)
    _write_pair(op, builder.resize(result, 32), builder.field(result, 32, 1))


@translates("vote")
def vote(op: Operation) -> None:
    builder, mode = op.builder, op.require("all", "any", "uni", "ballot")
    (_, predicate), mask, is_masked = _with_mask(op, 2)
    votes, lanes = builder.split(
        builder.waiting("vote_in_warp", op.read(predicate, "pred"), mask, is_masked, op.site), 2
    )
    every, some = builder.compare("eq", votes, lanes), builder.compare("ne", votes, 0)
    op.result(
        {"ballot": votes, "all": every, "any": some, "uni": builder.compare("eq", every, some)}[
            mode
        ]
    )


@translates("match", when=lambda op: op.has("sync"))
def match(op: Operation) -> None:
    builder, mode = op.builder, op.require("any", "all")
    op.only("b32", "b64")
    (_, value), mask, _ = _with_mask(op, 2)
    equal, lanes = builder.split(builder.waiting("match_lanes", op.read(value), mask, op.site), 2)
    is_all = builder.compare("eq", equal, lanes)
    _write_pair(op, equal if mode == "any" else builder.select(is_all, lanes, 0), is_all)


@translates("redux", when=lambda op: op.has("sync"))
def reduce(op: Operation) -> None:
    name = op.require("add", "and", "or", "xor", "min", "max")
    op.only("b32", "u32", "s32")
    (_, value), mask, _ = _with_mask(op, 2)
    operation = _REDUCTIONS.index("us"[op.is_signed] + name if name in ("min", "max") else name)
    op.result(op.builder.waiting("reduce_warp", operation, op.read(value), mask, op.site))


@translates("activemask")
def active_mask(op: Operation) -> None:
    op.operands(1)
    op.result(op.builder.waiting("active_lanes", op.site))


@translates("elect", when=lambda op: op.has("sync"))
def elect(op: Operation) -> None:
    builder, (_, mask, _) = op.builder, _with_mask(op, 1)
    lanes = builder.resize(builder.waiting("vote_in_warp", 1, mask, True, op.site), 32)
    leader = builder.intrinsic("cttz", lanes, constant("i1", 0))
    _write_pair(op, leader, builder.compare("eq", leader, builder.runtime("lane_index")))
