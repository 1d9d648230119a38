"""Find where a project defines its macros and CMake variables."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.land.gate import blocks, cmake, files, preprocessor
from archfit.land.gate.model import Definition
from archfit.land.gate.snapshot import Snapshot

_BUILD_SCRIPTS = ("setup.py", "meson.build")
_VENDOR_MACROS = {Vendor.AMD: "USE_ROCM", Vendor.NVIDIA: "__NVCC__"}


@dataclass
class Definitions:
    """The definitions in one snapshot. A file is read when first needed."""

    snapshot: Snapshot
    catalog: Catalog
    _by_file: dict[str, list[Definition]] = field(default_factory=dict)

    def of(self, name: str) -> list[Definition]:
        paths = self._files_with.get(name.removeprefix(cmake.VARIABLE), ())
        self.snapshot.preload(paths)
        return [each for path in paths for each in self._in_file(path) if each.name == name]

    @cached_property
    def _files_with(self) -> dict[str, dict[str, None]]:
        """Map each name to the files that may define it, in order."""
        found: dict[str, dict[str, None]] = {}
        for path, text in (
            *self.snapshot.search(r"^\s*#\s*define\s+\w+", files.C_SUFFIXES),
            *self.snapshot.search(r"^.*[A-Z].*", (*files.CMAKE_FILES, *_BUILD_SCRIPTS)),
        ):
            for name in re.findall(r"(?:[-/]D)?(\w+)", text):
                found.setdefault(name, {})[path] = None
        return found

    def _in_file(self, path: str) -> list[Definition]:
        if path not in self._by_file:
            lines = self.snapshot.lines(path)
            if path.endswith(files.CMAKE_FILES):
                found = cmake.definitions(lines)
            elif path.endswith(_BUILD_SCRIPTS):
                found = blocks.definitions(lines, self.catalog)
            else:
                found = preprocessor.definitions(lines)
            # Only that vendor's builds read a file such as hip/CMakeLists.txt.
            vendors = files.named_vendors(path, self.catalog)
            own = [_VENDOR_MACROS[vendor] for vendor in vendors if len(vendors) == 1]
            self._by_file[path] = [replace(d, conditions=(*own, *d.conditions)) for d in found]
        return self._by_file[path]
