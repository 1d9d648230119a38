"""Which platforms a changed line affects, by its words and the conditions around it."""

import pytest

from support.gate import GPUS, platform_summary, summary_of_edit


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
        ("GNUmakefile", "# if HIP\nx = HERE\n# endif\n", ""),
        ("rules.mk", "#if USE_ROCM is set\nx = HERE\n", ""),
        ("meson.build", "# if USE_ROCM\nx = HERE\n", ""),
        ("configure.ac", "# if USE_ROCM is set\n#ifdef A\n#endif\nx=HERE\n", ""),
        ("solver.F90", "#ifdef USE_ROCM\nx = HERE\n#endif\n", "rocm"),
    ],
)
def test_a_comment_that_starts_with_if_opens_no_branch(clone, path, text, expected):
    assert summary_of_edit(clone, path, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ifdef USE_HIP\nx = HERE\nendif\n", "rocm"),
        ("ifdef USE_HIP\nendif # HIP\nx = HERE\n", ""),
        ("ifeq (${cuda},1)\n  ifdef DEBUG\n    x = HERE\n  endif\nendif\n", "a100 h100"),
        ("ifneq ($(strip $(HIP)), )\nx = HERE\nendif\n", "rocm"),
        ("ifeq 'yes' '$(WITH_CUDA)'\nx = HERE\nendif\n", "a100 h100"),
        ("ifeq ($(API),cuda)\nelse ifeq ($(API),hip)\nx = HERE\nendif\n", "rocm"),
        ("ifndef USE_CUDA\nelse\nx = HERE\nendif\n", "a100 h100"),
        ("ifdef USE_CUDA\nelse\nx = HERE\nendif\n", ""),
        ("ifeq ($(OS),Windows_NT)\nx = HERE\nendif\n", "windows"),
        ("ifneq ($(OS),Windows_NT)\nx = HERE\nendif\n", ""),
        ("ifeq ($(MODE),debug)\nx = HERE\nendif\n", ""),
        ("if HAVE_CUDA\nx = HERE\nendif\n", "a100 h100"),
        ("if !HAVE_CUDA\nelse !HAVE_CUDA\nx = HERE\nendif\n", "a100 h100"),
        ("ifdef CUDA\na:\n\tif b; then c; \\\n\telse d\nx = HERE\nendif\n", "a100 h100"),
        ("else\nendif\nifeq (\nx = HERE\n", ""),
    ],
)
def test_the_conditions_of_a_makefile(clone, text, expected):
    assert summary_of_edit(clone, "Makefile", text) == expected
