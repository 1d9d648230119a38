import importlib.util
import os
import platform
import shutil
import sys
from functools import partial

import pytest
from hypothesis import settings

from archfit.hardware.catalog import load_catalog
from archfit.machines.local import Host
from support.compilers import Clang, Cuda
from support.kernels.instructions import Instructions
from support.kernels.launcher import ON_REAL_GPU, Launcher, nvidia_wheels, real_gpu
from support.sites import Site, hiprtc_home

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# These folders need torch. All other tests must pass without it.
collect_ignore = [] if importlib.util.find_spec("torch") else ["ops", "simulation", "testing"]
collect_ignore += [] if ON_REAL_GPU else ["real_gpu"]
STRICT = bool(os.environ.get("ARCHFIT_TEST_STRICT"))


def pytest_collection_modifyitems(items):
    for item in items:
        if {"cuda", "cuda12", "cuda13", "clang", "site", "kernel_site"} & set(item.fixturenames):
            item.add_marker("vendor")


def pytest_runtest_setup(item):
    if item.get_closest_marker("vendor") or item.get_closest_marker("heavy"):
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            pytest.skip("the vendors' tools are installed for Linux on x86-64 only")
        if not shutil.which("g++"):
            pytest.skip("nvcc needs g++")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if STRICT and report.skipped:
        report.outcome, report.longrepr = (
            "failed",
            f"ARCHFIT_TEST_STRICT forbids: {report.longrepr}",
        )
    return report


@pytest.fixture(autouse=True)
def _plain_machine(monkeypatch, tmp_path_factory):
    """Give every test a machine with no GPU, no user settings and an empty cache."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(
            ("ARCHFIT_HARDWARE", "HSA_", "BNB_", "PYTHONPATH", "FORCE_COLOR", "TRITON_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(home / "cache"))
    monkeypatch.setattr("archfit.hardware.catalog.personal_file", lambda: home / "hardware.toml")
    monkeypatch.setattr("archfit.api.arguments.Host", partial(Host, lambda *_: None, list, home))


@pytest.fixture
def catalog():
    return load_catalog()


@pytest.fixture(scope="session")
def cuda12():
    return Cuda.release_12_9()


@pytest.fixture(scope="session")
def cuda13():
    return Cuda.release_13_5()


@pytest.fixture(scope="session", params=["cuda12", "cuda13"])
def cuda(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def clang():
    return Clang()


@pytest.fixture
def site(tmp_path, tmp_path_factory, monkeypatch):
    """Return an empty environment, on a machine whose only compiler is the system's gcc."""
    # Real tools give the same answers in every test, so the tests share this cache.
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "tools"))
    site = Site(tmp_path)
    monkeypatch.setattr("archfit.api.arguments.Host", site.host)
    return site


@pytest.fixture(scope="session")
def kernel_site(tmp_path_factory):
    """Return a machine with the kernels extra and hiprtc, and no other compiler."""
    site = Site(tmp_path_factory.mktemp("kernels")).add(nvidia_wheels())
    return site if ON_REAL_GPU else site.set(ROCM_PATH=hiprtc_home())


@pytest.fixture
def launch(kernel_site, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "tools"))
    monkeypatch.setattr("archfit.api.arguments.Host", kernel_site.host)
    return Launcher(kernel_site, real_gpu() if ON_REAL_GPU else None)


@pytest.fixture
def instructions(launch):
    return Instructions(launch)
