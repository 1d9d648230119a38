"""The syntax tree of PTX, and its types."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from archfit.errors import TargetError
from archfit.executor.program import Frame

TYPE_WIDTHS = {
    **{f"{kind}{width}": width for kind in "bsu" for width in (8, 16, 32, 64)},
    "b128": 128,
    "pred": 1,
    "b1": 1,
    "s4": 4,
    "u4": 4,
    "s2": 2,
    "u2": 2,
    "s16x2": 32,
    "u16x2": 32,
    "f16": 16,
    "bf16": 16,
    "f16x2": 32,
    "bf16x2": 32,
    "tf32": 32,
    "f32": 32,
    "f32x2": 64,
    "f64": 64,
    "e4m3": 8,
    "e5m2": 8,
    "e4m3x2": 16,
    "e5m2x2": 16,
}
SPACES = ("reg", "param", "local", "shared", "global", "const", "tex")


class PtxError(TargetError):
    """The PTX is not valid."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"Line {line} of the PTX: {problem}.", "Correct it, or compile it again.")
        self.line = line


class Name(NamedTuple):
    """A register, variable, label or function, perhaps with an offset or after ``!`` or ``-``.

    ``element`` is for ``array[2]``. ``selector`` is what follows a dot, as in ``%tid.x``.
    """

    text: str
    selector: str = ""
    prefix: str = ""
    offset: int = 0
    element: int = 0


class Number(NamedTuple):
    """A constant. ``bits`` keeps the digits of one that was written as ``0f...`` or ``0d...``."""

    value: int | float
    bits: bytes = b""


class Group(NamedTuple):
    """Operands in braces, brackets or parentheses, or joined by ``|``. ``kind`` is that sign."""

    kind: str
    items: tuple[Operand, ...]


class Applied(NamedTuple):
    """``generic(name)`` or ``0xFF00(...)`` in an initialiser. The second picks out one byte."""

    function: str | int
    argument: Operand
    offset: int = 0


Operand = Name | Number | Group | Applied


class Declaration(NamedTuple):
    """A variable or register. ``numbered`` is the count in ``%r<8>``, and ``[]`` has length 0."""

    line: int
    space: str
    type: str
    name: str
    alignment: int
    lanes: int = 1
    shape: tuple[int, ...] = ()
    numbered: int | None = None
    initialiser: Operand | None = None
    is_pointer: bool = False
    is_extern: bool = False

    @property
    def element_size(self) -> int:
        return max(TYPE_WIDTHS.get(self.type, 64) // 8, 1)

    @property
    def size(self) -> int:
        size = self.element_size * self.lanes
        for length in self.shape:
            size *= length
        return size


class Instruction(NamedTuple):
    line: int
    opcode: str
    operands: tuple[Operand, ...]
    guard: Name | None
    frames: tuple[tuple[int, int], ...]  # file numbers and lines, innermost first


class Label(NamedTuple):
    """A label. ``targets`` are those of ``.branchtargets``, if that is what it names."""

    line: int
    name: str
    targets: tuple[str, ...] = ()


class Block(NamedTuple):
    statements: list[Statement]


Statement = Declaration | Instruction | Label | Block


class Function(NamedTuple):
    """A kernel or function. ``body`` is where its body starts in the text, if it has one."""

    line: int
    name: str
    is_kernel: bool
    results: tuple[Declaration, ...]
    parameters: tuple[Declaration, ...]
    directives: dict[str, tuple[int, ...]]
    body: tuple[int, int] | None  # offset and line


@dataclass
class PtxModule:
    """A module whose bodies are parsed only when needed, since a launch uses few of them."""

    text: str
    target: str = ""
    address_size: int = 32
    files: dict[int, str] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Declaration] = field(default_factory=dict)

    @property
    def kernels(self) -> list[str]:
        return [name for name, each in self.functions.items() if each.is_kernel and each.body]

    def frames(self, instruction: Instruction) -> tuple[Frame, ...]:
        return tuple(Frame(self.files.get(file, "?"), line) for file, line in instruction.frames)
