"""The translators of PTX's instructions, by family. Importing a module registers its own.

To add an instruction, write a function under ``@translates("opcode")`` in its family's module.
"""

from archfit.executor.ptx.instructions import (
    async_copies,
    atomics,
    barriers,
    bits,
    calls,
    comparisons,
    control,
    conversions,
    floats,
    integers,
    matrices,
    memory,
    video,
    warpgroup,
    warps,
)

__all__ = [
    "async_copies",
    "atomics",
    "barriers",
    "bits",
    "calls",
    "comparisons",
    "control",
    "conversions",
    "floats",
    "integers",
    "matrices",
    "memory",
    "video",
    "warpgroup",
    "warps",
]
