"""Read the C preprocessor's conditions and definitions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from archfit.land.gate.conditions import UNKNOWN, Branch
from archfit.land.gate.model import Definition

_DIRECTIVE = re.compile(r"\s*#\s*(if|ifdef|ifndef|elif|elifdef|elifndef|else|endif)\b(.*)", re.S)
_DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(.*)", re.S)


def branches_around(lines: Sequence[str]) -> Iterator[tuple[Branch, ...]]:
    """Yield the branches around each line. A directive is inside the branch it opens or closes."""
    stack: tuple[Branch, ...] = ()
    for number, line in enumerate(lines):
        if not (
            match := _DIRECTIVE.match(_with_continuations(lines, number) if "#" in line else line)
        ):
            yield stack
            continue
        word, rest = match[1], _without_comments(match[2])
        own = rest or "1"
        if word.endswith("def"):
            own = f"!defined({rest})" if word.endswith("ndef") else f"defined({rest})"
        if word == "ifndef" and not stack and _is_include_guard(rest, lines[number : number + 3]):
            own = "1"
        text = f"#{word} {rest}".strip()
        if word.startswith("if"):
            stack = (*stack, Branch(text, own))
        elif word != "endif" and stack:
            last = stack[-1]
            text = f"the #else of {last.directive}" if word == "else" else text
            stack = (*stack[:-1], last.followed_by(text, own))
        yield stack
        stack = stack[:-1] if word == "endif" else stack


def without_unclosed(lines: Sequence[str]) -> list[str]:
    """Blank each ``#if`` that has no ``#endif``, since in most languages it starts a comment."""
    unclosed: list[int] = []
    for number, line in enumerate(lines):
        word = match[1] if (match := _DIRECTIVE.match(line)) else ""
        if word.startswith("if"):
            unclosed.append(number)
        elif word == "endif":
            del unclosed[-1:]
    comments = set(unclosed)
    return ["" if number in comments else line for number, line in enumerate(lines)]


def definitions(lines: Sequence[str]) -> Iterator[Definition]:
    """Yield each ``#define``."""
    for number, branches in enumerate(branches_around(lines)):
        if not _DEFINE.match(lines[number]):
            continue
        name, rest = _DEFINE.findall(_with_continuations(lines, number))[0]
        body = UNKNOWN if rest.startswith("(") else _without_comments(rest)
        yield Definition(name, body or "1", tuple(branch.condition for branch in branches))


def _is_include_guard(name: str, following: Sequence[str]) -> bool:
    return any(_without_comments(line).split() == ["#define", name] for line in following)


def _without_comments(text: str) -> str:
    return " ".join(re.sub(r"//.*|/\*.*?(\*/|$)", " ", text).split())


def _with_continuations(lines: Sequence[str], number: int) -> str:
    parts = [lines[number].rstrip()]
    while parts[-1].endswith("\\") and number + len(parts) < len(lines):
        parts.append(lines[number + len(parts)].rstrip())
    return " ".join(part.removesuffix("\\") for part in parts)
