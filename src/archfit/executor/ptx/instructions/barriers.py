"""Barriers of a block, and ``mbarrier``."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.addresses import SCOPES, generic_address, take_space
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import Operand

_ORDERS = ("relaxed", "acquire", "release")


@translates("bar", when=lambda op: op.has("warp"))
def sync_warp(op: Operation) -> None:
    op.require("warp")
    op.require("sync")
    op.builder.waiting("sync_warp", op.read(op.operands(1)[0], "b32"), op.site)


@translates("barrier", when=lambda op: op.has("cluster"))
def sync_cluster(op: Operation) -> None:
    """A cluster is one block, so its barrier is the block's last one."""
    op.ignore("cluster", "aligned", *_ORDERS)
    if op.require("arrive", "wait") == "wait":
        op.builder.waiting("sync_block", 15, False, op.site)


@translates("bar", "barrier")
def sync_block(op: Operation) -> None:
    builder, action = op.builder, op.require("sync", "arrive", "red")
    op.take("cta")
    is_aligned, reduces = bool(op.take("aligned")) or op.name == "bar", action == "red"
    operands = op.operands(3, 4) if reduces else op.operands(1 + (action == "arrive"), 2)
    number, *count = (
        op.read(operand, "u32") for operand in (operands[1:-1] if reduces else operands)
    )
    vote = op.read(operands[-1], "pred") if reduces else constant("i1", 0)
    if count:
        tally = builder.waiting("sync_counted", number, count[0], vote, action != "arrive", op.site)
    elif reduces:
        tally = builder.waiting("vote_in_block", number, vote, is_aligned, op.site)
    else:
        builder.waiting("sync_block", number, is_aligned, op.site)
    if reduces:
        votes, voters = builder.split(tally, 2)
        results = {
            "popc": votes,
            "and": builder.compare("eq", votes, voters),
            "or": builder.compare("ne", votes, 0),
        }
        op.result(results[op.require(*results)])


def mbarrier_address(op: Operation, operand: Operand) -> Value:
    op.ignore(*_ORDERS, *SCOPES)
    return generic_address(op, operand, take_space(op))


@translates("mbarrier", when=lambda op: op.has("init", "inval"))
def initialise(op: Operation) -> None:
    if op.take("inval"):
        op.builder.runtime("invalidate_mbarrier", mbarrier_address(op, op.operands(1)[0]), op.site)
    else:
        op.require("init")
        address, count = op.operands(2)
        op.builder.runtime(
            "init_mbarrier", mbarrier_address(op, address), op.read(count, "u32"), op.site
        )


@translates("mbarrier", when=lambda op: op.has("arrive", "arrive_drop"))
def arrive(op: Operation) -> None:
    drops, expects = op.require("arrive", "arrive_drop") == "arrive_drop", op.take("expect_tx")
    op.take("noComplete")
    _, address, *rest = op.operands(3) if expects else op.operands(2, 3)
    amount = op.read(rest[0], "u32") if rest else 1
    count, size = (1, amount) if expects else (amount, 0)
    op.result(
        op.builder.waiting(
            "arrive_at_mbarrier", mbarrier_address(op, address), count, size, drops, op.site
        )
    )


@translates("mbarrier", when=lambda op: op.has("expect_tx", "complete_tx"))
def count_bytes(op: Operation) -> None:
    address, operand = op.operands(2)
    size = op.read(operand, "u32")
    if op.require("expect_tx", "complete_tx") == "expect_tx":
        size = op.builder.apply("sub", 0, size)
    op.builder.runtime("complete_transaction", mbarrier_address(op, address), size, op.site)


@translates("mbarrier", when=lambda op: op.has("test_wait", "try_wait"))
def wait(op: Operation) -> None:
    """The lowest bit of an arrival's state is its parity, so both forms are the same test."""
    op.ignore("test_wait", "try_wait", "parity")
    _, address, state, *_ = op.operands(3, 4)
    is_done = op.builder.waiting(
        "test_mbarrier", mbarrier_address(op, address), op.read(state, "b32"), op.site
    )
    op.result(op.builder.resize(is_done, 1))


@translates("mbarrier", when=lambda op: op.has("pending_count"))
def pending_count(op: Operation) -> None:
    op.require("pending_count")
    op.result(op.builder.field(op.sources(1)[0], 32, 32))
