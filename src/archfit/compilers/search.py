"""Find the files of compilers. Nothing here runs one."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from archfit._util.cache import cache_folder
from archfit.compilers.model import Tool, ToolKind
from archfit.machines.local import Host
from archfit.packages.environments import Environment
from archfit.packages.members import is_environment, read_text_start

TRITON_OVERRIDE = re.compile(r"TRITON_PTXAS[\w.-]*_PATH")
# Values of Tool.found_by that affect which tool is chosen.
NVIDIA_WHEEL = "NVIDIA's wheel"
STANDARD_FOLDER = "standard folder"

_FILE_NAMES = {
    ToolKind.PTXAS: r"ptxas(-blackwell)?",
    ToolKind.NVCC: r"nvcc",
    ToolKind.HIPCC: r"hipcc",
    ToolKind.CLANG: r"(amd)?clang(-\d+)?",
    # auditwheel puts a hash in the name.
    ToolKind.NVRTC: r"libnvrtc(-[0-9a-f]{8})?\.so[\d.]*",
    ToolKind.HIPRTC: r"libhiprtc(-[0-9a-f]{8})?\.so[\d.]*",
}
_WINDOWS_LIBRARIES = {ToolKind.NVRTC: r"nvrtc64_\d+_\d+\.dll", ToolKind.HIPRTC: r"hiprtc\d*\.dll"}
_OVERRIDES = {
    ToolKind.PTXAS: TRITON_OVERRIDE,
    ToolKind.NVCC: re.compile(r"CUDACXX|PYTORCH_NVCC|CUDA_NVCC_EXECUTABLE"),
    ToolKind.CLANG: re.compile(r"HIPCXX"),
}
_HOME_VARIABLES = re.compile(
    r"CUDA_(HOME|ROOT|PATH\w*)|CUDAToolkit_ROOT|ROCM_(HOME|PATH)|HIP_PATH\w*"
)
_IN_PACKAGES = {
    "triton/backends/nvidia": "Triton",
    "triton/third_party/cuda": "Triton",
    "torch": "torch",
    "nvidia/cu[0-9]*": NVIDIA_WHEEL,
    "nvidia/cuda_*": NVIDIA_WHEEL,
    "_rocm_sdk_*": "AMD's wheel",
}
_STANDARD = (
    "usr/local/cuda*",
    "opt/cuda*",
    "usr/lib/cuda",
    "opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*",
    "opt/rocm*",
    "usr/lib/llvm-*",
    "usr",
)
_STANDARD_ON_WINDOWS = ("NVIDIA GPU Computing Toolkit/CUDA/v*", "AMD/ROCm/*", "LLVM")
_PROGRAM_FOLDERS = ("bin", "Library/bin", "llvm/bin", "lib/llvm/bin")
_LIBRARY_FOLDERS = ("lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
_DLL_FOLDERS = ("bin", "bin/x64", "bin/x86_64", "lib", "Library/bin", "Library/bin/x64")


class SearchFolder(NamedTuple):
    """A folder with ``bin``, ``lib`` and ``include`` below it."""

    folder: Path
    found_by: str


def find_tools(kind: ToolKind, environment: Environment, host: Host) -> list[Tool]:
    """Return each tool of a kind once, starting with those nearest to the environment."""
    found: dict[str, Tool] = {}
    for tool in each_tool(kind, environment, host):
        found.setdefault(os.path.realpath(tool.path), tool)
    return list(found.values())


def each_tool(kind: ToolKind, environment: Environment, host: Host) -> Iterator[Tool]:
    """Yield tools lazily, in the order of :func:`find_tools` but with repeats."""
    yield from _named_by_variables(kind, host)
    yield from _in_folders(kind, environment, host)


def toolkit_folders(environment: Environment, host: Host) -> list[SearchFolder]:
    """Return the folders that may hold a toolkit, starting with the environment's own."""
    return [*_environment_folders(environment, host), *_standard_folders(host)]


