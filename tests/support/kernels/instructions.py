"""Run one PTX instruction on many operands, and compare it with a reference."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from support.kernels.float_formats import FORMATS

HEADER = ".version 8.7\n.target {}\n.address_size 64\n"
NAMES = "abcef"


def width_of(kind):
    if kind == "pred":
        return 1
    scalar = kind.removesuffix("x2")
    return (FORMATS[scalar].width if scalar in FORMATS else int(scalar[1:])) * (
        1 + kind.endswith("x2")
    )


def edges_of(kind):
    width = width_of(kind)
    if kind.endswith("x2"):
        halves = edges_of(kind[:-2])
        return [
            low | high << width // 2
            for low, high in zip(halves, halves[3:] + halves[:3], strict=True)
        ]
    if kind in FORMATS:
        return FORMATS[kind].edges()
    top = 1 << width - 1
    return sorted(
        {
            n % (1 << width)
            for n in (
                0,
                1,
                2,
                7,
                31,
                32,
                33,
                64,
                255,
                0x1234,
                top - 1,
                top,
                top + 1,
                -2,
                -1,
                (1 << 53) + 1,
            )
        }
    )


def _move(name, kind, offset, *, is_store):
    """Return the lines that declare a register, and move it from or to its 8-byte slot."""
    width, place = width_of(kind), f"[%slot+{offset}]"
    if width == 1:
        moves = (
            [f"selp.u64 %wide, 1, 0, {name};", f"st.global.u64 {place}, %wide;"],
            [f"ld.global.u64 %wide, {place};", f"setp.ne.u64 {name}, %wide, 0;"],
        )
        return f".reg .pred {name};", moves[not is_store]
    move = (
        f"st.global.b{width} {place}, {name};"
        if is_store
        else f"ld.global.b{width} {name}, {place};"
    )
    return f".reg .b{max(width, 16)} {name};", [move]


def kernel_for(code, results, operands, target):
    """Return a kernel in which each thread runs ``code`` on a, b, c and so on, giving d and p."""
    inputs = [
        _move(n, kind, 8 * i, is_store=False)
        for i, (n, kind) in enumerate(zip(NAMES, operands, strict=False))
    ]
    outputs = [
        _move(n, kind, 8 * (len(operands) + i), is_store=True)
        for i, (n, kind) in enumerate(zip("dp", results, strict=False))
    ]
    lines = [
        ".reg .b32 %r<4>; .reg .b64 %slot, %wide;",
        *(declaration for declaration, _ in inputs + outputs),
        "mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.u32 %r0, "
        "%r0, %r1, %r2;",
        f"ld.param.u64 %slot, [rows]; mad.wide.u32 %slot, %r0, {8 * len(inputs + outputs)}, %slot;",
        *(line for _, moves in inputs for line in moves),
        f"{code};",
        *(line for _, moves in outputs for line in moves),
    ]
    return (
        HEADER.format(target)
        + ".visible .entry k(.param .u64 rows) {\n"
        + "\n".join(lines)
        + "\nret;\n}"
    )


class Instructions:
    def __init__(self, launch):
        self._launch = launch

    def run(self, code, results, operands, rows, block=1, **options):
        """Return each row's results. The types are names with spaces between them."""
        results, operands = results.split(), operands.split()
        table = np.array([[*row, *[0] * len(results)] for row in rows], np.uint64)
        gpu = options.pop("gpu", None) or self._launch.gpu_for(
            "sm_90" if "bf16" in code or "x2" in code else "sm_80"
        )
        source = kernel_for(code, results, operands, self._launch.arch_of(gpu))
        result = self._launch(source, "k", len(rows) // block, block, [table], gpu=gpu, **options)
        assert not result.findings, str(result)
        return [
            row[0] if len(row) == 1 else tuple(row) for row in table[:, len(operands) :].tolist()
        ]

    def check(self, code, results, operands, reference, same=None):
        """Compare on every combination of edge values, and on random ones.

        The reference takes and returns bits. It returns None where the result is unspecified.
        """
        kinds, widths = operands.split(), [width_of(kind) for kind in results.split()]

        def compare(rows):
            for row, got in zip(
                rows, self.run(code, results, operands, rows, is_exact=same is None), strict=True
            ):
                wanted = reference(*row)
                if isinstance(wanted, tuple):
                    assert got == tuple(
                        w % (1 << n) for w, n in zip(wanted, widths, strict=True)
                    ), row
                elif wanted is not None:
                    wanted %= 1 << widths[0]
                    assert same(got, wanted) if same else got == wanted, (
                        f"{code} of {[hex(x) for x in row]} is {got:#x}, not {wanted:#x}"
                    )

        edges = list(itertools.product(*map(edges_of, kinds)))
        compare(edges[:: len(edges) // 1500 * 2 + 1])
        random = np.random.default_rng(0)
        compare(
            [
                [int(random.integers(1 << width_of(kind), dtype=np.uint64)) for kind in kinds]
                for _ in range(300)
            ]
        )
        values = (
            st.integers(0, (1 << width_of(kind)) - 1) | st.sampled_from(edges_of(kind))
            for kind in kinds
        )
        settings(max_examples=8)(
            given(st.lists(st.tuples(*values), min_size=1, max_size=8))(compare)
        )()


def value_of(bits, kind):
    """Return the integer that the bits of an integer type stand for."""
    width = width_of(kind)
    bits %= 1 << width
    return bits - (1 << width) if kind[0] == "s" and bits >> width - 1 else bits


def clamped(value, kind):
    width = width_of(kind)
    low = -(1 << width - 1) if kind[0] == "s" else 0
    return min(max(value, low), low + (1 << width) - 1)
