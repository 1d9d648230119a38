"""The gate, on real git repositories."""

import re
import subprocess

import pytest

from support import provision
from support.builders import archfit_cli, archfit_json, write_files
from support.sites import causes

MANUAL = re.search(r"```toml\n(.*?)```", (provision.ROOT / "docs/gate.md").read_text(), re.S)[1]
RULES = f"""{MANUAL}
[[land.platforms]]
name = "a100"
gpus = "A100"
jobs = "cuda / a100"
words = "cublasLt"

[[land.platforms]]
name = "h100"
gpus = "H100"
jobs = "cuda / h100"

[[land.platforms]]
name = "windows"
system = "windows"
jobs = "binaries / *windows*"
paths = ".ci/windows/"
builds = "*-windows-*"

[release]
gpus = ["A100"]
cuda = ["12.8"]
platforms = ["linux-x86_64", "windows-x86_64"]
"""


class Clone:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-b", "main")

    def git(self, *arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.org")
        subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)

    def commit(self, files, subject="change"):
        write_files(self.folder, files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject)
        return self

    def plan(self, files, *options):
        write_files(self.folder, files)
        return archfit_json("land", "plan", *options)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    return Clone(tmp_path / "clone").commit({"archfit.toml": RULES})


def platform_summary(document):
    names = [platform["name"] for platform in document["platforms"]]
    return " ".join([*names, *(f"!{each['arch']}" for each in document["uncovered"])])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("HERE", ""),
        ("#ifdef USE_ROCM\nHERE\n#endif", "rocm"),
        ("#ifdef USE_ROCM\n#endif\nHERE", ""),
        ("#ifdef USE_ROCM\n#else\nHERE\n#endif", "a100 h100"),
        ("#if !defined(USE_ROCM) && __CUDA_ARCH__ >= 900\nHERE\n#endif", "h100"),
        ("#if defined(__CUDA_ARCH__) && \\\n  (__CUDA_ARCH__ >= 900) // x\nHERE\n#endif", "h100"),
        ("#if __CUDA_ARCH__ >= 900\n#elif __CUDA_ARCH__ >= 800\nHERE\n#endif", "a100"),
        ("#if __CUDA_ARCH__ >= 800\n#else\nHERE\n#endif", "a100 h100 !sm_70"),
        ("#if __CUDA_ARCH__ >= 900 || MINE\nHERE\n#endif", "a100 h100"),
        ("#if __CUDA_ARCH__ >= 1000\n#ifdef MINE\nHERE\n#endif\n#endif", "a100 h100 !sm_100"),
        ("#ifndef __CUDA_ARCH__\nHERE\n#endif", "a100 h100"),
        ("#if defined(__gfx1100__)\nHERE\n#endif", "rocm !gfx1100"),
        ("#if defined(__GFX9__)\nHERE\n#endif", "rocm"),
        ("#if USE_ROCM && ((\nHERE\n#endif\n#endif\n#else", "rocm a100 h100"),
        ("#ifdef _WIN32\nHERE\n#endif", "windows"),
        ("#ifndef _WIN32\nHERE\n#endif", ""),
        ("if torch.version.hip is not None:\n  for x in y:\n\n    HERE", "rocm"),
        ("if torch.version.hip:\n  pass\nHERE", ""),
        ("if torch.version.hip:\n  pass\nelse:\n  HERE", "a100 h100"),
        ("if not torch.version.hip:\n  HERE", "a100 h100"),
        ("if (\n  torch.version.hip\n  and x\n):\n  HERE", "rocm"),
        ('if (arch == "gfx1100") {\n\tHERE\n}', "rocm !gfx1100"),
        ("if torch.version.hip and not x:\n  HERE", "rocm"),
        ('if NVCC or x != "":\n  pass\nelif torch.version.hip:\n  HERE', "rocm"),
        ("if CUDA_VERSION >= 12:\n  pass\nelse:\n  HERE", "rocm a100 h100"),
        ("if use_cutlass:\n  pass\nelse:\n  HERE", ""),
        ("jobs:\n  build-rocm:\n    HERE", "rocm"),
        ("def without_rocm():\n  HERE", ""),
        ("x = CUDAExtension(\n  HERE\n)", "rocm a100 h100"),
        ("HERE(platform.system() != 'Linux')", "windows"),
        ("HERE(whl/cu128)", "a100 h100"),
        ("HERE(nvidia-cublas, 1)", "a100 h100"),
        ("HERE(ubuntu22.04-cuda12.2)", "a100 h100"),
        ("from aiter import HERE", "rocm"),
        ("HERE(__aiter__, aiter_bytes)", ""),
        ("if ROCM_WARP_SIZE_64:\n  HERE", "rocm"),
        ("if host_machine.system() == 'windows'\n  HERE\nendif", "windows"),
        ("if(USE_ROCM)\n  HERE\nendif()", "rocm"),
        ("if sys.platform == 'win32':\n  HERE", "windows"),
        ("if windows:\n  HERE", "windows"),
        ("#ifdef __linux__\n#else\nHERE\n#endif", "windows"),
        ("#ifdef __linux__\nHERE\n#endif", ""),
        ("HERE('gfx1100')", "rocm !gfx1100"),
        ("HERE('gfx94x')", "rocm"),
        ("HERE('gfx1400')", "rocm !gfx1400"),
        ("HERE(-arch=sm_90a)", "h100"),
        ("HERE(SM89OrLater)", "h100"),
        ("HERE(use_cublasLt)", "a100"),
        ("HERE(prism80, sm12, asm_90x, gfxinfo, left_hip, HIPAA, AMD64, windows)", ""),
        ("// HERE, as on gfx1100", ""),
    ],
)
def test_keywords_and_conditions_select_platforms(clone, source, expected):
    clone.commit({"a b.cpp": source.replace("HERE", "old").replace("\n", "\r\n")})
    assert (
        platform_summary(
            clone.plan({"a b.cpp": source.replace("HERE", "new").replace("\n", "\r\n")})
        )
        == expected
    )


