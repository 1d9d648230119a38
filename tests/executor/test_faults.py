"""Planted faults are found at their lines, and correct kernels that resemble them are not."""

import numpy as np
import pytest

PRELUDE = "#include <cassert>\n__device__ int table[8];\n__constant__ int weights[8];\n"
BOTH = ("A100", "MI300X")
# Each is the body of k(int *x, int n), with 64 threads, 64 elements and n = 64. `t` is the thread.
FAULTS = {
    "a write past the end": ("memory-error", BOTH, "x[t + 1] = 1; // here"),
    "a read before the start": ("memory-error", BOTH, "int v = x[t - 1]; // here\nx[t] = v + 1;"),
    "an atomic past the end": ("memory-error", BOTH, "atomicAdd(x + n + t, 1); // here"),
    "a null pointer": (
        "memory-error",
        BOTH,
        "int *p = n > 9 ? (int *)(size_t)(n - 64) : x;\np[t] = 1; // here",
    ),
    "a misaligned vector": (
        "memory-error",
        ["A100"],
        "int4 v = *(int4 *)(x + 1); // here\nx[t] = v.x + v.y + v.z + v.w;",
    ),
    "a global variable's overrun": ("memory-error", BOTH, "table[t] = 1; // here"),
    "a constant's overrun": ("memory-error", ["A100"], "int v = weights[t]; // here\nx[t] = v;"),
    "a local array's overrun": (
        "memory-error",
        BOTH,
        "volatile int own[8];\nown[x[0] + n] = 1; // here\nx[t] = own[x[1]];",
    ),
    "a misaligned local": (
        "memory-error",
        ["A100"],
        "char own[64];\n*(volatile int *)(own + n / 64) = 1; // here\nx[t] = own[x[1]];",
    ),
    "an overrun into a shared neighbour": (
        "memory-error",
        BOTH,
        "__shared__ int a[64], b[64];\nb[t] = x[t];\na[t + 1] = x[t]; // here\n"
        "__syncthreads();\nx[t] = a[n - 1 - t] + b[n - 1 - t];",
    ),
    "no dynamic shared memory": (
        "memory-error",
        BOTH,
        "extern __shared__ int s[];\ns[t] = t; // here\n__syncthreads();\nx[t] = s[0];",
    ),
    "a misaligned shared word": (
        "memory-error",
        ["A100"],
        "__shared__ char s[512];\n*(int *)(s + 5 * t) = t; // here\n__syncthreads();\nx[t] = s[n];",
    ),
    "a generic pointer's overrun": (
        "memory-error",
        BOTH,
        "__shared__ int s[32];\nint *volatile p = n ? s : x;\np[t] = 1; // here",
    ),
    "uninitialised shared memory": (
        "memory-error",
        BOTH,
        "__shared__ int s[64];\nif (t < n / 2) s[t] = t;\n__syncthreads();\n"
        "int v = s[t]; // here\nx[t] = v;",
    ),
    "a histogram that is not cleared": (
        "memory-error",
        BOTH,
        "__shared__ int s[4];\natomicAdd(s + t % 4, 1); // here\n__syncthreads();\n"
        "x[t] = s[0] + n;",
    ),
    "a read with no barrier": (
        "data-race",
        BOTH,
        "__shared__ int s[64];\ns[t] = 0;\n__syncthreads();\ns[t] = t + 1;\n"
        "int v = s[(t + n - 1) % 64]; // here\nx[t] = v;",
    ),
    "two writers": (
        "data-race",
        BOTH,
        "__shared__ int s;\ns = t; // here\n__syncthreads();\nx[t] = s;",
    ),
    "a write after a read": (
        "data-race",
        BOTH,
        "__shared__ int s[64];\ns[t] = t;\n__syncthreads();\nx[t] = s[n - 1];\n"
        "s[t] = -1; // here\n__syncthreads();\nx[t] += s[0];",
    ),
    "a warp's barrier between warps": (
        "data-race",
        ["A100"],
        "__shared__ int s[64];\ns[t] = t;\n__syncwarp();\n"
        "int v = s[t % 32 + n - 64]; // here\nx[t] = v;",
    ),
    "a write after another warp's read": (
        "data-race",
        ["A100"],
        "__shared__ int s;\nif (!t) s = n;\n__syncthreads();\nx[t] = s;\n__syncwarp();\n"
        "if (!t) s = 1; // here\n__syncthreads();\nx[t] += s;",
    ),
    "a barrier in a branch": (
        "barrier-divergence",
        BOTH,
        "if (t < n / 2)\n__syncthreads(); // here\nx[t] = t;",
    ),
    "two different barriers": (
        "barrier-divergence",
        BOTH,
        "if (t < n / 2) { x[t] = 1; __syncthreads(); x[t] += x[n - 1]; }\n"
        "else { atomicAdd(x, 2); __syncthreads(); atomicAdd(x + 1, 3); } // here",
    ),
    "a shuffle that waits for a barrier": (
        "barrier-divergence",
        ["A100"],
        "if (t < n / 4) x[t] = __shfl_sync(~0u, t, 0); // here\n__syncthreads();",
    ),
    "a lane outside its mask": (
        "barrier-divergence",
        ["A100"],
        "x[t] = __ballot_sync(0xffff, t); // here",
    ),
    "a shuffle from a lane that left": (
        "barrier-divergence",
        ["A100"],
        "if (t >= n / 4) return;\nint v = __shfl_down_sync(0xffff, t, 8); // here\nx[t] = v;",
    ),
    "a named barrier that is short of threads": (
        "barrier-divergence",
        ["A100"],
        'asm volatile("bar.sync 1, 96;"); // here',
    ),
    "lanes at different matrix instructions": (
        "barrier-divergence",
        ["A100"],
        "__shared__ int s[99]; int v = x[t];\n"
        'if (t % 32 < n / 4) asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, '
        '[%1];" : "=r"(v) : "l"(s)); // here\n'
        'else asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(v));\n'
        "x[t] = v;",
    ),
    "an endless loop": ("launch-limit", BOTH, "while (((volatile int *)x)[t] < n); // here"),
    "an assertion": ("assertion-failed", BOTH, "x[t] = 1;\nassert(t < n / 2); // here"),
    "endless recursion": (
        "memory-error",
        ["A100"],
        "x[t] = deeper(n); }\n__device__ __noinline__ int deeper(int n) { volatile int "
        "own[9]; own[n % 9] = n; return n ? deeper(n + 1) * own[0] : 0; // here",
    ),
}
CORRECT = {
    "equal stores": (BOTH, "__shared__ int s;\ns = n;\nx[t] = s;"),
    "a flag that many set": (
        BOTH,
        "__shared__ int s; if (!t) s = 0; __syncthreads(); if (t % 3) s = 1; "
        "__syncthreads(); x[t] = s;",
    ),
    "adjacent bytes": (
        BOTH,
        "__shared__ char s[64]; s[t] = t; __syncthreads(); x[t] = s[n - 1 - t];",
    ),
    "atomics": (
        BOTH,
        "__shared__ int s; if (!t) s = 0; __syncthreads(); atomicAdd(&s, t); "
        "__syncthreads(); x[t] = s;",
    ),
    "an early return": (
        BOTH,
        "__shared__ int s[64]; if (t >= n / 2) return;\ns[t] = t; __syncthreads();\nx[t] = s[0];",
    ),
    "a store and then a return": (
        BOTH,
        "__shared__ int s[64];\nif (t >= n / 2) { x[t] = -1; return; }\ns[t] = t;\n"
        "__syncthreads();\nx[t] = s[0];",
    ),
    "a wait for another warp": (
        BOTH,
        "if (t == 63) atomicAdd(x + 1, 1); "
        "if (t == 0 && warpSize == 32) while (!atomicAdd(x + 1, n - 64));",
    ),
    "a value that is discarded": (
        BOTH,
        "__shared__ int s[64]; if (t < n / 2) s[t] = t; __syncthreads(); "
        "x[t] = s[t] * (x[t] != 0);",
    ),
    "a warp's barrier within a warp": (
        ["A100"],
        "__shared__ int s[64]; s[t] = t; __syncwarp(); x[t] = s[t ^ 1];",
    ),
    "a lock": (
        ["A100"],
        "__shared__ int lock, s; if (!t) lock = s = 0; __syncthreads(); "
        "while (atomicCAS(&lock, 0, 1)); __threadfence_block(); s += n; "
        "__threadfence_block(); atomicExch(&lock, 0);",
    ),
    "a producer and a consumer": (
        ["A100"],
        '__shared__ int s[32]; if (t >= 32) { s[t - 32] = t; asm volatile("bar.arrive 1, '
        '64;" ::: "memory"); } else { asm volatile("bar.sync 1, 64;" ::: "memory"); '
        "x[t] = s[t]; }",
    ),
}


