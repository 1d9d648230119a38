"""``archfit compile``."""

from __future__ import annotations

import sys
from typing import Any

import click

from archfit.cli import options


def _sizes(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    """Parse ``[KERNEL=]BYTES`` into sizes by kernel. The name "" stands for every kernel."""
    from archfit._util.values import parse_size

    sizes = {}
    for value in values:
        kernel, _equals, text = value.rpartition("=")
        size = parse_size(text, base=1024)
        if size is None:
            message = f"{value!r} is not a valid size. Give 65536, 64K or KERNEL=64K."
            raise click.BadParameter(message)
        sizes[kernel] = size
    return sizes


@click.command("compile", short_help="Compile a kernel for GPUs that you do not have.")
@click.argument("source")
@options.gpu
@click.option(
    "-o", "--output", metavar="OUT", help="A folder, or a .cubin, .fatbin, .hsaco or .hipfb file."
)
@click.option("-I", "--include", multiple=True, metavar="FOLDER", help="Look for headers here.")
@click.option("-D", "--define", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option(
    "-X", "--option", "options", multiple=True, metavar="FLAG", help="Pass a compiler flag."
)
@click.option(
    "--compiler",
    multiple=True,
    metavar="KIND",
    help="Use only nvrtc, nvcc, hiprtc, hipcc or clang.",
)
@click.option(
    "--dynamic-shared",
    multiple=True,
    callback=_sizes,
    metavar="[KERNEL=]BYTES",
    help="The dynamic shared memory that a launch asks for.",
)
@options.driver
@options.python
@options.hardware
@options.strict
@options.as_json
def compile_command(source: str, strict: bool, as_json: bool, **rest: Any) -> None:
    """Compile SOURCE, which is CUDA, HIP or PTX, for each GPU, with no GPU present.

    It reports each kernel's registers, shared memory and spills. Without -o, it only checks.

    Exit codes: 0 it compiles and fits, 1 an error, 2 bad input, 3 a limit is unknown.
    """
    from pathlib import Path

    from archfit.api.compile import compile_kernel
    from archfit.cli.render.compile_text import print_compilation
    from archfit.cli.render.json_output import compile_json
    from archfit.cli.render.terminal import new_console, waiting

    with waiting("Compiling"):
        compilation = compile_kernel(Path(source), launchable=False, **rest)
    if as_json:
        click.echo(compile_json(compilation))
    else:
        print_compilation(new_console(), compilation)
    sys.exit(compilation.exit_code(strict=strict))
