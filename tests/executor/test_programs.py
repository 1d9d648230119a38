"""Whole CUDA and HIP kernels give the results that NumPy does."""

import math
import runpy

import numpy as np
import pytest

from support import sites

BOTH = pytest.mark.parametrize("gpu", ["A100", "MI300X", "RX 7900 XTX"])
random = np.random.default_rng(0)


@BOTH
@pytest.mark.parametrize("checks", [True, False])
def test_the_example_matmul(launch, gpu, checks):
    a, b = (
        random.standard_normal((37, 50)).astype(np.float16),
        random.standard_normal((50, 21)).astype(np.float16),
    )
    c = np.zeros((37, 21), np.float32)
    result = launch(
        sites.EXAMPLES / "matmul.cu",
        "matmul",
        (2, 3),
        (16, 16),
        [a, b, c, 37, 21, 50],
        gpu=gpu,
        checks=checks,
    )
    assert not result.findings
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-4)


def test_the_example_of_a_sum_that_assumes_32_lanes(launch, monkeypatch, capsys):
    monkeypatch.syspath_prepend(launch.site.packages.joinpath("added.pth").read_text().strip())
    runpy.run_path(sites.EXAMPLES / "wave_size.py")
    sums = [int(line.split()[8]) for line in capsys.readouterr().out.splitlines()]
    assert sums == [128, 128, 64, 128, 128, 128]


@pytest.mark.parametrize(
    ("gpu", "wanted"),
    [
        ("V100", [700, 32]),
        ("RTX 4090", [890, 32]),
        ("B200", [1000, 32]),
        ("MI300X", [942, 64]),
        ("RX 7900 XTX", [0, 32]),
    ],
)
def test_a_kernel_sees_its_own_gpu(launch, gpu, wanted):
    source = """__global__ void k(int *x) {
    #if defined(__CUDA_ARCH__)
      x[0] = __CUDA_ARCH__;
    #elif defined(__gfx942__)
      x[0] = 942;
    #endif
      x[1] = warpSize; }"""
    assert launch(source, "k", 1, 1, [x := np.zeros(2, np.int32)], gpu=gpu)
    assert x.tolist() == wanted


@pytest.mark.parametrize("gpu", ["A100", "MI300X"])
@pytest.mark.parametrize(
    ("kind", "dtype", "tolerance"), [("float", np.float32, 2e-6), ("double", np.float64, 4e-15)]
)
def test_the_maths_library(launch, gpu, kind, dtype, tolerance):
    functions = {
        name: getattr(math, name)
        for name in ("sin", "cos", "tan", "atan", "log", "log1p", "sqrt", "tanh", "erf", "asinh")
    }
    functions |= {"cbrt": np.cbrt, "rsqrt": lambda x: x**-0.5, "floor": np.floor}
    calls = {f"{name}(x)": function for name, function in functions.items()}
    calls |= {
        "exp(-x)": lambda x: math.exp(-x),
        "pow(x, T(1.5))": lambda x: x**1.5,
        "fmod(x, T(3))": lambda x: x % 3,
    }
    stores = "".join(f"*y++ = {call};" for call in calls)
    source = (
        f"using T = {kind}; __global__ void k(const T *from, T *y) {{ T x = from[threadIdx.x]; "
        f"y += {len(calls)} * threadIdx.x; {stores} }}"
    )
    x = np.array([1e-9, 0.1, 0.7, 1, 2.5, 10, 77.7, 1e5, 1e12, 1e22], dtype)
    y = np.zeros((len(x), len(calls)), dtype)
    assert not launch(source, "k", 1, len(x), [x, y], gpu=gpu).findings
    np.testing.assert_allclose(
        y,
        np.array([[f(float(each)) for f in calls.values()] for each in x]).astype(dtype),
        tolerance,
    )


@BOTH
def test_printf(launch, gpu, capsys):
    source = (
        r'__global__ void k(const char *text) { printf("%d|%-5s|%6.2f|%llx|%c|%*d|%%\n'
        r'", -(int)threadIdx.x, text, 2.5f, 1ull << 40, 65, 3, 7); }'
    )
    result = launch(source, "k", 1, 2, [np.frombuffer(b"ab\0", np.uint8)], gpu=gpu)
    assert (
        result.output
        == capsys.readouterr().out
        == "".join(f"{n}|ab   |  2.50|10000000000|A|  7|%\n" for n in (0, -1))
    )


def test_calls_of_every_kind(launch):
    source = """
    struct Pair { double sum; char tag; };
    struct Shape { __device__ virtual int sides() const { return 3; } };
    struct Square : Shape { __device__ int sides() const override { return 4; } };
    __device__ __noinline__ int fibonacci(int n) {
      return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    __device__ __noinline__ Pair joined(Pair a, const int *local) {
      return {a.sum + local[a.tag], char(a.tag + 1)}; }
    __device__ __noinline__ int sides_of(const Shape &shape) { return shape.sides(); }
    __device__ int twice(int x) { return 2 * x; }
    __device__ int negated(int x) { return -x; }
    __device__ int (*functions[])(int) = {twice, negated};
    __global__ void k(int *x) {
      int t = threadIdx.x, local[] = {10, 20, t};
      x += 4 * t;
      x[0] = fibonacci(10 + t);
      x[1] = joined(joined({0.5, char(t)}, local), local).sum;
      x[2] = t ? sides_of(Square()) : sides_of(Shape());
      x[3] = functions[t](21);
    }"""
    assert not launch(source, "k", 1, 2, [x := np.zeros((2, 4), np.int32)], is_exact=True).findings
    assert x.tolist() == [[55, 30, 3, 42], [89, 21, 4, -21]]


