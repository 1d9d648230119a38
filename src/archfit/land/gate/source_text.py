"""Reduce a file to its code, and find the lines on which a change alters that code."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Sequence

from archfit.land.gate import cmake, files
from archfit.land.git import Hunk

_C_LITERAL = (
    r"""R"(?P<tag>[^\s()\\"]{0,16})\(.*?(?:\)(?P=tag)"|\Z)|"(?:\\.|[^"\\\n])*"|'\\?[^\n]'"""
)
_C_COMMENT = re.compile(rf"{_C_LITERAL}|(?P<comment>//[^\r\n]*|/\*.*?(?:\*/|\Z))", re.S)
# A directive is one token, since the spaces and line breaks in it have a meaning.
_C_TOKEN = re.compile(
    rf"\#(?:\\\n|[^\n])*|{_C_LITERAL}|[\w.]+|([-+&|:])\2+|[<>]+=?|->\*?|[-+*/%&|^=!]=|\S", re.S
)
_RAW_STRING = re.compile(r'\b(u8|[uUL])?R"')
_PYTHON_COMMENT = re.compile(
    r"(\"{3}|'{3})(?:\\.|[^\\])*?\1|([\"'])(?:\\.|[^\\\n])*?\2|(?P<comment>\#[^\r\n]*)", re.S
)
_HASH_COMMENT = re.compile(r"^[ \t]*#[ \t#-].*", re.M)
_HASH_COMMENTED = re.compile(
    r"(\.(sh|bash|ps1|ya?ml|toml|cfg|ini|bzl|bazel)|\b(meson\.build|BUILD))$"
    r"|([Dd]ocker|[Cc]ontainer)file[^/]*$"
)
# This takes the place of a docstring, which may be all that a class or a function has.
_DOCSTRING = '"""docstring"""'
_NO_CODE = re.compile(
    rf"\s*(//|#\s+(?!(if|el|endif|define|undef|include|pragma|error)\w*\b)|(#|{_DOCSTRING})?\s*$)"
)
_OWN_TABLE = re.compile(r"^\[+tool\.archfit\b.*(\n(?!\[).*)*", re.M)


def is_binary(content: bytes | None) -> bool:
    return content is not None and b"\0" in content[:8000]


def code_lines(path: str, content: bytes | None) -> list[str]:
    """Return a file's lines, with its comments, docstrings and archfit's settings left blank."""
    if content is None or is_binary(content):
        return []
    text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if path == "pyproject.toml":
        text = _OWN_TABLE.sub(_blank, text)
    if path.endswith(files.C_SUFFIXES):
        text = _C_COMMENT.sub(_blank_comment, text)
    elif path.endswith(files.PYTHON_SUFFIXES):
        text = _PYTHON_COMMENT.sub(_blank_comment, text)
    elif path.endswith(files.CMAKE_FILES):
        text = cmake.TOKEN.sub(_blank_comment, text)
    elif _HASH_COMMENTED.search(path) or files.MAKEFILE.search(path):
        text = _HASH_COMMENT.sub("", text)
    lines = text.split("\n")
    for first, last in _docstrings(text) if path.endswith(".py") else ():
        indent = lines[first - 1].removesuffix(lines[first - 1].lstrip())
        lines[first - 1 : last] = [indent + _DOCSTRING, *[""] * (last - first)]
    return lines


def parse_python(text: str) -> ast.Module:
    """Parse Python source. A file that this Python cannot parse counts as empty."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # git, whose line numbers these must match, does not end a line at a carriage return.
            return ast.parse(text.replace("\r", " "))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def changed_code(
    path: str, old: Sequence[str], new: Sequence[str], hunks: Sequence[Hunk]
) -> tuple[set[int], set[int]]:
    """Return the numbers of the removed and added lines, without those that are only reformatted.

    A line that git calls unchanged counts if it moved into or out of a comment.
    """
    removed, added = set[int](), set[int]()
    # A hunk may lie in a raw string or a long macro, where the layout matters.
    has_free_layout = path.endswith(files.C_SUFFIXES) and not any(map(_RAW_STRING.search, new))
    for hunk in hunks:
        before, after = _text(old, hunk.removed), _text(new, hunk.added)
        is_free = has_free_layout and not _is_continuation(new, hunk.added.start)
        is_same = _tokens(before) == _tokens(after) if is_free else before == after
        # In a script, even the end of a line can matter.
        if not (is_same and path.endswith((*files.SOURCE_SUFFIXES, *files.CMAKE_FILES))):
            removed.update(hunk.removed)
            added.update(hunk.added)
    for was, now in zip(
        _other_lines(old, (hunk.removed for hunk in hunks)),
        _other_lines(new, (hunk.added for hunk in hunks)),
        strict=False,
    ):
        if old[was - 1] != new[now - 1]:
            removed.add(was)
            added.add(now)
    return removed, added


def with_code(lines: Sequence[str], numbers: set[int]) -> dict[int, str]:
    """Return those of the lines that have code. An empty line counts where it ends a macro."""
    return {
        number: text
        for number, text in enumerate(lines, 1)
        if number in numbers and _has_code(lines, number)
    }


def _has_code(lines: Sequence[str], number: int) -> bool:
    if number > 1 and lines[number - 2].rstrip().endswith("\\"):
        return lines[number - 1].strip() != "\\"
    return not _NO_CODE.match(lines[number - 1])


def _blank_comment(found: re.Match[str]) -> str:
    return _blank(found) if found["comment"] else found[0]


def _blank(found: re.Match[str]) -> str:
    return "\n" * found[0].count("\n") or " "


def _docstrings(text: str) -> Iterable[tuple[int, int]]:
    """Yield the first and last line of each string that is alone on its lines."""
    lines = text.split("\n")
    for node in ast.walk(parse_python(text)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            last = node.end_lineno or node.lineno
            around = lines[node.lineno - 1].encode()[: node.col_offset]
            after = lines[last - 1].encode()[node.end_col_offset :]
            if isinstance(node.value.value, str) and not (around.strip() or after.strip()):
                yield node.lineno, last


def _text(lines: Sequence[str], numbers: range) -> list[str]:
    return [lines[number - 1].rstrip() for number in numbers if number <= len(lines)]


def _tokens(lines: Sequence[str]) -> list[str]:
    return [found[0] for found in _C_TOKEN.finditer("\n".join(lines))]


def _is_continuation(lines: Sequence[str], number: int) -> bool:
    """Return whether this line, or the one before it, is continued by a backslash."""
    return any(line.rstrip().endswith("\\") for line in lines[max(number - 2, 0) : number])


def _other_lines(lines: Sequence[str], changed: Iterable[range]) -> list[int]:
    return sorted(set(range(1, len(lines) + 1)).difference(*changed))
