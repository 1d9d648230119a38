"""The sources, names and arguments that `archfit.launch` takes, and its answers to bad ones."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import archfit
from archfit.executor.runtime import host, workers
from support.builders import write_files

SCALE = (
    'extern "C" __global__ void scale(float *x, float by, '
    "int n) { if (threadIdx.x < n) x[threadIdx.x] *= by; }"
)
TEMPLATES = """namespace own {
template <class T, int N> __global__ void fill(T *x) { *x = N; }
template __global__ void fill<float, 1>(float *);
template __global__ void fill<int, 2>(int *);
}"""
PTX = """.version 7.0
.target sm_70
.address_size 64
.visible .entry k(.param .u64 x) {
  .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [x];
  st.global.u32 [%rd1], (3 + 4) * 6;
  ret;
}"""
EVERY_KIND = pytest.mark.parametrize("gpu", ["A100", "B200", "MI300X"])


def ones(count=4, dtype=np.float32):
    return np.ones(count, dtype)


@EVERY_KIND
@pytest.mark.parametrize("by", [3, 3.0, np.float64(3), np.int8(3)])
def test_a_number_takes_the_parameters_type(launch, gpu, by):
    assert launch(SCALE, "scale", 1, 4, [x := ones(), by, np.int64(3)], gpu=gpu)
    assert x.tolist() == [3, 3, 3, 1]


@EVERY_KIND
def test_structures_halves_and_tables_of_pointers(launch, gpu):
    class Pair(ctypes.Structure):
        _fields_ = (("small", ctypes.c_byte), ("large", ctypes.c_double))

    source = """#include <cuda_fp16.h>
    struct View { short step; float *data; };
    struct Pair { char small; double large; };
    __global__ void k(View v, Pair p, float **rows, __half h, bool b, const float *absent) {
      v.data[v.step] = p.small + p.large + rows[1][0] + __half2float(h) + b + !absent; }"""
    x, rows = np.zeros(3, np.float32), [ones(), 100 * ones()]
    assert launch(
        source, "k", 1, 1, [(np.int16(2), x), Pair(10, 0.25), rows, 0.5, True, None], gpu=gpu
    )
    assert x.tolist() == [0, 0, 112.75]


def test_views_of_one_array_keep_their_distance(launch):
    x = np.zeros(10, np.int32)
    assert launch("__global__ void k(int *a, int *b) { *a = b - a; }", "k", 1, 1, [x, x[7:]])
    assert x[0] == 7


@EVERY_KIND
def test_variables_start_afresh_unless_they_are_given(launch, gpu):
    source = """__constant__ float weights[2]; __device__ int count = 5;
      __device__ int *place = &count;
    __global__ void k(float *x) { *x = weights[1] + ++*place; }"""
    x, count = ones(1), np.int32([10])
    for variables, wanted in (
        (None, 6),
        (None, 6),
        ({"weights": np.float32([0, 0.5]), "count": count}, 11.5),
    ):
        assert launch(source, "k", 1, 1, [x], gpu=gpu, variables=variables)
        assert x[0] == wanted
    assert count[0] == 11
    with pytest.raises(archfit.ArchfitError, match="Did you mean 'weights'"):
        launch(source, "k", 1, 1, [x], gpu=gpu, variables={"weight": x})


@pytest.mark.parametrize("gpu", ["A100", "MI300X"])
def test_templates_are_named_as_in_the_source(launch, gpu):
    x = ones(1)
    assert (
        launch(TEMPLATES, "own::fill<float, 1>", 1, 1, [x], gpu=gpu).kernel == "own::fill<float, 1>"
    )
    assert launch(TEMPLATES, "own::fill<float,7>", 1, 1, [x], gpu=gpu)
    assert x[0] == 7
    with pytest.raises(archfit.ArchfitError, match=r"any of 2 kernels.*own::fill<int, 2>\(int\*\)"):
        launch(TEMPLATES, "fill", 1, 1, [x], gpu=gpu)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"args": [ones(), 2]}, r"takes 3 arguments, and 2 were given.*float\*, float, int"),
        (
            {"args": [ones(4, np.float64), 2, 4]},
            r"args\[0\] must be float\*, and is an array of float64",
        ),
        ({"args": [ones(8)[::2], 2, 4]}, r"args\[0\] is not contiguous"),
        ({"args": [ones(4, ">f4"), 2, 4]}, r"args\[0\] has the dtype >f4"),
        ({"args": [[1.0, 2.0], 2, 4]}, r"args\[0\] is a list"),
        ({"args": [5, 2, 4]}, r"args\[0\] must be float\*, and is 5"),
        ({"args": [ones(), ones(), 4]}, r"args\[1\] must be float, and is an array"),
        ({"args": [ones(), "2", 4]}, r"args\[1\] is '2'"),
        ({"args": [ones(), 2, 4.5]}, r"args\[2\] must be int, and is 4.5"),
        ({"args": [ones(), 2, 2**31]}, r"args\[2\].*out of its range"),
        ({"args": ones()}, "not a list"),
        ({"name": "scael"}, "Did you mean 'scale'"),
        ({"grid": 1.5}, "grid is 1.5"),
        ({"block": (1, 1, 1, 1)}, "block has 4 axes"),
        ({"block": None}, "block is None"),
        ({"shared_memory": -1}, "shared_memory is -1"),
        ({"gpu": ["A100", "H100"]}, "for one GPU"),
        ({"source": "missing.cu"}, "There is no file"),
    ],
)
def test_bad_input_is_named(launch, change, words):
    with pytest.raises(archfit.ArchfitError, match=words):
        launch(
            **{"source": SCALE, "name": "scale", "grid": 1, "block": 4, "args": [ones(), 2, 4]}
            | change
        )


def test_an_error_in_the_source_is_a_finding(launch):
    (finding,) = launch("__global__ void k() {\n  missing();\n}", "k", 1, 1).findings
    assert (finding.cause, finding.line) == ("compile-error", 2)


def test_ptx_runs_on_the_gpus_that_can_compile_it(launch):
    assert launch(PTX, None, 1, 1, [x := ones(1, np.int32)], gpu="H100")
    assert x[0] == 42
    assert launch(PTX, None, 1, 1, [x], gpu="GTX 1080").findings[0].cause == "arch-missing"
    assert launch(PTX, None, 1, 1, [x], gpu="MI300X").findings[0].cause == "wrong-vendor-build"
    assert launch(PTX, None, 1, 1, [x[:0]]).findings[0].line == 7


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[x];", "[x]", "Line 6 of the PTX: expected ';'"),
        ("%rd1, [x]", "%rd2, [x]", "Line 6.*%rd2, which is not a declared register"),
        ("[x]", "[x+4]", "Line 6.*outside the parameter x"),
        ("ret;", "bra nowhere;", "Line 8.*nowhere, which is not a label"),
        ("ret;", "add.u64 %rd1, %rd1;", "Line 8.*takes 3 operands"),
        ("ret;\n}", "ret;", "Line 4.*never closed"),
        (".u64 x", ".u63 x", "Line 4.*u63 is not a type"),
    ],
)
def test_malformed_ptx_is_named_by_its_line(launch, old, new, words):
    with pytest.raises(archfit.ArchfitError, match=words):
        launch(PTX.replace(old, new), "k", 1, 1, [ones(1, np.int32)])


@pytest.mark.parametrize(
    "instruction",
    [
        "tcgen05.fence::before_thread_sync",
        "tex.1d.v4.f32.s32 {a,a,a,a}, [x, {a}]",
        "add.rs.u64 %rd1, %rd1, 1",
    ],
)
def test_an_unknown_instruction_stops_the_launch_before_it_starts(launch, instruction):
    x = ones(1, np.int32)
    with pytest.raises(
        archfit.NotSimulatedError, match=f"{instruction.split()[0]} is not simulated.*line 8"
    ):
        launch(PTX.replace("ret;", f"{instruction};"), "k", 1, 1, [x])
    assert x[0] == 1


def test_a_compiled_kernel_is_launched_with_no_compiler(launch, monkeypatch):
    compilation = archfit.compile_kernel(SCALE, gpu=["A100", "MI300X"], python=launch.site.prefix)
    monkeypatch.setattr("archfit.compilers.invoke.run_tool", None)
    x = ones()
    assert archfit.launch(compilation, "scale", 1, 4, [x, 2, 4], gpu="MI300X")
    assert archfit.launch(compilation.outputs[0], "scale", 1, 4, [x, 2, 4])
    assert x.tolist() == [4] * 4
    with pytest.raises(archfit.ArchfitError, match="not for H100"):
        archfit.launch(compilation, "scale", 1, 4, [x, 2, 4], gpu="H100")


def test_a_translation_is_cached_on_disk(launch, monkeypatch):
    monkeypatch.setattr("archfit.api.launch_sources._remembered", {})
    assert launch(SCALE, "scale", 1, 4, [ones(), 2, 4])
    monkeypatch.setattr("archfit.api.launch_sources._remembered", {})
    monkeypatch.setattr("archfit.executor.loading.DeviceCode.translate", None)
    assert launch(SCALE, "scale", 1, 4, [x := ones(), 2, 4])
    assert x[0] == 2


def test_an_edited_source_or_header_is_compiled_again(launch, tmp_path):
    files, x = (
        {"k.cu": '#include "n.h"\n__global__ void k(float *x) { *x = N; }', "n.h": "#define N 1"},
        ones(1),
    )
    for change, wanted in (
        ({}, 1),
        ({"n.h": "#define N 2"}, 2),
        ({"k.cu": files["k.cu"].replace("= N", "= -N")}, -2),
    ):
        write_files(tmp_path, change or files)
        assert launch(tmp_path / "k.cu", "k", 1, 1, [x])
        assert x[0] == wanted


PROGRAM = {
    "common.h": """#pragma once
