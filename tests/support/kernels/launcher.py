"""Launch kernels in tests. Under `nox -s real_gpu`, each also runs on the machine's GPU."""

import os
from functools import cache

import numpy as np
import pytest

import archfit
from support import provision
from support.kernels.cuda_driver import Driver

ON_REAL_GPU = bool(os.environ.get("ARCHFIT_TEST_REAL_GPU"))
# What the kernels extra installs.
NVIDIA_WHEELS = (
    "nvidia-cuda-cccl-cu12==12.9.27",
    "nvidia-cuda-nvcc-cu12==12.9.86",
    "nvidia-cuda-nvrtc-cu12==12.9.86",
    "nvidia-cuda-runtime-cu12==12.9.79",
)


def nvidia_wheels():
    return provision.pip_target("kernels-extra", *NVIDIA_WHEELS)


@cache
def real_gpu():
    return Driver()


class Launcher:
    def __init__(self, site, driver=None):
        self.site = site
        self.driver = driver

    def gpu_for(self, least):
        """Return an architecture from ``least`` on: that one, or the real GPU's if there is one."""
        is_later = self.driver and int(self.driver.arch[3:]) >= int(least[3:])
        return self.driver.arch if is_later else least

    def arch_of(self, gpu):
        return archfit.gpu(gpu).arch

    def __call__(self, source, name, grid, block, args=(), *, is_exact=False, **options):
        """Launch the kernel. With a real GPU of that architecture, leave its results in the arrays.

        The test then judges the GPU by the same reference. With ``is_exact``, the two must also
        have the same bits.
        """
        options = {"gpu": self.gpu_for("sm_80"), "python": self.site.prefix} | options
        arrays = (
            [each for each in args if isinstance(each, np.ndarray)]
            if isinstance(args, list)
            else []
        )
        before = [array.copy() for array in arrays] if self.driver else []
        result = archfit.launch(source, name, grid, block, args, **options)
        if not self.driver:
            return result
        is_plain = isinstance(source, str) and all(
            isinstance(each, np.ndarray | np.generic) for each in args
        )
        if not (result and is_plain and arrays) or self.arch_of(options["gpu"]) != self.driver.arch:
            pytest.skip("this launch is not one for this GPU")
        simulated = [array.copy() for array in arrays]
        for array, original in zip(arrays, before, strict=True):
            array[...] = original
        self._on_gpu(source, name, grid, block, args, options)
        for ours, theirs in zip(simulated, arrays, strict=True) if is_exact else ():
            np.testing.assert_array_equal(ours, theirs, "the executor and the GPU disagree")
        return result

    def _on_gpu(self, source, name, grid, block, args, options):
        target = self.driver.arch + "a" * (self.driver.arch == "sm_90")
        (output,) = archfit.compile_kernel(
            source, gpu=target, python=self.site.prefix, launchable=False
        ).outputs
        (symbol,) = (each.name for each in output.kernels if name is None or name in each.name)
        self.driver.launch(output.image, symbol, grid, block, args, options.get("shared_memory", 0))
