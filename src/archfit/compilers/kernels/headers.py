"""Find each compiler's headers, and provide substitutes for the other vendor's headers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from archfit.compilers.invoke import CompileJob
from archfit.compilers.model import Tool, ToolKind
from archfit.compilers.search import header_release, toolkit_folders
from archfit.compilers.toolbox import Toolbox
from archfit.hardware.model import Vendor

_BUNDLED_FOLDER = Path(__file__).with_name("include")
_FOR_NVIDIA = {
    "hip/hip_runtime.h": "",
    "hip/hip_fp16.h": "#include <cuda_fp16.h>\n",
    "hip/hip_bf16.h": "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 __hip_bfloat16;\n",
}
_FOR_AMD = {
    "cuda.h": "",
    "cuda_runtime.h": "",
    "device_launch_parameters.h": "",
    "cuda_fp16.h": "#include <hip/hip_fp16.h>\n",
    "cuda_bf16.h": (_BUNDLED_FOLDER / "amd_bf16.h").read_text("utf-8"),
}
# hiprtc has these built in, and bare_hip.h holds their core.
_BUILT_IN_FOR_AMD = {"hip/hip_runtime.h": "", "hip/hip_fp16.h": ""}
_STANDARD = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
# NVRTC gets these parts of the C++ library from CUDA's own copy. Elsewhere they are empty.
_FROM_LIBCUDACXX = {
    name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace cuda::std; }}\n"
    for name in ("array", "limits", "type_traits", "utility")
}
_INCLUDE_FOLDERS = ("include", "targets/*/include", "Library/include")
_TORCH_INCLUDES = ("torch/include", "torch/include/torch/csrc/api/include")
# The wheels of CUDA 12 keep each part's headers in a separate folder.
_SIBLING_WHEELS = ("cuda_nvcc", "cuda_cccl")


def with_headers(job: CompileJob, tool: Tool, toolbox: Toolbox) -> CompileJob:
    """Return the job with the headers and options that let this tool compile CUDA or HIP."""
    if tool.kind is ToolKind.PTXAS:
        return job
    job = replace(job, last=tuple(_library_includes(tool, toolbox)))
    if tool.kind is ToolKind.NVCC:
        return replace(job, headers=_FOR_NVIDIA)
    if tool.kind is ToolKind.NVRTC:
        system = tuple(dict.fromkeys(_cuda_includes(tool, toolbox)))
        built_in = {} if system else {"cuda_runtime.h": ""}
        headers = _FOR_NVIDIA | _standard_headers() | _FROM_LIBCUDACXX | built_in
        return replace(job, headers=headers, system=system)
    if tool.kind is ToolKind.HIPRTC:
        folder = Path(tool.path).parents[1] / "include"
        system = (str(folder),) if os.path.isdir(folder / "hip") else ()
        return replace(
            job, headers=_FOR_AMD | _BUILT_IN_FOR_AMD | _standard_headers(), system=system
        )
    if tool.bare:
        headers = _FOR_AMD | _BUILT_IN_FOR_AMD | _bundled_header("bare_hip.h")
        headers |= _standard_headers()
        return replace(job, headers=headers, options=("-include", "bare_hip.h", *job.options))
    return replace(job, headers=_FOR_AMD, options=("-include", "hip/hip_runtime.h", *job.options))


def _bundled_header(name: str) -> dict[str, str]:
    return {name: (_BUNDLED_FOLDER / name).read_text("utf-8")}


def _standard_headers() -> dict[str, str]:
    names = [name for part in _STANDARD for name in (f"{part}.h", f"c{part}")]
    common = dict.fromkeys(names, "#include <rtc_standard.h>\n")
    return common | dict.fromkeys(_FROM_LIBCUDACXX, "") | _bundled_header("rtc_standard.h")


def _library_includes(tool: Tool, toolbox: Toolbox) -> Iterator[str]:
    """Yield the folders of the headers that the environment's packages bring, such as cuBLAS's."""
    environment = toolbox.environment
    own = (
        f"nvidia/cu{tool.release.major}/include",
        "nvidia/[cn][!u]*/include",
        "nvidia/cu[!0-9]*/include",
    )
    patterns = (
        *(own if tool.kind.vendor is Vendor.NVIDIA else ("_rocm_sdk_*/include",)),
        *_TORCH_INCLUDES,
    )
    folders = [
        path
        for pattern in patterns
        for top in environment.folders
        for path in sorted(top.glob(pattern))
    ]
    # The runtime's headers must be those of the compiler's own release.
    yield from (str(path) for path in folders if not path.parent.name.startswith("cuda_"))
    if environment.interpreter and any(path.parent.name == "torch" for path in folders):
        home = Path(os.path.realpath(environment.interpreter)).parents[1]
        yield from map(str, sorted(home.glob(f"include/python{environment.python}*")))


def _cuda_includes(tool: Tool, toolbox: Toolbox) -> Iterator[str]:
    """Yield the CUDA include folders for an NVRTC, starting with those of its own release.

    Headers of another major are skipped, because they do not compile.
    """
    places = [place.folder for place in toolkit_folders(toolbox.environment, toolbox.host)]
    near = Path(os.path.realpath(tool.path)).parents[1]
    folders = [
        folder
        for home in (near, near.with_name("cuda_runtime") if near.name else near, *places)
        for pattern in _INCLUDE_FOLDERS
        for folder in sorted(home.glob(pattern))
    ]
    releases = {folder: header_release(folder) for folder in folders}
    own = tool.release.release
    for folder in sorted(releases, key=lambda folder: releases[folder] != own):
        if releases[folder][:1] == own[:1]:
            siblings = (folder.parents[1] / name / "include" for name in _SIBLING_WHEELS)
            yield from (str(p) for p in (folder, folder / "cccl", *siblings) if os.path.isdir(p))
