"""Turn a C++ symbol into the name that its author wrote."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from itertools import pairwise
from typing import Any


@cache
def demangled(symbol: str) -> str:
    """Return the symbol as C++, or as it is if the system has no C++ library to ask."""
    demangle = _demangler() if symbol.startswith("_Z") else None
    text = demangle(symbol.encode(), None, None, None) if demangle else None
    return text.decode(errors="replace") if text else symbol


def split_signature(symbol: str) -> tuple[str, list[str] | None]:
    """Return a function's name without its types, and its parameters' types if it states them."""
    text, depth, ends = demangled(symbol), 0, list[int]()
    if not text.endswith(")"):
        return text, None
    for place in reversed(range(len(text))):
        depth += (text[place] in ")>]") - (text[place] in "(<[")
        if not depth or (depth == 1 and text[place] in ",)" and (text[place] == "," or not ends)):
            ends.insert(0, place)
        if not depth:
            break
    types = [text[start + 1 : end].strip() for start, end in pairwise(ends)]
    return text[: ends[0]].removeprefix("void "), list(filter(None, types))


@cache
def _demangler() -> Any:
    try:
        library = ctypes.CDLL("libc++.1.dylib" if sys.platform == "darwin" else "libstdc++.so.6")
    except OSError:
        return None
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_char_p
    return function
