"""For every known GPU and driver, what is recommended passes archfit's own rules."""

import itertools
import re
import shlex
from dataclasses import replace

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from archfit.binaries.model import Binary, Code, CodeKind, LoadedBy, Role, Runtime, Unit
from archfit.hardware import drivers
from archfit.hardware.gpu_names import find_gpu
from archfit.machines.model import Machine
from archfit.packages.model import Origin, Package, Selection
from archfit.pytorch.releases import Demand, torch_builds
from archfit.verdicts.fix_commands import TorchAdvice
from archfit.verdicts.judge import judge

PLATFORMS = ["linux-x86_64", "linux-aarch64", "windows-x86_64"]


def as_package(build, platform):
    """Return the build as a package, so that the rules of `check` judge the recommendation."""
    is_cuda = build.variant.startswith("cu")
    kind = CodeKind.SASS if is_cuda else CodeKind.AMDGPU
    codes = frozenset(Code(kind, target.arch) for target in build.targets(platform))
    library = Binary(
        "torch/lib/libtorch_cuda.so",
        1,
        "PE" if platform.startswith("windows") else "ELF",
        Role.LIBRARY,
        runtime=Runtime("CUDA", str(build.runtime), "") if is_cuda else None,
        units=(Unit("", LoadedBy.REGISTERED, codes),),
    )
    return Package("torch", str(build), Origin.FILE, "", (library,))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_every_recommended_build_is_native(catalog, platform):
    versions = [None, *(release.driver for release in catalog.cuda.values())]
    recommended = 0
    for arch, version in itertools.product(catalog.architectures, versions):
        gpu = find_gpu(arch, catalog)
        driver = drivers.parse_driver(version, catalog) if version else None
        for python, near in [(None, None), (Version("3.10"), Version("2.5.1"))]:
            build = TorchAdvice(Demand(gpu, driver, platform), catalog, python, near).build()
            if build:
                selection = Selection("", (as_package(build, platform),))
                (result,) = judge([selection], {arch: Machine(gpu, driver)}, {})
                assert result.verdict == "native", (arch, version, str(build))
                assert (
                    python is None
                    or build.release.first_python <= python <= build.release.last_python
                )
                recommended += 1
    assert recommended > 100


def test_there_is_always_a_next_step(catalog):
    for arch, platform in itertools.product(catalog.architectures, PLATFORMS):
        demand = Demand(find_gpu(arch, catalog), drivers.parse_driver("470", catalog), platform)
        fix = TorchAdvice(demand, catalog, Version("3.12")).by_any_means()[0]
        assert re.match(
            r"pip (un)?install |(TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH)=.* no PyTorch build", fix
        )


def test_the_commands_pin_a_matching_set(catalog):
    demand = Demand(find_gpu("V100", catalog))
    pip, uv = TorchAdvice(demand, catalog, near=Version("2.11.0")).by_any_means()
    *_, torch, vision, audio, flag, url = shlex.split(pip)
    pins = [str(Requirement(spec).specifier) for spec in (torch, vision, audio)]
    assert pins == ["==2.11.0+cu126", "==0.26.0+cu126", "==2.11.0+cu126"]
    assert (flag, url[-10:]) == ("--index-url", "/whl/cu126")
    assert uv == pip.replace("pip install --force-reinstall", "uv pip install --reinstall")


def test_another_build_of_torch_leaves_its_dependencies_alone(catalog):
    demand = Demand(find_gpu("GTX 1080", catalog))
    pip, uv = TorchAdvice(demand, catalog, near=Version("2.8.0")).by_any_means()
    assert pip.startswith("pip install torch==2.8.0+cu126 torchvision==0.23.0+cu126 torchaudio==")
    assert uv == f"uv {pip}"


def test_companions_without_a_label_are_removed_first(catalog):
    demand = Demand(find_gpu("V100", catalog))
    pip, _ = TorchAdvice(demand, catalog, near=Version("2.12.0+cpu")).by_any_means()
    assert pip.startswith("pip uninstall -y torchaudio && pip install torch==2.12")


@pytest.mark.parametrize(
    ("gpu", "driver", "python", "remark"),
    [
        ("RTX 5090", "550", "3.12", "after installing a driver 580"),
        ("K80", None, "3.14", "under Python 3.9 to 3.12"),
        ("RX 6700 XT", None, "3.12", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
    ],
)
def test_what_must_change_first_is_said(catalog, gpu, driver, python, remark):
    demand = Demand(find_gpu(gpu, catalog), driver and drivers.parse_driver(driver, catalog))
    assert remark in TorchAdvice(demand, catalog, Version(python)).by_any_means()[0]


def test_measured_rows_exist(catalog):
    rows = {
        (b.version, f"{b.variant}.{p}")
        for b in torch_builds(catalog)
        for p in PLATFORMS
        if b.targets(p)
    }
    assert {(v, row) for v, release in catalog.torch.items() for row in release.measured} <= rows


def test_beside_an_extension_the_driver_comes_before_another_torch(catalog):
    build = next(b for b in torch_builds(catalog) if str(b) == "2.14.1+cu130")
    torch = as_package(build, PLATFORMS[0])
    library = replace(torch.binaries[0], path="ext/_C.so", imports=("libc10.so",))
    both = (torch, replace(torch, name="ext", binaries=(library,)))
    machine = Machine(find_gpu("A100", catalog), drivers.parse_driver("535", catalog))
    own, other = judge([Selection("", both, together=True)], {"": machine})
    fixes = own.findings[0].fixes
    assert fixes[0] == "Install an NVIDIA driver 580 or later"
    assert fixes[-1].endswith("# ext must then be built for it")
    assert "Use the project's build for CUDA 12 or earlier" in other.findings[0].fixes
