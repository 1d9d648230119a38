"""Read the conditions of Make and Automake, and restate them in the C preprocessor's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from archfit.land.gate.cmake import BACKENDS, VARIABLE
from archfit.land.gate.conditions import UNKNOWN, Branch

_TEST = r"ifn?(?:eq|def)\b.*|if\s+!?\w+"
_DIRECTIVE = re.compile(rf"{_TEST}|else(?:\s+(?P<test>{_TEST})|\s+!?\w+)?|endif\b.*")
_REFERENCE = r"""\$[({](?:strip\s+\$[({])?(\w+)[)}]+"""
_COMPARISON = re.compile(rf"\(?(?:{_REFERENCE}[\s,]+(\w*)|(\w*)[\s,]+{_REFERENCE})\s*\)?")
_ON, _OFF = ("1", "Y", "YES", "ON", "TRUE"), ("", "0", "N", "NO", "OFF", "FALSE")


def branches_around(lines: Sequence[str]) -> Iterator[tuple[Branch, ...]]:
    """Yield the branches around each line. A directive is inside the branch it opens or closes."""
    stack: tuple[Branch, ...] = ()
    for before, line in zip(["", *lines], lines, strict=False):
        text = line.partition("#")[0].strip()
        # After a backslash, an "else" belongs to the shell.
        match = None if before.endswith("\\") else _DIRECTIVE.fullmatch(text)
        if match and text.startswith("if"):
            stack = (*stack, Branch(text, _condition(text)))
        elif match and text.startswith("else") and stack:
            last, test = stack[-1], match["test"]
            name = text if test else f"the else of {last.directive}"
            stack = (*stack[:-1], last.followed_by(name, _condition(test) if test else "1"))
        yield stack
        stack = stack[:-1] if match and text.startswith("endif") else stack


def _condition(test: str) -> str:
    word, rest = re.findall(r"(\w+)\s*(.*)", test)[0]
    if word.endswith("eq"):
        condition = _equality(re.sub("[\"']", "", rest))
    else:
        condition = VARIABLE + re.sub(r"\W", "", rest)
    return f"!({condition})" if word.startswith("ifn") or rest.startswith("!") else condition


def _equality(operands: str) -> str:
    """Restate a comparison of a variable with a word, such as ``($(USE_HIP),1)``."""
    if not (match := _COMPARISON.fullmatch(operands)):
        return UNKNOWN
    variable, value = VARIABLE + (match[1] or match[4]), (match[2] or match[3] or "").upper()
    if value in BACKENDS:
        return f"{VARIABLE}IS_{BACKENDS[value]}"
    if value in ("WINDOWS", "WINDOWS_NT", "WIN32"):
        return "_WIN32"
    return variable if value in _ON else f"!{variable}" if value in _OFF else UNKNOWN
