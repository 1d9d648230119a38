"""Turn PTX's constants and initialisers into bits."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence

from archfit.executor.ptx.syntax import Applied, Declaration, Group, Name, Number, Operand, PtxError

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}

# Returns the address of a variable or function, and takes whether a generic one is wanted.
AddressOf = Callable[[Name, bool], int]


def bits_of(number: Number, kind: str, width: int) -> int:
    """Return a constant as the bits of an operand of this type."""
    if len(number.bits) * 8 == width:
        return int.from_bytes(number.bits, "big")
    if isinstance(number.value, int) and not (kind in ("f32", "f64") and number.value):
        return number.value % (1 << width)
    if kind == "bf16":
        return bits_of(number, "f32", 32) >> 16
    code = _FLOAT_CODES.get(width, "<d")
    try:
        packed = struct.pack(code, number.value)
    except OverflowError:
        packed = struct.pack(code, math.copysign(math.inf, number.value))
    return int.from_bytes(packed, "little") % (1 << width)


def size_of(variable: Declaration) -> int:
    """Return a variable's size, which for ``x[] = {...}`` comes from its initialiser."""
    if variable.shape[:1] == (0,) and isinstance(variable.initialiser, Group):
        return variable._replace(shape=(len(variable.initialiser.items), *variable.shape[1:])).size
    return variable.size


def initial_bytes(variable: Declaration, address_of: AddressOf) -> bytes:
    """Return the variable's initial value, without the zeros that follow its last element."""
    assert variable.initialiser is not None
    size, data = variable.element_size, bytearray()
    shape = (*variable.shape, *([variable.lanes] if variable.lanes > 1 else []))
    for index, item in _elements(variable.initialiser, shape[1:], 0):
        if (index + 1) * size > size_of(variable) or index * size < len(data):
            raise PtxError(variable.line, f"{variable.name} has too many initial values")
        bits = _value(item, variable, address_of, is_generic=False) % (1 << 8 * size)
        data += bytes(index * size - len(data)) + bits.to_bytes(size, "little")
    return bytes(data)


def _elements(item: Operand, inner: Sequence[int], start: int) -> Iterator[tuple[int, Operand]]:
    if not (isinstance(item, Group) and item.kind == "{"):
        yield start, item
        return
    for number, each in enumerate(item.items):
        step = math.prod(inner) if isinstance(each, Group) else 1
        yield from _elements(each, inner[1:], start + number * step)


def _value(item: Operand, variable: Declaration, address_of: AddressOf, *, is_generic: bool) -> int:
    if isinstance(item, Number):
        return bits_of(item, variable.type, 8 * variable.element_size)
    if isinstance(item, Name):
        return address_of(item, is_generic)
    if not isinstance(item, Applied) or not item.function:
        raise PtxError(variable.line, f"{variable.name} has an initial value that is not valid")
    whole = variable._replace(type="u64")
    if isinstance(item.function, str):
        return _value(item.argument, whole, address_of, is_generic=True) + item.offset
    masked = _value(item.argument, whole, address_of, is_generic=is_generic) & item.function
    return masked // (item.function & -item.function)
