"""Time `archfit.launch` beside plain C loops and Numba's CUDA simulator. It needs gcc and numba."""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import report

import archfit

TILE = 16
KERNELS = """
__global__ void add(const float *a, const float *b, float *c, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) c[i] = a[i] + b[i];
}
__global__ void matmul(const float *a, const float *b, float *c, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int i = 0; i < 16; i++) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
"""
LOOPS = """
void add(const float *a, const float *b, float *c, int n) {
  for (int i = 0; i < n; i++) c[i] = a[i] + b[i];
}
void matmul(const float *a, const float *b, float *c, int n) {
  for (int row = 0; row < n; row++)
    for (int column = 0; column < n; column++) {
      float sum = 0;
      for (int i = 0; i < n; i++) sum += a[row * n + i] * b[i * n + column];
      c[row * n + column] = sum;
    }
}
"""


def median_seconds(*jobs, runs=15):
    """Return the median time of each job. They take turns, so drift affects all alike."""
    times = [[] for _ in jobs]
    for _ in range(runs + 1):
        for job, own in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in times]


def jobs_for(name, size, library):
    """Return the C loop, and a function that makes a launch, on the same arrays."""
    shape = (size,) if name == "add" else (size, size)
    a, b, c = (np.random.default_rng(seed).random(shape, np.float32) for seed in range(3))
    grid, block = (size // 256, 256) if name == "add" else ((size // TILE,) * 2, (TILE, TILE))
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (a, b, c)]

    def launcher(**options):
        def run():
            assert archfit.launch(
                KERNELS, name, grid, block, [a, b, c, size], gpu="A100", **options
            )

        c.fill(0)
        run()
        assert np.allclose(c, a + b if name == "add" else a @ b)
        return run

    return lambda: getattr(library, name)(*pointers, size), launcher


def under_numba(size):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # the simulator replaces this name while a kernel runs
    from numba import cuda

    @cuda.jit
    def matmul(a, b, c):
        left, right = (
            cuda.shared.array((TILE, TILE), np.float32),
            cuda.shared.array((TILE, TILE), np.float32),
        )
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        row, column, total = cuda.blockIdx.y * TILE + y, cuda.blockIdx.x * TILE + x, 0
        for start in range(0, size, TILE):
            left[y, x], right[y, x] = a[row, start + x], b[start + y, column]
            cuda.syncthreads()
            for i in range(TILE):
                total += left[y, i] * right[i, x]
            cuda.syncthreads()
        c[row, column] = total

    arrays = [np.ones((size, size), np.float32) for _ in range(3)]
    return lambda: matmul[(size // TILE,) * 2, (TILE, TILE)](*arrays)


def main(folder):
    (folder / "loops.c").write_text(LOOPS)
    subprocess.run(
        ["gcc", "-O2", "-shared", "-fPIC", "loops.c", "-o", "loops.so"], cwd=folder, check=True
    )
    library, goals = ctypes.CDLL(str(folder / "loops.so")), []
    for name, size in (("add", 1 << 20), ("add", 1 << 24), ("matmul", 256), ("matmul", 512)):
        loop, launcher = jobs_for(name, size, library)
        launches = (launcher(checks=False, cores=1), launcher(cores=1), launcher(cores=2))
        plain, fast, checked, both = median_seconds(loop, *launches, runs=7 if size == 512 else 15)
        times = ", ".join(f"{1000 * seconds:.2f}" for seconds in (plain, fast, checked, both))
        print(f"{name} {size}: {times} ms in C, without checks, with them, and on two cores")
        goals += [
            (f"{name} {size}: {fast / plain:.2f} times the C loop (at most 3)", fast / plain <= 3),
            (
                f"{name} {size}: checks cost {checked / fast:.2f} times (at most 6)",
                checked / fast <= 6,
            ),
            (
                f"{name} {size}: two cores give {checked / both:.2f} times (at least 1.6)",
                checked / both >= 1.6,
            ),
        ]
    launcher = jobs_for("matmul", 64, library)[1]
    (theirs,), (ours,) = median_seconds(under_numba(64), runs=3), median_seconds(launcher())
    print(
        f"matmul 64: {theirs:.2f} s under Numba's simulator, and {1000 * ours:.2f} ms with checks"
    )
    (small,) = median_seconds(jobs_for("add", 256, library)[1](), runs=2000)
    goals += [
        (
            f"{theirs / ours:,.0f} times as fast as Numba's simulator (at least 1,000)",
            theirs / ours >= 1000,
        ),
        (f"{1e6 * small:.0f} microseconds for a small launch (under 200)", small < 200e-6),
    ]
    report(goals)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
