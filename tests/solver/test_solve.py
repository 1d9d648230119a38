"""`archfit solve`, with the real uv and an index on the loopback interface."""

import subprocess
import sys

import pytest
import tomlkit
import uv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import archfit
from support.builders import archfit_cli, archfit_json, make_wheel, ptx, write_files
from support.host_libraries import host_library
from support.index import serve

ON_LINUX = {"platform": "linux_x86_64", "python_version": "3.12"}
FLAGS = ("--platform=linux_x86_64", "--python-version=3.12")


@pytest.fixture
def index(tmp_path, monkeypatch):
    yield from serve(tmp_path, monkeypatch)


def publish(index, name, version, target="sm_70", isa="7.0", requires=()):
    """Add a release with one kernel, or with no GPU code if ``target`` is None."""
    files = {f"{name}/k.ptx": ptx(target, isa)} if target else {f"{name}/__init__.py": ""}
    index.add(files, name, version, requires=requires)


def solve(*targets, gpu="T4", **options):
    return archfit.solve(*targets, gpu=gpu, **ON_LINUX | options)


def chosen(solution):
    return {package.name: package.version for package in solution.packages}


def rejected(solution):
    return {(each.name, each.version): each.cause for each in solution.rejected}


def test_support_need_not_be_monotonic(index):
    for version, target in [("1", "sm_70"), ("2", "sm_80"), ("3", "sm_70"), ("4", "sm_90")]:
        publish(index, "ext", version, target)
    solution = solve("ext")
    assert (chosen(solution), rejected(solution)) == ({"ext": "3"}, {("ext", "4"): "arch-missing"})
    assert (solution.commands, solution.uv_commands) == (
        ("pip install ext==3",),
        ("uv pip install ext==3",),
    )
    assert chosen(solve("ext<3")) == {"ext": "1"}


def test_a_package_moves_with_the_dependency_that_it_pins(index):
    for version, target in [("1", "sm_70"), ("2", "sm_90")]:
        publish(index, "app", version, None, requires=[f"engine=={version}"])
        publish(index, "engine", version, target)
    solution = solve("app")
    assert chosen(solution) == {"app": "1", "engine": "1"}
    assert rejected(solution).keys() == {("app", "2"), ("engine", "2")}


def test_an_impossible_request_gets_uvs_explanation(index):
    publish(index, "a", "1", requires=["c==1"])
    publish(index, "b", "1", requires=["c==2"])
    publish(index, "c", "1")
    publish(index, "c", "2")
    outcome = archfit_cli("solve", "a", "b", "--gpu=T4", *FLAGS)
    assert outcome.exit_code == 1
    assert "requirements-conflict" in outcome.stdout
    assert "depend" in outcome.stdout and "c==2" in outcome.stdout  # noqa: PT018


def test_nothing_fits_without_a_newer_driver(index):
    publish(index, "ext", "1", isa="8.8")
    solution = solve("ext", driver="535")
    assert (solution.exit_code(), solution.packages) == (1, ())
    assert solution.findings[0].fixes[0].command == "Install an NVIDIA driver 575 or later"
    assert solve("ext", driver="575")


def test_nothing_fits_within_the_users_limit(index):
    publish(index, "ext", "1", "sm_70")
    publish(index, "ext", "2", "sm_90")
    (fix,) = solve("ext>=2").findings[0].fixes
    assert fix == "Drop the limit >=2 on ext  # then ext 1 fits"


def test_a_fleet_that_must_be_split(index, tmp_path):
    publish(index, "ext", "1", "sm_90a", "8.0")
    publish(index, "ext", "2", "sm_100a", "8.6")
    fleet = write_files(tmp_path, {"f.csv": "name,gpu\na,H100\nb,B200\nc,T4\n"}) / "f.csv"
    (fix,) = solve("ext", gpu=None, fleet=fleet).findings[0].fixes
    assert fix == "Split the machines: ext 1 for H100; ext 2 for B200; nothing fits T4"


def test_each_platform_of_a_fleet_gets_its_own_release(index, tmp_path):
    index.add({"ext/k.ptx": ptx()}, "ext", "1", "py3-none-win_amd64")
    index.add({"ext/k.ptx": ptx()}, "ext", "2", "py3-none-manylinux2014_x86_64")
    text = "gpu,platform\nA100,linux\nA100,windows\n"
    solution = solve("ext", gpu=None, fleet=write_files(tmp_path, {"f": text}) / "f", platform=None)
    assert [package.requirement.partition(" and")[0] for package in solution.packages] == [
        "ext==2 ; sys_platform == 'linux'",
        "ext==1 ; sys_platform == 'win32'",
    ]
    assert solution.commands[1] == "pip install ext==1  # on windows-x86_64"