def test_a_change_for_gfx1100_where_ci_has_only_an_mi300x(clone):
    document = clone.plan({"blas.cpp": 'int x;\nskip("gfx1100");', "README.md": "sm_120"})
    (platform,), (uncovered,) = document["platforms"], document["uncovered"]
    assert (platform["jobs"], platform["because"]) == (["rocm / *"], ["blas.cpp:2 says gfx1100"])
    assert (uncovered["arch"], uncovered["job"]) == ("gfx1100", "pytest --simulate-gpu gfx1100")
    assert [archfit_cli("land", "plan", *more).exit_code for more in ([], ["--strict"])] == [0, 1]
    assert "which no CI job has" in archfit_cli("land", "plan").stdout


def test_a_simulated_job_is_required_but_does_not_count_as_hardware(clone):
    virtual = (
        '[[land.platforms]]\nname = "virtual"\ngpus = "gfx1100"\njobs = "v"\nsimulated = true\n'
    )
    document = clone.commit({"archfit.toml": virtual + RULES}).plan({"x.py": "gfx1100"})
    assert (platform_summary(document), document["uncovered"][0]["simulated_by"]) == (
        "virtual rocm !gfx1100",
        ["virtual"],
    )


def test_removed_lines_and_renamed_files(clone):
    clone.commit({"csrc/hip/k.cpp": "int k;", "x.cu": "#if __CUDA_ARCH__ == 900\nint x;\n#endif\n"})
    clone.git("mv", "csrc/hip/k.cpp", "k.cpp")
    document = clone.plan({"x.cu": "#if __CUDA_ARCH__ == 900\n#endif\n"})
    assert platform_summary(document) == "rocm h100"
    assert document["platforms"][1]["because"][0].startswith("x.cu:2 (removed) is inside #if")


def test_a_new_cuda_version_needs_the_jobs_that_build_it(clone):
    assert platform_summary(clone.plan({"archfit.toml": RULES + "# A remark on gfx1100\n"})) == ""
    document = clone.plan({"archfit.toml": RULES.replace('["12.8"]', '["12.8", "12.9"]')})
    (because,) = document["platforms"][0]["because"]
    assert (platform_summary(document), "cp312-cu129-windows-x86_64" in because) == (
        "windows",
        True,
    )
    assert causes(document) == ["warning:no-signal"]
    assert "cp312-cu129-linux-x86_64." in document["findings"][0]["message"]
    document = clone.plan({"archfit.toml": RULES + '[release.dependencies.a]\npath = "absent"'})
    assert platform_summary(document) == "windows"


def test_the_rules_and_the_diff_come_from_the_right_commits(clone):
    clone.git("checkout", "-b", "change")
    clone.commit({"archfit.toml": RULES.replace(".ci/windows/", "none"), ".ci/windows/a.bat": ""})
    clone.git("checkout", "main")
    clone.commit({"csrc/hip/later.cpp": ""})
    document = clone.plan({"csrc/hip/untracked.cpp": ""}, "--base", "main", "--head", "change")
    assert (platform_summary(document), document["rules"]) == ("windows", "archfit.toml on main")


