"""`archfit compile`, with the vendors' tools as the oracles."""

import re
import shutil
from pathlib import Path

import pytest

import archfit
from support import provision, sites
from support.builders import archfit_cli, archfit_json, counts, ptx, read, write_files
from support.sites import causes

MATMUL = sites.EXAMPLES / "matmul.cu"
SIX = ["sm_80", "sm_90a", "sm_120", "gfx90a", "gfx942", "gfx1100"]
SPILLING = """
extern "C" __global__ void __launch_bounds__(1024) crowded(float *x) {
  __shared__ float tile[100];
  float kept[300];
  _Pragma("unroll") for (int i = 0; i < 300; ++i) kept[i] = x[i * threadIdx.x];
  tile[threadIdx.x] = x[1];
  __syncthreads();
  _Pragma("unroll") for (int i = 0; i < 300; ++i) x[i] = kept[i] * kept[299 - i] + tile[i % 100];
}
"""


@pytest.fixture
def run_time(site):
    return site.add(sites.nvrtc_wheels("13.0")).set(ROCM_PATH=sites.hiprtc_home())


@pytest.fixture
def full(site, cuda13, clang):
    return site.set(CUDA_HOME=cuda13.home, HIP_CLANG_PATH=clang.bin)


@pytest.fixture(params=["run_time", "full"])
def either(request):
    return request.getfixturevalue(request.param)


def compiled(site, source, gpu, **options):
    return archfit.compile_kernel(source, gpu=gpu, python=site.prefix, **options)


def summary(result):
    return [(f.cause, f.line, f.gpus) for f in result.findings]


def test_one_matmul_for_six_targets_read_back_by_inspect(either, request):
    document = either.json("compile", MATMUL, "-o", either.folder / "out", gpu=SIX)
    assert document["findings"] == []
    is_full = "full" in request.node.name
    kinds = {output["compiler"].split()[0] for output in document["outputs"]}
    assert kinds == ({"nvcc", "clang"} if is_full else {"NVRTC", "hiprtc"})
    for target, output in zip(SIX, document["outputs"], strict=True):
        (file,) = archfit_json("inspect", output["path"], "--kernels")["packages"][0]["files"]
        assert ([code["target"] for code in file["code"]], file["kernels"]) == (
            [target],
            ["matmul"],
        )
        assert output["kernels"][0]["shared_memory"] == 2048


@pytest.mark.vendor
def test_hipcc_with_rocms_own_headers(site):
    if not shutil.which("hipcc", path="/usr/bin"):
        pytest.skip("Debian's hipcc is not installed")
    result = compiled(site.set(PATH="/usr/bin:/bin"), MATMUL, "MI250X", compiler="hipcc")
    assert result.outputs[0].compiler.startswith("hipcc")
    assert counts(read(result.outputs[0].image, "k.hsaco")) == {("amdgpu", "gfx90a", None): 1}


@pytest.mark.parametrize(
    ("toolkit", "targets"),
    [("cuda12", "sm_70 sm_90a sm_100f sm_120"), ("cuda13", "sm_80 sm_90a sm_100f sm_110a sm_120")],
)
def test_a_fatbin_is_what_fatbinary_makes(site, request, toolkit, targets):
    cuda = request.getfixturevalue(toolkit)
    ours, theirs, images = site.folder / "ours.fatbin", site.folder / "theirs.fatbin", []
    for output in compiled(
        site.set(CUDA_HOME=cuda.home), MATMUL, targets.split(), output=ours
    ).outputs:
        (site.folder / output.target).write_bytes(output.image)
        images.append(
            f"--image3=kind=elf,sm={output.target[3:]},file={site.folder / output.target}"
        )
    provision.run(cuda.home / "bin/fatbinary", "-64", f"--create={theirs}", *images)
    assert ours.read_bytes() == theirs.read_bytes()


def test_clangs_bundler_unpacks_a_bundle(full, clang):
    bundle, part = full.folder / "k.hipfb", full.folder / "part"
    for output in compiled(full, MATMUL, ["gfx90a:xnack-", "gfx1100"], output=bundle).outputs:
        names = (f"--targets=hipv4-amdgcn-amd-amdhsa--{output.target}", f"--output={part}")
        clang.tool("clang-offload-bundler", "--unbundle", "--type=o", f"--input={bundle}", *names)
        assert part.read_bytes() == output.image
    assert {target for _, target, _ in counts(read(bundle))} == {"gfx90a:xnack-", "gfx1100"}


