"""Find the blocks around a line of code in any language, such as an ``if``, by its indentation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.hardware.targets import vendor_of
from archfit.land.gate.conditions import UNKNOWN
from archfit.land.gate.keywords import archs_of, keywords_in
from archfit.land.gate.model import CodeScope, Definition

_CONDITION_START = re.compile(r"(\}\s*)?(if|elif|else ?if|else|case)\b", re.I)
_CONTINUATION = re.compile(r"[)\]{]")
_NEGATION = re.compile(r"\bnot\b(?! None)|\bNOT\b|!(?!=)|!= *[\"'][^\"']|is None")
_COMPOUND = re.compile(r"\b(and|or)\b|&&|\|\|", re.I)
_NAMED = re.compile(r"(?:def|class) +(\w+)|([\w-]+):$|(?:.*\W)?(\w+Extension)\($|- +[\w-]+: +(.+)")
_MAX_HEADER_LENGTH = 2000
_DEFINE_OPTION = re.compile(r"""[-/]D([A-Za-z_]\w+)|\(\s*["']([A-Z_]\w+)["']\s*,""")


class BlockHeader(NamedTuple):
    """A line that other lines are indented under.

    For an ``else``, ``before`` has the earlier conditions of its chain, which were false.
    """

    indent: int
    text: str
    before: str = ""


def headers_around(lines: Sequence[str]) -> Iterator[tuple[BlockHeader, ...]]:
    """Yield, for each line, the headers of the blocks that it is inside."""
    stack: list[BlockHeader] = []
    for line in lines:
        text, indent = line.strip(), len(line.expandtabs()) - len(line.expandtabs().lstrip())
        if not text or text.startswith(("#", "//")):
            yield tuple(stack)
            continue
        inner = []
        while stack and stack[-1].indent > indent:
            inner.append(stack.pop().text)
        # A long header may be indented further than the body that follows it.
        is_ended = inner and inner[0].endswith(("{", ":"))
        if is_ended and stack and stack[-1].indent < indent and stack[-1].text.endswith("("):
            whole = " ".join([stack[-1].text, *inner[::-1]])
            stack[-1] = stack[-1]._replace(text=whole[:_MAX_HEADER_LENGTH])
        head = BlockHeader(indent, text)
        last = stack.pop() if stack and stack[-1].indent == indent else None
        if last and _CONTINUATION.match(text):
            head = last._replace(
                text=" ".join([last.text, *inner[::-1], text])[:_MAX_HEADER_LENGTH]
            )
        elif last and re.match(r"(\}\s*)?el(se|if)", text, re.I):
            head = BlockHeader(
                indent, text, f"{last.before} {last.text}"[-_MAX_HEADER_LENGTH:].strip()
            )
        yield tuple(stack)
        # Collect the lines of a long condition, until its closing bracket joins them to the header.
        is_open = last and stack and stack[-1].text.endswith("(") and not _CONTINUATION.match(text)
        if last and is_open:
            head = head._replace(text=f"{last.text} {text}"[:_MAX_HEADER_LENGTH])
        stack.append(head)


def scopes(head: BlockHeader, catalog: Catalog) -> Iterator[tuple[str, CodeScope]]:
    """Yield the GPUs or system that a condition selects, each with the condition's text."""
    if not _CONDITION_START.match(head.text):
        return
    # Each part of a plain "and" must hold, so a "not" belongs to its own part.
    is_plain = not re.search(r"\bor\b|\|\||(\bnot |!)\(", head.text, re.I)
    parts = re.split(r"\band\b|&&", head.text) if is_plain else [head.text]
    own = [scope for part in parts for scope in _selected(part, catalog, has_failed=False)]
    yield from ((head.text, scope) for scope in own)
    for scope in _selected(head.before, catalog, has_failed=True):
        if not (scope.archs and any(each.archs for each in own)):
            yield f"the else of {head.before}", scope


def tests_that_hold(head: BlockHeader) -> Iterator[str]:
    """Yield the parts of a condition that may be true, and not false, inside its block."""
    if _CONDITION_START.match(head.text):
        yield from (part for part in _COMPOUND.split(head.text) if part and not _is_negated(part))
        if _is_negated(head.before) and not _COMPOUND.search(head.before):
            yield head.before


def functions_with(lines: Sequence[str], word: str) -> set[BlockHeader]:
    """Return the headers of the top-level Python functions that contain ``word``."""
    pairs = zip(lines, headers_around(lines), strict=True)
    return {h for line, heads in pairs if word in line for h in heads[:1] if h.text[:4] == "def "}


def extension_sources(lines: Sequence[str]) -> set[str]:
    """Return the strings in a ``setup.py``'s calls of ``CUDAExtension``, which name its sources."""
    return {
        text
        for line, heads in zip(lines, headers_around(lines), strict=True)
        if any("CUDAExtension(" in each for each in (line, *(head.text for head in heads)))
        for text in re.findall(r"""["']([^"']+)["']""", line)
    }


def name_of(head: BlockHeader) -> str:
    """Return the name of the function, class, extension, YAML key or item that a header starts."""
    found = _NAMED.match(head.text)
    return "".join(found.groups("")) if found else ""


def _is_negated(condition: str) -> bool:
    return bool(_NEGATION.search(condition) or re.search(r"!= *[A-Za-z]|(==|<=) *0\b", condition))


def _selected(condition: str, catalog: Catalog, *, has_failed: bool) -> Iterator[CodeScope]:
    has_not, is_compound = bool(_NEGATION.search(condition)), bool(_COMPOUND.search(condition))
    is_negated = has_failed != has_not
    # In a longer condition, a "not" may belong to another part.
    is_unclear = has_not and is_compound
    # A vendor's own builds can fail a test of a version, or another part of the condition.
    may_fail_there = is_compound or bool(re.search(r"[<>]|== *\d", condition))
    for keyword in keywords_in(condition, catalog):
        if not is_negated or is_unclear or (keyword.vendor and may_fail_there):
            yield keyword.scope
        if keyword.vendor and (is_negated or is_unclear):
            other = next(vendor for vendor in Vendor if vendor is not keyword.vendor)
            yield CodeScope(archs_of(other, catalog))


def definitions(lines: Sequence[str], catalog: Catalog) -> Iterator[Definition]:
    """Yield the macros that a ``setup.py`` or ``meson.build`` passes to the compiler."""
    for line, heads in zip(lines, headers_around(lines), strict=True):
        for option, pair in _DEFINE_OPTION.findall(line):
            tests = (
                " || ".join(_as_condition(scope) for _, scope in scopes(head, catalog))
                for head in heads
            )
            yield Definition(option or pair, UNKNOWN, tuple(test or UNKNOWN for test in tests))


def _as_condition(scope: CodeScope) -> str:
    if scope.system:
        return "_WIN32"
    return "USE_ROCM" if Vendor.AMD in map(vendor_of, scope.archs) else "__NVCC__"