def source_of(body):
    head = "__device__ int deeper(int);\n__global__ void k(int *x, int n) {\nint t = threadIdx.x;\n"
    return f"{PRELUDE}{head}{body}\n}}"


@pytest.mark.parametrize(
    ("name", "gpu"), [(name, gpu) for name, case in FAULTS.items() for gpu in case[1]]
)
def test_a_planted_fault_is_found_at_its_line(launch, name, gpu):
    cause, _, body = FAULTS[name]
    source = source_of(body)
    line = source[: source.index("// here")].count("\n") + 1
    padded = np.zeros(192, np.int32)
    result = launch(source, "k", 1, 64, [padded[64:128], 64], gpu=gpu, max_iterations=100_000)
    first = result.findings[0]
    assert (first.cause, first.line, first.block) == (cause, line, (0, 0, 0)), str(result)
    assert (first.severity, bool(result)) == (
        ("warning", True) if cause == "data-race" else ("error", False)
    )
    assert not padded[:64].any()
    assert not padded[128:].any()


@pytest.mark.parametrize("name", FAULTS)
def test_no_fault_escapes_its_arguments_without_checks(launch, name):
    padded = np.zeros(192, np.int32)
    launch(
        source_of(FAULTS[name][2]),
        "k",
        1,
        64,
        [padded[64:128], 64],
        checks=False,
        max_iterations=100_000,
    )
    assert not padded[:64].any()
    assert not padded[128:].any()


