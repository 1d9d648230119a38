"""Leave the host code out of a source, so that NVRTC or hiprtc can compile its kernels.

What stays is the kernels and device variables, and the functions, types and constants that they
use. The rest becomes blank lines. If that removes too much, the result does not compile.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from archfit._util.text_files import read_text
from archfit.compilers.invoke import SOURCE_STEM
from archfit.compilers.kernels.source import KernelSource

_TOKEN = re.compile(
    r"""(?P<directive>^[ \t]*\#(?:/\*.*?\*/|\\\r?\n|[^\n])*)
      | //[^\n]* | /\*.*?\*/ | R"(?P<end>\w*)\(.*?\)(?P=end)"
      | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'
      | (?P<token>\w+|[][(){};=:,<>])""",
    re.X | re.S | re.M,
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(["<])([^">\n]+)[">].*', re.M)
_MACRO = re.compile(r"#\s*define\s+(\w+)((?:\\\r?\n|.)*)")
_NOT_NAMES = {
    "template",
    "std",
    "typename",
    "class",
    "struct",
    "enum",
    "const",
    "int",
    "void",
    "typedef",
    "T",
}
_FOR_DEVICE = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
# The headers of the system and of well-known libraries are left out, but for those that device code
# uses. Any other that is missing stays an error, since it could define a macro that a kernel tests.
_HOST_HEADERS = re.compile(
    r"[a-z_]+|(sys|thrust|torch|ATen|c10|pybind11|GL|hip|hip\w+|roc\w+|nvtx3)/.*"
    r"|(cu|nv|hip|roc|nccl|device_|vector_|driver_)\w*\.h(pp)?"
    r"|(std\w+|strings?|memory|malloc|time|ctype|errno|signal|inttypes|unistd|fcntl|dirent|getopt"
    r"|pthread|dlfcn|omp|mpi|windows|Python)\.h"
)
_DEVICE_HEADERS = re.compile(
    r"cuda(/.*|_(fp|bf|pipeline|awbarrier)\w*\.h|_runtime\.h)|mma\.h|cooperative_groups.*|cuComplex\.h"
    r"|array|type_traits|utility"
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
# What the headers that are left out would have defined.
_STANDARD_NAMES = """#if __has_include(<rtc_standard.h>)
#include <rtc_standard.h>
#endif
#if defined(__CUDACC_VER_MAJOR__) && !defined(CUDA_VERSION)
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
"""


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
        calls = (name for name, sign in pairwise(head) if sign == "(")
        return "typedef" not in self.outer and any(name not in _ATTRIBUTES for name in calls)

    @property
    def is_type(self) -> bool:
        return not self.is_function and self.outer[0] in (
            "struct",
            "class",
            "union",
            "enum",
            "typedef",
            "using",
            "template",
            ";",
        )

    @property
    def is_for_host(self) -> bool:
        """Whether it is a function or a variable that device code cannot use."""
        usable = {"constexpr", "__device__", *(() if self.is_function else ("const",))}
        return not self.is_type and not usable.intersection(self.outer)

    @property
    def names(self) -> set[str]:
        """The names that it may define."""
        if "enum" in self.outer or ("typedef" in self.outer and "(" in self.outer):
            return set(filter(str.isidentifier, self.words)) - _NOT_NAMES
        before_signs = (name for name, sign in pairwise(self.outer) if sign in "=[{(;:,<")
        return set(filter(str.isidentifier, before_signs)) - _NOT_NAMES

    def is_always_kept(self, device_macros: set[str]) -> bool:
        """Return whether it is a kernel or a device variable, or could be used with no name."""
        if self.outer[0] == "namespace" or self.outer[:2] == ["using", "namespace"]:
            return True
        has_no_name = not self.is_function or "operator" in self.outer
        is_for_device = has_no_name and _FOR_DEVICE.intersection(self.outer)
        return bool(is_for_device or self.words & {"__global__", *device_macros})


def device_part(source: KernelSource, includes: Sequence[str], instance: str | None) -> str:
    """Return the source with its own headers in place and no host code, or "" if it has none.

    What the template's ``instance`` names stays too.
    """
    text = _flattened(source.text, f"{SOURCE_STEM}.cu", [source.folder, *includes], set(), 0)
    macros = {match[1]: set(re.findall(r"\w+", match[2])) for match in _MACRO.finditer(text)}
    device_macros = {name for name, words in macros.items() if words & _FOR_DEVICE}
    declarations, used = list(_declarations(text)), set(re.findall(r"\w+", instance or ""))
    added = [each for each in declarations if each.is_always_kept(device_macros)]
    left = [each for each in declarations if not each.is_always_kept(device_macros)]
    while added:
        used.update(*(each.words for each in added))
        while expanded := used & macros.keys():
            used.update(*map(macros.pop, expanded))
        added = [each for each in left if each.names & used and not each.is_for_host]
        left = [each for each in left if each not in added]
    has_host_code = any("__device__" not in each.words and not each.is_type for each in left)
    if not has_host_code and _INCLUDE.findall(text) == _INCLUDE.findall(source.text):
        return ""
    kept = list(text)
    for start, end in (span for each in left for span in each.spans):
        kept[start:end] = re.sub(r"[^\n]", " ", text[start:end])
    return f'{_STANDARD_NAMES}#line 1 "{SOURCE_STEM}.cu"\n{"".join(kept)}'


def _flattened(text: str, name: str, folders: Sequence[str], seen: set[str], depth: int) -> str:
    def replaced(match: re.Match[str]) -> str:
        paths = (os.path.realpath(os.path.join(folder, match[2])) for folder in folders)
        path = next(filter(os.path.isfile, paths), None)
        if path is None:
            if match[2].startswith(("cublas", "cudnn")):
                return "#include <cuda_bf16.h>"  # they bring that, and kernels rely on it
            is_for_host = _HOST_HEADERS.fullmatch(match[2]) and not _DEVICE_HEADERS.fullmatch(
                match[2]
            )
            return "" if is_for_host else match[0]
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
