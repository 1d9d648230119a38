"""Compare the executor's ``mma`` with dot products that were recorded on real GPUs.

    PYTHONPATH=tests python scripts/check_tensor_cores.py RECORDINGS.npz

The recordings are from F. A. Khattak and M. Mikaitis, "Accurate Models of NVIDIA Tensor Cores"
(north-numerical-computing/MATLAB-tensor-core). The file holds float32 arrays under keys such as
``H100.bf16.a``, where ``d = dot(a, b) + c``. It exits with 1 if any result differs.
"""

import sys

import numpy as np

import archfit
from support.kernels.tensor_cores import dot_products

KINDS = {"fp16": "f16", "bf16": "bf16", "tf32": "tf32", "E4M3": "e4m3", "E5M2": "e5m2"}
WMMA = """#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(const half *a, const half *b, float *c) {
  fragment<matrix_a, 16, 16, 16, half, row_major> left;
  fragment<matrix_b, 16, 16, 16, half, col_major> right;
  fragment<accumulator, 16, 16, 16, float> sums;
  load_matrix_sync(left, a + 256 * blockIdx.x, 16);
  load_matrix_sync(right, b + 256 * blockIdx.x, 16);
  load_matrix_sync(sums, c + 256 * blockIdx.x, 16, mem_row_major);
  mma_sync(sums, left, right, sums);
  store_matrix_sync(c + 256 * blockIdx.x, sums, 16, mem_row_major);
}"""


def on_volta(a, b, c):
    left, right, sums = (
        np.zeros((len(a), 256), dtype) for dtype in (np.float16, np.float16, np.float32)
    )
    left[:, : a.shape[1]], right[:, : a.shape[1]], sums[:, 0] = a, b, c
    assert archfit.launch(WMMA, "k", len(a), 32, [left, right, sums], gpu="V100")
    return sums[:, 0]


def main(path):
    recordings, failed = np.load(path), False
    for name in dict.fromkeys(key.rpartition(".")[0] for key in recordings):
        (gpu, label), (a, b, c, d) = (
            name.split("."),
            (recordings[f"{name}.{part}"] for part in "abcd"),
        )
        if label.startswith("E") and gpu == "H100":
            c = np.zeros_like(c)  # this recording was made without it
        got = (
            on_volta(a, b, c)
            if gpu == "V100"
            else dot_products(archfit.launch, gpu, KINDS[label], a, b, c)
        )
        equal = int((got.view(np.uint32) == d.view(np.uint32)).sum())
        print(f"{name}: {equal} of {len(d)} have the same bits")
        failed |= equal < len(d)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
