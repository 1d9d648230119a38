"""Which platforms a changed file affects, by its name and the builds that take it."""

import pytest

from support.gate import GPUS, platform_summary, summary_of_edit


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


@pytest.mark.parametrize(("copy", "expected"), [("x", "a100 h100"), ('"k.cu"', "rocm a100 h100")])
def test_cuda_source_with_a_hip_copy(clone, copy, expected):
    assert summary_of_edit(clone, "k.cu", "HERE", {"k.hip": copy}) == expected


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
