"""One instruction, as its translator sees it: modifiers to consume, and operands to use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from archfit.errors import NotSimulatedError
from archfit.executor.builder import Value, constant
from archfit.executor.program import Site
from archfit.executor.ptx.constants import bits_of
from archfit.executor.ptx.scope import Scope
from archfit.executor.ptx.special_registers import special_register
from archfit.executor.ptx.symbols import Place, Register
from archfit.executor.ptx.syntax import (
    TYPE_WIDTHS,
    Group,
    Instruction,
    Name,
    Number,
    Operand,
    PtxError,
)

_COMPONENTS = {letter: index for names in ("xyzw", "rgba") for index, letter in enumerate(names)}

Translator = Callable[["Operation"], None]
# By opcode, each with a test of whether it serves this form of the instruction.
TRANSLATORS: dict[str, list[tuple[Callable[[Operation], Any], Translator]]] = {}


def translates(
    *opcodes: str, when: Callable[[Operation], Any] = lambda _: True
) -> Callable[[Translator], Translator]:
    """Register the translator of some instructions."""

    def register(translator: Translator) -> Translator:
        for opcode in opcodes:
            TRANSLATORS.setdefault(opcode, []).append((when, translator))
        return translator

    return register


class Operation:
    """An instruction in a function. Values are read and written as integers of a type's width.

    A translator must take every modifier and use every operand. One that is left over makes the
    instruction "not simulated", so that an unknown variant never gives a wrong number.
    """

    def __init__(self, instruction: Instruction, scope: Scope) -> None:
        self.instruction = instruction
        self.scope = scope
        self.builder = scope.builder
        self.name, *words = instruction.opcode.split(".")
        self.types = [word for word in words if word in TYPE_WIDTHS]
        self.modifiers = [word for word in words if word not in TYPE_WIDTHS]

    @property
    def type(self) -> str:
        """The instruction's only type."""
        if len(self.types) != 1:
            raise (
                self.not_simulated() if self.types or self.modifiers else self.error("needs a type")
            )
        return self.types[0]

    @property
    def width(self) -> int:
        return TYPE_WIDTHS[self.type]

    @property
    def is_signed(self) -> bool:
        return self.type[0] == "s"

    @property
    def is_float(self) -> bool:
        return bool(self.types) and self.types[-1].startswith(("f", "bf"))

    @cached_property
    def site(self) -> int:
        return self.new_site()

    def new_site(self) -> int:
        instruction = self.instruction
        frames = self.scope.symbols.ptx.frames(instruction)
        return self.builder.program.add_site(Site(instruction.opcode, instruction.line, frames))

    def has(self, *modifiers: str) -> bool:
        return any(word in self.modifiers for word in modifiers)

    def take(self, *modifiers: str) -> str | None:
        """Consume the first of the instruction's modifiers that is one of these."""
        found = next((word for word in self.modifiers if word in modifiers), None)
        if found:
            self.modifiers.remove(found)
        return found

    def require(self, *modifiers: str) -> str:
        found = self.take(*modifiers)
        if found is None:
            raise self.not_simulated()
        return found

    def ignore(self, *prefixes: str) -> None:
        """Consume the modifiers that do not change the result, such as hints for a cache."""
        self.modifiers = [
            word for word in self.modifiers if word.partition("::")[0] not in prefixes
        ]

    def only(self, *types: str) -> str:
        if self.type not in types:
            raise self.not_simulated()
        return self.type

    def operands(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        operands = self.instruction.operands
        if not least <= len(operands) <= (most or least):
            wanted = f"{least} to {most}" if most else str(least)
            raise self.error(f"takes {wanted} operands, and has {len(operands)}")
        return operands

    def error(self, problem: str) -> PtxError:
        return PtxError(self.instruction.line, f"{self.instruction.opcode} {problem}")

    def not_simulated(self, what: str = "") -> NotSimulatedError:
        instruction = self.instruction
        return NotSimulatedError(
            f"{what or f'The instruction {instruction.opcode}'} is not simulated "
            f"(line {instruction.line} of the PTX).",
            "The kernel was not started. Run it on a real GPU, or as one that takes another path.",
        )

    def symbol(self, operand: Operand) -> Register | Place | None:
        """Return the register or variable that an operand names, if it names one."""
        return self.scope.find(operand.text) if isinstance(operand, Name) else None

    def read(self, operand: Operand, kind: str | None = None) -> Value:
        """Return the bits of an operand, as the type ``kind`` or else the instruction's own."""
        kind = kind or self.type
        width, builder = TYPE_WIDTHS.get(kind) or int(kind[1:]), self.builder
        if isinstance(operand, Number):
            is_true = kind == "pred" and bool(operand.value)
            return constant(f"i{width}", is_true or bits_of(operand, kind, width))
        if not isinstance(operand, Name):
            items = self._parts_of(operand, width)
            return builder.join([self.read(item, f"b{width // len(items)}") for item in items])
        value = builder.resize(self._named(operand), width)
        if operand.prefix == "!":
            value = builder.invert(value)
        elif operand.prefix:
            raise self.error(f"cannot negate {operand.text}")
        return builder.apply("add", value, operand.offset) if operand.offset else value

    def sources(self, count: int) -> list[Value]:
        """Return the operands after the destination, all of the instruction's type."""
        return [self.read(operand) for operand in self.operands(count + 1)[1:]]

    def write(self, operand: Operand, value: Value, signed: bool = False) -> None:
        builder = self.builder
        if not isinstance(operand, Name):
            items = self._parts_of(operand, value.width)
            for item, part in zip(items, builder.split(value, len(items)), strict=True):
                self.write(item, part, signed)
        elif operand.text != "_":
            register = self.scope.find(operand.text)
            if not isinstance(register, Register) or operand.prefix or operand.offset:
                raise self.error(
                    f"cannot write to {operand.text}, which is not a declared register"
                )
            parts = self._selected(register, operand)
            whole = builder.resize(value, register.width * len(parts), signed)
            for pointer, part in zip(parts, builder.split(whole, len(parts)), strict=True):
                builder.line(f"store {part}, {pointer}")

    def result(self, value: Value, signed: bool = False) -> None:
        self.write(self.instruction.operands[0], value, signed)

    def items(
        self, operand: Operand, count: int | None = None, kind: str = "{"
    ) -> Sequence[Operand]:
        """Return the operands in a vector, or in a vector register. A scalar is a vector of one."""
        items: Sequence[Operand] = (operand,)
        if isinstance(operand, Group) and operand.kind == kind:
            items = operand.items
        elif isinstance(operand, Name) and not operand.selector and kind == "{":
            register = self.scope.find(operand.text)
            if isinstance(register, Register) and len(register.parts) > 1:
                items = [operand._replace(selector=str(n)) for n in range(len(register.parts))]
        if count is not None and len(items) != count:
            raise self.error(f"needs a vector of {count} here, and has one of {len(items)}")
        return items

    def number(self, operand: Operand) -> int:
        if not (isinstance(operand, Number) and isinstance(operand.value, int)):
            raise self.error("needs a whole number here")
        return operand.value

    def _parts_of(self, operand: Operand, width: int) -> Sequence[Operand]:
        is_vector = isinstance(operand, Group) and operand.kind == "{" and operand.items
        if not is_vector or width % len(self.items(operand)):
            raise self.error("has an operand that it cannot use")
        return self.items(operand)

    def _named(self, name: Name) -> Value:
        builder, symbol = self.builder, self.scope.find(name.text)
        if isinstance(symbol, Register):
            kind = f"i{symbol.width}"
            return builder.join(
                [builder.emit(kind, f"load {kind}, {p}") for p in self._selected(symbol, name)]
            )
        if isinstance(symbol, Place) and symbol.address:
            offset = name.element * symbol.element_size
            return builder.apply("add", symbol.address, offset) if offset else symbol.address
        if value := special_register(self, name):
            return value
        raise self.error(f"uses {name.text}, which is not declared")

    def _selected(self, register: Register, name: Name) -> Sequence[Value]:
        if not name.selector:
            return register.parts
        index = (
            int(name.selector)
            if name.selector in tuple("01234567")
            else _COMPONENTS.get(name.selector)
        )
        if index is None or index >= len(register.parts):
            raise self.error(
                f"uses {name.text}.{name.selector}, which is not part of that register"
            )
        return register.parts[index : index + 1]