def test_resources_are_those_that_the_vendors_tools_read(either, cuda13, clang):
    nvidia, amd = compiled(either, SPILLING, ["A100", "MI300X"], output=either.folder / "o").outputs
    listing = provision.run(cuda13.home / "bin/cuobjdump", "-res-usage", nvidia.path)
    (kernel,) = nvidia.kernels
    assert f"REG:{kernel.registers} STACK:{kernel.stack} SHARED:400" in listing
    assert kernel.spills >= kernel.stack > 0
    notes = dict(re.findall(r"\.(\w+): +(\d+)", clang.tool("llvm-readelf", "--notes", amd.path)))
    (kernel,) = amd.kernels
    assert (kernel.registers, kernel.shared_memory) == (int(notes["vgpr_count"]), 400)
    assert kernel.spills == 4 * int(notes["vgpr_spill_count"]) > 0


def test_too_much_static_shared_memory(either):
    result = compiled(
        either, MATMUL, ["RTX 3090", "A100", "sm_90a", "MI300X"], define={"TILE": 128}
    )
    assert [output.gpu for output in result.outputs] == ["sm_90a"]
    assert {f.gpus: f.message.partition(", ")[2] for f in result.findings} == {
        ("RTX 3090",): "and a block can have 101,376.",
        ("A100",): "which exceeds the static limit.",
        ("MI300X",): "and a block can have 65,536.",
    }
    assert {finding.cause for finding in result.findings} == {"shared-memory"}


def test_dynamic_shared_memory_is_added_for_the_kernel_named(run_time):
    source = write_files(
        run_time.folder, {"k.cu": "__global__ void a() {}\n__global__ void big() {}"}
    )
    document = run_time.json(
        "compile", source / "k.cu", "--dynamic-shared=big=120K", gpu=["A100", "L4"]
    )
    assert [(f["severity"], f["kernel"], f["gpus"]) for f in document["findings"]] == [
        ("error", "_Z3bigv", ["L4"]),
        ("info", "_Z3bigv", ["A100"]),
    ]
    with pytest.raises(archfit.ArchfitError, match="has no kernel 'small'"):
        compiled(run_time, source / "k.cu", "A100", dynamic_shared={"small": 1})


def test_errors_are_at_the_users_lines_with_their_gpus(either):
    source = (
        "#include <cuda_fp16.h>\n__global__ void k(float *x) {\n"
        "#if __CUDA_ARCH__ == 750\n  x[0] = only_turing;\n#endif\n  x[1] = everywhere;\n}\n"
    )
    result = compiled(either, source, ["T4", "A100", "MI300X"])
    assert summary(result) == [
        ("compile-error", 4, ("T4",)),
        ("compile-error", 6, ("T4", "A100")),
        ("compile-error", 6, ("MI300X",)),
    ]
    assert result.findings[0].message.startswith("kernel.cu:4: ")
    assert result.findings[0].evidence == ("x[0] = only_turing;",)


def test_an_error_of_ptxas_is_traced_to_the_source(either):
    source = '__global__ void k(int *x) {\n  x[0] = 1;\n  asm("wgmma.fence.sync.aligned;");\n}'
    result = compiled(either, source, ["A100", "H100", "sm_90a"])
    assert summary(result) == [("feature-unsupported", 3, (gpu,)) for gpu in ("A100", "H100")]
    assert result.findings[1].fixes[0].startswith("--gpu sm_90a")


def test_an_error_in_a_header_names_the_header(either):
    write_files(
        either.folder, {"k.cu": '#include "inc/a.h"\n', "inc/a.h": "\n__device__ nonsense x;"}
    )
    for finding in compiled(either, either.folder / "k.cu", ["A100", "MI300X"]).findings:
        assert (Path(finding.file), finding.line) == (either.folder / "inc/a.h", 2)


@pytest.mark.parametrize("runtime", ["cuda_runtime.h", "hip/hip_runtime.h"])
def test_the_headers_of_either_vendor_serve_both(either, runtime):
    headers = (runtime, "hip/hip_fp16.h", "cuda_bf16.h", "stdint.h", "cmath", "cstdint")
    source = "".join(f"#include <{name}>\n" for name in headers) + (
        "__global__ void k(__nv_bfloat16 *x, __half *y, uint32_t n) {\n"
        "  x[gridDim.x + warpSize] = __float2bfloat16(expf(__half2float(y[n])));\n}"
    )
    assert summary(compiled(either, source, ["A100", "MI300X", "RX 7900 XTX"])) == []