def test_an_old_reduction_that_relies_on_lockstep(launch):
    source = """__global__ void k(int *x) { __shared__ volatile int s[64]; int t = threadIdx.x;
      s[t] = x[t]; __syncthreads();
      if (t < 32) for (int by = 32; by; by /= 2) s[t] += s[t + by];
      if (!t) x[0] = s[0]; }"""
    assert not launch(source, "k", 1, 64, [x := np.arange(64, dtype=np.int32)]).findings
    assert x[0] == 2016


def test_cooperative_groups_and_a_barrier_of_the_grid(launch):
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int *x, int *y) {
      auto tile = cg::tiled_partition<16>(cg::this_thread_block());
      int sum = cg::reduce(tile, (int)threadIdx.x, cg::plus<int>());
      if (threadIdx.x % 3 == 0) { auto active = cg::coalesced_threads();
        if (!active.thread_rank()) x[blockIdx.x] = sum + active.size(); }
      cg::this_grid().sync();
      y[blockIdx.x] = x[gridDim.x - 1 - blockIdx.x];
    }"""
    x, y = np.zeros((2, 8), np.int32)
    assert not launch(source, "k", 8, 32, [x, y], cooperative=True).findings
    assert y.tolist() == [131] * 8
    assert not launch(source, "k", 8, 32, [x, y])


def test_blocks_may_wait_for_earlier_ones(launch):
    source = """__global__ void k(volatile int *x) { int b = blockIdx.x;
      if (b) while (!x[b - 1]);
      x[b] = 1 + (b ? x[b - 1] : 0); }"""
    assert launch(source, "k", 100, 1, [x := np.zeros(100, np.int32)])
    assert x.tolist() == list(range(1, 101))


def test_one_core_gives_a_repeatable_order(launch):
    source = (
        "__global__ void k(int *next, int *order) { order[atomicAdd(next, "
        "1)] = blockIdx.x * 4 + threadIdx.x; }"
    )
    assert launch(
        source, "k", 5000, 4, [np.zeros(1, np.int32), order := np.zeros(20_000, np.int32)], cores=1
    )
    assert (order == np.arange(20_000)).all()


def test_rows_that_run_without_checks_still_stop_at_an_overrun(launch):
    source = "__global__ void k(float *x) { x[blockIdx.x * 64 + threadIdx.x] += 1; }"
    padded = np.zeros(700, np.float32)
    (finding,) = launch(source, "k", 10, 64, [padded[:600]], cores=1).findings
    assert (finding.block, finding.thread) == ((9, 0, 0), (24, 0, 0))
    assert padded.tolist() == [1] * 600 + [0] * 100


def test_an_address_that_a_kernel_changes_is_checked_again(launch):
    source = (
        "__global__ void k(int *next, int *x) { int i = blockIdx.x * 64 + threadIdx.x; "
        "x[next[i]] = 1; next[i + 1] = next[i] + 1; }"
    )
    padded = np.zeros(200, np.int32)
    assert not launch(source, "k", 2, 64, [np.zeros(129, np.int32), padded[:100]], cores=1)
    assert padded.sum() == 100


def test_long_loops_do_not_put_lanes_out_of_step(launch):
    source = """__global__ void k(const int *x, int *sums, int n) { __shared__ volatile int s[64];
      int t = threadIdx.x, own = 0;
      _Pragma("unroll 1") for (int i = t; i < n; i += 32) own += x[i];
      s[t] = own, s[t + 32] = 0;
      for (int by = 16; by; by /= 2) s[t] += s[t + by];
      for (int by = 16; by; by /= 2) own += __shfl_down_sync(__activemask(), own, by);
      if (!t) sums[0] = s[0], sums[1] = own; }"""
    sums = np.zeros(2, np.int32)
    assert not launch(
        source, "k", 1, 32, [np.ones(100_000, np.int32), sums, 100_000], gpu="P100"
    ).findings
    assert sums.tolist() == [100_000] * 2


def test_a_spin_lock_among_many_threads(launch):
    source = """__global__ void k(int *lock, volatile int *count) {
      while (atomicCAS(lock, 0, 1)); *count += 1; __threadfence(); atomicExch(lock, 0); }"""
    assert not launch(
        source, "k", 2, 256, [np.zeros(1, np.int32), count := np.zeros(1, np.int32)]
    ).findings
    assert count[0] == 512


def test_tiles_of_several_warps_and_the_heap(launch):
    source = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    namespace cg = cooperative_groups;
    __global__ void k(int *x) {
      volatile int *own = new int(threadIdx.x);
      x[threadIdx.x] = cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), +*own,
        cg::plus<int>());
      delete own; }"""
    assert not launch(source, "k", 1, 128, [x := np.zeros(128, np.int32)]).findings
    assert x.tolist() == [2016] * 64 + [6112] * 64
