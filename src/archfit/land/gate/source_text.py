"""Reduce a file to its code, and find the lines on which a change alters that code."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Sequence

from archfit.land.gate import files
from archfit.land.git import Hunk

_C_LITERAL = (
    r"""R"(?P<tag>[^\s()\\"]{0,16})\(.*?(?:\)(?P=tag)"|\Z)|"(?:\\.|[^"\\\n])*"|'\\?[^\n]'"""
)
_C_COMMENT = re.compile(rf"{_C_LITERAL}|(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))", re.S)
# A directive is one token, since the spaces and line breaks in it have a meaning.
_C_TOKEN = re.compile(rf"\#(?:\\\r?\n|[^\n])*|{_C_LITERAL}|\w+|[-+*/%&|^<>=!:]+|\S", re.S)
_HASH_COMMENT = re.compile(r"^[ \t]*#[ \t#-].*", re.M)
_HASH_COMMENTED = (*files.PYTHON_SUFFIXES, *files.CMAKE_FILES, ".sh", ".yml", ".yaml", ".toml")
_OWN_TABLE = re.compile(r"^\[+tool\.archfit\b.*(\n(?!\[).*)*", re.M)


def is_binary(content: bytes | None) -> bool:
    return content is not None and b"\0" in content[:8000]


def code_lines(path: str, content: bytes | None) -> list[str]:
    """Return a file's lines, with its comments, docstrings and archfit's settings left blank."""
    if content is None or is_binary(content):
        return []
    text = content.decode("utf-8-sig", errors="replace")
    if path == "pyproject.toml":
        text = _OWN_TABLE.sub(_blank, text)
    if path.endswith(files.C_SUFFIXES):
        text = _C_COMMENT.sub(lambda found: _blank(found) if found["comment"] else found[0], text)
    lines = (_HASH_COMMENT.sub("", text) if path.endswith(_HASH_COMMENTED) else text).split("\n")
    if path.endswith(".py"):
        for number in _docstring_lines(text):
            lines[number - 1] = ""
    return lines


def parse_python(text: str) -> ast.Module:
    """Parse Python source. A file that this Python cannot parse counts as empty."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # git, whose line numbers these must match, does not end a line at a carriage return.
            return ast.parse(text.replace("\r\n", "\n").replace("\r", " "))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def changed_code(
    path: str, old: Sequence[str], new: Sequence[str], hunks: Sequence[Hunk]
) -> tuple[set[int], set[int]]:
    """Return the numbers of the removed and added lines, without those that are only reformatted.

    A line that git calls unchanged counts if it moved into or out of a comment.
    """
    removed, added = set[int](), set[int]()
    for hunk in hunks:
        is_same = _tokens(old, hunk.removed) == _tokens(new, hunk.added)
        # A hunk may lie in a raw string or a long macro, where the layout matters.
        if not (is_same and _has_free_layout(path, new, hunk)):
            removed.update(hunk.removed)
            added.update(hunk.added)
    for before, after in zip(
        _other_lines(old, (hunk.removed for hunk in hunks)),
        _other_lines(new, (hunk.added for hunk in hunks)),
        strict=False,
    ):
        if old[before - 1] != new[after - 1]:
            removed.add(before)
            added.add(after)
    return removed, added


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n") or " "


def _docstring_lines(text: str) -> Iterable[int]:
    lines = text.split("\n")
    for node in ast.walk(parse_python(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            last = node.end_lineno or node.lineno
            # Its offsets count bytes, so what is cut off here is never less than the string.
            around = lines[node.lineno - 1][: node.col_offset]
            after = lines[last - 1].encode()[node.end_col_offset :]
            if isinstance(node.value.value, str) and not (around.strip() or after.strip()):
                yield from range(node.lineno, last + 1)


def _tokens(lines: Sequence[str], numbers: range) -> list[str]:
    text = "\n".join(line.rstrip() for line in lines[numbers.start - 1 : numbers.stop - 1])
    return [found[0] for found in _C_TOKEN.finditer(text)]


def _has_free_layout(path: str, lines: Sequence[str], hunk: Hunk) -> bool:
    if not path.endswith(files.C_SUFFIXES) or any('R"' in line for line in lines):
        return False
    return not "".join(lines[: hunk.added.start - 1][-1:]).rstrip().endswith("\\")


def _other_lines(lines: Sequence[str], changed: Iterable[range]) -> list[int]:
    return sorted(set(range(1, len(lines) + 1)).difference(*changed))
