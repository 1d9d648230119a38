"""One call of an intrinsic, and the table of the functions that translate such calls."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from archfit.errors import NotSimulatedError
from archfit.executor.amdgpu import syntax
from archfit.executor.amdgpu.syntax import Typed
from archfit.executor.builder import Builder, Operand, Value
from archfit.executor.program import Site
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Access
from archfit.hardware.gpu import Gpu

Translator = Callable[["Call"], "Operand | None"]
TRANSLATORS: list[tuple[re.Pattern[str], Translator]] = []


def translates(pattern: str) -> Callable[[Translator], Translator]:
    """Register a translator for the names that start with ``pattern``, less ``llvm.amdgcn.``."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.append((re.compile(rf"(?:llvm\.amdgcn\.)?(?:{pattern})(?:\.|$)"), translator))
        return translator

    return register


@dataclass
class KernelState:
    """What the translation of one instruction needs to know of the rest."""

    builder: Builder
    gpu: Gpu
    hidden_arguments: int
    buffer_sizes: set[str] = field(default_factory=set)
    convergence_count: int = 0

    @property
    def wave_size(self) -> int:
        return self.builder.program.warp_size


@dataclass
class Step:
    """An instruction that is being translated."""

    state: KernelState
    place: Site

    @property
    def builder(self) -> Builder:
        return self.state.builder

    @cached_property
    def site(self) -> int:
        return self.builder.program.add_site(self.place)

    def across_lanes(self, name: str, *arguments: Operand) -> Value:
        """Call a function of the runtime at which the lanes of a wave come together."""
        self.state.convergence_count += 1
        return self.builder.waiting(name, *arguments, self.site)

    def host_pointer(self, pointer: Typed, size: int, alignment: int, access: Access) -> Value:
        builder = self.builder
        address = builder.bits(pointer.value)
        if pointer.space == syntax.SHARED:
            return builder.shared_memory(address, 0, size, alignment, access, self.site)
        if pointer.space == syntax.PRIVATE:
            return builder.local_memory(
                builder.apply("sub", address, abi.LOCAL_BASE), size, alignment, access, self.site
            )
        return builder.generic_memory(address, size, alignment, access, self.site)

    def not_simulated(self, what: str) -> NotSimulatedError:
        frames = self.place.frames
        where = f" (line {frames[-1].line})" if frames else ""
        return NotSimulatedError(
            f"{what} is not simulated{where}.", "The kernel was not started. Run it on a real GPU."
        )


@dataclass
class Call(Step):
    """A call. ``match`` is that of the translator's pattern against the callee's name."""

    match: re.Match[str]
    type: str
    operands: list[Typed]

    @property
    def arguments(self) -> list[Value]:
        return [operand.value for operand in self.operands]

    def number(self, index: int) -> int:
        """Return an argument that must be a constant."""
        name = self.arguments[index].name
        if name in ("true", "false", "zeroinitializer"):
            return name == "true"
        if not re.fullmatch(r"-?\d+", name):
            raise self.unsupported()
        return int(name)

    def unsupported(self) -> NotSimulatedError:
        return self.not_simulated(f"This use of {self.match.string}")
