"""Print ``archfit compile`` as text: the answer, each kernel's resources, findings and files."""

from __future__ import annotations

from dataclasses import replace

from rich.console import Console

from archfit._util.demangle import split_signature
from archfit._util.text import listed
from archfit.cli.render.finding_groups import FindingGroup
from archfit.cli.render.findings import print_findings
from archfit.cli.render.terminal import Cell, print_table, text
from archfit.compilers.kernels.model import Compilation, KernelFinding
from archfit.findings import Cause, Severity

_HEADER: list[Cell] = ["Kernel", "GPU", "Target", "Registers", "Shared", "Limit", "Spills", "Stack"]
_LONGEST_NAME = 48
# A finding with one of these causes says which GPU has no compiler.
_NO_COMPILER = (Cause.COMPILER_MISSING, Cause.ASSEMBLER_TOO_OLD, Cause.TOOLKIT_DROPPED_ARCH)


def print_compilation(console: Console, compilation: Compilation) -> None:
    built = [output.gpu for output in compilation.outputs]
    failing = {gpu for f in compilation.findings if f.severity is Severity.ERROR for gpu in f.gpus}
    answers = {
        ("Does not compile for", "bold red"): [g for g in compilation.gpus if g not in built],
        ("Compiles, but does not fit", "bold red"): [gpu for gpu in built if gpu in failing],
        ("Compiles for", "bold green"): [gpu for gpu in built if gpu not in failing],
    }
    for (words, style), gpus in answers.items():
        if gpus:
            console.print(text(f"{words} {listed(gpus, 8)}.", style))
    if rows := _rows(compilation):
        console.print()
        print_table(console, [_HEADER, *rows], right=range(3, len(_HEADER)))
    print_findings(console, map(_with_gpus, compilation.findings))
    if compilation.outputs:
        console.print()
    if rows:
        console.print(
            text("Sizes are in bytes: shared memory for a block, the rest for a thread.", "dim")
        )
    for note in _notes(compilation):
        console.print(text(note, "dim"))


def _rows(compilation: Compilation) -> list[list[Cell]]:
    pairs = [(kernel, output) for output in compilation.outputs for kernel in output.kernels]
    rows: list[list[Cell]] = []
    for kernel, output in sorted(pairs, key=lambda pair: pair[0].name):
        name = split_signature(kernel.name)[0]
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 19]}...{name[-16:]}"
        limit = output.shared_memory_limit
        sizes = (kernel.registers, kernel.shared_memory, limit, kernel.spills, kernel.stack)
        figures = ("?" if size is None else f"{size:,}" for size in sizes)
        rows.append([name, output.gpu, output.target, *figures])
    return rows


def _with_gpus(finding: KernelFinding) -> FindingGroup:
    """Add the affected GPUs to the finding's message."""
    if not finding.gpus or (finding.cause in _NO_COMPILER and len(finding.gpus) == 1):
        return FindingGroup(finding)
    message = f"{finding.message} On {listed(finding.gpus, 8)}."
    return FindingGroup(replace(finding, message=message))


def _notes(compilation: Compilation) -> list[str]:
    by_compiler: dict[str, list[str]] = {}
    for output in compilation.outputs:
        name = f"{output.compiler} ({output.compiler_path}){', cached' if output.cached else ''}"
        by_compiler.setdefault(name, []).append(output.gpu)
    paths = dict.fromkeys(output.path for output in compilation.outputs if output.path)
    return [
        *(f"For {listed(gpus)}: {name}." for name, gpus in by_compiler.items()),
        *(f"Wrote {path}" for path in paths),
    ]
