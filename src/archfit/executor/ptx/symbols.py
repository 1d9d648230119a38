"""Give each of a module's variables and functions an address, when a kernel first uses it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from archfit.errors import NotSimulatedError
from archfit.executor.builder import Module, Value
from archfit.executor.program import FUNCTIONS_ADDRESS
from archfit.executor.ptx.constants import initial_bytes, size_of
from archfit.executor.ptx.syntax import TYPE_WIDTHS, Declaration, Name, PtxError, PtxModule
from archfit.executor.runtime import abi

# Stands for the address of dynamic shared memory, which is known once all the rest is placed.
DYNAMIC_SHARED = "<dynamic shared>"
WINDOWS = {"shared": abi.SHARED_BASE, "local": abi.LOCAL_BASE}


class Register(NamedTuple):
    """A register. A vector register has several ``parts``."""

    parts: tuple[Value, ...]
    width: int


class Place(NamedTuple):
    """A variable: its address in its state space, and for a parameter its host ``pointer``."""

    space: str
    address: Value | None
    size: int = 0
    element_size: int = 1
    pointer: Value | None = None


class ModuleSymbols:
    """The variables and functions that a kernel has used so far."""

    def __init__(self, ptx: PtxModule, module: Module) -> None:
        self.ptx = ptx
        self.module = module
        self.functions: list[str] = []
        self.addressed_functions: list[str] = []
        self._places: dict[str, Place] = {}
        self._uninitialised: list[tuple[Declaration, str]] = []

    def find(self, name: str) -> Place | None:
        if name not in self._places:
            if name in self.ptx.variables:
                self._places[name] = self.place(self.ptx.variables[name])
            elif name in self.ptx.functions:
                self.addressed_functions.append(name)
                address = self.function_address(name)
                self._places[name] = Place("function", Value("i64", str(address)))
        return self._places.get(name)

    def place(self, variable: Declaration) -> Place:
        """Give an address to a variable in shared, global or constant memory."""
        program, size = self.module.program, size_of(variable)
        if variable.type not in TYPE_WIDTHS or variable.space == "tex":
            raise NotSimulatedError(
                f"Textures and surfaces, such as {variable.name}, are not simulated."
            )
        if variable.space == "shared":
            program.reads_undefined = True
            is_dynamic = variable.is_extern or not size
            address = (
                DYNAMIC_SHARED
                if is_dynamic
                else program.add_shared(variable.name, size, variable.alignment)
            )
        elif variable.space not in ("global", "const"):
            raise NotSimulatedError(
                f"A .{variable.space} variable outside a function is not simulated."
            )
        elif variable.is_extern:
            raise NotSimulatedError(
                f"{variable.name} is defined in another file, and linking is not simulated.",
                "Include that file in the source.",
            )
        else:
            placed = program.add_variable(
                variable.name,
                size,
                is_constant=variable.space == "const",
                has_value=variable.initialiser is not None,
            )
            address = placed.address
            if placed.symbol:
                self._uninitialised.append((variable, placed.symbol))
        return Place(variable.space, Value("i64", str(address)), size, variable.element_size)

    def function_address(self, name: str) -> int:
        return FUNCTIONS_ADDRESS + 16 * self.addressed_functions.index(name)

    def function_symbol(self, name: str) -> str:
        """Return the name of a function's translation, and queue it to be translated."""
        if name not in self.functions:
            self.functions.append(name)
        return f"@function.{self.functions.index(name)}"

    def write_initial_values(self) -> None:
        """Define the initial value of each variable. One may name further variables."""
        while self._uninitialised:
            variable, symbol = self._uninitialised.pop()
            data = initial_bytes(variable, partial(self._address, variable.line))
            rest = f"[{size_of(variable) - len(data)} x i8]"
            text = "".join(f"\\{byte:02X}" for byte in data)
            head = f"[{len(data)} x i8]"
            self.module.parts.append(
                f'@{symbol} = constant <{{ {head}, {rest} }}> <{{ {head} c"{text}", '
                f"{rest} zeroinitializer }}>"
            )

    def callable_functions(self) -> Iterator[str]:
        """Yield the functions whose address was taken, and that an indirect call could reach."""
        functions = self.ptx.functions
        return (
            n for n in self.addressed_functions if functions[n].body and not functions[n].is_kernel
        )

    def _address(self, line: int, name: Name, is_generic: bool) -> int:
        place = self.find(name.text)
        if place is None or place.address is None or not place.address.name.isdigit():
            raise PtxError(line, f"{name.text} has no address that an initial value can use")
        base = WINDOWS.get(place.space, 0) if is_generic else 0
        return base + int(place.address.name) + name.offset + name.element * place.element_size
