"""AMD's intrinsics for indices, barriers, lanes, memory and printing."""

from __future__ import annotations

from archfit.executor import program
from archfit.executor.amdgpu import syntax
from archfit.executor.amdgpu.calls import Call, translates
from archfit.executor.builder import Operand, Value, constant, width_of
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Access, Fault

_ATOMIC = Access.READ | Access.WRITE | Access.STRONG
_ATOMIC_NAMES = {
    "swap": "xchg",
    "smin": "min",
    "smax": "max",
    "inc": "uinc_wrap",
    "dec": "udec_wrap",
}
# LLVM's numbers for the conditions of icmp, from 32.
_CONDITIONS = ("eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle")
_SWIZZLE_ROTATES = 0xC000
_MAX_BUFFER_ACCESS = 64


@translates(r"work(item|group)\.id\.([xyz])")
def index(call: Call) -> Value:
    return call.builder.runtime(
        "thread_index" if call.match[1] == "item" else "block_index", "xyz".index(call.match[2])
    )


@translates(r"wave\.id")
def wave_index(call: Call) -> Value:
    return call.builder.runtime("warp_index")


@translates(r"(dispatch|implicitarg|kernarg\.segment)\.ptr|wavefrontsize")
def launch_fact(call: Call) -> int:
    addresses = {
        "dispatch": program.DISPATCH_ADDRESS,
        "implicitarg": call.state.hidden_arguments,
        "kernarg.segment": program.PARAMETERS_ADDRESS,
    }
    return addresses.get(call.match[1], call.state.wave_size)


@translates(r"s\.mem(real)?time|llvm\.read(cycle|steady)counter")
def clock(call: Call) -> Value:
    return call.builder.runtime("read_clock")


@translates(
    r"s\.setprio|sched|iglp\.opt|s\.nop|llvm\.(lifetime|assume|dbg|invariant|experimental\.noalias|prefetch)"
)
def hint(call: Call) -> None:
    return None


@translates(r"llvm\.(debug|ubsan)?trap")
def trap(call: Call) -> None:
    call.builder.runtime("fail", Fault.TRAP, call.site)


@translates(r"s\.barrier(\.wait)?$")
def barrier(call: Call) -> None:
    call.builder.waiting("sync_block", 0, True, call.site)


@translates(r"wave\.barrier|s\.sleep|s\.wait\w*|s\.barrier\.signal$")
def keep_in_step(call: Call) -> None:
    call.across_lanes("converge", 0)


@translates(r"mbcnt\.(lo|hi)")
def count_below(call: Call) -> Value:
    return call.builder.runtime("count_lanes_below", *call.arguments, 32 * (call.match[1] == "hi"))


@translates("ballot|(icmp)")
def ballot(call: Call) -> Value:
    vote = call.arguments[0]
    if call.match[1]:
        vote = call.builder.compare(
            _CONDITIONS[(call.number(2) - 32) % 10], vote, call.arguments[1]
        )
    return call.across_lanes("wave_ballot", vote)


@translates(r"(readfirstlane|readlane|ds\.bpermute|ds\.permute|ds\.swizzle)")
def read_other_lane(call: Call) -> Value:
    functions = {
        "readfirstlane": "read_first_lane",
        "readlane": "read_lane",
        "ds.bpermute": "pull_from_lane",
        "ds.permute": "push_to_lane",
        "ds.swizzle": "swizzle_lanes",
    }
    if width_of(call.type) > 64 or (
        call.match[1] == "ds.swizzle" and call.number(1) >= _SWIZZLE_ROTATES
    ):
        raise call.unsupported()
    call.builder.program.reads_undefined |= call.match[1] == "readlane"
    return call.across_lanes(functions[call.match[1]], *call.arguments)


@translates(r"(update|mov)\.dpp")
def move_by_dpp(call: Call) -> Value:
    old = [] if call.match[1] == "update" else [constant("i64", 0)]
    return call.across_lanes("move_by_dpp", *old, *call.arguments)