def test_an_nvcc_that_pip_installed_without_its_headers(site, cuda13):
    site.add(provision.pip_target("nvcc-alone-13.0", "cuda-toolkit[nvcc]==13.0.3"))
    (finding,) = compiled(site, MATMUL, "A100").findings
    assert "cuda-toolkit[nvcc,cudart,cccl]" in finding.fixes[0]
    assert compiled(site.set(CUDA_HOME=cuda13.home), MATMUL, "A100").findings == ()


def test_nvrtc_12_finds_the_headers_of_its_own_major(site):
    site.add(sites.nvrtc_wheels("13.0"), sites.nvrtc_wheels("12.8"))
    result = compiled(site, MATMUL, ["V100", "thor"])
    assert [output.compiler for output in result.outputs] == ["NVRTC 12.8", "NVRTC 13.0"]
    assert compiled(site, MATMUL, "A100", driver="570").outputs[0].compiler == "NVRTC 12.8"


def test_host_code_goes_to_nvcc(run_time, cuda13):
    source = "#include <vector>\n__global__ void k() {}\nint main() { k<<<1, 1>>>(); }"
    (warning,) = compiled(run_time, source, "A100").findings
    assert (warning.severity, "cuda-toolkit[nvcc" in warning.fixes[-1]) == ("warning", True)
    result = compiled(run_time.set(CUDA_HOME=cuda13.home), source, "A100")
    assert (result.ok, result.outputs[0].compiler) == (True, "nvcc 13.5")


def test_ptx_uses_an_assembler_that_reads_its_version(site):
    site.add(*map(sites.ptxas_wheel, ("12.4", "12.9")))
    result = compiled(site, ptx("sm_90a", "8.7"), ["H100", "B200", "MI300X"])
    assert [(o.target, o.compiler) for o in result.outputs] == [("sm_90a", "ptxas 12.9")]
    assert {f.gpus[0]: f.cause for f in result.findings} == {
        "B200": "feature-unsupported",
        "MI300X": "wrong-vendor-build",
    }
    (finding,) = compiled(site, ptx("sm_80", "9.2"), "A100").findings
    assert (finding.cause, "==13.2.*" in finding.fixes[0]) == ("assembler-too-old", True)
    broken = ptx() + "\n.visible .entry other() { nonsense; }"
    assert compiled(site, broken, "A100").findings[0].line == 6


def test_the_cache_follows_source_headers_options_and_compiler(run_time, cuda13):
    files = {
        "k.cu": '#include "a.h"\n__global__ void k(int *x) { *x = VALUE; }',
        "a.h": "#include <b.h>",
        "inc/b.h": "#define VALUE 1",
    }
    folder = write_files(run_time.folder, files)

    def output(**options):
        return compiled(
            run_time, folder / "k.cu", "A100", include=folder / "inc", **options
        ).outputs[0]

    first, second = output(), output()
    assert (first.cached, second.cached) == (False, True)
    assert (first.image, first.kernels) == (second.image, second.kernels)
    write_files(folder, {"inc/b.h": "#define VALUE 2"})
    assert output().image != first.image
    assert not output(define="OTHER").cached
    assert not output(options="--use_fast_math").cached
    run_time.set(CUDA_HOME=cuda13.home)
    assert not output(compiler="nvcc").cached
    write_files(folder, {"a.h": "#define NAME <b.h>\n#include NAME"})
    assert not any(output().cached for _ in range(2))


