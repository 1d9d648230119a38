import pytest

from support import sites
from support.kernels.instructions import Instructions
from support.kernels.launcher import ON_REAL_GPU, Launcher, nvidia_wheels, real_gpu


@pytest.fixture(scope="session")
def kernel_site(tmp_path_factory):
    """Return a machine with the kernels extra and hiprtc, and no other compiler."""
    site = sites.Site(tmp_path_factory.mktemp("kernels")).add(nvidia_wheels())
    return site if ON_REAL_GPU else site.set(ROCM_PATH=sites.hiprtc_home())


@pytest.fixture
def launch(kernel_site, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "tools"))
    monkeypatch.setattr("archfit.api.arguments.Host", kernel_site.host)
    return Launcher(kernel_site, real_gpu() if ON_REAL_GPU else None)


@pytest.fixture
def ptx(launch):
    return Instructions(launch)