@pytest.mark.parametrize(
    ("asked", "driver", "name"),
    [("cupy", "580", "cupy-cuda13x"), ("cupy-cuda13x", "535", "cupy-cuda12x")],
)
def test_the_sibling_name_that_suits_the_driver(index, asked, driver, name):
    for major in (12, 13):
        publish(index, f"cupy-cuda{major}x", "14.0")
    assert chosen(solve(asked, driver=driver)) == {name: "14.0"}


@pytest.mark.vendor
def test_a_runtime_wheel_that_is_needed_and_not_declared_is_added(index, cuda12, tmp_path):
    objects = (cuda12.compile(tmp_path / "k.o", "75", "-c"), cuda12.home / "lib/libcudart_static.a")
    library = host_library("_C.so", "", ("libcurand.so.10",), objects)
    index.add({"ext/_C.so": library}, "ext", "1")
    assert "The system must provide CUDA 12." in solve("ext").notes
    index.add(
        {"nvidia/libcurand.so.10": host_library("libcurand.so.10")}, "nvidia-curand-cu12", "10.3"
    )
    assert chosen(solve("ext")) == {"ext": "1", "nvidia-curand-cu12": "10.3"}
    assert chosen(solve("ext", system="cuda=12.4")) == {"ext": "1"}


@pytest.mark.parametrize(
    ("gpu", "driver", "requirement", "variant"),
    [
        ("A100", None, "torch==2.14.0", None),
        ("V100", None, "torch==2.14.0+cu126", "cu126"),
        ("A100", "535", "torch==2.14.0+cu126", "cu126"),
        ("MI300X", None, "torch==2.14.0+rocm7.2", "rocm7.2"),
    ],
)
def test_torch_comes_from_pytorchs_index_where_it_must(index, gpu, driver, requirement, variant):
    index.add({}, "torch", "2.14.0", "cp312-cp312-manylinux_2_28_x86_64", requires=["triton"])
    index.add({}, "triton", "3.8.0")
    solution = solve("torch", gpu=gpu, driver=driver)
    torch = solution.packages[0]
    assert (torch.requirement, torch.basis, solution.ok) == (requirement, "table", True)
    assert torch.index == (variant and f"https://download.pytorch.org/whl/{variant}")
    assert ("triton" in chosen(solution)) == (variant is None)


TORCH_TAG = "cp312-cp312-manylinux_2_28_x86_64"


def test_companions_are_those_published_with_the_build_of_torch(index):
    for torch, vision in [("2.7.1", "0.22.1"), ("2.14.1", "0.29.1")]:
        index.add({}, "torch", torch, TORCH_TAG)
        publish(index, "torchvision", vision, "sm_90", requires=[f"torch=={torch}"])
    for version in ("2.7.1", "2.11.0"):
        publish(index, "torchaudio", version, "sm_90")
    solution = solve("torchvision", "torchaudio", driver="470")
    assert chosen(solution) == {
        "torch": "2.7.1+cu118",
        "torchaudio": "2.7.1",
        "torchvision": "0.22.1",
    }


def test_an_old_torch_gets_numpy_1(index):
    index.add({}, "torch", "2.2.2", TORCH_TAG)
    for version in ("1.26.4", "2.1.0"):
        publish(index, "numpy", version, None)
    publish(index, "app", "1", None, requires=["numpy", "torch"])
    assert "numpy==1.26.4" in solve("app").commands[0]
    assert solve("app", "numpy>=2").exit_code() == 1


def test_a_pin_on_a_build_that_no_index_has_keeps_its_release(index):
    for version in ("2.4.1", "2.14.0"):
        index.add({}, "torch", version, TORCH_TAG)
    assert chosen(solve("torch==2.4.1+cu121")) == {"torch": "2.4.1"}


def test_a_placeholder_release_is_no_solution(index):
    publish(index, "ext", "1", None)
    publish(index, "ext", "2", "sm_90")
    solution = solve("ext")
    assert (solution.exit_code(), rejected(solution)["ext", "1"]) == (1, "cpu-only-build")


