"""Turn the runtime's reports into findings that name the line, the thread and the block."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from archfit._util.demangle import demangled
from archfit.errors import NotSimulatedError
from archfit.executor.device_memory import DeviceMemory
from archfit.executor.loading import LoadedKernel
from archfit.executor.model import LaunchFinding, Settings, Size
from archfit.executor.program import RESERVED_SHARED, Frame, Variable
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Access, Fault, Report
from archfit.executor.runtime.workers import Reported
from archfit.findings import Cause, Fix, Severity

UNDEFINED_READS = (Fault.UNINITIALISED, Fault.PARTLY_INITIALISED, Fault.INACTIVE_LANE)

_NO_SITE = 0xFFFF_FFFF
_NEAR = 1 << 32
_MEMORY, _BARRIER = Cause.MEMORY_ERROR, Cause.BARRIER_DIVERGENCE
_SAME_PATH = "Make every thread of the block reach the same barrier, outside the branch"
# The cause, what the thread does, and the usual fix. `_details` gives the values in braces.
_WORDS: dict[Fault, tuple[Cause, str, str]] = {
    Fault.OUT_OF_BOUNDS: (_MEMORY, "{access} out of bounds", ""),
    Fault.MISALIGNED: (
        _MEMORY,
        "{access} at a misaligned address",
        "Align the address to the size of the access, or use a narrower type",
    ),
    Fault.TOLERATED_MISALIGNMENT: (
        _MEMORY,
        "{access} at a misaligned address, which this GPU allows and NVIDIA's do not",
        "",
    ),
    Fault.READ_ONLY: (_MEMORY, "{access} in memory that is read-only", ""),
    Fault.STACK_OVERFLOW: (_MEMORY, "overflows its stack", "Limit the depth of the recursion"),
    Fault.BAD_CALL: (
        _MEMORY,
        "jumps to something that is not a function or label of the right type",
        "",
    ),
    Fault.BAD_TENSOR_MAP: (
        _MEMORY,
        "uses a tensor map that is not valid for this copy",
        "Pass an archfit.TensorMap of that rank",
    ),
    Fault.UNINITIALISED: (
        _MEMORY,
        "{access} of shared memory that nothing has written",
        "Write it first, and wait for any cp.async to it",
    ),
    Fault.PARTLY_INITIALISED: (
        _MEMORY,
        "{access} of shared memory, of which some were never written",
        "Write them first, unless they are the padding of a structure",
    ),
    Fault.INACTIVE_LANE: (
        _BARRIER,
        "reads lane {address}, which takes no part in this operation",
        "Limit the operation to the lanes that are active",
    ),
    Fault.TRAP: (Cause.ASSERTION_FAILED, "{trap}", ""),
    Fault.RACE: (
        Cause.DATA_RACE,
        "{verb} shared memory that thread {other} uses at {other_place}, "
        "with no barrier between them",
        "Put __syncthreads() between the two, or __syncwarp() within one warp",
    ),
    Fault.BAD_BARRIER: (
        _BARRIER,
        "uses a barrier that is not initialised, or with a number or count that is not valid",
        "",
    ),
    Fault.DIFFERENT_BARRIERS: (
        _BARRIER,
        "waits at this barrier, while thread {other} waits at the one at {other_place}",
        _SAME_PATH,
    ),
    Fault.SKIPPED_BARRIER: (
        _BARRIER,
        "waits at a barrier that thread {other} never reaches",
        _SAME_PATH,
    ),
    Fault.DEADLOCK: (
        _BARRIER,
        "waits for ever{while_other}",
        "Check that every thread in the mask or count gets here",
    ),
    Fault.OUTSIDE_MASK: (
        _BARRIER,
        "is not in the mask {address:#010x} of its own warp operation",
        "Run it only in the lanes of the mask",
    ),
    Fault.PARTIAL_WARP: (
        _BARRIER,
        "runs a matrix instruction that not all of its warp runs",
        "Use blocks of whole warps, and no branch within one",
    ),
    Fault.ENDLESS_LOOP: (
        Cause.LAUNCH_LIMIT,
        "is still in a loop after its block has made {limit:,} iterations",
        "If the loop does end, raise max_iterations. If it waits for later blocks, "
        "pass cooperative=True",
    ),
}


@dataclass
class Reporter:
    kernel: LoadedKernel
    settings: Settings
    memory: DeviceMemory

    def findings(
        self, reports: Sequence[Reported], *, undefined_matters: bool | None
    ) -> list[LaunchFinding]:
        """Return one finding for each fault and line, the most severe first.

        ``undefined_matters`` says whether undefined values changed the results, if that is known.
        """
        found: dict[object, LaunchFinding] = {}
        for report, message in relevant(reports):
            if report.fault == Fault.NOT_SIMULATED:
                instruction, place = (
                    self.kernel.program.sites[report.site].instruction,
                    self._place(report.site),
                )
                raise NotSimulatedError(
                    f"This use of {instruction}, at {place.file}:{place.line}, is not simulated.",
                    "The launch was stopped, and its results are incomplete.",
                )
            finding = self._graded(self._finding(report, message), report, undefined_matters)
            places = (
                {self._place(report.site), self._place(report.other_site)}
                if report.fault == Fault.RACE
                else {self._place(report.site)}
            )
            found.setdefault((report.fault, frozenset(places)), finding)
        return sorted(
            found.values(), key=lambda finding: (finding.severity.rank, finding.line or 0)
        )

    def _finding(self, report: Report, message: str) -> LaunchFinding:
        cause, words, fix = _WORDS[Fault(report.fault)]
        place, other = self._place(report.site), self._place(report.other_site)
        thread, block = (
            _index(report.thread, self.settings.block),
            _index(report.block, self.settings.grid),
        )
        verb = (
            "updates"
            if report.access & 3 == 3
            else "writes"
            if report.access & Access.WRITE
            else "reads"
        )
        other_place = (
            f"line {other.line}" if other.file == place.file else f"{other.file}:{other.line}"
        )
        other_thread = _index(report.other_thread, self.settings.block)
        text = words.format(
            verb=verb,
            access=f"{verb} {report.size} byte{'s' * (report.size != 1)}",
            address=report.address,
            other=other_thread,
            other_place=other_place,
            while_other=f", while thread {other_thread} waits at {other_place}"
            * (report.other_site != report.site),
            trap=_trap(self.kernel.program.sites[report.site].instruction, message),
            limit=self.settings.max_iterations,
        )
        evidence = (self._quote(place), self._where(report) if report.access else "")
        where = f"{place.file}:{place.line}" if place.line else place.file
        return LaunchFinding(
            cause,
            Severity.ERROR if report.fault < Fault.RACE else Severity.WARNING,
            f"{where}: thread {thread} of block {block} {text}.",
            tuple(filter(None, evidence)),
            (Fix.advice(fix),) if fix else (),
            place.file,
            place.line or None,
            thread,
            block,
        )

    def _graded(
        self, finding: LaunchFinding, report: Report, undefined_matters: bool | None
    ) -> LaunchFinding:
        """Raise or lower the severity of a finding that is often harmless."""
        if report.fault in UNDEFINED_READS and undefined_matters is not None:
            worst = Severity.WARNING if report.fault == Fault.PARTLY_INITIALISED else Severity.ERROR
            severity = worst if undefined_matters else Severity.INFO
            outcome = "change" if undefined_matters else "stay the same"
            why = f"With other values in its place, the results {outcome}."
        elif report.fault == Fault.SKIPPED_BARRIER:
            severity, why = self._judge_skipped_barrier(report)
        else:
            return finding
        fixes = () if severity is Severity.INFO else finding.fixes
        return replace(finding, severity=severity, evidence=(*finding.evidence, why), fixes=fixes)

    def _judge_skipped_barrier(self, report: Report) -> tuple[Severity, str]:
        """Tell a thread that returned, which is allowed, from one that went around the barrier.

        The second stores something after the barrier. But a compiler may move there the store that
        precedes a return, so that is certain only if the source has no return before the barrier.
        """
        sites, origin = self.kernel.program.sites, self.kernel.origin
        barrier = sites[report.site].frames[::-1]
        store = sites[report.other_site].frames[::-1] if report.other_site != _NO_SITE else None
        is_later = store > barrier if store and barrier else report.other_site > report.site
        goes_on = store is not None and is_later
        lines = self._lines(barrier[0].file)[: barrier[0].line] if barrier and origin.alias else []
        _, has_source, before = "\n".join(lines).rpartition("__global__")
        if has_source and not re.search(r"\breturn\b", before):
            if goes_on:
                return Severity.ERROR, "That thread went on to the code after it."
            return Severity.WARNING, "That thread did nothing more, which today's GPUs tolerate."
        severity = Severity.WARNING if goes_on and not has_source else Severity.INFO
        return severity, "That thread may have returned early, which a GPU allows."

    def _place(self, number: int) -> Frame:
        """Return the innermost line that is in the user's own files."""
        origin = self.kernel.origin
        if number == _NO_SITE:
            return Frame(origin.name, 0)
        site = self.kernel.program.sites[number]
        for frame in site.frames:
            if origin.alias and origin.alias in frame.file:
                return Frame(origin.name, frame.line)
            is_own = frame.file.startswith(origin.folders) and "site-packages" not in frame.file
            if is_own or frame.file == site.frames[-1].file:
                return frame
        return Frame(origin.name, 0 if origin.alias else site.code_line or 0)

    def _quote(self, place: Frame) -> str:
        return "".join(self._lines(place.file)[place.line - 1 : place.line]).strip()[:200]

    def _lines(self, file: str) -> list[str]:
        origin = self.kernel.origin
        if file == origin.name or (origin.alias and origin.alias in file):
            return origin.text.split("\n")
        linecache.checkcache(file)
        return linecache.getlines(file)

    def _where(self, report: Report) -> str:
        """Return a sentence that places an address in relation to the nearest variable or array."""
        address, program = report.address, self.kernel.program
        if abs(address - abi.LOCAL_BASE) < _NEAR:
            return f"That is offset {address - abi.LOCAL_BASE:,} in the thread's local memory."
        if abs(address - abi.SHARED_BASE) < _NEAR:
            offset = address - abi.SHARED_BASE
            dynamic = Variable("", program.dynamic_shared_address, self.settings.shared_memory)
            # A variable is overrun far more often than underrun.
            nearest = next(
                (each for each in (dynamic, *program.shared[::-1]) if each.address - 32 <= offset),
                (*program.shared, dynamic)[0],
            )
            name = demangled(nearest.name).rpartition("::")[2]
            label = f"the shared variable {name}" if name else "the dynamic shared memory"
            return (
                f"That is offset {offset - nearest.address:,} in {label}, "
                f"which has {nearest.size:,} bytes."
            )
        region = self.memory.nearest(address)
        if address < 1 << 20 or abs(address - region.start) > region.size + 4 * _NEAR:
            return (
                f"The address is {address:#x}, "
                f"which is {'near null' if address < 1 << 20 else 'in no array'}."
            )
        return (
            f"That is offset {address - region.start:,} in {region.label}, "
            f"which has {region.size:,} bytes."
        )


def relevant(reports: Sequence[Reported]) -> Iterator[Reported]:
    """Yield the reports in the order of their blocks, without those that another one explains."""
    racing = {
        site
        for report, _ in reports
        if report.fault == Fault.RACE
        for site in (report.site, report.other_site)
    }
    has_stopped = False
    for each in sorted(reports, key=lambda each: each.report.block):
        report, is_fatal = each.report, each.report.fault < Fault.RACE
        is_the_systems = 0 <= report.address - abi.SHARED_BASE < RESERVED_SHARED
        is_explained = report.fault in UNDEFINED_READS and (report.site in racing or is_the_systems)
        if not (is_fatal and has_stopped) and not is_explained:
            yield each
        has_stopped |= is_fatal


def _index(number: int, size: Size) -> Size:
    return number % size[0], number // size[0] % size[1], number // size[0] // size[1]


def _trap(instruction: str, message: str) -> str:
    if instruction == "unreachable":
        return "has undefined behaviour, such as an endless loop, so the compiler left no code here"
    # HIP's message also has the file and the function.
    condition = message.partition("assertion `")[2].rpartition("' failed")[0] or message.strip()
    return f"fails an assertion: {condition}" if condition else "traps"
