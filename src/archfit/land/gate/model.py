"""What a change affects, and what must run for it."""

from __future__ import annotations

from dataclasses import dataclass

from archfit.findings import Finding, exit_code_of
from archfit.land.settings import OperatingSystem, Platform


@dataclass(frozen=True)
class CodeScope:
    """Where some code runs: on one ``system``, or on ``archs``, of which any one can test it.

    If it ``is_guess``, the project may not support them, so they are never uncovered.
    """

    archs: frozenset[str] = frozenset()
    system: OperatingSystem | None = None
    is_guess: bool = False


# What some code affects, with the reason.
Reason = tuple[str, CodeScope]


@dataclass(frozen=True)
class Definition:
    """A place where a macro or a CMake variable gets a value, if all of ``conditions`` hold."""

    name: str
    value: str
    conditions: tuple[str, ...]


@dataclass(frozen=True)
class Required:
    """A platform whose jobs must pass, with the reasons."""

    platform: Platform
    because: tuple[str, ...]


@dataclass(frozen=True)
class Uncovered:
    """An affected GPU that no CI job has. The platforms ``simulated_by`` have a virtual one."""

    gpu: str
    arch: str
    because: tuple[str, ...]
    simulated_by: tuple[str, ...]

    @property
    def job(self) -> str:
        return f"pytest --simulate-gpu {self.arch}"


@dataclass(frozen=True)
class GatePlan:
    """What a change needs before it lands. ``rules`` says where the settings were read from."""

    rules: str
    files: int
    platforms: tuple[Required, ...]
    uncovered: tuple[Uncovered, ...]
    findings: tuple[Finding, ...]

    def exit_code(self, *, strict: bool = False) -> int:
        return exit_code_of(self.findings, strict=strict)
