"""The tolerances and the simulator, against the executor's model of real tensor cores."""

import numpy as np
import pytest
import torch

import archfit
from archfit.hardware.model import Rounding
from archfit.simulation.tf32 import round_to_tf32
from archfit.testing import assert_matmul_close, tolerance
from support.kernels.tensor_cores import DTYPES, mma

TORCH_DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "tf32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
}
CASES = [
    *((gpu, kind, None) for gpu in ("A100", "H100") for kind in ("f16", "bf16")),
    *((gpu, "tf32", "tf32-truncated") for gpu in ("A100", "H100")),
    *((gpu, "e4m3", precision) for gpu in ("L40S", "H100") for precision in ("fp8", "fp8-fast")),
]


def factors(kind, depth, distribution):
    torch.manual_seed(0)
    return [getattr(torch, distribution)(4, rows, depth).to(TORCH_DTYPES[kind]) for rows in (16, 8)]


def on_tensor_cores(launch, gpu, kind, a, b, run=None):
    """Return ``a @ b.mT`` from a chain of mma. After each ``run`` terms, add the sum to a float."""
    a, b = (each.float().numpy().astype(DTYPES[kind]) for each in (a, b))
    step, depth = 32 // a.itemsize, a.shape[-1]
    total = np.zeros((len(a), 16, 8), np.float32)
    for first in range(0, depth, run or depth):
        sums = np.zeros_like(total)
        for k in range(first, min(first + (run or depth), depth), step):
            sums = mma(
                launch, gpu, kind, a[..., k : k + step].copy(), b[..., k : k + step].copy(), sums
            )
        total += sums
    return torch.from_numpy(total)


@pytest.mark.parametrize("distribution", ["rand", "randn"])
@pytest.mark.parametrize("depth", [32, 512, 4096])
@pytest.mark.parametrize(("gpu", "kind", "precision"), CASES)
def test_the_bounds_hold_for_tensor_cores(launch, gpu, kind, precision, depth, distribution):
    a, b = factors(kind, depth, distribution)
    result = on_tensor_cores(launch, gpu, kind, a, b, 128 if precision == "fp8" else None)
    assert_matmul_close(result, a, b.mT, gpu=gpu, precision=precision)


@pytest.mark.parametrize("distribution", ["rand", "randn"])
@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_the_simulator_is_within_the_bounds_of_tensor_cores(launch, kind, distribution):
    a, b = factors(kind, 1024, distribution)
    with archfit.simulate("A100"):
        simulated = (a.cuda() @ b.cuda().mT).cpu()
    real = on_tensor_cores(launch, "A100", kind, a, b).to(a.dtype)
    torch.testing.assert_close(simulated, real, rtol=0, atol=tolerance(a, b.mT, gpu="A100").atol)
    assert (simulated == real).float().mean() > 0.95


def test_the_simulators_tf32_differs_from_tensor_cores_only_in_the_sum(launch, tf32):
    a, b = factors("tf32", 256, "randn")
    with archfit.simulate("A100"):
        simulated = (a.cuda() @ b.cuda().mT).cpu()
    real = on_tensor_cores(
        launch, "A100", "tf32", *(round_to_tf32(x, Rounding.NEAREST) for x in (a, b))
    )
    assert (simulated - real).abs().max() < (simulated - a @ b.mT).abs().max() / 50


def test_a_launch_changes_cpu_tensors_in_place(launch):
    source = "#include <cuda_bf16.h>\n__global__ void k(__nv_bfloat16 *x) { x[threadIdx.x] += 2; }"
    x = torch.ones(2, 2, dtype=torch.bfloat16)
    assert launch(source, "k", 1, 4, [x])
    assert x.tolist() == [[3, 3], [3, 3]]
    with pytest.raises(archfit.ArchfitError, match=r"args\[0\] is not contiguous"):
        launch(source, "k", 1, 4, [x.T])
    with pytest.raises(archfit.ArchfitError, match="not a dense tensor on the CPU"):
        launch(source, "k", 1, 4, [x.to("meta")])