@pytest.mark.parametrize(
    ("name", "gpu"), [(name, gpu) for name, case in CORRECT.items() for gpu in case[0]]
)
def test_a_correct_kernel_gets_no_error_or_warning(launch, name, gpu):
    result = launch(
        source_of(CORRECT[name][1]), "k", 2, 64, [np.zeros(64, np.int32), 64], gpu=gpu, cores=1
    )
    assert [finding for finding in result.findings if finding.severity != "info"] == []


def test_a_finding_names_the_thread_the_block_and_the_array(launch):
    source = (
        "__global__ void k(float *a, float *b) {\n"
        "  b[blockIdx.y * 8 + threadIdx.y * 4 + threadIdx.x] = a[0];\n}"
    )
    (finding,) = launch(
        source, "k", (1, 3), (4, 2), [np.zeros(1, np.float32), np.zeros(21, np.float32)]
    ).findings
    assert (finding.line, finding.thread, finding.block) == (2, (1, 1, 0), (0, 2, 0))
    assert finding.evidence[1] == "That is offset 84 in args[1], which has 84 bytes."


def test_a_fault_in_a_header_is_shown_there(launch, tmp_path):
    (tmp_path / "own.h").write_text("\n\n__device__ inline void set(int *x) { x[9] = 1; }\n")
    (tmp_path / "k.cu").write_text('#include "own.h"\n__global__ void k(int *x) { set(x); }\n')
    (finding,) = launch(tmp_path / "k.cu", "k", 1, 1, [np.zeros(1, np.int32)]).findings
    assert (finding.file, finding.line) == (str(tmp_path / "own.h"), 3)


def test_a_read_only_array_is_not_written(launch):
    x = np.zeros(1, np.int32)
    x.flags.writeable = False
    assert (
        "read-only"
        in launch("__global__ void k(int *x) { *x = 1; }", "k", 1, 1, [x]).findings[0].message
    )
    assert x[0] == 0


def test_repeating_a_launch_for_undefined_values_leaves_its_first_results(launch):
    source = source_of(
        "__shared__ int s[64]; if (t < n / 2) s[t] = 1; __syncthreads(); x[t] += 1 + s[t];"
    )
    x = np.zeros(64, np.int32)
    assert not launch(source, "k", 1, 64, [x, 64])
    assert x.tolist() == [2] * 32 + [1] * 32


HEAVY = """__global__ void k(float *x) { float own[120];
  _Pragma("unroll") for (int i = 0; i < 120; i++) own[i] = ((volatile float *)x)[0];
  _Pragma("unroll") for (int i = 0; i < 120; i++) ((volatile float *)x)[0] = own[119 - i]; }"""


@pytest.mark.parametrize(
    ("source", "grid", "block", "shared", "words", "allowed_on"),
    [
        ("__global__ void k(float *x) {}", 1, 1025, 0, "allows 1,024", None),
        ("__global__ void k(float *x) {}", 0, 1, 0, "is empty", None),
        ("__global__ void k(float *x) {}", 1, (1, 1, 65), 0, "along z", "MI300X"),
        ("__global__ void k(float *x) {}", (1, 65536), 1, 0, "along y", "MI300X"),
        ("__global__ void k(float *x) {}", 1, 1, 100 << 10, "allows 101,376", "A100"),
        ("__global__ void __launch_bounds__(64) k(float *x) {}", 1, 128, 0, "at most 64", None),
        (HEAVY, 1, 1024, 0, "registers", None),
    ],
)
def test_the_limits_are_those_of_the_gpu(launch, source, grid, block, shared, words, allowed_on):
    arguments = (source, "k", grid, block, [np.zeros(1, np.float32)])
    (finding,) = launch(*arguments, gpu="RTX 3090", shared_memory=shared).findings
    assert (finding.cause, finding.severity, words in finding.message) == (
        "launch-limit",
        "error",
        True,
    )
    assert not allowed_on or launch(*arguments, gpu=allowed_on, shared_memory=shared)


def test_a_barrier_in_the_last_branch_is_a_warning(launch):
    source = source_of("if (t < n / 2) { __syncthreads(); x[t] = 1; }")
    (finding,) = launch(source, "k", 1, 64, [np.zeros(64, np.int32), 64]).findings
    assert (finding.cause, finding.severity) == ("barrier-divergence", "warning")
