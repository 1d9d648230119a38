"""Take apart the lines of LLVM IR that ``reading.py`` has normalised."""

from __future__ import annotations

import re
from typing import NamedTuple

from archfit.executor.builder import Value

SHARED, PRIVATE = 3, 5
ADDRESS_SPACE = re.compile(r" addrspace\((\d+)\)")

_SIGNS = re.compile(r"[][(){}<>, ]")
_DEPTHS = {**dict.fromkeys("[({<", 1), **dict.fromkeys("])}>", -1)}


class Typed(NamedTuple):
    """An operand, and for a pointer the address space that it had on the GPU."""

    value: Value
    space: int


def split(text: str, separator: str = ",", most: int = -1) -> list[str]:
    """Split at each separator that is outside all brackets."""
    parts, start, depth = list[str](), 0, 0
    for match in _SIGNS.finditer(text):
        depth += _DEPTHS.get(match[0], 0)
        if match[0] == separator and not depth and len(parts) != most:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def typed(text: str) -> Typed:
    """Read an operand such as ``ptr addrspace(3) %tile``."""
    space = re.match(r"ptr addrspace\((\d+)\)", text)
    kind, *rest = split(ADDRESS_SPACE.sub("", text), " ", 1)
    return Typed(Value(kind, "".join(rest)), int(space[1]) if space else 0)


def vector_of(kind: str) -> tuple[int, str]:
    """Return the length of a vector type and its element's type. A scalar has a length of 1."""
    count, _, element = kind.strip("<>").rpartition(" x ")
    return int(count or 1), element
