"""Turn an instruction's address operand into a checked host pointer."""

from __future__ import annotations

from archfit.executor.builder import Value, constant
from archfit.executor.ptx.operation import Operation
from archfit.executor.ptx.symbols import WINDOWS, Place, Register
from archfit.executor.ptx.syntax import Group, Name, Number, Operand
from archfit.executor.runtime.abi import Access

_SPACES = (
    *("global", "const", "local", "shared", "shared::cta", "shared::cluster"),
    *("param", "param::entry", "param::func"),
)
SCOPES = ("cta", "cluster", "gpu", "sys")


def take_space(op: Operation) -> str | None:
    """Consume the instruction's state space. None means that its address is generic."""
    space = op.take(*_SPACES)
    return space and space.partition("::")[0]


def host_pointer(
    op: Operation, operand: Operand, space: str | None, size: int, access: Access
) -> Value:
    """Return the pointer to ``size`` bytes, which must be aligned to that size."""
    builder, inside = op.builder, _inside_brackets(op, operand)
    place = op.symbol(inside)
    if isinstance(place, Place) and isinstance(inside, Name):
        if place.pointer:
            offset = inside.offset + inside.element * place.element_size
            if not 0 <= offset <= place.size - size:
                raise op.error(f"reaches outside the parameter {inside.text}")
            if access & Access.WRITE and place.address:
                raise op.error("cannot write to a parameter of the kernel")
            return builder.offset(place.pointer, offset)
        space = place.space
    elif space == "param" and not op.scope.function.is_kernel and op.scope.addressed:
        space = "local"
    base, offset = _base_and_offset(op, inside)
    if space == "shared":
        return builder.shared_memory(base, offset, size, size, access, op.site)
    address = _sum(op, base, offset)
    if space == "local":
        return builder.local_memory(address, size, size, access, op.site)
    only = Access.GLOBAL_ONLY if space else 0
    return builder.generic_memory(address, size, size, access | only, op.site)


def generic_address(op: Operation, operand: Operand, space: str | None) -> Value:
    """Return the generic address of an operand in brackets."""
    inside = _inside_brackets(op, operand)
    place = op.symbol(inside)
    address = _sum(op, *_base_and_offset(op, inside))
    return to_generic(op, address, place.space if isinstance(place, Place) else space)


def to_generic(op: Operation, address: Value, space: str | None) -> Value:
    builder = op.builder
    if space not in WINDOWS:
        return builder.resize(address, 64)
    return builder.apply(
        "add", builder.resize(builder.resize(address, 32), 64, signed=True), WINDOWS[space]
    )


def _inside_brackets(op: Operation, operand: Operand) -> Name | Number:
    inside = (
        operand.items[0]
        if isinstance(operand, Group) and operand.kind == "[" and operand.items
        else operand
    )
    is_element = isinstance(operand, Name) and isinstance(op.scope.find(operand.text), Place)
    if not isinstance(inside, Name | Number) or (inside is operand and not is_element):
        raise op.error("needs an address in brackets")
    return inside


def _base_and_offset(op: Operation, inside: Name | Number) -> tuple[Value, int]:
    if isinstance(inside, Number):
        return constant("i64", op.number(inside)), 0
    symbol = op.scope.find(inside.text)
    is_short = isinstance(symbol, Register) and symbol.width <= 32
    return op.read(inside._replace(offset=0), "b32" if is_short else "b64"), inside.offset


def _sum(op: Operation, base: Value, offset: int) -> Value:
    return op.builder.resize(op.builder.apply("add", base, offset) if offset else base, 64)
