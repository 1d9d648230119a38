"""The names in a function that is being translated: its registers, variables and labels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from archfit.errors import LimitError
from archfit.executor.builder import Builder, Value
from archfit.executor.program import Site, aligned
from archfit.executor.ptx.symbols import ModuleSymbols, Place, Register
from archfit.executor.ptx.syntax import TYPE_WIDTHS, Block, Declaration, Function, Label, PtxError
from archfit.hardware.gpu import Gpu

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")
# NVIDIA's limit on the local memory of a thread.
MAX_LOCAL_BYTES = 512 << 10


@dataclass
class _Level:
    labels: dict[str, tuple[Label, str]]
    symbols: dict[str, Register | Place] = field(default_factory=dict)
    numbered: dict[str, Declaration] = field(default_factory=dict)


class Scope:
    """The state of one function's translation.

    ``addressed`` names the parameters whose address is taken. Those live in local memory.
    """

    def __init__(
        self, function: Function, symbols: ModuleSymbols, gpu: Gpu, addressed: set[str], start: Site
    ) -> None:
        self.function = function
        self.symbols = symbols
        self.gpu = gpu
        self.builder = Builder(symbols.module)
        self.addressed = addressed
        self.exit_label = self.builder.new_label()
        self.passed_labels: set[str] = set()
        self.carry = self.builder.variable("i1")
        self.host_bytes = 0
        self.has_locals = False
        self.local_bytes = 0
        self.local_alignment = 16
        self.frame = Value("i64", "%frame")
        self.site = self.builder.program.add_site(start)
        self._levels = [_Level({})]

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        labels: dict[str, tuple[Label, str]] = {}
        for label in (each for each in block.statements if isinstance(each, Label)):
            if label.name in labels:
                raise PtxError(label.line, f"the label {label.name} is defined twice")
            labels[label.name] = (label, self.builder.new_label())
        self._levels.append(_Level(labels))
        yield
        self._levels.pop()

    def label(self, name: str) -> tuple[Label, str] | None:
        """Return a label, and the name of its basic block."""
        return next(
            (level.labels[name] for level in reversed(self._levels) if name in level.labels), None
        )

    def find(self, name: str) -> Register | Place | None:
        for level in reversed(self._levels):
            if name in level.symbols:
                return level.symbols[name]
            if level.numbered and (parts := _NUMBERED.fullmatch(name)):
                family = level.numbered.get(parts[1])
                if family and int(parts[2]) < (family.numbered or 0):
                    return level.symbols.setdefault(name, self._allocate(family))
        return self.symbols.find(name)

    def bind(self, name: str, symbol: Register | Place) -> None:
        self._levels[-1].symbols[name] = symbol

    def declare(self, variable: Declaration) -> None:
        if variable.numbered is None:
            self.bind(variable.name, self._allocate(variable))
        else:
            self._levels[-1].numbered[variable.name] = variable

    def buffer(self, size: int) -> Value:
        """Return host memory for a parameter of a call."""
        self.host_bytes += size + 16
        if self.host_bytes > 16 * MAX_LOCAL_BYTES:
            raise LimitError(f"The parameters in {self.function.name} are too large to run.")
        return self.builder.buffer(size)

    def _allocate(self, variable: Declaration) -> Register | Place:
        if variable.space == "reg":
            if variable.shape or variable.type not in TYPE_WIDTHS:
                raise PtxError(variable.line, f"{variable.name} is not a valid register")
            width = TYPE_WIDTHS[variable.type]
            return Register(
                tuple(self.builder.variable(f"i{width}") for _ in range(variable.lanes)), width
            )
        if variable.space == "param" and variable.name not in self.addressed:
            return Place(
                "param", None, variable.size, variable.element_size, self.buffer(variable.size)
            )
        if variable.space not in ("param", "local"):
            return self.symbols.place(variable)
        start = aligned(self.local_bytes, variable.alignment)
        self.has_locals, self.local_bytes = True, start + variable.size
        self.local_alignment = max(self.local_alignment, variable.alignment)
        if self.local_bytes > MAX_LOCAL_BYTES:
            raise PtxError(
                variable.line, f"a thread can have {MAX_LOCAL_BYTES:,} bytes of local memory"
            )
        name = f"%{self.builder.new_label()}"
        self.builder.prologue.append(f"{name} = add {self.frame}, {start}")
        return Place("local", Value("i64", name), variable.size, variable.element_size)
