"""Rewrite one instruction of AMD's IR for the host. Most stay as they are.

Every pointer becomes a generic device address, and each access turns that into a host pointer.
"""

from __future__ import annotations

import re

from archfit.executor.amdgpu import intrinsics, maths, matrices, syntax
from archfit.executor.amdgpu.calls import TRANSLATORS, Call, Step
from archfit.executor.amdgpu.reading import KernelText
from archfit.executor.amdgpu.syntax import ADDRESS_SPACE, split, typed
from archfit.executor.builder import Operand, Value, constant, suffix_of, width_of
from archfit.executor.program import aligned
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Access, Fault

__all__ = ["intrinsics", "maths", "matrices", "rewrite"]

_ORDERING = re.compile(
    r' syncscope\("[^"]*"\)| (?:unordered|monotonic|acquire|release|acq_rel|seq_cst)\b'
)
_CALL = re.compile(
    r"(?:(?:must|no)?tail )?call ((?:(?:reassoc|nsz|arcp|contract|afn|fastcc|align \d+) )*)(.*)"
)
_ASSEMBLY = re.compile(r'(.*?) asm [a-z ]*"([^"]*)", "[^"]*"\((.*)\)')
_HARMLESS_ASSEMBLY = re.compile(r"\s*(;.*|s_(waitcnt|nop)[^\\]*)?")
# LLVM's own intrinsics that only compute, and so mean the same on the host.
_ARITHMETIC = re.compile(
    r"llvm\.(abs|[su](min|max|cmp)|[su](add|sub|mul)\.(sat|with\.overflow)|ct(lz|tz|pop)|bswap|bitreverse"
    r"|fsh[lr]|fabs|copysign|sqrt|fma|fmuladd|exp(2|10)?|log(2|10)?|sin|cos|pow|powi|ldexp|frexp|floor|ceil"
    r"|trunc|rint|nearbyint|round(even)?|(min|max)(num|imum|imumnum)|canonicalize|is\.fpclass"
    r"|fpto[su]i\.sat|vector\.reduce\.\w+|expect|ptrmask)\."
)
_SHORT_POINTER = re.compile(r"addrspace\([35678]\)")
_BASES = {syntax.SHARED: abi.SHARED_BASE, syntax.PRIVATE: abi.LOCAL_BASE}


def rewrite(step: Step, text: str, kernel: KernelText) -> Value | str | None:
    """Translate an instruction. Return its value, or the text that is to take its place."""
    opcode, _, rest = text.partition(" ")
    if opcode in ("load", "store", "atomicrmw", "cmpxchg"):
        return _access(step, opcode, rest, kernel)
    if call := _CALL.fullmatch(text):
        return _call(step, call[2], kernel)
    if opcode == "alloca":
        return _allocate(step, rest, kernel)
    if opcode in ("udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr"):
        return _guarded(step, opcode, rest)
    if opcode in ("addrspacecast", "inttoptr", "fptosi", "fptoui"):
        return _cast(step, opcode, rest)
    if opcode == "unreachable":
        step.builder.runtime("fail", Fault.TRAP, step.site)
    elif opcode in ("invoke", "callbr", "indirectbr", "va_arg"):
        raise step.not_simulated(f"The instruction {opcode}")
    return text