def test_bad_input(clone):
    assert "cannot find the commit" in archfit_cli("land", "plan", "--base=--all").stderr
    wrong = (
        '[[land.platforms]]\nname = "a"\ngpus = "H1000"\npath = "x"\n[[land.platforms]]\njobs = "b"'
    )
    done = archfit_cli("land", "plan", "--config", write_files(clone.folder, {"w": wrong}) / "w")
    assert (done.exit_code, "has 4 errors" in done.stderr) == (2, True)
    clone.commit({"archfit.toml": ""})
    assert "has rules for landing" in archfit_cli("land", "plan").stderr


def test_code_for_windows_with_no_such_platform(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plan = Clone(tmp_path).commit({"archfit.toml": MANUAL}).plan({"a.cpp": "#ifdef _WIN32\n"})
    assert "affects Windows, which no CI job has" in plan["findings"][0]["message"]


def summary_of_edit(clone, path, source, others=None):
    clone.commit({path: source.replace("HERE", "old"), **(others or {})})
    return platform_summary(clone.plan({path: source.replace("HERE", "new")}))


BACKENDS = """
if(${BACKEND} STREQUAL "hip")
set(ON_RED ON)
target_compile_definitions(lib PUBLIC RED)
else()
set(ON_RED OFF)
endif()
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("IF (MSVC) # )\nHERE()\nENDIF ()", "windows"),
        ("if(MSVC)\nelse()\nHERE()\nendif()", ""),
        ("if(NOT WIN32)\nelse()\nset(A\nHERE)\nendif()", "windows"),
        ('if(A)\nelseif(CMAKE_SYSTEM_NAME\nSTREQUAL "Windows")\nHERE()\nendif()', "windows"),
        ('#[[\nif(MSVC)\n]]\nmessage("if(MSVC)")\nHERE()', ""),
        ("if(WITH_CUDA AND NOT (A OR B))\nHERE()\nendif()", "a100 h100"),
        ("if(WITH_CUDA)\nelse()\nHERE()\nendif()", ""),
        (BACKENDS + "if(ON_RED)\nHERE()\nendif()", "rocm"),
        ("endif()\nelse()\n) if(\nHERE", ""),
    ],
)
def test_cmake_conditions(clone, source, expected):
    assert summary_of_edit(clone, "CMakeLists.txt", source) == expected


DEFINITIONS = {
    "CMakeLists.txt": BACKENDS,
    "setup.py": 'if torch.version.hip:\n    macros += [("BLUE", None)]\n',
    "meson.build": "if host_machine.system() == 'windows'\n  args += '-DGREEN'\nendif\n",
    "compat.h": """#ifndef COMPAT_H
#define COMPAT_H
#ifdef __HIPCC__
#define MINE 1
#else
#define MINE 0
#endif
#define NEWEST 900
#if !MINE && __CUDA_ARCH__ >= NEWEST
#define FAST
#endif
#define LOOP POOL
#define POOL LOOP
#endif
""",
}


@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        ("#if MINE", "rocm"),
        ("#if MINE\n#else", "a100 h100"),
        ("#ifdef FAST", "h100"),
        ("#ifdef RED", "rocm"),
        ("#ifdef BLUE", "rocm"),
        ("#ifdef GREEN", "windows"),
        ("#if ROCM_WARP_SIZE_64", "rocm"),
        ("#ifdef OTHER_COMPILER_MSVC", "windows"),
        ("#ifdef MAX_WINDOWS", ""),
        ("#if LOOP", ""),
        ("#ifndef CUDA_TOOLS_H\n#define CUDA_TOOLS_H", ""),
    ],
)
def test_a_projects_macros_are_traced(clone, directive, expected):
    assert summary_of_edit(clone, "a.cpp", f"{directive}\nHERE\n#endif", DEFINITIONS) == expected


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        ("gemm_sm80.cu", "HERE", "a100 h100"),
        ("hopper/gemm.h", "HERE", "h100"),
        ("ops.hip", "HERE", "rocm"),
        ("ParticlesGPUImpl.H", "HERE", "rocm a100 h100"),
        ("sum.cc", "int i = threadIdx.x;\nHERE", "rocm a100 h100"),
        ("trace.cpp", "#include <cupti.h>\nHERE", "a100 h100"),
        ("vector_device.c", "HERE", "rocm a100 h100"),
        ("ib/ib_device.c", "HERE", ""),
        ("device.c", "HERE", ""),
        ("metal/a.cpp", "if (on_gpu) {\n  HERE\n}", ""),
        ("render.device.h", "HERE", "rocm a100 h100"),
        ("codegen.py", 'bind("threadIdx.x")\nHERE', ""),
        ("HIPStream.h", "HERE", "rocm"),
        ("math.h", "MY_HOST_DEVICE int HERE();", "rocm a100 h100"),
        ("ops.cu", "CUtensorMap map;\nHERE", "a100 h100"),
        ("Dockerfile", "FROM --platform=x nvidia/cuda:12.2.2-base\nRUN HERE", "a100 h100"),
        ("ci.dockerfile", "ARG BASE=rocm/pytorch\nFROM $BASE\nRUN HERE", "rocm"),
        ("Dockerfile", "FROM ubuntu\nRUN HERE", ""),
        ("ci.yml", "- name: CUDA nightly\n  compiler: HERE", "a100 h100"),
        ("ci.yml", "- name: CUDA nightly\n- name: CPU\n  compiler: HERE", ""),
        ("ci.yml", "#- os: windows-2022 HERE", ""),
        ("build.bat", "HERE", "windows"),
        ("cuda/CMakeLists.txt", "HERE()", "a100 h100"),
        ("pascal/chip_amd64.py", "# if USE_ROCM\nHERE", ""),
        ("ada_norm.cu", "HERE", "rocm a100 h100"),
        ("ops.cu", "#ifdef USE_ROCM\nHERE\n#endif", "rocm"),
        ("ops.cu", "#if __CUDA_ARCH__ >= 800\n#else\nHERE\n#endif", "rocm a100 h100 !sm_70"),
        ("csrc/hip/ops.cu", "HERE", "rocm"),
        ("ci/win-build.yml", "HERE", "windows"),
        ("ops.cu.jinja", "HERE", "rocm a100 h100"),
        ("win_size.py", "HERE", ""),
        ("fmha/ck.py", "HERE", "rocm"),
        ("ops.h", "cutlass::half_t x;\nHERE", "a100 h100"),
        ("ops.cpp", "TORCH_LIBRARY_IMPL(x, CUDA, m) {}\nHERE", "rocm a100 h100"),
        ("setup.py", "def f():\n  HERE\n  return CUDAExtension()", "rocm a100 h100"),
        ("setup.py", "def f():\n  return CUDAExtension()\nHERE", ""),
        ("kernels/setup.py", "def f():\n  return CUDAExtension()\nHERE", "rocm a100 h100"),
        ("ops.cu", "\0HERE", "rocm a100 h100"),
        ("gemm_gfx942.co", "\0HERE", "rocm"),
        ("amd.png", "\0HERE", ""),
        ("ops.py", "import triton\nHERE", "rocm a100 h100"),
        ("ops.cpp", "cudaFree(HERE);", "rocm a100 h100"),
        ("ops.cpp", "#ifdef WITH_CUDA\n#include <cuda.h>\n#endif\nHERE", ""),
    ],
)
def test_file_names_and_gpu_source(clone, path, source, expected):
    assert summary_of_edit(clone, path, source) == expected


@pytest.mark.parametrize(("path", "expected"), [("a.cpp", "rocm a100 h100"), ("b.cpp", "")])
def test_host_source_that_a_cuda_extension_lists(clone, path, expected):
    setup = 'CUDAExtension(\n  "x",\n  ["a.cpp"],\n)\nCppExtension("y", ["b.cpp"])\n'
    assert summary_of_edit(clone, path, "HERE", {"setup.py": setup}) == expected


def test_gpu_source_with_no_gpu_job_is_a_warning_for_nvidia_only(clone):
    clone.commit({"archfit.toml": '[[land.platforms]]\nname = "cpu"\njobs = "test"\n'})
    assert platform_summary(clone.plan({"ops.cu": "int x;"})) == "!sm_70"


def test_one_edit_to_a_table_gives_one_warning(clone):
    rows = "".join(f'"{arch}": 1,\n' for arch in ("sm_75", "sm_86", "sm_120", "gfx1100"))
    document = clone.plan({"table.py": rows})
    assert (len(document["uncovered"]), causes(document)) == (4, ["warning:no-signal"])


def test_adding_to_a_list_affects_only_what_was_added(clone):
    clone.commit({"build.sh": 'archs="gfx90a;gfx1100"\n'})
    assert platform_summary(clone.plan({"build.sh": 'archs="gfx90a;gfx1100;gfx1201"\n'})) == (
        "rocm !gfx1201"
    )


@pytest.mark.parametrize(("copy", "expected"), [("x", "a100 h100"), ('"k.cu"', "rocm a100 h100")])
def test_cuda_source_with_a_hip_copy(clone, copy, expected):
    assert summary_of_edit(clone, "k.cu", "HERE", {"k.hip": copy}) == expected


@pytest.mark.parametrize(
    ("path", "subject", "expected"),
    [
        ("a.py", "Fix the windows build", "windows"),
        ("a.py", "[AMD] Fix it on gfx1100 too", "rocm"),
        ("a.py", "Add sliding windows", ""),
        ("a.md", "Explain Windows", ""),
    ],
)
def test_a_commits_subject_names_a_platform(clone, path, subject, expected):
    clone.commit({path: "x"}, subject)
    assert platform_summary(clone.plan({}, "--base", "HEAD^")) == expected


@pytest.mark.parametrize(("owner", "expected"), [("ROCm", "rocm"), ("other", "rocm a100 h100")])
def test_a_submodule(clone, owner, expected):
    clone.commit({".gitmodules": f'[submodule "a"]\npath = lib\nurl = ../../{owner}/lib.git\n'})
    clone.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    clone.git("commit", "-m", "change")
    assert platform_summary(clone.plan({}, "--base", "HEAD^", "--head", "HEAD")) == expected


def test_the_rest_of_a_pyproject_that_has_the_rules_is_read(clone):
    rules = MANUAL.replace("[[land", "[[tool.archfit.land")
    clone.commit({"archfit.toml": "", "pyproject.toml": rules})
    assert platform_summary(clone.plan({"pyproject.toml": rules + 'words = "ROCM"\n'})) == ""
    build = '[tool.scikit-build]\ncmake.define.USE_ROCM = "ON"\n'
    assert platform_summary(clone.plan({"pyproject.toml": rules + build})) == "rocm"


GPUS = "rocm a100 h100"
INCLUDE = '#include "lib/a.h"\n'


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({"k.cu": INCLUDE}, GPUS),
        ({"k.cu": INCLUDE, "main.cpp": INCLUDE}, ""),
        ({"k.cu": '#include "b.h"', "b.h": INCLUDE + '#include "b.h"'}, GPUS),
        ({"k.cu": f"#ifdef USE_ROCM\n{INCLUDE}#endif"}, "rocm"),
        ({"k.hip": INCLUDE}, "rocm"),
        ({"k.hip": INCLUDE, "opencl/k.cpp": INCLUDE}, "rocm"),
        ({"k.hip": f"\ufeff{INCLUDE}"}, "rocm"),
        ({"k.cu": f"/*\n{INCLUDE}*/"}, ""),
        ({"k.cu": '#include "a.h"', "a.h": ""}, ""),
        ({"k.cu": "#include <a.h>"}, ""),
        ({"gpu/k.cu": '#include "../lib/a.h"'}, GPUS),
        ({"main.cpp": f"#ifdef _WIN32\n{INCLUDE}#endif"}, "windows"),
        ({"main.cpp": f"#ifdef MY_USE_GPU\n{INCLUDE}#endif"}, GPUS),
        ({"main.cpp": f"#ifndef USE_ROCM\n{INCLUDE}#endif"}, ""),
        ({"k.cu": INCLUDE, "CMakeLists.txt": "add_library(x lib/a.h)"}, GPUS),
    ],
)
@pytest.mark.parametrize("is_committed", [False, True])
def test_a_header_belongs_to_the_builds_that_include_it(clone, others, expected, is_committed):
    assert summary_of_edit(clone, "lib/a.h", "HERE", others) == expected
    if is_committed:
        document = clone.commit({}).plan({}, "--base", "HEAD^", "--head", "HEAD")
        assert platform_summary(document) == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("#pragma once\n#include <cuda_runtime.h>", GPUS),
        ("#ifdef USE_ROCM\n#include <hip/hip_runtime.h>\n#else\n#include <cuda.h>\n#endif", GPUS),
        ("#ifdef WITH_CUDA\n#include <cuda_runtime.h>\n#endif", ""),
        ("#ifdef FAST\n#include <cuda_runtime.h>\n#endif", ""),
    ],
)
def test_source_that_needs_a_toolkit_through_its_headers(clone, header, expected):
    others = {"include/b.h": '#include "c.h"', "include/c.h": header}
    assert summary_of_edit(clone, "a.cpp", "#include <b.h>\nHERE", others) == expected


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ("add_library(x lib/a.cpp)", ""),
        ("if(USE_CUDA)\nlist(APPEND FILES lib/a.cpp)\nendif()", "a100 h100"),
        ("if(USE_CUDA)\nlist(APPEND FILES other/a.cpp)\nendif()", ""),
        ("if(USE_CUDA)\nadd_library(x lib/a.cpp)\nelse()\nadd_library(x lib/a.cpp)\nendif()", ""),
        ("if(USE_CUDA)\nlist(REMOVE_ITEM FILES lib/a.cpp)\nendif()", ""),
        ("if(WIN32)\ntarget_sources(x PRIVATE ${ROOT}/lib/a.cpp)\nendif()", "windows"),
        ("set(HIP_SOURCES ${CMAKE_CURRENT_SOURCE_DIR}/lib/a.cpp)", "rocm"),
        ("if(USE_GPU)\nfile(GLOB FILES lib/*.cpp)\nendif()", GPUS),
        ("if(USE_GPU)\nfile(GLOB FILES *.cpp)\nendif()", ""),
        ("if(USE_GPU)\nfile(GLOB_RECURSE FILES *.cpp)\nendif()", GPUS),
        ("if(USE_HIP)\nadd_subdirectory(lib)\nendif()", "rocm"),
        ("add_subdirectory(lib)", ""),
        ("if(USE_CUDA OR USE_HIP OR USE_OPENCL)\nadd_subdirectory(lib)\nendif()", GPUS),
        ("if(EXAMPLES_C OR EXAMPLES_CUDA)\nadd_subdirectory(lib)\nendif()", ""),
        ("if(FAST AND NOT USE_HIP)\nadd_subdirectory(lib)\nendif()", ""),
        ("set(D ${CMAKE_SOURCE_DIR}/lib)\nif(WIN32)\nfile(GLOB F ${D}/*.cpp)\nendif()", "windows"),
        ("set(D x lib)\nforeach(d ${D})\nif(USE_HIP)\nfile(GLOB F ${d}/*.cpp)\nendif()", "rocm"),
        ("set(D other)\nif(WIN32)\nfile(GLOB F ${D}/*.cpp)\nendif()", ""),
        ("if(USE_HIP)\ninclude(More)\nendif()", "rocm"),
        ("add_library(x $<$<BOOL:${USE_HIP}>:lib/a.cpp>)", "rocm"),
        ("set(MORE lib/a.cpp)\nif(WIN32)\nadd_library(x ${MORE})\nendif()", "windows"),
        ("set(MORE lib/a.cpp)\nif(WIN32)\nf(x ${MORE})\nendif()\nf(y ${MORE})", ""),
        ("#[[\n# ]]\nif(WIN32)\nadd_library(x lib/a.cpp)\nendif()", "windows"),
        ("macro(m)\nenable_language(CUDA)\nendmacro()", ""),
        ("function(f)\nreturn()\nendfunction()\nenable_language(CUDA)", GPUS),
        ("project(x LANGUAGES CXX CUDA)", GPUS),
        ("find_package(CUDAToolkit REQUIRED)", GPUS),
        ("find_package(CUDAToolkit)", ""),
        ("if(USE_CUDA)\nenable_language(CUDA)\nendif()", ""),
        ("if(USE_CUDA)\nelseif(USE_HIP)\nelse()\nmessage(FATAL_ERROR no)\nendif()", GPUS),
        ("if(NOT USE_CUDA)\nreturn()\nendif()\nenable_language(CUDA)", ""),
        ("set_property(CACHE B PROPERTY STRINGS CUDA HIP)\nif(B STREQUAL HIP)\nendif()", GPUS),
        ("set_property(CACHE B PROPERTY STRINGS CPU HIP)\nif(B STREQUAL HIP)\nendif()", ""),
    ],
)
def test_source_belongs_to_the_builds_for_which_cmake_takes_it(clone, top, expected):
    others = {"CMakeLists.txt": top, "lib/CMakeLists.txt": "add_library(y ${FILES})"}
    if "More" in top:
        others["cmake/More.cmake"] = "add_library(z lib/a.cpp)"
    assert summary_of_edit(clone, "lib/a.cpp", "HERE", others) == expected


@pytest.mark.parametrize(
    ("path", "source", "expected"),
    [
        ("a.cpp", "#if defined(MY_USING_GPU)\nHERE\n#endif", GPUS),
        ("a.cpp", "#ifndef MY_USING_GPU\nHERE\n#endif", ""),
        ("a.cpp", "#ifndef CPU_ONLY\nHERE\n#endif", GPUS),
        ("a.cpp", "#ifdef CPU_ONLY\nHERE\n#endif", ""),
        ("a.cpp", "#ifdef HAVE_RCCL\nHERE\n#endif", "rocm"),
        ("a.cpp", "if (gpu_enabled) {\n  HERE;\n}", GPUS),
        ("a.cpp", "if (!gpu_enabled) {\n  HERE;\n}", ""),
        ("a.cpp", "if (!gpu_enabled) {\n} else {\n  HERE;\n}", GPUS),
        ("a.cpp", "void f(\n    int x) {\n  if (on_gpu) {\n  } else {\n    HERE;\n  }\n}", ""),
        ("a.cpp", "if (\n    a &&\n    on_gpu) {\n  HERE;\n}", GPUS),
        ("a.cpp", "void copyToGpu(int x) {\n  HERE;\n}", GPUS),
        ("a.cpp", "TEST(Index, OnGpu) {\n  HERE;\n}", GPUS),
        ("a.cpp", "HERE(at::kCUDA);", GPUS),
        ("a.py", "if x.is_cuda and not y:\n  HERE", GPUS),
        ("a.py", "if x.is_cuda:\n  pass\nelse:\n  HERE", ""),
        ("a.py", "if device != 'cuda':\n  HERE", ""),
        ("a.py", "@requires_gpu\ndef f():\n  HERE", GPUS),
        ("a.py", "@requires_gpu\ndef f():\n  pass\nHERE", ""),
        ("a.py", "@skipIf(not has_gpu(), 'x')\nclass T:\n  def f(self):\n    HERE", GPUS),
        ("a.py", "@skipIf(has_gpu(), 'x')\ndef f():\n  HERE", ""),
        ("a.py", "class E:\n  'Only this.'\n@requires_gpu\ndef f():\n  HERE", GPUS),
        ("a.py", "@click.option('--gpu')\ndef f():\n  HERE", ""),
        pytest.param("a.py", f"if not x:\n  y = {'x + ' * 400}x\nHERE", "", id="deep"),
        ("a.py", "pytestmark = pytest.mark.gpu\nHERE", GPUS),
        ("a.py", "def f():\n  if not has_gpu:\n    return\n  HERE", GPUS),
        ("a.py", "def f():\n  HERE\n  if not has_gpu:\n    return", ""),
        ("a.py", "cannot be parsed\nif use_gpu:\n  HERE", GPUS),
    ],
)
def test_code_that_runs_only_with_a_gpu(clone, path, source, expected):
    assert summary_of_edit(clone, path, source) == expected


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        ("k.cu", "/* a\n   b */\nint x;", "/* a\n   c */\nint x;", ""),
        ("k.cu", "f(a, b); // x\n", "f(a,\n  b); // y\n", ""),
        ("k.cu", "f();\ng();\nh();\n", "f();\n/*\ng();\n*/\nh();\n", GPUS),
        ("k.cu", 'f("a  b");', 'f("a b");', GPUS),
        ("k.cu", 'f("/*");\nold();\nf("*/");', 'f("/*");\nnew();\nf("*/");', GPUS),
        ("k.cu", 's = R"(\n/* a\nb\n)";', 's = R"(\n/* a\nc\n)";', GPUS),
        ("k.cu", 'a=-1; f("ERROR");', 'a = -1; f("ERROR");', ""),
        ("k.cu", "#define F \\\n  a\n", "#define F \\\n/* why */\n  a\n", GPUS),
        ("k.py", "import triton  # old\n", "import triton  # new\n", ""),
        ("k.py", "import cupy\ns = '''\n# define A 1\n'''", "import cupy\ns = '''\n'''", GPUS),
        ("k.cu", "#define F \\\n  a\n", "#define F \\\n/* why */ \\\n  a\n", ""),
        ("k.cu", "#define F (x)\n", "#define F(x)\n", GPUS),
        ("k.cu", "a = b + +c;", "a = b ++c;", GPUS),
        ("k.py", 'import triton\n"""Old\ntext."""', 'import triton\n"""New\ntext."""', ""),
        ("k.py", 'import triton\nx = """\nold"""', 'import triton\nx = """\nnew"""', GPUS),
        ("k.py", "import triton\nif a:\n  b\nc\n", "import triton\nif a:\n  b\n  c\n", GPUS),
    ],
)
def test_comments_and_layout_are_not_code(clone, path, old, new, expected):
    assert platform_summary(clone.commit({path: old}).plan({path: new})) == expected


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("GNUmakefile", "# if HIP\nx = 1\n# endif\n", ""),
        ("rules.mk", "#if USE_ROCM is set\nx = 1\n", ""),
        ("meson.build", "# if USE_ROCM\nx = 1\n", ""),
        ("configure.ac", "# if USE_ROCM is set\n#ifdef A\n#endif\nx=1\n", ""),
        ("solver.F90", "#ifdef USE_ROCM\nx = 1\n#endif\n", "rocm"),
    ],
)
def test_a_comment_that_starts_with_if_opens_no_branch(clone, path, text, expected):
    result = clone.commit({path: text}).plan({path: text.replace("1", "2")})
    assert platform_summary(result) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ifdef USE_HIP\nx = old\nendif\n", "rocm"),
        ("ifdef USE_HIP\nendif # HIP\nx = old\n", ""),
        ("ifeq (${cuda},1)\n  ifdef DEBUG\n    x = old\n  endif\nendif\n", "a100 h100"),
        ("ifneq ($(strip $(HIP)), )\nx = old\nendif\n", "rocm"),
        ("ifeq 'yes' '$(WITH_CUDA)'\nx = old\nendif\n", "a100 h100"),
        ("ifeq ($(API),cuda)\nelse ifeq ($(API),hip)\nx = old\nendif\n", "rocm"),
        ("ifndef USE_CUDA\nelse\nx = old\nendif\n", "a100 h100"),
        ("ifdef USE_CUDA\nelse\nx = old\nendif\n", ""),
        ("ifeq ($(OS),Windows_NT)\nx = old\nendif\n", "windows"),
        ("ifneq ($(OS),Windows_NT)\nx = old\nendif\n", ""),
        ("ifeq ($(MODE),debug)\nx = old\nendif\n", ""),
        ("if HAVE_CUDA\nx = old\nendif\n", "a100 h100"),
        ("if !HAVE_CUDA\nelse !HAVE_CUDA\nx = old\nendif\n", "a100 h100"),
        ("ifdef CUDA\na:\n\tif b; then c; \\\n\telse d\nx = old\nendif\n", "a100 h100"),
        ("else\nendif\nifeq (\nx = old\n", ""),
    ],
)
def test_the_conditions_of_a_makefile(clone, text, expected):
    result = clone.commit({"Makefile": text}).plan({"Makefile": text.replace("old", "new")})
    assert platform_summary(result) == expected


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ({}, GPUS),
        ({"hip/k_hip.cpp": "int x;"}, "a100 h100"),
        ({"hip/k_hip.cpp": '#include "../cuda/k_cuda.cu"'}, GPUS),
        ({"hip/other.cpp": "int x;"}, "a100 h100"),
        ({"hip/other.cpp": "int x;", "build.sh": "hipify-perl cuda/*"}, GPUS),
        ({"hip/a.hip": '#include "../b.h"', "b.h": '#include "cuda/k_cuda.cu"'}, GPUS),
        ({"hip/a.h": "", "CMakeLists.txt": "hip_add_library(x cuda/k_cuda.cu)"}, GPUS),
        ({"hip/CMakeLists.txt": "add_library(x)"}, GPUS),
    ],
)
def test_a_rocm_backend_with_source_of_its_own(clone, others, expected):
    assert summary_of_edit(clone, "cuda/k_cuda.cu", "HERE", others) == expected


def test_a_list_for_one_vendor_does_not_hide_a_call_of_cuda(clone):
    others = {"CMakeLists.txt": "if(USE_HIP)\nadd_library(x a.cpp)\nendif()"}
    assert summary_of_edit(clone, "a.cpp", "cudaFree(HERE);", others) == GPUS


def test_a_checkout_with_windows_line_endings(clone):
    source = "#ifdef USE_ROCM\nint x;\n#endif\nint old;\n"
    clone.commit({".gitattributes": "*.cpp text eol=crlf", "a.cpp": source})
    edited = source.replace("old", "new").replace("\n", "\r\n")
    assert platform_summary(clone.plan({"a.cpp": edited})) == ""


def test_a_tracked_file_that_gitignore_matches_is_searched(clone):
    clone.commit({"a.cmake": "if(WIN32)\nadd_library(x a.cpp)\nendif()", "a.cpp": "int x;\n"})
    clone.commit({".gitignore": "*.cmake"})
    assert platform_summary(clone.plan({"a.cpp": "int x;\nint y;\n"})) == "windows"