PROJECT = '[project]\nname = "p"\ndependencies = ["ext", "ours"]\n[tool.uv.sources]\n'
UV_LOCK = 'version = 1\n[[package]]\nname = "p"\nsource = { virtual = "." }\n'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PROJECT + 'ours = { path = "../ours", editable = true }'),
        ("pyproject.toml", PROJECT + 'Ours = [{ git = "https://git.example/ours" }]'),
        ("pyproject.toml", PROJECT + "ours = { workspace = true }"),
        ("pyproject.toml", PROJECT + 'ours = { index = "undefined" }'),
        ("pyproject.toml", PROJECT.replace('"ours"', '"ours @ git+https://git.example/ours"')),
        (
            "uv.lock",
            UV_LOCK + 'metadata.requires-dist = [{name = "ext"}, {name = "ours", directory = "o"}]',
        ),
        ("pylock.toml", 'packages = [{name = "ext"}, {name = "ours", vcs = {type = "git"}}]'),
        ("r.txt", "ext\nours @ git+https://git.example/ours"),
    ],
)
def test_a_projects_own_source_is_not_replaced_from_the_index(index, tmp_path, name, text):
    publish(index, "ext", "1")
    publish(index, "ours", "99")
    solution = solve(write_files(tmp_path / "project", {name: text}) / name)
    assert (solution.commands, solution.exit_code()) == (("pip install ext==1",), 3)
    assert "ours was not read, and the commands leave it out" in solution.findings[-1].message
    assert not any("ours" in str(request) for request in index.requests)


def test_a_dependency_stays_on_the_index_that_its_project_names(index, tmp_path):
    publish(index, "ext", "1")
    publish(index, "ours", "99")
    private = tmp_path / "private"
    write_files(private / "ours", {"index.html": '<a href="ours-1-py3-none-any.whl">ours</a>'})
    make_wheel(private / "ours", {"ours/k.ptx": ptx()}, "ours", "1", "py3-none-any")
    text = f'{PROJECT}ours.index = "own"\n[[tool.uv.index]]\nname = "own"\n'
    project = write_files(tmp_path / "p", {"pyproject.toml": f'{text}url = "{private.as_uri()}"'})
    assert solve(project, gpu="A100").commands == (
        f"pip install ours==1 --index-url {private.as_uri()}",
        "pip install ext==1",
    )
    with pytest.raises(archfit.ArchfitError, match="cannot tie ours to its own index"):
        solve(project, gpu="A100", output=tmp_path / "c.txt")
    assert not (tmp_path / "c.txt").exists()


def test_the_commands_and_the_saved_set_keep_a_files_indexes(index, tmp_path):
    publish(index, "ext", "1")
    option = f"--extra-index-url {index.url}/simple"
    path = write_files(tmp_path, {"r.txt": f"{option}\next\n"}) / "r.txt"
    assert solve(path, output=tmp_path / "c.txt").commands == (f"pip install ext==1 {option}",)
    assert option in (tmp_path / "c.txt").read_text()


def test_the_block_for_a_project_names_the_index(index):
    index.add({}, "torch", "2.14.0", "cp312-cp312-manylinux_2_28_x86_64")
    text = archfit_cli("solve", "torch", "--gpu=V100", "--format=pyproject", *FLAGS).stdout
    block = tomlkit.parse(text)
    assert block["project"]["dependencies"] == ["torch==2.14.0+cu126"]
    (source,), (own,) = block["tool"]["uv"]["sources"]["torch"], block["tool"]["uv"]["index"]
    assert (source["index"], own["explicit"]) == (own["name"], True)


def test_a_package_that_ships_only_source_gets_its_build_command(index):
    index.files["llama_cpp_python-0.3.16.tar.gz"] = b""
    solution = solve("llama-cpp-python", gpu=["T4", "H100"])
    assert solution.exit_code() == 3
    assert "-DCMAKE_CUDA_ARCHITECTURES=75;90" in solution.commands[-1]
    assert solution.commands[-1].command.endswith("llama-cpp-python==0.3.16")


def test_source_that_cannot_serve_the_gpu_is_an_error(index):
    index.files["flash_attn-2.8.3.tar.gz"] = b""
    index.add({}, "torch", "2.14.0", "cp312-cp312-manylinux_2_28_x86_64")
    solution = solve("flash-attn", gpu="V100")
    assert (solution.exit_code(), solution.findings[0].cause) == (1, "feature-unsupported")


