"""Find the builds that compile a file, where an ordinary build without a GPU does not."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.hardware.targets import vendor_of
from archfit.land.gate import blocks, files
from archfit.land.gate.cmake_project import CMakeProject, Mention
from archfit.land.gate.includes import Includes
from archfit.land.gate.keywords import archs_of
from archfit.land.gate.macros import Macros
from archfit.land.gate.model import CodeScope, Reason
from archfit.land.gate.rocm_sources import RocmSources
from archfit.land.gate.snapshot import Snapshot


class CompiledBy:
    """Traces a file to the builds that take it in, within one snapshot."""

    def __init__(self, snapshot: Snapshot, macros: Macros, catalog: Catalog) -> None:
        self._snapshot, self._macros, self._catalog = snapshot, macros, catalog
        self._includes, self._cmake = Includes(snapshot, macros), CMakeProject(snapshot, macros)
        self._rocm = RocmSources(snapshot)
        self._is_cuda_only: dict[str, bool] = {}

    def scopes(self, path: str) -> list[Reason]:
        """Return the builds with the reasons, or nothing if any build may take in the file."""
        if self._is_gpu_source(path):
            return self.for_gpus(path, "is GPU source that no platform's paths claim")
        if not path.endswith((*files.C_SUFFIXES, *files.CMAKE_FILES)):
            return []
        if files.named_vendors(path, self._catalog):
            return []
        if found := self._from_users(path):
            return found
        if path.endswith(files.C_SUFFIXES) and (header := self._includes.toolkit_header(path)):
            return self.for_gpus(path, f"is in a file that needs {header}")
        if self._cmake.needs_gpu:
            return self.for_gpus(path, "is in a project that CMake cannot build without a GPU")
        return []

    def for_gpus(self, path: str, why: str) -> list[Reason]:
        """Return NVIDIA's GPUs, and AMD's as a guess, unless ROCm has no use for the file."""
        if path not in self._is_cuda_only:
            self._is_cuda_only[path] = self._rocm.leave_out(path) and not self._rocm_takes_in(path)
        return [
            (why, CodeScope(archs_of(vendor, self._catalog), is_guess=vendor is Vendor.AMD))
            for vendor in ([Vendor.NVIDIA] if self._is_cuda_only[path] else Vendor)
        ]

    def _rocm_takes_in(self, path: str) -> bool:
        """Return whether ROCm's own code includes or lists a file, however indirectly."""
        waiting, seen = [path], {path}
        while waiting:
            current = waiting.pop()
            users = [Mention(*each) for each in self._includes.includers(current)]
            if current.endswith(files.COMPILED_SUFFIXES):
                users += self._cmake.mentions(current)
            for user in users:
                inside = [scope for _, scope in self._macros.scopes(user.branches) if scope.archs]
                scopes = inside or self._named_scopes(user)
                if {vendor_of(arch) for scope in scopes for arch in scope.archs} == {Vendor.AMD}:
                    return True
                if not inside and user.path not in seen:
                    seen.add(user.path)
                    waiting.append(user.path)
        return False

    def _is_gpu_source(self, path: str) -> bool:
        # A setup.py below the top is that of a package which exists for its extension.
        if path.endswith("/setup.py") and "CUDAExtension(" in "".join(self._snapshot.lines(path)):
            return True
        pairs = zip(self._snapshot.lines(path), self._snapshot.branches(path), strict=True)
        has_device_code = path in self._extension_sources or any(
            files.DEVICE_CODE.search(text) and not any(self._macros.scopes(around))
            for text, around in pairs
        )
        return files.is_shared_gpu_source(path, self._catalog, has_device_code=has_device_code)

    def _from_users(self, path: str) -> list[Reason]:
        """Follow what includes or lists the file upwards, until each way ends at some backend."""
        found: dict[CodeScope, str] = {}
        # The search is depth first and lazy, since most files soon lead to an ordinary build.
        waiting: list[Iterator[Mention]] = [iter([Mention(path)])]
        seen = set[str]()
        while waiting:
            if (user := next(waiting[-1], None)) is None:
                waiting.pop()
            elif seen and (scopes := self._scopes_of(user)):
                for scope in scopes:
                    found.setdefault(scope, f"is in a file that is built through {user.path}")
            elif user.path not in seen and not files.names_other_backend(user.path):
                seen.add(user.path)
                users = self._users(user.path)
                if (first := next(users, None)) is None:
                    return []
                waiting.append(chain([first], users))
        return [(why, scope) for scope, why in found.items()]

    def _users(self, path: str) -> Iterator[Mention]:
        """Yield what takes in a file. CMake lists headers too, which does not compile them."""
        included = (Mention(*each) for each in self._includes.includers(path))
        listed = self._cmake.mentions(path)
        is_listed_first = path.endswith((*files.COMPILED_SUFFIXES, *files.CMAKE_FILES))
        sources = (listed, included) if is_listed_first else (included, listed)
        for users in (*sources, self._cmake.nearest(path)):
            if first := next(users, None):
                return chain([first], users)
        return iter(())

    def _scopes_of(self, user: Mention) -> list[CodeScope]:
        """Return the only builds that reach an ``#include`` or a command, if that is evident."""
        inside = [scope for _, scope in self._macros.scopes(user.branches)]
        if inside and self._macros.needs_accelerator(user.branches):
            return inside
        if on_system := [scope for scope in inside if scope.system]:
            return on_system
        own = self._named_scopes(user)
        if self._is_gpu_source(user.path):
            own = [scope for _, scope in self.for_gpus(user.path, "")]
        return inside if own and inside else own

    def _named_scopes(self, user: Mention) -> list[CodeScope]:
        return [
            *(scope for _, scope in files.named_scopes(user.path, self._catalog)),
            *files.block_scopes(user.name, self._catalog),
        ]

    @cached_property
    def _extension_sources(self) -> set[str]:
        return blocks.extension_sources(self._snapshot.lines("setup.py"))
