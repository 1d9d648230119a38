"""Write the fixes that install or select a compiler without replacing torch's own libraries."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from archfit._util.commands import Setup, rewritten_fixes
from archfit._util.shells import Shell, assignment
from archfit.compilers.model import Tool, ToolKind
from archfit.compilers.target_support import modelled_tools
from archfit.compilers.toolbox import Toolbox
from archfit.findings import Finding, Fix
from archfit.hardware.catalog import Catalog
from archfit.hardware.toolkits import wheel_suffix
from archfit.machines.local import Host
from archfit.packages.environments import Environment
from archfit.packages.members import read_text_start

FOR_AMD = (
    Fix.install(
        "conda install -c conda-forge hip-runtime-amd", "hiprtc, with HIP's maths; needs no GPU"
    ),
    Fix.install("conda install -c conda-forge clang lld", "for newer GPUs, with the core of HIP"),
    Fix.system("Install ROCm, or on Windows the HIP SDK, in a release that supports the GPU"),
)

_TOOLKIT_EXTRAS = {
    ToolKind.PTXAS: "nvcc",
    ToolKind.NVCC: "nvcc,cudart,cccl",
    ToolKind.NVRTC: "nvrtc,cudart,cccl",
}
# The oldest CUDA release that pip can install.
_OLDEST_WHEELS = Version("11.7")


def release_order(release: Version, usual: Version | None) -> tuple[bool, int]:
    """Return a sort key: the ``usual`` release first, then newer ones, then older ones."""
    number = release.major * 100 + release.minor
    if usual is None:
        return (False, -number)
    return (release < usual, -number if release < usual else number)


def best_release(
    kind: ToolKind,
    fits: Callable[[Tool], bool],
    preferred: Sequence[Version | None],
    catalog: Catalog,
) -> Version | None:
    """Return the CUDA release to install, or None if no release has a tool that ``fits``.

    It is the first of ``preferred`` that fits, or else the one nearest to the last of them.
    """
    tools = (tool for tool in modelled_tools(kind, catalog) if tool.release >= _OLDEST_WHEELS)
    fitting = [tool.release for tool in tools if fits(tool)]
    usual = next(filter(None, reversed(preferred)), None)
    nearest = min(fitting, key=lambda release: release_order(release, usual), default=None)
    return next((release for release in preferred if release in fitting), nearest)


def install_commands(
    kind: ToolKind, cuda: Version, toolbox: Toolbox | None = None
) -> tuple[Fix, ...]:
    """Return the ways to install this kind of tool from a CUDA release, best first."""
    torch = toolbox.torch_cuda if toolbox else None
    # torch pins cuda-toolkit and its parts, so another release of them would break it.
    conflicts_with_torch = torch is not None and torch != cuda
    suffix = wheel_suffix(cuda.major)
    remark = (
        "use a separate environment: here it would replace torch's CUDA"
        if conflicts_with_torch
        else ""
    )
    if kind is ToolKind.PTXAS and (suffix or conflicts_with_torch):
        arguments, remark = f'--no-deps "nvidia-cuda-nvcc{suffix}=={cuda}.*"', ""
    elif kind is ToolKind.NVCC and (suffix or conflicts_with_torch):
        parts = f"cuda-nvcc cuda-cudart-dev cuda-version={cuda}"
        return (
            Fix.install(f"conda install -c conda-forge {parts}"),
            Fix.system(f"Install NVIDIA's CUDA {cuda} toolkit"),
        )
    elif kind is ToolKind.NVRTC and suffix:
        names = (f'"nvidia-cuda-{part}{suffix}=={cuda}.*"' for part in ("nvrtc", "runtime"))
        arguments = " ".join(names)
        remark = remark if torch and torch.major == cuda.major else ""
    else:
        # cuda-toolkit pins its parts. nvidia-cuda-nvcc alone gets an nvvm too new for its ptxas.
        arguments = f'"cuda-toolkit[{_TOOLKIT_EXTRAS[kind]}]=={cuda}.*"'
    return pip_commands(arguments, remark, toolbox)


def pip_commands(arguments: str, remark: str, toolbox: Toolbox | None) -> tuple[Fix, ...]:
    """Return the pip and uv commands for the toolbox's environment, active or not."""
    fixes = [Fix.install(f"{pip} install {arguments}", remark) for pip in ("pip", "uv pip")]
    setup = setup_for(toolbox.environment, toolbox.host) if toolbox else None
    return rewritten_fixes(fixes, setup) if setup else tuple(fixes)


def naming_the_environment(
    findings: Iterable[Finding], environment: Environment | None, host: Host
) -> tuple[Finding, ...]:
    """Return the findings with fixes that name the environment, unless it is the active one."""
    setup = setup_for(environment, host) if environment else None
    if setup is None:
        return tuple(findings)
    return tuple(replace(f, fixes=rewritten_fixes(f.fixes, setup)) for f in findings)


def setup_for(environment: Environment, host: Host) -> Setup | None:
    """Return how to install into an environment, or None if a plain command does that."""
    if environment.interpreter is None or _is_active(environment, host):
        return None
    has_pip = any(os.path.isdir(folder / "pip") for folder in environment.folders)
    made_by_uv = re.search(r"^uv *=", read_text_start(environment.prefix / "pyvenv.cfg"), re.M)
    is_conda = os.path.isdir(environment.prefix / "conda-meta")
    return Setup(
        shell=_host_shell(host),
        python=str(environment.interpreter),
        installer="uv" if made_by_uv and not has_pip else None,
        conda=("conda", str(environment.prefix)) if is_conda else None,
    )


def set_variables(values: Mapping[str, str], toolbox: Toolbox, remark: str = "") -> Fix:
    """Return the fix that sets these environment variables in the host's shell."""
    shell = _host_shell(toolbox.host)
    command = "; ".join(assignment(name, value, shell) for name, value in values.items())
    return Fix.setting(command, remark, shell)


def _host_shell(host: Host) -> Shell:
    return Shell.POWERSHELL if host.is_windows else Shell.BASH


def _is_active(environment: Environment, host: Host) -> bool:
    variables = host.variables
    active = variables.get("VIRTUAL_ENV") or variables.get("CONDA_PREFIX") or sys.base_prefix
    return os.path.realpath(active) == os.path.realpath(environment.prefix)
