"""Kernels that real Triton compiles, which also check the matrix layouts against its own."""

import os
import sys

import pytest

from support import provision, sites

CASES = {
    "A100": "softmax overrun matmul:float16 matmul:int8",
    "H100": "matmul:bfloat16 matmul:float8_e4m3fn tma",
    "MI300X": "softmax overrun matmul:float16 matmul:bfloat16:16 matmul:float8_e4m3fnuz",
    "RX 7900 XTX": "softmax matmul:float16 matmul:int8",
}
MORE_CASES = {
    "T4": "softmax matmul:float16",
    "RTX 4090": "matmul:float8_e5m2 matmul:float32 matmul:bfloat16:32:16",
    "H100": "softmax matmul:float32 matmul:int8 matmul:float16:128:64 matmul:float16:64:16",
    "MI300X": "matmul:float32 matmul:int8 matmul:float8_e5m2fnuz:16",
    "MI250X": "softmax matmul:float16 matmul:bfloat16",
    "RX 7900 XTX": "matmul:bfloat16 matmul:float32",
    "RX 9070 XT": "softmax matmul:float16 matmul:float8_e4m3fn",
}


@pytest.mark.parametrize(
    ("gpu", "cases"),
    [
        *CASES.items(),
        *(pytest.param(*case, marks=pytest.mark.heavy) for case in MORE_CASES.items()),
    ],
)
def test_triton_kernels_give_numpys_results(launch, tmp_path, gpu, cases):
    variables = {
        "PYTHONPATH": str(sites.triton("3.8.0")),
        "TRITON_CACHE_DIR": str(tmp_path),
        "ARCHFIT_CACHE_DIR": os.environ["ARCHFIT_CACHE_DIR"],
    }
    script = provision.ROOT / "tests/support/kernels/triton_cases.py"
    provision.run(sys.executable, script, gpu, *cases.split(), env=variables)
