"""Finding compilers, probing them, and caching the results."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from archfit.compilers.model import ToolKind
from archfit.compilers.search import find_tools
from archfit.packages.environments import Environment
from support import provision, sites
from support.builders import archfit_cli, write_files
from support.sites import causes, script

WINDOWS_CUDA = "root/Program Files/NVIDIA GPU Computing Toolkit/CUDA"


def found(site, kind, *, windows=False):
    host = replace(site.host(), is_windows=windows)
    tools = find_tools(kind, Environment(site.prefix, (site.packages,)), host)
    return [(tool.found_by, Path(tool.path).relative_to(site.folder).as_posix()) for tool in tools]


def tools(site, *arguments, **options):
    return {Path(t["path"]): t for t in site.json("toolchain", *arguments, **options)["tools"]}


def test_every_place_on_linux_nearest_first(site):
    packages = site.packages.relative_to(site.folder).as_posix()
    expected = [
        ("TRITON_PTXAS_PATH", "mine/assembler"),
        ("Triton", f"{packages}/triton/backends/nvidia/bin/ptxas"),
        ("Triton", f"{packages}/triton/backends/nvidia/bin/ptxas-blackwell"),
        ("torch", f"{packages}/torch/bin/ptxas"),
        ("NVIDIA's wheel", f"{packages}/nvidia/cu13/bin/ptxas"),
        ("NVIDIA's wheel", f"{packages}/nvidia/cuda_nvcc/bin/ptxas"),
        ("conda", "conda/bin/ptxas"),
        ("CUDA_HOME", "home/bin/ptxas"),
        ("CUDA_PATH_V12_8", "v128/bin/ptxas"),
        ("PATH", "bin/ptxas"),
        ("standard folder", "root/usr/local/cuda-12.4/bin/ptxas"),
        ("standard folder", "root/opt/cuda/bin/ptxas"),
    ]
    write_files(site.folder, {path: "" for _, path in expected})
    (site.root / "usr/local/cuda-9").symlink_to("cuda-12.4")
    site.set(TRITON_PTXAS_PATH=site.folder / "mine/assembler", CONDA_PREFIX=site.folder / "conda")
    site.set(CUDA_HOME=site.folder / "home", CUDA_PATH_V12_8=site.folder / "v128")
    assert found(site, ToolKind.PTXAS) == expected


@pytest.mark.parametrize(
    ("kind", "path", "windows"),
    [
        (ToolKind.NVCC, f"{WINDOWS_CUDA}/v12.8/bin/nvcc.exe", True),
        (ToolKind.NVRTC, f"{WINDOWS_CUDA}/v13.0/bin/x64/nvrtc64_130_0.dll", True),
        (ToolKind.HIPRTC, "root/Program Files/AMD/ROCm/6.2/bin/hiprtc0602.dll", True),
        (ToolKind.HIPCC, "root/Program Files/AMD/ROCm/6.2/bin/hipcc.bat", True),
        (ToolKind.PTXAS, "env/Library/bin/ptxas.exe", True),
        (ToolKind.CLANG, "root/opt/rocm-7.1.0/lib/llvm/bin/amdclang", False),
        (ToolKind.HIPRTC, "root/opt/rocm/lib/libhiprtc.so.7", False),
        (ToolKind.NVRTC, "root/usr/lib/x86_64-linux-gnu/libnvrtc.so.12", False),
    ],
)
def test_standard_folders(site, kind, path, windows):
    write_files(site.folder, {path: ""})
    assert [name for _, name in found(site, kind, windows=windows)] == [path]
    assert not found(site, kind, windows=not windows)


def test_the_layout_of_nvidias_real_wheels_for_windows(site):
    for name in ("nvidia-cuda-nvrtc==13.0.88", "nvidia-cuda-nvcc-cu12==12.8.93"):
        shutil.unpack_archive(provision.wheel(name, "win_amd64"), site.packages, "zip")
    names = [path for kind in ToolKind for _, path in found(site, kind, windows=True)]
    assert [Path(name).name for name in names] == ["ptxas.exe", "nvrtc64_130_0.dll"]


def test_nvrtc_is_asked_about_suffixes_by_compiling(site):
    (tool,) = tools(site.add(sites.nvrtc_wheels("12.8"))).values()
    assert (tool["kind"], tool["version"]) == ("nvrtc", "12.8")
    assert {"sm_70", "sm_90a", "sm_100", "sm_100a"} <= set(tool["supports"])
    assert not {"sm_100f", "sm_110", "sm_121"} & set(tool["supports"])


def test_nvccs_list_is_what_it_compiles_for(site, cuda, tmp_path):
    tool = tools(site.set(CUDA_HOME=cuda.home))[cuda.home / "bin/nvcc"]
    source = write_files(tmp_path, {"k.cu": ""}) / "k.cu"
    for target in ("sm_70", "sm_90a", "sm_100f", "sm_101", "sm_110a"):
        done = site.call(cuda.home / "bin/nvcc", "-cubin", f"-arch={target}", source)
        assert (target in tool["supports"]) == (done.returncode == 0)


def test_hiprtc_crashes_on_a_target_and_is_still_used_for_the_rest(site):
    site.set(ROCM_PATH=sites.hiprtc_home())
    kernel = sites.EXAMPLES / "matmul.cu"
    document = site.json("compile", kernel, gpu=["gfx942", "gfx950"])
    assert [(o["target"], o["compiler"]) for o in document["outputs"]] == [("gfx942", "hiprtc 6.3")]
    assert causes(document) == ["error:assembler-too-old"]


def test_a_clang_without_rocm(site, clang):
    tool = tools(site.set(PATH=f"{clang.bin}:{site.bin}"))[clang.bin / "clang-22"]
    assert tool["bare"]
    assert {"gfx90a", "gfx950", "gfx1201", "gfx11-generic"} <= set(tool["supports"])


def test_a_clang_with_no_amd_back_end_is_left_out(site):
    script(site.bin / "clang", "echo Apple clang version 17.0.0")
    assert not tools(site)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("sleep 600 & sleep 600", "does not finish in 8 seconds"),
        ("kill -SEGV $$", "crashes (SIGSEGV)"),
        ("echo 'error: no licence' >&2; exit 3", "fails: no licence"),
        ("echo hello", "does not report its version; it prints: hello"),
        ("exec yes", "prints too much output"),
        ("echo release 12.8", "cannot assemble: release 12.8"),
    ],
)
def test_a_broken_tool_is_listed_and_the_search_goes_on(site, body, reason):
    bad = script(site.prefix / "bin/ptxas", body)
    (site.bin / "ptxas").symlink_to(sites.ptxas("12.8"))
    listed = tools(site.set(ARCHFIT_TOOL_TIMEOUT="8" if "sleep" in body else "60"), gpu="A100")
    assert (listed[bad]["broken"], listed[bad]["chosen"]) == (reason, False)
    assert listed[site.bin / "ptxas"]["chosen"]


def test_files_that_do_not_run(site):
    write_files(site.prefix, {"bin/ptxas": "", "bin/nvcc": b"\x7fELF..", "lib/libnvrtc.so.12": "x"})
    (site.prefix / "bin/nvcc").chmod(0o755)
    (site.bin / "hipcc").symlink_to("gone")
    reasons = {tool["kind"]: tool["broken"] for tool in tools(site).values()}
    assert reasons.pop("nvrtc").startswith("cannot be loaded: ")
    assert reasons == {
        "ptxas": "is not executable",
        "nvcc": "is not a program for this machine",
        "hipcc": "does not exist",
    }


def test_answers_are_kept_until_the_file_or_what_it_wraps_changes(site):
    calls, real = site.folder / "calls", site.folder / "real"
    real.symlink_to(sites.ptxas("12.4"))
    wrapper = script(site.bin / "ptxas", f'echo >> {calls}; exec {real} "$@"')
    assert tools(site)[wrapper]["version"] == "12.4.131"
    calls.unlink()
    assert tools(site)[wrapper]["version"] == "12.4.131"
    assert not calls.exists()
    real.unlink()
    real.symlink_to(sites.ptxas("12.8"))
    assert tools(site)[wrapper]["version"] == "12.8.93"


def test_a_damaged_or_unwritable_cache_is_a_miss(site, monkeypatch):
    cache = site.folder / "cache"
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(cache))
    first = tools(site.add(sites.ptxas_wheel("11.8")))
    (entry,) = (cache / "tools").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert tools(site) == first
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", os.devnull)
    assert tools(site) == first


def test_a_bad_timeout_is_named(site):
    script(site.set(ARCHFIT_TOOL_TIMEOUT="soon").bin / "ptxas", "")
    outcome = archfit_cli("toolchain", "--python", site.prefix)
    assert (outcome.exit_code, "ARCHFIT_TOOL_TIMEOUT" in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    ("gpu", "cause", "fix"),
    [
        ("RTX 5090", "assembler-too-old", '"cuda-toolkit[nvcc]==13.0.*"'),
        ("MI300X", "compiler-missing", "conda install -c conda-forge hip-runtime-amd"),
    ],
)
def test_when_nothing_fits(site, gpu, cause, fix):
    site.add(sites.ptxas_wheel("12.4"))
    document = site.json("toolchain", gpu=gpu)
    assert causes(document) == [f"error:{cause}"]
    assert fix in document["findings"][0]["fixes"][0]
    outcome = archfit_cli("toolchain", "--python", site.prefix, "--gpu", gpu)
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith(f"The compilers here do not serve {gpu}")
    assert "sm_50 52 53 60 61 62 70 72 75 80 86 87 89 90(a); PTX up to 8.4" in outcome.stdout
