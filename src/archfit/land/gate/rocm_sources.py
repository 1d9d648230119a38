"""Tell whether a ROCm build has source of its own in the place of some CUDA source."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from archfit.land.gate import files
from archfit.land.gate.snapshot import Snapshot

_ROCM = re.compile(r"rocm|rccl|(?<![a-z])hip", re.I)
_CUDA_NAME = re.compile(r"cuda|nccl|\.cuh?$", re.I)
_NVIDIA_LIBRARY = re.compile(
    r"\b(cutlass|cute|ptx)::|CUtensorMap|[Cc]upti|#\s*include\s*[<\"](cutlass|cute)/"
)
_BUILD_FILES = (*files.CMAKE_FILES, ".py", ".sh", ".bzl", "Makefile", "meson.build")


@dataclass
class RocmSources:
    """The files of one snapshot that are named for ROCm."""

    snapshot: Snapshot

    def leave_out(self, path: str) -> bool:
        """Return whether ROCm has no use for this CUDA source, or could not compile it."""
        if not path.endswith(files.C_SUFFIXES):
            return False
        text = "\n".join(self.snapshot.lines(path))
        if _NVIDIA_LIBRARY.search(text) and not _ROCM.search(text):
            return True
        if not _CUDA_NAME.search(path):
            return False
        if copies := [each for each in self._by_key.get(_key(path), ()) if each != path]:
            return not any(self._includes(copy, path) for copy in copies)
        return not _ROCM.search(f"{path} {text}") and self._has_own_folder(path)

    def _includes(self, copy: str, path: str) -> bool:
        return any(posixpath.basename(path) in line for line in self.snapshot.lines(copy))

    def _has_own_folder(self, path: str) -> bool:
        """Return whether a folder such as ``cuda/`` has a ``hip/`` beside it that is a backend.

        Where the build converts CUDA source, such a folder has only what ROCm adds.
        """
        is_beside = any(_neutral(each) in self._folders for each in _folders_above(path))
        return is_beside and not self._converts_cuda

    @cached_property
    def _paths(self) -> list[str]:
        paths = self.snapshot.paths
        return [path for path in paths if path.endswith(files.C_SUFFIXES) and _ROCM.search(path)]

    @cached_property
    def _by_key(self) -> dict[tuple[str, str, bool], list[str]]:
        found = defaultdict(list)
        for path in self._paths:
            found[_key(path)].append(path)
        return found

    @cached_property
    def _folders(self) -> set[str]:
        above = {each for path in self._paths for each in _folders_above(path)}
        return {_neutral(each) for each in above if _ROCM.search(posixpath.basename(each))}

    @cached_property
    def _converts_cuda(self) -> bool:
        pattern = r"[Hh]ipify|HIPIFY|CUDAExtension|LANGUAGE\s+HIP"
        return any(self.snapshot.search(pattern, _BUILD_FILES))


def _neutral(path: str) -> str:
    return re.sub("cuda|rocm|hip", "<backend>", path.lower()).replace("rccl", "nccl")


def _key(path: str) -> tuple[str, str, bool]:
    """Return what the paths of CUDA source and of ROCm's copy of it have in common."""
    folder, name = posixpath.split(_neutral(path))
    return folder, name.partition(".")[0], path.endswith(files.COMPILED_SUFFIXES)


def _folders_above(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]
