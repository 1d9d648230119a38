"""A program that loads NVRTC or hiprtc, so that a crash in them does not end archfit.

rtc_child.py LIBRARY                          prints the version and architectures
rtc_child.py LIBRARY SOURCE OUTPUT OPTION...  compiles, and prints the log
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys

# This option is not the library's. It names a template's instance to compile.
_INSTANCE = "--instance="


class RtcLibrary:
    """NVRTC or hiprtc. Their functions differ only in the prefix of their names."""

    def __init__(self, path: str) -> None:
        folder, name = os.path.split(os.path.realpath(path))
        self.prefix = "hiprtc" if "hiprtc" in name else "nvrtc"
        # Each loads its builtins library by name, but a wheel's folder is on no search path.
        for other in os.listdir(folder):
            if f"{self.prefix}-builtins" in other and not other.endswith((".a", ".lib")):
                with contextlib.suppress(OSError):
                    ctypes.CDLL(os.path.join(folder, other))
        self._library = ctypes.CDLL(path)

    def call(self, name: str, *arguments: object) -> int:
        return int(getattr(self._library, self.prefix + name)(*arguments))

    def fetch(self, program: ctypes.c_void_p, output_name: str) -> bytes:
        """Return one result of a compilation, such as ``CUBIN`` or ``ProgramLog``."""
        size = ctypes.c_size_t()
        self.call(f"Get{output_name}Size", program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value + 1)
        self.call(f"Get{output_name}", program, buffer)
        return buffer.raw[: size.value]


def describe(library: RtcLibrary) -> int:
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    library.call("Version", ctypes.byref(major), ctypes.byref(minor))
    words = [f"release {major.value}.{minor.value}"]
    with contextlib.suppress(AttributeError):  # only NVRTC lists them, from 11.2
        library.call("GetNumSupportedArchs", ctypes.byref(count))
        archs = (ctypes.c_int * count.value)()
        library.call("GetSupportedArchs", archs)
        words += [f"'sm_{number}'" for number in archs]
    sys.stdout.write(" ".join(words))
    return 0


def compile_file(library: RtcLibrary, source: str, output: str, *options: str) -> int:
    program = ctypes.c_void_p()
    with open(source, "rb") as file:
        name = os.fsencode(os.path.basename(source))
        library.call("CreateProgram", ctypes.byref(program), file.read(), name, 0, None, None)
    for option in (option for option in options if option.startswith(_INSTANCE)):
        library.call("AddNameExpression", program, option.removeprefix(_INSTANCE).encode())
    options = tuple(option for option in options if not option.startswith(_INSTANCE))
    flags = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
    failed = library.call("CompileProgram", program, len(options), flags)
    sys.stdout.buffer.write(library.fetch(program, "ProgramLog").rstrip(b"\0"))
    if not failed:
        names = ("Code", "Bitcode") if library.prefix == "hiprtc" else ("CUBIN", "PTX")
        with open(output, "wb") as result:
            result.write(library.fetch(program, names[output.endswith(".ptx")]))
    return int(bool(failed))


if __name__ == "__main__":
    try:
        loaded = RtcLibrary(sys.argv[1])
        sys.exit(compile_file(loaded, *sys.argv[2:]) if sys.argv[2:] else describe(loaded))
    except (OSError, AttributeError) as error:
        sys.exit(f"error: {error}")