#include <iostream>
#include <cublas_v2.h>
#if defined(__HIP__) || CUDA_VERSION >= 12000
#define VERSION_IS_KNOWN 1
#endif
#define BOTH __host__ __device__
struct Range { int size; };
cublasHandle_t handle;
static float *x;
template <class T> BOTH T twice(T x) { return 2 * x; }
inline void check(int status) { if (status) std::cerr << "failed }" << std::endl; }
""",
    "main.cu": """#include <vector>
#include <cuda.h>
#include "common.h"
constexpr int ONE = VERSION_IS_KNOWN;
namespace own {
std::vector<float> load() { return {}; }
__global__ void k(float *x) {
  x[Range{ONE}.size] = twice(x[0]);
}
}
int main() { own::k<<<1, 1>>>(nullptr); check(cudaDeviceSynchronize()); }
""",
}


@pytest.mark.parametrize("gpu", ["A100", "MI300X"])
def test_a_whole_program_needs_no_host_compiler(launch, tmp_path, gpu):
    path = write_files(tmp_path, PROGRAM) / "main.cu"
    result = launch(path, "k", 1, 1, [x := ones(2)], gpu=gpu)
    assert result, str(result)
    assert x[1] == 2
    (finding,) = launch(path, "k", 1, 1, [ones(1)], gpu=gpu).findings
    assert (finding.file, finding.line) == (str(path), 8)
    (note,) = archfit.compile_kernel(path, gpu=gpu, python=launch.site.prefix).findings
    assert "host code" in note.message


def test_launches_from_several_threads(launch):
    def scaled(by):
        x = ones()
        assert launch(SCALE, "scale", 1, 4, [x, by, 4])
        return x[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(scaled, range(200))) == list(range(200))


INTERRUPTED = """
import _thread, signal, sys, threading, time, archfit, numpy
source, x = "__global__ void k(volatile int *x) { x[1] = 1; while (!x[0]); }", numpy.int32([1, 0])
def interrupt_once_it_runs():
    while not x[1]:
        time.sleep(0.01)
    INTERRUPT
