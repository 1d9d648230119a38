"""Run a compiler of any kind on one source for one target."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archfit._util.process import run_tool
from archfit.compilers.model import Tool, ToolKind
from archfit.hardware.model import Vendor

# The name of the source file, as it appears in a compiler's messages.
SOURCE_STEM = "archfit_source"

_INCLUDE = Path(__file__).with_name("kernels") / "include"
_CLANG = ("-x", "hip", "--cuda-device-only", "--no-gpu-bundle-output", "-c", "-O3", "-std=c++17")


@dataclass(frozen=True)
class CompileJob:
    """One source to compile for one target.

    ``headers`` maps file names to their text. The compiler searches ``includes`` first, then
    ``headers``, then ``system``, and after its own folders ``last``. With ``stop_at_ir`` the result
    is PTX or AMD's LLVM IR, with source lines. ``instance`` is a template's to compile.
    """

    text: str
    target: str
    options: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    system: tuple[str, ...] = ()
    last: tuple[str, ...] = ()
    stop_at_ir: bool = False
    instance: str | None = None


class Built(NamedTuple):
    """The compiled image, which is None on failure, and the compiler's output."""

    image: bytes | None
    log: str

    @property
    def complaint(self) -> str:
        return error_summary(self.log)


def error_summary(log: str) -> str:
    """Return the most informative line of a failed tool's output."""
    lines = [" ".join(line.split()) for line in log.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"\b(error|fatal)\b|not found", line)]
    line = next(iter(errors or lines[-1:]), "it prints no message")
    return re.sub(r"^.*\b(error|fatal) ?: (#error (-- )?)?", "", line)[:200].rstrip(".")


def command_for(tool: Tool) -> list[str]:
    """Return the command that starts a tool. A library is loaded by a child Python."""
    if tool.kind.is_library:
        return [
            sys.executable,
            "-I",
            "-S",
            str(Path(__file__).with_name("rtc_child.py")),
            tool.path,
        ]
    return [tool.path]


def variables_for(tool: Tool, variables: Mapping[str, str]) -> dict[str, str]:
    """Return a tool's environment. hipcc must be told not to wrap an nvcc that is on PATH."""
    return {**variables, **({"HIP_PLATFORM": "amd"} if tool.kind is ToolKind.HIPCC else {})}


def build(tool: Tool, job: CompileJob, variables: Mapping[str, str], seconds: float) -> Built:
    """Compile ``job`` in a temporary folder. Raise BrokenToolError on a crash or a timeout."""
    with tempfile.TemporaryDirectory(prefix="archfit-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        source = folder / (SOURCE_STEM + (".ptx" if tool.kind is ToolKind.PTXAS else ".cu"))
        output = folder / ("output.ptx" if job.stop_at_ir else "output.o")
        headers = {folder / "include" / header: text for header, text in job.headers.items()}
        for path, text in {source: job.text + _ending(tool, job), **headers}.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
        includes = (*job.includes, *([folder / "include"] if job.headers else ()), *job.system)
        flags = [*_flags(tool, job), *job.options, *(f"-I{path}" for path in includes)]
        flags += [word for path in job.last for word in _last_folder(tool, path)]
        files = [str(source), str(output)]
        arguments = [*files, *flags] if tool.kind.is_library else [*flags, files[0], "-o", files[1]]
        # With TMPDIR here, files left by a crashed compiler are deleted with the folder.
        settings = variables_for(tool, variables) | {"TMPDIR": name}
        reply = run_tool([*command_for(tool), *arguments], settings, seconds)
        # nvcc may fail when ptxas checks the PTX that it wrote. That PTX is still needed.
        has_output = (reply.succeeded or job.stop_at_ir) and output.is_file()
        image = output.read_bytes() if has_output else None
    return Built(image or None, reply.output)


def _ending(tool: Tool, job: CompileJob) -> str:
    """Return what follows the source, where it shifts no line."""
    is_amd = tool.kind.vendor is Vendor.AMD
    ending = (_INCLUDE / "amd_printing.h").read_text("utf-8") if is_amd and job.stop_at_ir else ""
    if job.instance and not tool.kind.is_library:
        ending += f"void *archfit_instance() {{ return (void *){job.instance}; }}\n"
    return ending and f"\n{ending}"


def _last_folder(tool: Tool, path: str) -> list[str]:
    if tool.kind is ToolKind.NVCC and os.name != "nt":
        return [f'-Xcompiler=-idirafter,"{path}"']
    return [f"-I{path}"] if tool.kind.vendor is Vendor.NVIDIA else ["-idirafter", path]


def _flags(tool: Tool, job: CompileJob) -> list[str]:
    if tool.kind is ToolKind.PTXAS:
        return [f"-arch={job.target}", "-v"]
    instance = [f"--instance={job.instance}"] if job.instance and tool.kind.is_library else []
    if tool.kind is ToolKind.HIPRTC:
        as_ir = ["-fgpu-rdc", "-gline-tables-only"] if job.stop_at_ir else []
        return [f"--offload-arch={job.target}", "-std=c++17", *as_ir, *instance]
    if tool.kind in (ToolKind.CLANG, ToolKind.HIPCC):
        generic = ["-mcode-object-version=6"] if job.target.endswith("-generic") else []
        bare = ["-nogpulib", "-nogpuinc"] if tool.bare else []
        as_ir = ["-S", "-emit-llvm", "-gline-tables-only"] if job.stop_at_ir else []
        return [*_CLANG, f"--offload-arch={job.target}", *generic, *bare, *as_ir]
    if job.stop_at_ir:
        flags, mode = [f"-arch={job.target.replace('sm_', 'compute_')}", "-lineinfo"], "-ptx"
    else:
        flags, mode = [f"-arch={job.target}", "--ptxas-options=-v"], "-cubin"
    if tool.kind is ToolKind.NVRTC:
        return [*flags, *instance]
    host = ["-ccbin", tool.host_compiler] if tool.host_compiler else []
    return [*flags, mode, "-Wno-deprecated-gpu-targets", *host]