def on_path(program: str, host: Host) -> str | None:
    found = shutil.which(program, path=host.variables.get("PATH", ""))
    return os.path.abspath(found) if found else None


def header_release(include: Path) -> tuple[int, ...]:
    """Return the CUDA major and minor of a folder of headers, or ``()`` if it has none."""
    number = re.search(
        r"#define CUDART_VERSION +(\d+)", read_text_start(include / "cuda_runtime_api.h")
    )
    return (int(number[1]) // 1000, int(number[1]) % 1000 // 10) if number else ()


def _named_by_variables(kind: ToolKind, host: Host) -> Iterator[Tool]:
    """Yield the tools that environment variables name directly."""
    pattern = _OVERRIDES.get(kind)
    for name, value in sorted(host.variables.items()):
        if value and pattern and pattern.fullmatch(name):
            path = on_path(value, host) or os.path.abspath(value)
            # The other tools' variables may hold a whole command, such as "ccache nvcc".
            if kind is ToolKind.PTXAS or os.path.isfile(path):
                yield Tool(kind, path, name)


def _in_folders(kind: ToolKind, environment: Environment, host: Host) -> Iterator[Tool]:
    name, subfolders, path_variables = _FILE_NAMES[kind], list(_PROGRAM_FOLDERS), ["PATH"]
    if kind.is_library and host.is_windows:
        name, subfolders = _WINDOWS_LIBRARIES[kind], list(_DLL_FOLDERS)
    elif kind.is_library:
        subfolders, path_variables = list(_LIBRARY_FOLDERS), ["LD_LIBRARY_PATH"]
    elif host.is_windows:
        name += r"\.(exe|bat)"
    if kind is ToolKind.CLANG:
        path_variables.insert(0, "HIP_CLANG_PATH")

    def inside(places: Iterable[SearchFolder]) -> Iterator[SearchFolder]:
        return (SearchFolder(folder / part, by) for folder, by in places for part in subfolders)

    listed = (
        SearchFolder(Path(folder), variable)
        for variable in path_variables
        for folder in host.variables.get(variable, "").split(os.pathsep)
        if os.path.isabs(folder)
    )
    folders = chain(
        inside(_environment_folders(environment, host)), listed, inside(_standard_folders(host))
    )
    pattern, seen = re.compile(name, re.I if host.is_windows else 0), set[Path]()
    for folder, found_by in folders:
        if folder not in seen:
            seen.add(folder)
            for file in sorted(filter(pattern.fullmatch, _listing(folder))):
                if not os.path.isdir(folder / file):
                    yield Tool(kind, os.path.abspath(folder / file), found_by)


def _environment_folders(environment: Environment, host: Host) -> Iterator[SearchFolder]:
    for pattern, found_by in _IN_PACKAGES.items():
        for folder in environment.folders:
            yield from (SearchFolder(path, found_by) for path in _matches(folder, pattern))
    prefix = environment.prefix
    if is_environment(prefix):
        yield SearchFolder(
            prefix, "conda" if os.path.isdir(prefix / "conda-meta") else "environment"
        )
    if conda := host.variables.get("CONDA_PREFIX"):
        yield SearchFolder(Path(conda), "conda")
    for name, value in sorted(host.variables.items()):
        if value and _HOME_VARIABLES.fullmatch(name):
            yield SearchFolder(Path(value), name)


def _standard_folders(host: Host) -> Iterator[SearchFolder]:
    root, patterns = host.root, list(_STANDARD)
    if host.is_windows:
        root = Path(host.variables.get("PROGRAMFILES") or root / "Program Files")
        patterns = list(_STANDARD_ON_WINDOWS)
    yield from (SearchFolder(path, STANDARD_FOLDER) for p in patterns for path in _matches(root, p))
    installed = _matches(cache_folder() / "toolkits", "[!.]*")
    yield from (SearchFolder(path, "archfit release toolkit") for path in installed)


def _matches(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
