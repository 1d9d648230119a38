"""Turn a kernel's errors into findings, and merge those that several GPUs share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from archfit._util.demangle import split_signature
from archfit.compilers import selection
from archfit.compilers.kernels.log_parser import Message
from archfit.compilers.kernels.model import Kernel, KernelFinding
from archfit.compilers.kernels.source import KernelSource
from archfit.compilers.model import Tool, ToolKind
from archfit.compilers.target_support import CompileTarget
from archfit.compilers.toolbox import Toolbox
from archfit.findings import Cause, Finding, Fix, Severity
from archfit.hardware.model import Vendor

_DEFAULT_SHARED_LIMIT = 48 << 10
_MAX_QUOTE_LENGTH = 200
_TOO_MUCH_SHARED = (
    re.compile(
        r"function '(?P<kernel>.+?)' uses too much shared data \((?P<size>0x[0-9a-f]+) bytes"
    ),
    re.compile(
        r"local memory(?: limit exceeded)? \((?P<size>\d+)\).* in (?:function )?'?(?P<kernel>[^']+)"
    ),
)
_MISSING_HEADER = re.compile(r"not open source file|file not found|No such file")
_CUDA_HEADER = re.compile(r"""(^|["'])(cuda|nv/|cooperative)""")
_UNKNOWN_NAME = re.compile(r"undeclared|unknown type")
_NEEDS_OTHER_GPU = re.compile(
    r"not supported (on|in this architecture|for )|requires \.target|needs target feature"
    r"|cannot be compiled (to|for)|higher than default SM version|unsupported target"
)


def label(need: CompileTarget) -> str:
    """Return the GPU's name as the user gave it: a product or a target."""
    return need.target if need.gpu.name.startswith(need.gpu.arch) else need.gpu.name


def shared_memory_limit(need: CompileTarget) -> int | None:
    return need.gpu.shared_memory_kib and need.gpu.shared_memory_kib << 10


def for_gpu(finding: Finding, need: CompileTarget) -> KernelFinding:
    return KernelFinding(**vars(finding), gpus=(label(need),))


def from_message(
    message: Message, source: KernelSource, need: CompileTarget, fixes: Sequence[Fix] = ()
) -> KernelFinding:
    """Turn a compiler's message into a finding that quotes the line of the source."""
    for pattern in _TOO_MUCH_SHARED:
        if match := pattern.search(message.text):
            return _too_much_static(match["kernel"], int(match["size"], 0), need)
    file = message.file or source.name
    place = f"{file}:{message.line}" if message.line else file
    quote: tuple[str, ...] = ()
    if message.line and not message.file:
        lines = source.text.split("\n")[message.line - 1 : message.line]
        quote = tuple(line.strip()[:_MAX_QUOTE_LENGTH] for line in lines)
    cause = Cause.COMPILE_ERROR if message.is_error else Cause.COMPILER_WARNING
    if message.is_error and _NEEDS_OTHER_GPU.search(message.text):
        cause, fixes = Cause.FEATURE_UNSUPPORTED, _feature_fixes(need, is_ptx=bool(source.ptx))
    text = message.text.replace(f".target '{need.target}'", "that target")
    return KernelFinding(
        cause,
        Severity.ERROR if message.is_error else Severity.WARNING,
        f"{place}: {text}{'' if text.endswith('?') else '.'}",
        quote,
        tuple(fixes) if message.is_error else (),
        file,
        (label(need),),
        message.line,
    )


def host_code_left_out(
    source: KernelSource, need: CompileTarget, tool: Tool, toolbox: Toolbox
) -> KernelFinding:
    message = (
        f"Only the kernels of {source.name} and what they use were compiled, since no compiler "
        "here has all that its host code needs."
    )
    fixes: tuple[Fix, ...] = ()
    if tool.kind is ToolKind.NVRTC and not toolbox.every(ToolKind.NVCC):
        fixes = selection.compiler_fixes(need, ToolKind.NVCC, toolbox)[:1]
    return KernelFinding(
        Cause.COMPILER_WARNING, Severity.WARNING, message, (), fixes, gpus=(label(need),)
    )


def lacks_header(log: str) -> bool:
    return bool(_MISSING_HEADER.search(log))


def compiler_fixes(
    tool: Tool, message: Message, need: CompileTarget, toolbox: Toolbox
) -> tuple[Fix, ...]:
    """Return fixes for an error that may come from the compiler and not from the source."""
    is_missing = lacks_header(message.text)
    if tool.kind.vendor is Vendor.NVIDIA and is_missing and _CUDA_HEADER.search(message.text):
        return selection.compiler_fixes(need, tool.kind, toolbox)
    if is_missing and re.search(r"'(hip|roc)\w*/", message.text):
        return (
            Fix.system("Install a ROCm release that has that header, and point ROCM_PATH at it"),
        )
    if is_missing and tool.kind.vendor is Vendor.AMD and _CUDA_HEADER.search(message.text):
        return (Fix.advice("Only CUDA has that header: guard it with #ifndef __HIP__"),)
    include_fix = (Fix.setting("-I FOLDER", "if the header is yours"),) if is_missing else ()
    if tool.kind is ToolKind.NVRTC and (is_missing or "in JIT mode" in message.text):
        nvcc = selection.compiler_fixes(need, ToolKind.NVCC, toolbox)[0]
        return (
            *include_fix,
            nvcc.with_remark("nvcc, unlike NVRTC, accepts host code and system headers"),
        )
    if tool.kind is ToolKind.HIPRTC and "namespace 'std'" in message.text:
        return (Fix.system("Install ROCm, whose hipcc has the C++ library that hiprtc lacks"),)
    is_core_only = tool.bare or tool.kind is ToolKind.HIPRTC
    if is_core_only and (is_missing or (tool.bare and _UNKNOWN_NAME.search(message.text))):
        sentence = f"Install ROCm, if that name is part of HIP: {tool} has only the core of HIP"
        return (*include_fix, Fix.system(sentence))
    return include_fix


def shared_memory_findings(
    kernel: Kernel, need: CompileTarget, fix: Fix
) -> Iterator[KernelFinding]:
    """Yield a finding if the kernel exceeds the GPU's shared memory, or might."""
    limit, size = shared_memory_limit(need), kernel.shared_memory
    needs = f"{split_signature(kernel.name)[0]} needs {size:,} bytes of shared memory"
    if limit and size > limit:
        message = f"{needs}, and a block can have {limit:,}."
        yield _kernel_finding(kernel.name, need, Cause.SHARED_MEMORY, Severity.ERROR, message, fix)
    elif limit is None and size > _DEFAULT_SHARED_LIMIT:
        message = f"{needs}, and the hardware data has no limit for {need.gpu.arch}."
        fix = Fix.advice(f"Give shared-kib under [architectures.{need.gpu.arch}] with --hardware")
        yield _kernel_finding(kernel.name, need, Cause.MISSING_FACT, Severity.WARNING, message, fix)


def opt_in_note(kernel: Kernel, need: CompileTarget) -> Iterator[KernelFinding]:
    """Yield a note if the kernel fits only after its shared memory limit is raised."""
    limit = shared_memory_limit(need) or 0
    if need.gpu.vendor is Vendor.NVIDIA and _DEFAULT_SHARED_LIMIT < kernel.shared_memory <= limit:
        message = (
            f"{kernel.name} needs over 48 KiB of shared memory, so raise its "
            "cudaFuncAttributeMaxDynamicSharedMemorySize before a launch."
        )
        yield _kernel_finding(kernel.name, need, Cause.SHARED_MEMORY, Severity.INFO, message)


def merged(findings: Iterable[KernelFinding]) -> tuple[KernelFinding, ...]:
    """Merge findings that differ only in their GPUs. Sort by severity, then by line."""
    groups: dict[KernelFinding, dict[str, None]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, gpus=()), {}).update(dict.fromkeys(finding.gpus))
    joined = (replace(finding, gpus=tuple(gpus)) for finding, gpus in groups.items())
    return tuple(sorted(joined, key=lambda f: (f.severity.rank, f.line or 0)))