@translates("permlane(x?)16")
def permute_row(call: Call) -> Value:
    if ".swap" in call.match.string or ".var" in call.match.string:
        raise call.unsupported()
    *values, _, gives_zero = call.arguments
    return call.across_lanes("permute_row", *values, gives_zero, bool(call.match[1]))


@translates(r"is\.(shared|private)")
def is_in_space(call: Call) -> Value:
    builder, base = call.builder, abi.SHARED_BASE if call.match[1] == "shared" else abi.LOCAL_BASE
    return builder.compare(
        "ult", builder.apply("sub", builder.bits(call.arguments[0]), base), 1 << 32
    )


@translates(r"llvm\.mem(cpy|move|set)")
def copy_or_fill(call: Call) -> None:
    builder = call.builder
    if builder.program.checks:
        builder.runtime("note_store", call.site)
    builder.runtime(
        "fill_memory" if call.match[1] == "set" else "copy_memory", *call.arguments[:3], call.site
    )


@translates(r"make\.buffer\.rsrc")
def make_buffer(call: Call) -> Value:
    """A buffer becomes its address alone, so all of a kernel's buffers must have one size."""
    if call.number(1) or len(call.state.buffer_sizes) != 1:
        raise call.unsupported()
    call.number(2)
    return call.arguments[0]


@translates(r"raw\.ptr\.buffer\.(load|store|atomic\.(\w+))")
def use_buffer(call: Call) -> Value | None:
    builder, action = call.builder, call.match[1]
    *values, base, offset, extra, _ = call.arguments
    if (
        len(call.state.buffer_sizes) != 1
        or len(values) != (action != "load") + (call.match[2] == "cmpswap")
        or ".format" in call.match.string
    ):
        raise call.unsupported()
    size = width_of(values[0].type if values else call.type) // 8
    if size > _MAX_BUFFER_ACCESS:
        raise call.unsupported()
    access = {"load": Access.READ, "store": Access.WRITE}.get(action, _ATOMIC)
    limit = int(next(iter(call.state.buffer_sizes))) % (1 << 32)
    pointer = builder.runtime("buffer_memory", base, offset, extra, limit, size, access, call.site)
    if action == "store":
        builder.store(values[0], pointer)
        return None
    if call.match[2] == "cmpswap":
        return builder.compare_and_swap(pointer, values[1], values[0])
    return (
        builder.load(call.type, pointer)
        if action == "load"
        else _atomic(call, call.match[2], pointer, values[0])
    )


@translates(r"(?:(?:global\.|flat\.)?atomic|ds)\.(fadd|fmin|fmax|inc|dec)")
def old_atomic(call: Call) -> Value:
    size = width_of(call.type) // 8
    return _atomic(
        call,
        call.match[1],
        call.host_pointer(call.operands[0], size, size, _ATOMIC),
        call.arguments[1],
    )


def _atomic(call: Call, name: str, pointer: Value, value: Value) -> Value:
    return call.builder.emit(
        value.type, f"atomicrmw {_ATOMIC_NAMES.get(name, name)} {pointer}, {value} seq_cst"
    )


# The compiler's headers redirect printf and assert to these. The handle is the destination.
@translates("archfit_begin_printing")
def begin_printing(call: Call) -> Value:
    call.builder.program.prints = True
    call.builder.runtime("hip_begin_printf")
    return call.arguments[0]


@translates("archfit_print")
def print_values(call: Call) -> Operand:
    builder, (destination, count, *values, is_last) = call.builder, call.arguments
    for number, value in enumerate(values):
        builder.runtime("hip_append", value, builder.compare("ugt", count, number))
    builder.runtime("hip_end_printf", destination, is_last, call.site)
    return destination


def buffer_size(line: str) -> str:
    """Return the size that a call of ``make.buffer.rsrc`` gives."""
    arguments = line.partition("make.buffer.rsrc")[2].partition("(")[2].rpartition(")")[0]
    return syntax.typed(syntax.split(arguments)[2]).value.name