@pytest.mark.parametrize(
    "files",
    [
        {"r.txt": "ext>=1  # a comment\nother; sys_platform == 'win32'\n"},
        {"pyproject.toml": '[project]\nname = "p"\ndependencies = ["ext>=1"]\n'},
        {"pylock.toml": 'lock-version = "1.0"\n[[packages]]\nname = "ext"\nversion = "2"\n'},
        {
            "uv.lock": 'version = 1\n[[package]]\nname = "p"\nsource = { virtual = "." }\n'
            'metadata.requires-dist = [{ name = "ext", specifier = ">=1" }]\n'
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_each_kind_of_file(index, tmp_path, files):
    publish(index, "ext", "1", "sm_70")
    publish(index, "ext", "2", "sm_90")
    path = write_files(tmp_path / "project", files) / next(iter(files))
    assert chosen(solve(path)) == chosen(solve(requirements=path)) == {"ext": "1"}


@pytest.mark.parametrize("name", ["constraints.txt", "pylock.toml"])
def test_the_saved_set_installs_and_passes_check(index, tmp_path, name):
    publish(index, "app", "1", None, requires=["ext"])
    publish(index, "ext", "1", "sm_70")
    publish(index, "ext", "2", "sm_90")
    path = tmp_path / name
    for _ in range(2):  # The second run replaces the file.
        assert solve("app", output=path, python_version=None)
    assert archfit.check(requirements=path, gpu="T4")
    install = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable, "-r", path]
    options = ["--target", tmp_path / "site", "--index-url", f"{index.url}/simple"]
    subprocess.run([*install, *options], check=True, timeout=100)
    assert (tmp_path / "site/ext-1.dist-info").is_dir()


def test_a_file_of_the_users_is_never_overwritten(index, tmp_path):
    path = write_files(tmp_path, {"requirements.txt": "ext\n"}) / "requirements.txt"
    outcome = archfit_cli("solve", "-r", path, "-o", path, "--gpu=T4")
    assert (outcome.exit_code, path.read_text()) == (2, "ext\n")


def test_the_limit_on_downloads(index):
    publish(index, "ext", "1")
    solution = solve("ext", max_download=0)
    assert (solution.exit_code(), solution.packages) == (3, ())
    assert "--max-download" in solution.findings[0].fixes[0]


def test_an_index_that_is_down_gives_what_the_records_allow(index):
    index.faults["simple"] = [503] * 99
    document = archfit_json("solve", "nvidia-cudnn-cu12", "--gpu=V100", *FLAGS)
    assert document["packages"][0]["version"].startswith("9.10.")
    assert "records alone" in document["findings"][0]["message"]
    assert archfit_cli("solve", "ext", "--gpu=V100", *FLAGS).exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--gpu=T4"], "no requirement to solve"),
        (["ext"], "no GPU to solve for"),
        (["nosuch", "--gpu=T4"], "not a package on your index"),
        (["pytorch", "--gpu=T4"], "Ask for torch"),
        (["ext=1", "--gpu=T4"], "not a file, a folder or a valid requirement"),
        (["ext", "--gpu=T4", "-o", "pyproject.toml"], "not a valid name for a lock file"),
    ],
)
def test_bad_input(index, arguments, message):
    outcome = archfit_cli("solve", *arguments)
    assert (outcome.exit_code, message in outcome.stderr) == (2, True), outcome.stderr


RELEASE = st.tuples(
    st.sampled_from([None, "sm_70", "sm_80", "sm_90a"]),
    st.sampled_from(["8.0", "8.8"]),
    st.sampled_from(["", "==1", "==2", ">=2", "<3"]),
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    releases=st.lists(RELEASE, min_size=6, max_size=6),
    gpu=st.sampled_from(["T4", "A100", "H100"]),
    driver=st.sampled_from(["535", "580"]),
)
def test_whatever_it_proposes_resolves_and_passes_check(index, releases, gpu, driver):
    index.files.clear()
    # uv caches an index's pages by their address, so each example gets names of its own.
    app, engine = (f"{name}{len(index.requests)}" for name in ("app", "engine"))
    for version, (_, _, limit) in enumerate(releases[:3], 1):
        publish(index, app, str(version), None, requires=[engine + limit])
    for version, (target, isa, _) in enumerate(releases[3:], 1):
        publish(index, engine, str(version), target, isa)
    machine = {"gpu": gpu, "driver": driver}

    def passes(*pins):
        try:
            return archfit.check(*pins, with_deps=True, **machine, **ON_LINUX).ok
        except archfit.ArchfitError:
            return False

    solution = solve(app, **machine)
    if solution:
        assert passes(*(package.requirement for package in solution.packages if package.is_key))
    newer = range(int(chosen(solution).get(app, 0)) + 1, 4)
    assert not any(passes(f"{app}=={a}", f"{engine}=={e}") for a in newer for e in (1, 2, 3))
