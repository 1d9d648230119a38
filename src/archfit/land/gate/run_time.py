"""Find code that every build has, but that runs only when there is a GPU."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from archfit.land.gate import blocks
from archfit.land.gate.files import words_of
from archfit.land.gate.source_text import parse_python

_GPU_WORDS = {"cuda", "gpu", "gpus"}
_LACK = re.compile(r"\( ?not |\b(or|and) not |<|!=|== 0|is (None|False)|(?i:if_?(no|lt|less))")
_MARK = re.compile(r"skip|require|mark|param|only", re.I)
_CALL = re.compile(r"(?!(?:if|for|while|switch|return)\b)[\w\s:<>,*&~]*?(\w+)\s*\(")


def gpu_block(heads: Sequence[blocks.BlockHeader]) -> str | None:
    """Return the header of a block that is for GPUs, such as ``if x.is_cuda:`` or a GPU test."""
    for head in reversed(heads):
        if any(_names_gpu(part) for part in blocks.tests_that_hold(head)):
            return head.text if not head.before else f"{head.before} {head.text}"
        call = _CALL.match(head.text)
        name = blocks.name_of(head) or (call[1] if call else "")
        # The name of a test in C++ is among the arguments of a macro.
        if call and "TEST" in name:
            name = head.text.partition('"')[0].rstrip(" {")
        if _names_gpu(name):
            return name
    return None


def guarded_lines(lines: Sequence[str]) -> dict[int, str]:
    """Map each line of Python that is skipped without a GPU to the code that skips it."""
    found: dict[int, str] = {}
    for node in ast.walk(parse_python("\n".join(lines))):
        for guard in _guards(node, lines):
            if _asks_for_gpu(text := _source(guard, lines)):
                first = max(guard.lineno, getattr(node, "lineno", 0))
                last = getattr(node, "end_lineno", len(lines))
                found.update(dict.fromkeys(range(first, last + 1), text))
    return found


def _guards(node: ast.AST, lines: Sequence[str]) -> Iterator[ast.expr]:
    """Yield the decorators, marks and negated tests that may skip the rest of a definition."""
    if not isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)):
        return
    for decorator in getattr(node, "decorator_list", ()):
        name = _source(decorator, lines).partition("(")[0]
        if _names_gpu(name) or _MARK.search(name):
            yield decorator
    for statement in node.body:
        match statement:
            case ast.Assign([ast.Name("pytestmark")], marks):
                yield marks
            case ast.If(ast.UnaryOp(ast.Not()) as test, [*_, last], []):
                if isinstance(last, (ast.Return, ast.Raise)) or "skip" in _source(last, lines):
                    yield test


def _source(node: ast.expr | ast.stmt, lines: Sequence[str]) -> str:
    return " ".join(line.strip() for line in lines[node.lineno - 1 : node.end_lineno])


def _asks_for_gpu(guard: str) -> bool:
    """Return whether a guard names a GPU, other than to skip a test where there is one."""
    is_opposite = re.search("skip_?if", guard, re.I) and not _LACK.search(
        guard.partition("reason=")[0]
    )
    return _names_gpu(guard) and not is_opposite


def _names_gpu(text: str) -> bool:
    words = words_of(text)
    return any(
        word in _GPU_WORDS and before not in ("no", "non", "without", "disable")
        for before, word in zip(["", *words], words, strict=False)
    )