signal.signal(signal.SIGINT, signal.default_int_handler)
assert archfit.launch(source, "k", 2, 1, [x], gpu="A100", python=sys.argv[1])
x[:] = 0
threading.Thread(target=interrupt_once_it_runs).start()
archfit.launch(source, "k", 2, 1, [x], gpu="A100", python=sys.argv[1], max_iterations=2**62)
"""


@pytest.mark.parametrize(
    "interrupt",
    [
        "signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)",
        # Like a signal that arrives just before the caller starts to wait, this wakes no thread.
        "time.sleep(0.5); _thread.interrupt_main()",
    ],
)
def test_an_interrupt_stops_an_endless_kernel(launch, interrupt):
    script = INTERRUPTED.replace("INTERRUPT", interrupt)
    command = [sys.executable, "-c", script, launch.site.prefix]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.stderr.endswith("KeyboardInterrupt\n")


def test_no_block_runs_after_an_interrupt_while_the_work_is_handed_out(launch, monkeypatch):
    jobs = []

    def submit(*job):
        jobs.append(job)
        raise KeyboardInterrupt

    monkeypatch.setattr(workers._threads(), "submit", submit)
    source = "__global__ void k(volatile float *x) { while (x[0]); }"
    with pytest.raises(KeyboardInterrupt):
        launch(source, "k", 2, 1, [ones(1)], max_iterations=2**62)

    # The job was queued, and a thread takes it up only now that the arrays are gone.
    monkeypatch.setattr(workers.jit, "library", lambda: pytest.fail("the kernel was entered"))
    [(function, *arguments)] = jobs
    function(*arguments)


def test_a_header_that_an_option_finds_is_never_stale(launch, tmp_path):
    x = ones(1)
    for number in (1, 22):
        write_files(tmp_path, {"n.h": f"#define N {number}"})
        assert launch(
            '#include "n.h"\n__global__ void k(float *x) { *x = N; }',
            "k",
            1,
            1,
            [x],
            options=f"-I{tmp_path}",
        )
        assert x[0] == number


def test_another_system_gets_a_clear_message(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(archfit.ArchfitError, match=r"only on Linux.*WSL"):
        host.require_support.__wrapped__()


def test_type_traits_and_a_function_as_a_templates_argument(launch):
    source = """#include <type_traits>
    __device__ float next(float x) { return x + std::is_same_v<int, int>; }
    template <auto F> __global__ void k(float *x, std::true_type) { *x = F(*x); }
    void host() { k<next><<<1, 1>>>(nullptr, {}); }"""
    assert launch(source, "k<next>", 1, 1, [x := ones(1), ()])
    assert x[0] == 2


def test_macros_from_an_iterator_are_never_stale(launch):
    x = ones(1)
    for number in (1, 2):
        assert launch(
            "__global__ void k(float *x) { *x = N; }", "k", 1, 1, [x], define=iter([f"N={number}"])
        )
        assert x[0] == number
