"""Leave the host code out of a source, so that NVRTC or hiprtc can compile its kernels.

What stays is every declaration that is marked for the device, and the types and constants that
those use. The rest becomes blank lines. If that removes too much, the result does not compile.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from archfit._util.text_files import read_text
from archfit.compilers.invoke import SOURCE_STEM
from archfit.compilers.kernels.source import KernelSource

_TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#(?:/\*.*?\*/|\\\r?\n|[^\n])*)
      | //[^\n]* | /\*.*?\*/ | R"(?P<end>\w*)\(.*?\)(?P=end)" | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'
      | (?P<token>\w+|[][(){};=:,<>])""",
    re.X | re.S | re.M,
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">].*', re.M)
_FOR_DEVICE = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
# The headers that device code may use. Any other that is not the user's own is for the host.
_DEVICE_HEADERS = re.compile(
    r"cuda(/.*|_(fp|bf|pipeline|awbarrier)\w*\.h|_runtime\.h)|mma\.h|cooperative_groups.*|cuComplex\.h"
    r"|(cub|cute|cutlass|nv|rocwmma|hipcub|rocprim)/.*|curand_kernel\.h|math_constants\.h"
    r"|hip/hip_(runtime|fp\w+|bf\w+|complex|cooperative_groups)\.h|c?(assert|float|limits|math|std(def|int|io))(\.h)?"
)
_ATTRIBUTES = {
    "__attribute__",
    "__align__",
    "alignas",
    "__declspec",
    "decltype",
    "__launch_bounds__",
}
_MAX_DEPTH = 30


class _Declaration(NamedTuple):
    """One declaration outside all functions. ``outer`` are its tokens outside all brackets."""

    spans: list[tuple[int, int]]
    words: set[str]
    outer: list[str]

    @property
    def is_function(self) -> bool:
        head = (
            self.outer[: self.outer.index("=")]
            if "=" in self.outer and "template" not in self.outer
            else self.outer
        )
        calls = (name for name, sign in zip(head, head[1:], strict=False) if sign == "(")
        return "typedef" not in self.outer and any(name not in _ATTRIBUTES for name in calls)

    @property
    def names(self) -> set[str]:
        """The names that it may define."""
        if "enum" in self.outer or ("typedef" in self.outer and "(" in self.outer):
            return self.words
        pairs = zip(self.outer, self.outer[1:], strict=False)
        return {
            name for name, sign in pairs if sign in "=[{(;:,<" and name not in ("template", "std")
        }


def device_part(source: KernelSource, includes: Sequence[str]) -> str:
    """Return the source with its own headers in place and no host code, or "" if it has none."""
    text = _flattened(source.text, f"{SOURCE_STEM}.cu", [source.folder, *includes], set(), 0)
    macros = {
        m[1]: set(re.findall(r"\w+", m[2]))
        for m in re.finditer(r"#\s*define\s+(\w+)((?:\\\r?\n|.)*)", text)
    }
    declarations, used = list(_declarations(text)), set[str]()
    for_device = _FOR_DEVICE | {name for name, words in macros.items() if words & _FOR_DEVICE}
    left = [
        each
        for each in declarations
        if not (
            each.words & for_device
            or each.outer[0] == "namespace"
            or each.outer[:2] == ["using", "namespace"]
        )
    ]
    added = [each for each in declarations if each not in left]
    while added:
        used.update(*(each.words for each in added))
        while expanded := used & macros.keys():
            used.update(*map(macros.pop, expanded))
        added = [
            each
            for each in left
            if each.names & used and (not each.is_function or "constexpr" in each.words)
        ]
        left = [each for each in left if each not in added]
    if not left and _INCLUDE.findall(text) == _INCLUDE.findall(source.text):
        return ""
    kept = list(text)
    for start, end in (span for each in left for span in each.spans):
        kept[start:end] = re.sub(r"[^\n]", " ", text[start:end])
    return f'#include <rtc_standard.h>\n#line 1 "{SOURCE_STEM}.cu"\n{"".join(kept)}'


def _flattened(text: str, name: str, folders: Sequence[str], seen: set[str], depth: int) -> str:
    def replaced(match: re.Match[str]) -> str:
        paths = (os.path.realpath(os.path.join(folder, match[2])) for folder in folders)
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            is_library = match[1] == "<" or re.match(r"(cu|nv|hip|roc|nccl|mpi|device_)", match[2])
            return match[0] if _DEVICE_HEADERS.fullmatch(match[2]) or not is_library else ""
        if path in seen or depth == _MAX_DEPTH or re.search(r'["\\\n]', path):
            return ""
        header = read_text(Path(path))
        if re.search(r"#\s*(pragma\s+once|ifndef)", header):
            seen.add(path)
        inner = _flattened(header, path, [os.path.dirname(path), *folders], seen, depth + 1)
        line = text.count("\n", 0, match.start()) + 2
        return f'#line 1 "{path}"\n{inner}\n#line {line} "{name}"'

    return _INCLUDE.sub(replaced, re.sub(r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once", "", text))


def _declarations(text: str) -> Iterator[_Declaration]:
    """Yield the declarations, also those in namespaces. Their spans leave out the directives."""
    current, depth, start = _Declaration([], set(), []), 0, None
    for match in _TOKEN.finditer(text):
        token = match["token"]
        if match["directive"] and start is not None:
            current.spans.append((start, match.start()))
            start = match.end()
        if not token:
            continue
        start = match.start() if start is None else start
        depth -= token in ")]}"
        current.words.add(token)
        current.outer.extend([token] * (depth <= 0))
        opens_scope = (
            token == "{"
            and not depth
            and (current.outer[:-1] == ["extern"] or "namespace" in current.outer)
        )
        is_over = not depth and (token == ";" or (token == "}" and current.is_function))
        if is_over:
            current.spans.append((start, match.end()))
            yield current
        if is_over or opens_scope or depth < 0:
            current, depth, start = _Declaration([], set(), []), 0, None
        else:
            depth += token in "([{"