def _access(step: Step, opcode: str, rest: str, kernel: KernelText) -> Value | str:
    builder = step.builder
    match = re.fullmatch(
        r"((?:(?:atomic|weak|volatile) )*)(.*), align (\d+)", _ORDERING.sub("", rest)
    )
    assert match is not None, "LLVM prints every access with its alignment"
    operation, _, operands = (
        match[2].partition(" ") if opcode == "atomicrmw" else ("", "", match[2])
    )
    parts = split(operands)
    pointer = parts.pop(0 if opcode in ("atomicrmw", "cmpxchg") else 1)
    if _SHORT_POINTER.search(split(parts[0].replace(" addrspace", "addrspace"), " ")[0]):
        raise step.not_simulated("Keeping a shared or private pointer in memory")
    values = [typed(part).value for part in parts]
    kind = values[0].type
    size = (
        kernel.size_and_alignment(kind)[0]
        if re.match(r"[%[{]|<\{", kind)
        else -(-width_of(kind) // 8)
    )
    access = {"load": Access.READ, "store": Access.WRITE}.get(
        opcode, Access.READ | Access.WRITE | Access.STRONG
    )
    if match[1] and opcode in ("load", "store"):
        access |= Access.STRONG
        step.across_lanes("converge", 0)
    # A thread may spin here, until another one has run.
    builder.program.uses_fibers |= bool(access & Access.STRONG) and not operation.startswith("f")
    if access & Access.STRONG and (opcode != "atomicrmw" or operation == "xchg"):
        builder.order_by_fence(acquires=opcode != "store", releases=opcode != "load")
    # The IR may state a larger alignment than the access needs.
    host = step.host_pointer(typed(pointer), size, min(int(match[3]), size & -size or 1), access)
    volatile = "volatile " * bool(match[1])
    return {
        "load": f"load {volatile}{kind}, {host}, align 1",
        "store": f"store {volatile}{values[0]}, {host}, align 1",
        "atomicrmw": f"atomicrmw {operation} {host}, {values[0]} seq_cst",
        "cmpxchg": f"cmpxchg {host}, {values[0]}, {values[-1]} seq_cst seq_cst",
    }[opcode]


def _call(step: Step, text: str, kernel: KernelText) -> Value | str | None:
    if assembly := _ASSEMBLY.fullmatch(text):
        return _assembly(step, *assembly.groups())
    match = re.fullmatch(r"(.*?) @([\w.$-]+)\((.*?)\)(?: \[ .* \])?", text)
    if match is None:
        raise step.not_simulated("A call through a pointer")
    kind, name = ADDRESS_SPACE.sub("", match[1]), match[2]
    if register := name.startswith("llvm.read_register") and re.search(
        r'"exec(_lo|_hi)?"', kernel.metadata[match[3].partition("!")[2]]
    ):
        lanes = step.across_lanes("wave_ballot", 1)
        return _as_type(step, step.builder.apply("lshr", lanes, 32 * (register[1] == "_hi")), kind)
    operands = [typed(re.sub(r" align \d+", "", part)) for part in split(match[3])]
    for pattern, translator in TRANSLATORS:
        if found := pattern.match(name):
            return _as_type(
                step, translator(Call(step.state, step.place, found, kind, operands)), kind
            )
    if name not in kernel.declarations:
        raise step.not_simulated("Recursion")
    if not _ARITHMETIC.match(name):
        raise step.not_simulated(f"The function {kernel.names.get(name, name)}")
    if name.startswith(("llvm.ctlz.", "llvm.cttz.", "llvm.abs.")):
        operands[1] = typed("i1 false")  # the result is defined for every input
    return step.builder.call(kind, name, *(operand.value for operand in operands))


def _assembly(step: Step, kind: str, template: str, arguments: str) -> Value | None:
    """Accept inline assembly that only holds the compiler back."""
    values = [typed(part).value for part in split(arguments)]
    if not _HARMLESS_ASSEMBLY.fullmatch(template) or (
        kind != "void" and [v.type for v in values] != [kind]
    ):
        raise step.not_simulated(f"The inline assembly {template[:60]!r}")
    return None if kind == "void" else values[0]


def _as_type(step: Step, result: Operand | None, kind: str) -> Value | None:
    if not isinstance(result, Value):
        return None if result is None else constant(kind, result)
    if result.type == kind:
        return result
    return step.builder.bitcast(
        step.builder.resize(step.builder.bits(result), width_of(kind)), kind
    )


def _allocate(step: Step, rest: str, kernel: KernelText) -> Value:
    kind, *others = split(rest)
    counts = [
        typed(part).value.name for part in others if not part.startswith(("align", "addrspace"))
    ]
    if not all(map(str.isdigit, counts)):
        raise step.not_simulated("A local array of variable size")
    program = step.builder.program
    size = kernel.size_and_alignment(ADDRESS_SPACE.sub("", kind))[0] * int(
        counts[0] if counts else 1
    )
    start = aligned(program.local_size, 64)
    program.local_size = start + size
    return constant("ptr", abi.LOCAL_BASE + start)


def _guarded(step: Step, opcode: str, rest: str) -> Value:
    """Make a division or shift defined for every input, as it is on the GPU."""
    builder, (first, second) = step.builder, split(rest)
    a = typed(first).value
    count, element = syntax.vector_of(a.type)
    b, width = builder.emit(a.type, f"freeze {a.type} {second}"), width_of(element)

    def each(number: int) -> Value:
        return Value(a.type, f"splat ({element} {number})" if a.type != element else str(number))

    def equals(value: Value, number: int) -> Value:
        return builder.emit(
            f"<{count} x i1>" if a.type != element else "i1",
            f"icmp eq {value}, {each(number).name}",
        )

    if "sh" in opcode:
        return builder.apply(opcode, a, builder.apply("urem", b, each(width)))
    is_unsafe = equals(b, 0)
    if opcode[0] == "s":
        is_unsafe = builder.apply(
            "or", is_unsafe, builder.apply("and", equals(b, -1), equals(a, 1 << width - 1))
        )
    return builder.apply(opcode, a, builder.select(is_unsafe, each(1), b))


def _cast(step: Step, opcode: str, rest: str) -> Value | str:
    builder, (source, _, to) = step.builder, rest.rpartition(" to ")
    value, target = typed(source).value, typed(f"{to} _")
    if opcode == "addrspacecast":
        return value
    if opcode != "inttoptr":
        return builder.call(to, f"llvm.{opcode}.sat.{suffix_of(to)}.{suffix_of(value.type)}", value)
    if target.space not in _BASES:
        return f"inttoptr {rest}"
    return builder.bitcast(
        builder.apply("add", builder.resize(builder.resize(value, 32), 64), _BASES[target.space]),
        "ptr",
    )
