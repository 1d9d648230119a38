"""Calls: direct ones, those through a pointer, ``printf``, ``assert`` and ``malloc``.

Each result and argument is passed in a buffer of the size that the callee declares.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from archfit.executor.builder import WORKER, Builder, Value, constant
from archfit.executor.ptx.operation import Operation, translates
from archfit.executor.ptx.symbols import ModuleSymbols, Place, Register
from archfit.executor.ptx.syntax import Function, Group, Name, Operand
from archfit.executor.runtime.abi import Access, Fault

_DISPATCHER = re.compile(r"dispatch\.(\d+)((?:\.\d+)*)")


@translates("call")
def call(op: Operation) -> None:
    op.take("uni")
    operands = list(op.operands(1, 4))
    results = op.items(operands.pop(0), kind="(") if isinstance(operands[0], Group) else ()
    if not operands or not isinstance(callee := operands[0], Name):
        raise op.error("names no function")
    arguments = (
        op.items(operands[1], kind="(") if operands[1:] and isinstance(operands[1], Group) else ()
    )
    function = op.scope.symbols.ptx.functions.get(callee.text)
    given = (*results, *arguments)
    if function is None:
        sizes, kinds = [_size_of(op, operand) for operand in given], ["b64"] * len(given)
    elif (len(results), len(arguments)) != (len(function.results), len(function.parameters)):
        raise op.error(f"does not match the parameters of {function.name}")
    else:
        declared = (*function.results, *function.parameters)
        sizes, kinds = [each.size for each in declared], [each.type for each in declared]
    buffers = [op.scope.buffer(max(size, 8)) for size in sizes]
    for number in range(len(results), len(given)):
        _copy(op, given[number], buffers[number], sizes[number], kinds[number], is_result=False)
    op.builder.runtime("count_iteration", op.site)
    if function is None:
        op.builder.program.is_recursive = True
        name = ".".join(map(str, ("dispatch", len(results), *sizes)))
        op.builder.call(
            "void", name, WORKER, op.read(callee, "b64"), constant("i32", op.site), *buffers
        )
    elif function.body and not function.is_kernel:
        _call_directly(op, function, buffers)
    else:
        _call_system(op, function, buffers)
    for number, operand in enumerate(results):
        _copy(op, operand, buffers[number], sizes[number], kinds[number], is_result=True)


def _call_directly(op: Operation, function: Function, buffers: Sequence[Value]) -> None:
    symbols, caller = op.scope.symbols, op.scope.function.name
    # Functions are queued as they are first called, so a cycle has a call to an earlier one.
    if (
        caller in symbols.functions
        and function.name in symbols.functions[: symbols.functions.index(caller) + 1]
    ):
        op.builder.program.is_recursive = True
    arguments = ", ".join(map(str, (WORKER, *buffers)))
    op.builder.line(f"call void {symbols.function_symbol(function.name)}({arguments})")


def _call_system(op: Operation, function: Function, buffers: Sequence[Value]) -> None:
    builder = op.builder
    if function.name == "vprintf" and len(buffers) == 3:
        builder.program.prints = True
        text, arguments = (builder.load("i64", buffer) for buffer in buffers[1:])
        builder.store(builder.runtime("cuda_printf", text, arguments, op.site), buffers[0])
    elif function.name == "malloc" and len(buffers) == 2:
        builder.program.uses_heap = True
        size = builder.load("i64", buffers[1])
        builder.store(builder.runtime("allocate_on_heap", size, op.site), buffers[0])
    elif function.name == "__assertfail" and buffers:
        builder.runtime("cuda_assert", builder.load("i64", buffers[0]), op.site)
    elif function.name != "free":
        raise op.not_simulated(f"The call to {function.name}, which this module does not define,")


def _size_of(op: Operation, operand: Operand) -> int:
    symbol = op.symbol(operand)
    if isinstance(symbol, Register):
        return max(symbol.width // 8, 1) * len(symbol.parts)
    if symbol is None:
        raise op.error("needs a register or a .param variable for each argument")
    return symbol.size


def _copy(
    op: Operation, operand: Operand, buffer: Value, size: int, kind: str, *, is_result: bool
) -> None:
    builder, symbol = op.builder, op.symbol(operand)
    if isinstance(symbol, Place) and (symbol.pointer or symbol.space == "local"):
        if is_result and symbol.pointer and symbol.address:
            raise op.error("cannot write to a parameter of the kernel")
        own = symbol.pointer or builder.local_memory(
            op.read(operand, "b64"), symbol.size, 1, Access.WRITE, op.site
        )
        builder.copy(*((own, buffer) if is_result else (buffer, own)), min(size, symbol.size))
    elif not 0 < size <= 64:
        raise op.error("needs a .param variable for an argument of that size")
    elif is_result:
        op.write(operand, builder.load(f"i{8 * size}", buffer))
    else:
        builder.store(
            op.read(
                operand, kind if kind in ("f32", "f64") and size <= 8 else f"b{8 * min(size, 64)}"
            ),
            buffer,
        )


class IndirectCalls:
    """The functions that serve calls through a pointer. Each tries the targets of one signature."""

    def __init__(self, symbols: ModuleSymbols) -> None:
        self._symbols = symbols

    def queue_targets(self) -> None:
        for dispatcher in self._dispatchers():
            for target in self._targets(dispatcher):
                self._symbols.function_symbol(target)

    def define(self) -> None:
        symbols = self._symbols
        for dispatcher in self._dispatchers():
            del symbols.module.declarations[dispatcher]
            builder, address, site = (
                Builder(symbols.module),
                Value("i64", "%address"),
                Value("i32", "%site"),
            )
            buffers = "".join(f", ptr %p.{n}" for n in range(dispatcher.count(".") - 1))
            for target in self._targets(dispatcher):
                with builder.when(builder.compare("eq", address, symbols.function_address(target))):
                    builder.line(f"call void {symbols.function_symbol(target)}({WORKER}{buffers})")
                    builder.end_block("ret void")
            builder.runtime("fail", Fault.BAD_CALL, site)
            builder.finish(f"define void @{dispatcher}({WORKER}, {address}, {site}{buffers})")

    def _dispatchers(self) -> list[str]:
        return list(filter(_DISPATCHER.fullmatch, self._symbols.module.declarations))

    def _targets(self, dispatcher: str) -> list[str]:
        def signature(function: Function) -> str:
            sizes = (each.size for each in (*function.results, *function.parameters))
            return ".".join(map(str, ("dispatch", len(function.results), *sizes)))

        functions = self._symbols.ptx.functions
        return [
            name
            for name in self._symbols.callable_functions()
            if signature(functions[name]) == dispatcher
        ]
