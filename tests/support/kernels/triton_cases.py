"""Launch Triton kernels as the GPU named on the command line. Tests run this as a script."""

import sys

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

import archfit


@triton.jit
def softmax(y, x, n, size: tl.constexpr):
    places = tl.program_id(0) * n + tl.arange(0, size)
    values = tl.load(x + places, tl.arange(0, size) < n, -float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(y + places, libdevice.tanh(powers / tl.sum(powers, 0)), tl.arange(0, size) < n)


@triton.jit
def matmul(a, b, c, n, size: tl.constexpr, depth: tl.constexpr):
    i, j = (
        tl.program_id(0) * size + tl.arange(0, size),
        tl.program_id(1) * size + tl.arange(0, size),
    )
    sums = tl.zeros((size, size), c.dtype.element_ty)
    for start in range(0, n, depth):
        k = start + tl.arange(0, depth)
        left, right = (
            tl.load(a + i[:, None] * n + k[None, :]),
            tl.load(b + k[:, None] * n + j[None, :]),
        )
        sums = tl.dot(left, right, sums, out_dtype=c.dtype.element_ty)
    tl.atomic_add(c + i[:, None] * n + j[None, :], sums)


@triton.jit
def matmul_by_tma(a, b, c, n, size: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [n, n], [n, 1], [size, size])
    right = tl.make_tensor_descriptor(b, [n, n], [n, 1], [size, size])
    result = tl.make_tensor_descriptor(c, [n, n], [n, 1], [size, size])
    i, j, sums = (
        tl.program_id(0) * size,
        tl.program_id(1) * size,
        tl.zeros((size, size), tl.float32),
    )
    for k in range(0, n, size):
        sums = tl.dot(left.load([i, k]), right.load([j, k]).T, sums)
    result.store([i, j], sums)


@triton.jit
def overrun(x):
    tl.store(x + tl.arange(0, 128), 1.0)


def run(kernel, grid, *args, **options):
    named = dict(zip(kernel.arg_names, args, strict=True))
    result = archfit.launch(kernel, None, grid, None, named | options, gpu=sys.argv[1])
    assert all(finding.severity == "info" for finding in result.findings), str(result)


def check_softmax():
    x = np.random.default_rng(0).standard_normal((4, 1000), np.float32)
    run(softmax, 4, y := np.zeros_like(x), x, 1000, 1024)
    np.testing.assert_allclose(y, np.tanh(np.exp(x) / np.exp(x).sum(1, keepdims=True)), 1e-5)


def check_matmul(dtype, size=64, depth=32):
    a, b = (
        np.random.default_rng(0)
        .integers(-3, 4, (2, 128, 128))
        .astype(getattr(ml_dtypes, dtype, dtype))
    )
    c = np.zeros((128, 128), np.int32 if dtype == "int8" else np.float32)
    run(matmul, (128 // int(size),) * 2, a, b, c, 128, int(size), int(depth))
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))


def check_tma():
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 112, 112)).astype(np.float16)
    run(matmul_by_tma, (2, 2), a, b, c := np.zeros((112, 112), np.float32), 112, 64)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T)


def check_overrun():
    (finding,) = archfit.launch(
        overrun, None, 1, None, [np.zeros(100, np.float32)], gpu=sys.argv[1]
    ).findings
    assert (finding.cause, finding.file) == ("memory-error", __file__)
    assert finding.evidence[0] == "tl.store(x + tl.arange(0, 128), 1.0)"


if __name__ == "__main__":
    for case in sys.argv[2:]:
        name, *arguments = case.split(":")
        globals()[f"check_{name}"](*arguments)
