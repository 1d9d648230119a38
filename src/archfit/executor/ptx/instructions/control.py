"""Branches, returns and traps."""

from __future__ import annotations

from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.syntax import Label, Name, Operand
from archfit.executor.runtime.abi import Fault


def _label(op: Operation, operand: Operand) -> tuple[Label, str]:
    found = op.scope.label(operand.text) if isinstance(operand, Name) else None
    if found is None:
        raise op.error(f"goes to {getattr(operand, 'text', 'a place')}, which is not a label")
    return found


@translates("bra")
def branch(op: Operation) -> None:
    op.take("uni")
    block = _label(op, op.operands(1)[0])[1]
    # Every loop has a branch to an earlier label.
    if block in op.scope.passed_labels:
        op.builder.runtime("count_iteration", op.site)
    op.builder.end_block(f"br label %{block}")


@translates("brx")
def branch_by_index(op: Operation) -> None:
    builder, (index, table) = op.builder, op.operands(2)
    op.require("idx")
    op.take("uni")
    blocks = [_label(op, Name(target))[1] for target in _label(op, table)[0].targets]
    cases = " ".join(f"i32 {number}, label %{block}" for number, block in enumerate(blocks))
    builder.runtime("count_iteration", op.site)
    outside = builder.new_label()
    builder.line(f"switch {op.read(index, 'u32')}, label %{outside} [{cases}]\n{outside}:")
    builder.runtime("fail", Fault.BAD_CALL, op.site)


@translates("ret", "exit")
def leave(op: Operation) -> None:
    op.take("uni")
    op.operands(0)
    if op.name == "exit" and not op.scope.function.is_kernel:
        op.builder.waiting("exit_thread")
    op.builder.end_block(f"br label %{op.scope.exit_label}")


@translates("trap", "brkpt")
def trap(op: Operation) -> None:
    op.builder.runtime("fail", Fault.TRAP, op.site)


@translates("nanosleep")
def sleep(op: Operation) -> None:
    op.builder.waiting("yield")


@translates("pmevent", "griddepcontrol", "setmaxnreg")
def no_effect(op: Operation) -> None:
    op.modifiers.clear()
