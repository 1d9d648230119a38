"""AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA.

No recordings of their rounding are public. The products of short types are added exactly and
rounded once, and those of floats and doubles by a chain of fused operations.
"""

from __future__ import annotations

from collections.abc import Sequence

from archfit.executor.amdgpu.calls import Call, translates
from archfit.executor.amdgpu.maths import fp8_format
from archfit.executor.amdgpu.syntax import vector_of
from archfit.executor.builder import Value, width_of
from archfit.executor.products import Arithmetic, Fragment, Layout, Product
from archfit.executor.runtime import abi
from archfit.executor.runtime.abi import Format, Style, Summing

_FORMATS = {
    "f64": abi.FLOAT64,
    "f32": abi.FLOAT32,
    "xf32": abi.TF32,
    "f16": abi.FLOAT16,
    "bf16": abi.BFLOAT16,
    "i32": Format(32, 0, Style.SIGNED),
    "i8": Format(8, 0, Style.SIGNED),
}
_SUMMING = {"f64": Summing.FUSED, "f32": Summing.FUSED, "i8": Summing.INTEGER}


def _format(call: Call, name: str) -> Format:
    return _FORMATS.get(name) or fp8_format(call, name)


def _factor(
    form: Format, value: Value, size: int, depth: int, batches: int, *, is_b: bool
) -> Fragment:
    """Return A or B. Each lane holds a run along one row of A, or along one column of B."""
    count = value.width // form.width

    def layout(lane: int, index: int) -> tuple[int, int]:
        batch, step = lane // size % batches, (lane // size // batches * count + index) % depth
        return (batch * depth + step, lane % size) if is_b else (batch * size + lane % size, step)

    return Fragment(form, count, layout)


def _multiply(call: Call, product: Product, values: Sequence[Value]) -> Value:
    builder = call.builder
    for value, offset in zip(values, (abi.OPERAND_A, abi.OPERAND_B, abi.OPERAND_C), strict=True):
        builder.store(value, builder.matrix_operands, offset)
    call.across_lanes(
        "multiply_registers", product.descriptor(builder.module), builder.matrix_operands, 0
    )
    return builder.load(call.type, builder.matrix_operands, abi.OPERAND_C)


@translates(
    r"mfma\.(f32|f64|i32)\.(4|16|32)x\2x(\d+)\.?(f16|bf16|x?f32|f64|i8|fp8|bf8)(?:\.(fp8|bf8)|\.1k)?$"
)
def mfma(call: Call) -> Value:
    sums, size, depth, first = call.match[1], int(call.match[2]), int(call.match[3]), call.match[4]
    (a, b, c, *_), count = call.arguments, vector_of(call.type)[0]
    batches, run = 64 * count // size**2, 1 if sums == "f64" else 4
    if any(map(call.number, (3, 4, 5))) or (sums == "f64" and size == 4):
        raise call.unsupported()

    def layout(lane: int, index: int) -> tuple[int, int]:
        return (index // run * (64 // size) + lane // size) * run + index % run, lane % size

    result = Fragment(_FORMATS[sums], count, layout)
    left = _factor(_format(call, first), a, size, depth, batches, is_b=False)
    right = _factor(_format(call, call.match[5] or first), b, size, depth, batches, is_b=True)
    arithmetic = Arithmetic(_SUMMING.get(first, Summing.ONCE))
    return _multiply(
        call,
        Product(size, size, depth, left, right, result, result, arithmetic, batches, lanes=64),
        (a, b, c),
    )


@translates(
    r"wmma\.(f32|f16|bf16|i32)\.16x16x16\.(f16|bf16|iu8|iu4|fp8|bf8)(?:\.(fp8|bf8))?(?!\.tied)"
)
def wmma(call: Call) -> Value:
    sums, first, arguments = call.match[1], call.match[2], call.arguments
    if first.startswith("iu"):
        formats = [
            Format(int(first[2]), 0, Style.SIGNED if call.number(n) else Style.UNSIGNED)
            for n in (0, 2)
        ]
        values, arithmetic = (
            [arguments[n] for n in (1, 3, 4)],
            Arithmetic(Summing.INTEGER, saturates=bool(call.number(5))),
        )
    else:
        formats = [_format(call, first), _format(call, call.match[3] or first)]
        values, arithmetic = arguments[:3], Arithmetic(Summing.ONCE)
    if call.state.wave_size != 32:
        raise call.unsupported()
    count = width_of(call.type) // _FORMATS[sums].width
    is_rdna_3 = values[0].width // formats[0].width == 16
    layout = (
        _rdna_3_layout(count // 8, call.number(3) if count == 16 else 0)
        if is_rdna_3
        else _rdna_4_layout
    )
    a, b = (_factor(formats[n], values[n], 16, 16, 1, is_b=bool(n)) for n in (0, 1))
    result = Fragment(_FORMATS[sums], count, layout)
    return _multiply(call, Product(16, 16, 16, a, b, result, result, arithmetic), values)


def _rdna_3_layout(step: int, chosen: int) -> Layout:
    """Return the layout of the sums. Halves take one chosen half of each register."""
    return lambda lane, index: (
        (2 * (index // step) + lane // 16, lane % 16) if index % step == chosen else None
    )


def _rdna_4_layout(lane: int, index: int) -> tuple[int, int]:
    return 8 * (lane // 16) + index, lane % 16