def _too_much_static(name: str, size: int, need: CompileTarget) -> KernelFinding:
    kernel = Kernel(name=name, registers=0, shared_memory=size, spills=0, stack=0)
    for finding in shared_memory_findings(
        kernel, need, Fix.advice("Use smaller tiles for that GPU")
    ):
        if finding.severity is Severity.ERROR:
            return finding
    message = f"{name} declares {size:,} bytes of shared memory, which exceeds the static limit."
    make_dynamic = Fix.advice("Declare it extern __shared__, and give its size at the launch")
    fixes = (make_dynamic, *_arch_specific_fix(need))
    return _kernel_finding(name, need, Cause.SHARED_MEMORY, Severity.ERROR, message, *fixes)


def _kernel_finding(
    kernel: str, need: CompileTarget, cause: Cause, severity: Severity, message: str, *fixes: Fix
) -> KernelFinding:
    return KernelFinding(cause, severity, message, (), fixes, gpus=(label(need),), kernel=kernel)


def _feature_fixes(need: CompileTarget, *, is_ptx: bool) -> tuple[Fix, ...]:
    guard = "__CUDA_ARCH__" if need.gpu.vendor is Vendor.NVIDIA else "macros such as __gfx942__"
    other = "Use PTX for an older target" if is_ptx else f"Guard that code with {guard}"
    return (*_arch_specific_fix(need), Fix.advice(f"{other}, or leave that GPU out"))


def _arch_specific_fix(need: CompileTarget) -> tuple[Fix, ...]:
    """Return the fix that selects the GPU's ``a`` target, if it has one that is not in use."""
    facts = need.gpu.facts
    if facts and "a" in facts.suffixes and not need.target.endswith("a"):
        return (Fix.setting(f"--gpu {need.gpu.arch}a", "adds what only that architecture has"),)
    return ()
