"""Follow ``#include`` between a project's files, in both directions."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from archfit.land.gate import files
from archfit.land.gate.conditions import Branch
from archfit.land.gate.macros import Macros
from archfit.land.gate.snapshot import Snapshot

_INCLUDE = re.compile(r"""\s*#\s*include\s*([<"][^>"]+)""")
_TOOLKIT_HEADER = re.compile(
    r"(cuda|cublas|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl|nvml|nvrtc)\w*\.h"
    r"|(hip|hipblas|hipcub|miopen|rccl|rocblas|rocprim|cub|(ATen|c10)/(cuda|hip))/.*"
)
# Folders that are usually on the search path, so that <name.h> may mean a file in them.
_SEARCHED_FOLDERS = ("", "include", "inc", "src", "csrc")


@dataclass
class Includes:
    """The files that include each other in one snapshot."""

    snapshot: Snapshot
    macros: Macros
    _always: dict[str, list[tuple[str, str | None]]] = field(default_factory=dict)

    def includers(self, path: str) -> Iterator[tuple[str, tuple[Branch, ...]]]:
        """Yield each file that may include ``path``, with the branches around its directive."""
        for includer in self._includers_by_name.get(posixpath.basename(path), ()):
            for name, branches in self._directives(includer):
                is_named = posixpath.basename(name[1:]) == posixpath.basename(path)
                if is_named and path in self._resolve(includer, name):
                    yield includer, branches

    def toolkit_header(self, path: str) -> str | None:
        """Return a header of CUDA or ROCm that the file would need even in a build with no GPU."""
        level, seen = [path], {path}
        while level := [each for each in level if each in self._near_toolkit]:
            self.snapshot.preload(level)
            needed = [each for includer in level for each in self._always_included(includer)]
            if header := next((name for name, found in needed if found is None), None):
                return header
            level = sorted({found for _, found in needed if found} - seen)
            seen.update(level)
        return None

    def _always_included(self, path: str) -> list[tuple[str, str | None]]:
        """Return the names that a build with no GPU includes, and that may lead to a toolkit.

        Each comes with the project's file, or with None if it is a header of the toolkit itself.
        """
        if path not in self._always:
            self._always[path] = []
            for name, branches in self._directives(path):
                found = self._resolve(path, name)
                is_toolkit = not found and _TOOLKIT_HEADER.fullmatch(name[1:])
                is_near = len(found) == 1 and found[0] in self._near_toolkit
                if (is_toolkit or is_near) and self.macros.is_kept_without_gpu(branches):
                    self._always[path].append((name[1:], found[0] if found else None))
        return self._always[path]

    def _directives(self, path: str) -> Iterator[tuple[str, tuple[Branch, ...]]]:
        """Yield what a file includes. Each name keeps its opening quote or bracket."""
        lines, branches = self.snapshot.lines(path), self.snapshot.branches(path)
        for line, around in zip(lines, branches, strict=True):
            if found := _INCLUDE.match(line):
                yield found[1], around

    def _resolve(self, includer: str, name: str) -> list[str]:
        """Return the files that a name may mean. The search path is unknown, so the nearest win."""
        is_quoted, name = name[0] == '"', posixpath.normpath(name[1:])
        found = self._paths_by_name.get(posixpath.basename(name), [])
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
        if is_quoted and beside in found:
            return [beside]
        found = [path for path in found if f"/{path}".endswith("/" + name.replace("../", ""))]
        if not is_quoted and "/" not in name:
            found = [path for path in found if f"/{path}".split("/")[-2] in _SEARCHED_FOLDERS]
        shared = {path: len(posixpath.commonpath([includer, path])) for path in found}
        return [path for path in found if shared[path] == max(shared.values())]

    @cached_property
    def _paths_by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self.snapshot.paths:
            found[posixpath.basename(path)].append(path)
        return found

    @cached_property
    def _named(self) -> list[tuple[str, str]]:
        """List every file with each name that it includes, from one search of them all."""
        matches = self.snapshot.search(r"""#\s*include\s*[<"][^>"]+""", files.C_SUFFIXES)
        return [(path, found[1][1:]) for path, text in matches if (found := _INCLUDE.match(text))]

    @cached_property
    def _includers_by_name(self) -> dict[str, dict[str, None]]:
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for path, name in self._named:
            found[posixpath.basename(name)][path] = None
        return found

    @cached_property
    def _near_toolkit(self) -> set[str]:
        """Return the files that may lead to a toolkit's header, so that no others are read."""
        found = {path for path, name in self._named if _TOOLKIT_HEADER.fullmatch(name)}
        waiting = list(found)
        while waiting:
            new = set(self._includers_by_name.get(posixpath.basename(waiting.pop()), ())) - found
            found |= new
            waiting += new
        return found