def test_a_file_for_several_gpus_is_kept_if_one_fails(run_time):
    old = write_files(run_time.folder, {"k.fatbin": "old"}) / "k.fatbin"
    document = run_time.json("compile", MATMUL, "-o", old, gpu=["A100", "V100"])
    assert causes(document) == ["error:toolkit-dropped-arch"]
    assert (old.read_text(), document["outputs"][0]["path"]) == ("old", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_source_as_windows_saves_it(run_time, encoding):
    path = run_time.folder / "my kernel (1).cu"
    path.write_bytes("// é\r\n__global__ void k() {\r\n  oops;\r\n}".encode(encoding))
    assert compiled(run_time, path, "A100").findings[0].message.startswith(f"{path}:3: ")


def test_the_text_output(run_time):
    arguments = (
        "--python",
        run_time.prefix,
        "--gpu",
        "A100",
        "--gpu",
        "T4",
        "--dynamic-shared=80K",
    )
    outcome = archfit_cli("compile", MATMUL, *arguments)
    assert outcome.exit_code == 1
    assert outcome.stdout.startswith("Compiles, but does not fit T4.\nCompiles for A100.\n")
    assert re.search(r"matmul +T4 +sm_75 +\d+ +83,968 +65,536 +0 +0", outcome.stdout)
    assert "and a block can have 65,536. On T4." in outcome.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("k.cu", "Name one, as in --gpu A100"),
        ("kk.cu --gpu A100", "Did you mean 'k.cu'"),
        ("empty.cu --gpu A100", "is empty"),
        ("binary.cu --gpu A100", "is a binary file"),
        ("k.py --gpu A100", "archfit.compile_triton()"),
        ("k.ptx --gpu A100", "states no .version"),
        (". --gpu A100", "Cannot read"),
        ("k.cu --gpu sm_80a", "There is no target sm_80a"),
        ("k.cu --gpu A100 --gpu T4 -o k.cubin", "A cubin holds one target"),
        ("k.cu --gpu A100 --gpu MI300X -o k.fatbin", "both vendors"),
        ("k.cu --gpu MI300X -o k.cubin", "End it in .hsaco"),
        ("k.cu --gpu A100 -o k.cu", "not a valid name for machine code"),
        ("k.cu --gpu A100 -I nowhere", "no folder nowhere"),
        ("k.cu --gpu A100 -D 1x", "not a valid macro"),
        ("k.cu --gpu A100 --compiler gcc", "not a kind of compiler"),
        ("k.cu --gpu A100 --dynamic-shared lots", "is not a valid size"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, arguments, words):
    kernel = "__global__ void k() {}"
    files = {
        "k.cu": kernel,
        "empty.cu": "\n",
        "binary.cu": b"\x7fELF\0\0",
        "k.py": "x",
        "k.ptx": "x",
    }
    monkeypatch.chdir(write_files(tmp_path, files))
    outcome = archfit_cli("compile", *arguments.split())
    assert (outcome.exit_code, words in outcome.stderr) == (2, True)
    assert (tmp_path / "k.cu").read_text() == kernel


def test_the_headers_of_the_environments_packages_are_found(full):
    headers = {
        "nvidia/cu13/include/cublas_v2.h": "#define A 1",
        "torch/include/ATen/ATen.h": "#define B 2",
    }
    write_files(full.packages, headers)
    source = (
        "#include <cublas_v2.h>\n#include <ATen/ATen.h>\n__global__ void k(int *x) { *x = A + B; }"
    )
    compilation = archfit.compile_kernel(source, gpu="A100", python=full.prefix)
    assert (len(compilation.outputs), compilation.findings) == (1, ())


def test_a_toolkit_that_release_installed_is_used(site, cuda13, tmp_path, monkeypatch):
    monkeypatch.setenv("ARCHFIT_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cache/toolkits").mkdir(parents=True)
    (tmp_path / "cache/toolkits/cuda-13.5").symlink_to(cuda13.home)
    (output,) = archfit.compile_kernel(
        "__global__ void k() {}", gpu="A100", python=site.prefix
    ).outputs
    assert output.compiler == "nvcc 13.5"


def test_a_kernel_is_shown_by_its_own_name(run_time, tmp_path):
    source = (
        "template <int N> __global__ void fill(int *x) { *x = N; }\n"
        "template __global__ void fill<8>(int *);"
    )
    path = write_files(tmp_path, {"k.cu": source}) / "k.cu"
    assert (
        "fill<8> " in archfit_cli("compile", path, "--gpu=A100", "--python", run_time.prefix).stdout
    )


@pytest.mark.parametrize(
    "start", ["#include <settings.h>\nint main() {}", "__device__ int unused() { return missing; }"]
)
def test_leaving_out_host_code_hides_no_other_error(run_time, start):
    assert not compiled(run_time, f"{start}\n__global__ void k() {{}}", "A100").ok
