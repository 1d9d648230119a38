"""Compile kernels for GPUs that need not be present."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec

from archfit._util.arguments import as_gpu_list, as_list
from archfit.api.arguments import (
    Gpus,
    PathLike,
    Paths,
    machines_for,
    this_host,
)
from archfit.compilers.kernels.compile import CompileRequest, compile_source, target_for_source
from archfit.compilers.kernels.model import Compilation
from archfit.compilers.kernels.output import destination
from archfit.compilers.kernels.source import KernelSource, read_source
from archfit.compilers.kernels.triton_check import check_triton
from archfit.compilers.kernels.triton_launch import as_config, prepare_launch
from archfit.compilers.model import ToolKind
from archfit.compilers.plan import targets_of
from archfit.compilers.target_support import CompileTarget
from archfit.compilers.toolbox import Toolbox
from archfit.errors import TargetError, UsageError
from archfit.hardware.catalog import Catalog, load_catalog
from archfit.hardware.model import Vendor
from archfit.machines.local import Host
from archfit.machines.model import Machine
from archfit.packages.environments import chosen_environment, own_environment

_SUFFIX = re.compile(r"(?:sm|compute)?_?[\d.]+([af])(\+ptx)?", re.I)
_FOR_SOURCE = {str(kind): kind for kind in ToolKind if kind is not ToolKind.PTXAS}


def compile_kernel(
    source: PathLike,
    *,
    gpu: Gpus = None,
    output: PathLike | None = None,
    driver: str | None = None,
    python: PathLike | None = None,
    include: Paths = None,
    define: str | Iterable[str] | Mapping[str, object] | None = None,
    options: str | Iterable[str] | None = None,
    compiler: str | Iterable[str] | None = None,
    dynamic_shared: int | Mapping[str, int] | None = None,
    hardware: Paths = None,
    launchable: bool = True,
) -> Compilation:
    """Compile CUDA, HIP or PTX for each GPU, as ``archfit compile`` does.

    An error in the kernel is returned as a finding, and is not raised.

    Args:
        source: A path, or the code itself.
        gpu: One GPU or target, or several. The default is this machine's.
        output: The file or folder to save the compiled code in.
        driver: The NVIDIA driver that must be able to load the code.
        python: The interpreter or environment whose compilers to use.
        include: Folders to search for headers.
        define: Macros, as ``"NAME=VALUE"`` or as a mapping.
        options: Further options for the compiler.
        compiler: The kinds of compiler that may be used, such as ``"nvcc"`` or ``"nvrtc"``.
        dynamic_shared: The bytes of dynamic shared memory, for all kernels or by kernel name.
        hardware: Files that add to the built-in hardware data, or correct it.
        launchable: Whether to keep what ``archfit.launch`` needs, which takes a second compilation.
            This applies only if the ``kernels`` extra is installed.

    Raises:
        ArchfitError: An argument is not valid, or the source cannot be read.
    """
    catalog, host = load_catalog(as_list(hardware)), this_host()
    request = compile_request(read_source(source), include, define, options, compiler)
    request = replace(
        request,
        dynamic_shared=_sizes(dynamic_shared),
        for_launch=launchable and bool(find_spec("llvmlite")),
    )
    wanted = compile_targets(gpu, driver, catalog, host)
    wanted = list(dict.fromkeys(target_for_source(each, request.source) for each in wanted))
    place = None if output is None else destination(output, request.source, wanted)
    targets = {each.target for each in wanted}
    toolbox = Toolbox(chosen_environment(python), host, catalog, targets)
    compilation = compile_source(request, wanted, toolbox)
    return place.save(compilation) if place else compilation


def compile_request(
    source: KernelSource, include: Paths, define: object, options: object, compiler: object
) -> CompileRequest:
    return CompileRequest(
        source,
        tuple(map(_folder, as_list(include))),
        _defines(define),
        tuple(map(str, as_list(options))),
        tuple(map(_kind, as_list(compiler))),
    )


def compile_triton(
    kernel: object,
    args: Mapping[str, object] | Sequence[object],
    *,
    gpu: Gpus = None,
    configs: object = None,
    driver: str | None = None,
    hardware: Paths = None,
) -> Compilation:
    """Compile a Triton kernel for each GPU and configuration, as a launch would.

    Args:
        kernel: A function decorated with ``triton.jit``, and perhaps ``triton.autotune``.
        args: An example value for each argument, by name or in order. For a tensor, give a CPU
            or meta tensor, its dtype, or a type such as ``"*fp16"``.
        gpu: One GPU or several. The default is this machine's.
        configs: One ``triton.Config`` or dict, or several. The default is the autotuner's list.
        driver: The NVIDIA driver that must be able to load the code.
        hardware: Files that add to the built-in hardware data, or correct it.
    """
    launch = prepare_launch(kernel, args)
    each = [configs] if isinstance(configs, Mapping) else as_list(configs)
    catalog, host = load_catalog(as_list(hardware)), this_host()
    machines = _machines(gpu, driver, catalog, host)
    toolbox = Toolbox(own_environment(), host, catalog, targets_of(machines))
    return check_triton(launch, list(map(as_config, each)) or None, machines, toolbox)


def _machines(gpu: object, driver: str | None, catalog: Catalog, host: Host) -> list[Machine]:
    machines = machines_for(gpu, driver, catalog, host).real
    if not machines:
        raise UsageError("This machine has no GPU to compile for.", "Name one, as in --gpu A100.")
    return machines


def compile_targets(
    gpu: Gpus, driver: str | None, catalog: Catalog, host: Host
) -> list[CompileTarget]:
    """Return the target for each GPU. A name such as ``sm_90a`` selects that exact target."""
    wanted = []
    for name in as_gpu_list(gpu) or [None]:
        typed = _SUFFIX.fullmatch(str(name).strip())
        for machine in _machines(name, driver, catalog, host):
            own, target = machine.gpu, machine.gpu.arch
            if own.vendor is Vendor.AMD:
                target = own.name if own.name.startswith(f"{target}:") else target
            elif typed:
                target += typed[1].lower()
                if own.facts and target[-1] not in own.facts.suffixes:
                    raise UsageError(f"There is no target {target}.", f"Give {own.arch}.")
            wanted.append(CompileTarget(machine, target))
    return wanted


def _folder(path: PathLike) -> str:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{path!r:.40} is not a folder to include.", "Give a path.")
    folder = os.path.abspath(os.path.expanduser(path))
    if not os.path.isdir(folder):
        raise TargetError(f"There is no folder {path} to include.", "Check the path.")
    return folder


def _defines(define: object) -> tuple[str, ...]:
    if isinstance(define, Mapping):
        values = (int(value) if isinstance(value, bool) else value for value in define.values())
        define = [f"{name}={value}" for name, value in zip(define, values, strict=True)]
    for text in (defines := tuple(map(str, as_list(define)))):
        if not re.match(r"[A-Za-z_]\w*($|[=(])", text):
            raise UsageError(
                f"{text!r} is not a valid macro definition.", "Give NAME or NAME=VALUE."
            )
    return defines


def _kind(name: object) -> ToolKind:
    kind = _FOR_SOURCE.get(str(name).lower())
    if kind is None:
        raise UsageError(f"{name!r} is not a kind of compiler.", f"Give {', '.join(_FOR_SOURCE)}.")
    return kind


def _sizes(given: int | Mapping[str, int] | None) -> dict[str, int]:
    sizes = dict(given) if isinstance(given, Mapping) else {"": given or 0}
    for size in sizes.values():
        if not isinstance(size, int) or size < 0:
            raise UsageError(
                f"{size!r} is not a valid size of shared memory.", "Give a number of bytes."
            )
    return sizes
