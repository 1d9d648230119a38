"""Find the kernel that a user names, and the C types of its parameters."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from archfit._util.demangle import demangled, split_signature
from archfit.errors import UsageError, did_you_mean

_COMMENTS = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_QUALIFIERS = re.compile(r"\b(const|volatile|struct|(__)?restrict(__)?|__grid_constant__)\b")


def matching_kernels(name: str, symbols: Collection[str]) -> list[str]:
    """Return the symbols that a name fits best. It may leave out types and namespaces."""
    wanted, spellings = _squeezed(name), {symbol: _spellings(symbol) for symbol in symbols}
    levels = ([s for s in symbols if wanted in spellings[s][:level]] for level in (1, 2, 3, 6))
    return next(filter(None, levels), [])


def choose_kernel(name: str | None, symbols: Sequence[str]) -> str:
    """Return the symbol of the one kernel that the name fits, or with no name, of the only one."""
    found = list(symbols) if name is None else matching_kernels(name, symbols)
    if len(found) == 1:
        return found[0]
    choices = [demangled(symbol).removeprefix("void ") for symbol in found or symbols]
    listed = "; ".join(choices[:12]) + (f"; and {len(choices) - 12} more" if choices[12:] else "")
    if found:
        raise UsageError(
            f"{name!r} could be any of {len(found)} kernels.", f"Give one of: {listed}."
        )
    close = did_you_mean(str(name), [split_signature(symbol)[0] for symbol in symbols])
    template = 'For a template, give its arguments, as in "scale<float, 128>".'
    raise UsageError(
        f"There is no kernel {name!r}.", close or (f"There is: {listed}." if symbols else template)
    )


def parameter_types(symbol: str, source: str) -> list[str] | None:
    """Return the types of a kernel's parameters, from its symbol or else from its source."""
    types = split_signature(symbol)[1]
    if types is None:
        pattern = rf"\b{re.escape(symbol)}\s*\(([^()<>#]*)\)\s*\{{"
        definitions = (
            re.findall(pattern, _COMMENTS.sub(" ", source)) if "__global__" in source else []
        )
        if len(definitions) != 1:
            return None
        parts = (re.sub(r"(\w+)\s*\[\w*\]", r"*\1", part) for part in definitions[0].split(","))
        types = [re.sub(r"(?<=[\s*&])\w+$", "", part.strip()) for part in parts]
    return [" ".join(_QUALIFIERS.sub("", kind).split()).replace(" *", "*") for kind in types]


def _spellings(symbol: str) -> list[str]:
    """Return a kernel's names, from the most exact to the shortest."""
    name = _squeezed(split_signature(symbol)[0])
    bare = name.partition("<")[0]
    return [
        symbol,
        _squeezed(demangled(symbol).removeprefix("void ")),
        name,
        bare,
        bare.rpartition("::")[2],
        bare.rpartition("::")[2] + name[len(bare) :],
    ]


def _squeezed(name: str) -> str:
    return re.sub(r"(?<=\d)[uUlL]+\b|\(anonymous namespace\)::|\b__(?=half\b)|\s+", "", name)
