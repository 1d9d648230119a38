"""Compile the executor's C runtime to the LLVM bitcode that is shipped.

    PYTHONPATH=tests python scripts/build_runtime.py

It uses clang 22, since the bitcode must be no newer than llvmlite's LLVM. A test checks that the
shipped files are what this builds.
"""

import ctypes
import enum
import re
import tempfile
from pathlib import Path

from archfit.executor.runtime import abi
from support.compilers import Clang

FOLDER = Path(abi.__file__).parent
# Vectorising and unrolling are left to llvmlite, which knows the user's processor.
OPTIONS = (
    *(
        "--target=x86_64-linux-gnu",
        "-std=gnu17",
        "-O2",
        "-fPIC",
        "-S",
        "-emit-llvm",
        "-Wall",
        "-Werror",
    ),
    *("-Xclang", "-disable-llvm-passes", "-fno-math-errno", "-ffp-contract=off"),
    *("-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fno-strict-aliasing", "-fwrapv"),
    *("-Wno-unused-function", "-Wno-shift-op-parentheses"),
)
FOR_ONE_HOST = re.compile(
    r' "(target-cpu|target-features|tune-cpu|min-legal-vector-width)"="[^"]*"|'
    r"^source_filename.*|^!llvm.ident.*",
    re.M,
)


def assertions():
    """Yield C that fails to compile if abi.py and runtime.h disagree."""
    for name, value in vars(abi).items():
        if isinstance(value, int) and name.isupper():
            yield f"{name} == {value}"
        elif isinstance(value, type) and value.__module__ == abi.__name__:
            if issubclass(value, enum.Enum):
                yield from (f"{name.upper()}_{member.name} == {member.value}" for member in value)
            elif issubclass(value, ctypes.Structure):
                yield f"sizeof({name}) == {ctypes.sizeof(value)}"
                for field, _ in value._fields_:
                    yield f"__builtin_offsetof({name}, {field}) == {getattr(value, field).offset}"


def build(part, clang):
    """Return the bitcode of library/ or inline/, without what ties it to one processor."""
    sources = sorted((FOLDER / part).glob("*.c"))
    lines = [f'#include "{path}"' for path in sources]
    lines += [f'_Static_assert({condition}, "");' for condition in assertions()]
    with tempfile.TemporaryDirectory() as name:
        source, text, bitcode = (Path(name, part + suffix) for suffix in (".c", ".ll", ".bc"))
        source.write_text("\n".join(lines))
        clang.tool("clang-22", *OPTIONS, source, "-o", text)
        text.write_text(f'source_filename = "{part}"\n' + FOR_ONE_HOST.sub("", text.read_text()))
        clang.tool("opt", "-passes=thinlto-pre-link<O2>", text, "-o", bitcode)
        return bitcode.read_bytes()


if __name__ == "__main__":
    for part in ("library", "inline"):
        (FOLDER / f"{part}.bc").write_bytes(build(part, Clang()))
