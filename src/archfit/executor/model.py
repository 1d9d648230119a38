"""What a launch takes and returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from archfit.findings import Finding, Outcome

Size = tuple[int, int, int]
DEFAULT_MAX_ITERATIONS = 100_000_000


@dataclass(frozen=True)
class LaunchFinding(Finding):
    """A finding about a kernel that was launched.

    ``line`` is the line in ``file``, or in the PTX if that has no source lines. ``thread`` and
    ``block`` are the indices of the first thread that showed it. Each is None if it does not apply.
    """

    line: int | None = None
    thread: Size | None = None
    block: Size | None = None


@dataclass(frozen=True, kw_only=True)
class LaunchResult(Outcome):
    """The result of ``archfit.launch``. It is falsy if a finding is an error.

    ``kernel`` is the kernel's demangled name, and ``output`` is what it printed.
    """

    kernel: str
    gpu: str
    findings: tuple[LaunchFinding, ...] = ()
    output: str = ""

    def __str__(self) -> str:
        lines = [f"{self.kernel} {'ran' if self.ok else 'failed'} as {self.gpu}."]
        for finding in self.findings:
            lines.append(f"{finding.severity}[{finding.cause}] {finding.message}")
            lines += [f"  why:  {line}" for line in finding.evidence]
            lines += [f"  fix:  {fix}" for fix in finding.fixes]
        return "\n".join(lines)


@dataclass(frozen=True)
class TensorMap:
    """An argument that describes an array to Hopper's TMA, as a ``CUtensorMap`` does.

    Attributes:
        array: The array or CPU tensor.
        box: The shape of the tile that one instruction copies, in the array's order of axes.
        swizzle: The bytes over which the tile is swizzled in shared memory: 0, 32, 64 or 128.
    """

    array: object
    box: Sequence[int]
    swizzle: int = 0


@dataclass(frozen=True)
class Scratch:
    """An argument that points to this many zeroed bytes, which the caller does not need to see."""

    size: int


@dataclass(frozen=True)
class Origin:
    """The source that code was compiled from, so that findings can quote it.

    ``alias`` is part of the name that the compiler knew it by. ``folders`` hold its own headers.
    """

    name: str
    text: str = field(repr=False)
    alias: str = ""
    folders: tuple[str, ...] = ()


@dataclass(kw_only=True, slots=True)
class Settings:
    """How to run a launch. ``archfit.launch`` describes each setting."""

    grid: Size
    block: Size
    shared_memory: int = 0
    variables: Mapping[str, object] | None = None
    cores: int | None = None
    cooperative: bool = False
    max_iterations: int = DEFAULT_MAX_ITERATIONS
