"""The bound accepts each GPU's arithmetic, and rejects the bugs that docs/tolerances.md lists."""

import pytest
import torch

import archfit
from archfit.testing import assert_matmul_close, tolerance

HALF, BF16, E4 = torch.float16, torch.bfloat16, torch.float8_e4m3fn
SIZES = [32, 128, 512, 1024, 4096]
ONE = torch.ones(())


def factors(k, draw=torch.rand, dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return draw(64, k).to(dtype).cuda(), draw(48, k).to(dtype).cuda().T


def verdict(*args, **options):
    try:
        assert_matmul_close(*args, **options)
    except AssertionError as error:
        return str(error).splitlines()[-1]
    return "accepted"


@pytest.mark.parametrize(("gpu", "meets"), [("A100", True), ("MI300X", False)])
@pytest.mark.parametrize("seed", range(5))
def test_the_tolerance_that_was_tuned_on_one_vendor(tf32, gpu, meets, seed):
    with archfit.simulate(gpu):
        a, b = factors(32, seed=seed)
        result = a @ b
        assert torch.allclose(result.double(), a.double() @ b.double(), 0, 0.005) == meets
        assert_matmul_close(result, a, b)
        bounds = tolerance(a, b)
        torch.testing.assert_close(
            result.cpu().double(), bounds.expected, atol=bounds.atol, rtol=bounds.rtol
        )


@pytest.mark.parametrize("gpu", ["A100", "MI300X", "MI355X"])
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize("k", SIZES)
def test_tf32(tf32, gpu, draw, k):
    with archfit.simulate(gpu):
        a, b = factors(k, draw)
        assert verdict(a @ b, a, b) == "accepted"
        assert verdict((a.double() @ b.double()).float(), a, b) == "accepted"
        assert "like a bug" in verdict(a[:, 1:] @ b[1:], a, b)
        assert "rounding, but in bf16" in verdict(a.bfloat16().float() @ b.bfloat16().float(), a, b)
        assert "rounding, but in bf16" in verdict((a.bfloat16() @ b.bfloat16()).float(), a, b)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, HALF, BF16, E4])
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
@pytest.mark.parametrize("k", SIZES)
def test_a_dropped_term_is_detected_except_in_long_coarse_sums_of_one_sign(h100, dtype, draw, k):
    a, b = factors(k, draw, dtype)
    short = torch.cat([torch.zeros_like(a[:, :1]), a[:, 1:]], 1)

    def product(a):
        return (
            torch._scaled_mm(a, b, ONE.cuda(), ONE.cuda(), out_dtype=BF16) if dtype == E4 else a @ b
        )

    assert verdict(product(a), a, b) == "accepted"
    is_hidden = dtype in (BF16, E4) and draw is torch.rand and k >= 1024
    assert (verdict(product(short), a, b) == "accepted") == is_hidden


@pytest.mark.parametrize("draw", [torch.rand, torch.randn, lambda *size: torch.full(size, 0.1)])
@pytest.mark.parametrize("k", [1, 2, *SIZES])
def test_other_orders_of_summing_are_accepted(a100, draw, k):
    a, b = factors(k, draw)
    total = torch.zeros(64, 48)
    for column, row in zip(a.cpu().T, b.cpu(), strict=True):
        total += column[:, None] * row
    assert_matmul_close(total, a, b)
    a, b = a.bfloat16(), b.bfloat16()
    parts = [x @ y for x, y in zip(a.chunk(4, 1), b.chunk(4), strict=True)]
    assert_matmul_close(torch.stack(parts).float().sum(0).bfloat16(), a, b)


def test_the_diagnosis_names_a_precision_that_then_passes(tf32):
    with archfit.simulate("MI300X"):
        a, b = factors(32)
        assert 'precision="tf32-truncated"' in verdict(a @ b, a, b, gpu="A100")
        assert 'precision="tf32-truncated"' in verdict(a @ b, a, b, precision="fp32")
        assert_matmul_close(a @ b, a, b, gpu="A100", precision="tf32-truncated")
        assert "NaN" in verdict(a @ b * torch.nan, a, b)
        assert "shape (48, 64)" in verdict((a @ b).T, a, b)


def test_batches_bias_scales_and_autocast(h100):
    layer, x = torch.nn.Linear(64, 32).cuda(), torch.randn(3, 5, 64, device="cuda")
    with torch.autocast("cuda", BF16):
        result = layer(x)
        assert_matmul_close(result, x, layer.weight.T, bias=layer.bias)
        assert "bug" in verdict(result, x, layer.weight.T)
    assert_matmul_close(result, x, layer.weight.T, bias=layer.bias)
    (a, b), rows, columns = (
        factors(64, dtype=E4),
        torch.rand(64, 1).cuda(),
        torch.rand(1, 48).cuda(),
    )
    result = torch._scaled_mm(a, b, rows, columns, out_dtype=HALF)
    assert_matmul_close(result, a, b, scale_a=rows, scale_b=columns)


def test_block_scales(h100, gpu_info):
    (a, b), along = factors(256, dtype=E4), (torch.rand(2, 64).cuda().T, torch.rand(2, 48).cuda())
    result = torch._scaled_mm(a, b, *along, out_dtype=BF16)
    assert_matmul_close(result, a, b, gpu=gpu_info, scale_a=along[0], scale_b=along[1])


def test_the_most_specific_override_applies():
    a, b = torch.rand(4, 8), torch.rand(8, 4)
    overrides = {"MI300X": 4, "gfx942": 3, "ROCm": 2}
    widths = [
        tolerance(a, b, gpu=gpu, overrides=overrides).atol / tolerance(a, b, gpu=gpu).atol
        for gpu in ("MI300X", "MI325X", "gfx1100", "A100")
    ]
    assert widths == pytest.approx([4, 3, 2, 1])


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "tf23"},
        {"overrides": 2},
        {"out_dtype": "fp16"},
        {"scale_a": "x"},
        {"overrides": {"amdd": 2}},
        {"overrides": {"amd": 0}},
        {"bias": torch.ones(3)},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(archfit.ArchfitError):
        tolerance(torch.ones(2, 2), torch.ones(2, 2), **options)
