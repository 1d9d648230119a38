"""Atomic operations and fences. Blocks run on several cores, so these are the host's atomics."""

from __future__ import annotations

from collections.abc import Callable

from archfit.executor.builder import Builder, Value
from archfit.executor.ptx.addresses import SCOPES, host_pointer, take_space
from archfit.executor.ptx.float_types import flushed, scalar_of, to_bits, to_number
from archfit.executor.ptx.instructions.memory import take_vector
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.runtime.abi import Access

_OPERATIONS = {
    **{name: name for name in ("add", "and", "or", "xor", "min", "max", "cas")},
    "exch": "xchg",
    "inc": "uinc_wrap",
    "dec": "udec_wrap",
}


@translates("atom", "red", when=lambda op: not op.has("async"))
def atomic(op: Operation) -> None:
    builder, name, returns = op.builder, op.require(*_OPERATIONS), op.name == "atom"
    operands = op.operands(2 + returns + (name == "cas") + op.has("L2::cache_hint"))
    space, count, order = (
        take_space(op),
        take_vector(op),
        op.take("relaxed", "acquire", "release", "acq_rel"),
    )
    op.ignore(*SCOPES, "L2", "noftz")
    if not 16 <= op.width <= 64 or (op.is_float and name not in ("add", "min", "max")):
        raise op.not_simulated()
    # A thread may spin here, until another one has run.
    builder.program.uses_fibers |= returns and not op.is_float
    if name in ("cas", "exch") or order not in (None, "relaxed"):
        builder.order_by_fence()
    values = [op.read(item) for item in op.items(operands[returns + 1], count)]
    access = Access.READ | Access.WRITE | Access.STRONG
    pointer = host_pointer(op, operands[returns], space, count * op.width // 8, access)
    results = []
    for number, value in enumerate(values):
        place = builder.offset(pointer, number * op.width // 8)
        if name == "cas":
            results.append(builder.compare_and_swap(place, value, op.read(operands[returns + 2])))
        elif op.is_float:
            results.append(_update(builder, place, value, _float_operation(op, name, space)))
        else:
            operation = (
                f"u{name}" if name in ("min", "max") and not op.is_signed else _OPERATIONS[name]
            )
            results.append(
                builder.emit(value.type, f"atomicrmw {operation} {place}, {value} seq_cst")
            )
    if name in ("cas", "exch"):
        # These values mean that a lock was already taken, so its holder should run.
        with builder.when(builder.compare("ne" if name == "cas" else "eq", results[0], values[0])):
            builder.waiting("yield")
    for item, result in zip(op.items(operands[0], count) if returns else (), results, strict=False):
        op.write(item, result)


@translates("membar", "fence")
def fence(op: Operation) -> None:
    if not op.has("proxy"):
        op.builder.line("fence seq_cst")
        op.builder.order_by_fence()
    op.modifiers.clear()


def _update(
    builder: Builder, pointer: Value, value: Value, combine: Callable[[Value, Value], Value]
) -> Value:
    """Replace what is in memory by a function of it and ``value``, and return what was there."""
    again, done = builder.new_label(), builder.new_label()
    builder.start_block(again)
    old = builder.load(value.type, pointer, volatile=True)
    is_stored = builder.compare(
        "eq", builder.compare_and_swap(pointer, old, combine(old, value)), old
    )
    builder.line(f"br {is_stored}, label %{done}, label %{again}\n{done}:")
    return old


def _float_operation(
    op: Operation, name: str, space: str | None
) -> Callable[[Value, Value], Value]:
    builder, (kind, lanes) = op.builder, scalar_of(op.type)
    # In global memory, the hardware's float adder flushes subnormal numbers.
    flushes = kind == "f32" and space == "global"

    def combine(old: Value, value: Value) -> Value:
        results = []
        for pair in zip(builder.split(old, lanes), builder.split(value, lanes), strict=True):
            a, b = (
                to_number(builder, flushed(builder, each, kind) if flushes else each, kind)
                for each in pair
            )
            number = (
                builder.apply("fadd", a, b)
                if name == "add"
                else builder.intrinsic(f"{name}imumnum", a, b)
            )
            bits = to_bits(builder, number, kind)
            results.append(flushed(builder, bits, kind) if flushes else bits)
        return builder.join(results)

    return combine
