import shutil
from contextlib import ExitStack

import pytest

from support import gate
from support.forges import gitea
from support.forges.github import GitHubProject
from support.forges.project import BOT

RULES = f"""
[land]
bot = "{BOT}"
LAND

[[land.platforms]]
name = "rocm"
gpus = ["MI300X"]
paths = ["csrc/hip/**"]
jobs = ["rocm / *"]
label = "ciflow/rocm"

[[land.platforms]]
name = "windows"
system = "windows"
paths = [".ci/windows/**"]
jobs = ["binaries / *windows*"]
label = "ciflow/binaries"
"""


@pytest.fixture(scope="session")
def gitea_server():
    with gitea.running() as server:
        yield server


@pytest.fixture
def start(request, tmp_path, monkeypatch):
    """A function that makes a project. ``land`` adds keys to [land]; ``more`` is appended."""
    forge = getattr(request, "param", "github")
    if forge == "github" and not shutil.which("npm"):
        pytest.skip("npm fetches GitHub's description of its API")
    with ExitStack() as stack:

        def make(land="", more=""):
            folder = tmp_path / f"clone{len(list(tmp_path.iterdir()))}"
            if forge == "gitea":
                project = gitea.GiteaProject(folder, request.getfixturevalue("gitea_server"))
            else:
                project = GitHubProject(folder)
                stack.callback(project.stop)
            monkeypatch.setenv("ARCHFIT_LAND_TOKEN", project.tokens[BOT])
            rules = RULES.replace("LAND", land) + more
            return project.start({"archfit.toml": rules, "a.py": "one\n"})

        yield make


@pytest.fixture
def project(start):
    return start()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    return gate.Clone(tmp_path / "clone").commit({"archfit.toml": gate.RULES})
