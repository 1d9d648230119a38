"""Find what a file's name and kind say about the GPUs and systems that it is for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.hardware.targets import sm_number, vendor_of
from archfit.land.gate.keywords import archs_of, keywords_in
from archfit.land.gate.model import CodeScope
from archfit.land.settings import OperatingSystem

COMPILED_SUFFIXES = (".C", ".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_HEADER_SUFFIXES = (".H", ".h", ".hh", ".hpp", ".hxx", ".ipp", ".tpp", ".inc", ".inl", ".cuh")
C_SUFFIXES = (*COMPILED_SUFFIXES, *_HEADER_SUFFIXES)
CMAKE_FILES = ("CMakeLists.txt", ".cmake", ".cmake.in")
MAKEFILE = re.compile(r"\.(mk|mak|am)$|(^|/)(GNU)?[Mm]akefile(\.[\w.-]+)?$")
PYTHON_SUFFIXES = (".py", ".pyx", ".pxd", ".pxi")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")

SOURCE_SUFFIXES = (*C_SUFFIXES, *PYTHON_SUFFIXES)
_CUDA_TEMPLATE = re.compile(r"\.cuh?\.\w+$")
_WINDOWS_SUFFIXES = (".bat", ".cmd", ".ps1", ".vcxproj")
# windows.py is left out, since signal libraries keep their window functions there.
_WINDOWS_NAME = re.compile(r"(?<![a-z])(windows(?!\.py)|win32|win64|msvc)(?![a-z])")
# In source, "win" is more often a window.
_WINDOWS_SCRIPT = re.compile(r"(?<![a-z])win(?![a-z]).*(\.(ya?ml|sh|cmake|toml)|dockerfile)$")
_WINDOWS_PROSE = re.compile(r"(?<!sliding[ -])(?<!attention )\b(windows|win32|msvc)\b", re.I)
_DOCKERFILE = re.compile(r"(docker|container)file[^/]*$", re.I)
_BASE_IMAGE = re.compile(r"^ *(?:FROM +(?:--\S+ +)*|ARG +\w*(?:IMAGE|BASE)\w*=)(\S+)", re.I | re.M)
_VENDOR_WORDS = {
    "amd": Vendor.AMD,
    "ck": Vendor.AMD,
    "hip": Vendor.AMD,
    "nvidia": Vendor.NVIDIA,
    "ptx": Vendor.NVIDIA,
}
_OTHER_BACKENDS = {"dpcpp", "metal", "musa", "npu", "opencl", "sycl", "vulkan", "webgpu", "xpu"}
_OTHER_DEVICES = {"audio", "ib", "ibverbs", "net", "rdma", "tcp", "transport", "usb"}
DEVICE_CODE = re.compile(
    r"\b__(global|device)__\b|@triton\.jit|#\s*include\s*[<\"](cuda|cublas|(ATen|c10)/cuda/)"
    r"|#\s*include\s*[<\"].*\.cuh|\b(cutlass|cute|cub)::|_LIBRARY_IMPL\(\w+, *\w*CUDA\b"
    r"|^[^\"']*\b((threadIdx|blockIdx)\.|__(syncthreads|shared__)\b)|^\w*KERNEL void\b"
    r"|^(from|c?import)\s[\w\s.,]*\b(cuda|cupyx?|pycuda|triton)\b"
)
# One such call does not make a whole file GPU source, so it counts only in a changed line.
GPU_CALL = re.compile(
    r"\b(cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl)[A-Z]|\.cuda\b|[\"']cuda[\"':]"
    r"|(_|::k?|\bk)CUDA(?![a-z])|::cuda\b|\bis_cuda\b"
    r"|(HOST_?|GPU_)DEVICE\b|GPU_(GLOBAL|KERNEL|LAMBDA)\b|\bKOKKOS_(LAMBDA|\w*FUNCTION)\b"
)
# From this capability on, a kernel that is named for one usually has instructions of its own.
_FIRST_SPECIFIC_SM = 90


def named_scopes(path: str, catalog: Catalog) -> Iterator[tuple[str, CodeScope]]:
    """Yield the GPUs and systems that the path names, each with the word that does."""
    name = path.lower()
    if (
        path.endswith(_WINDOWS_SUFFIXES)
        or _WINDOWS_NAME.search(name)
        or _WINDOWS_SCRIPT.search(name)
    ):
        yield "Windows", CodeScope(system=OperatingSystem.WINDOWS)
    for keyword in keywords_in(name, catalog):
        if keyword.scope.archs:
            yield keyword.word, keyword.scope
        if keyword.word.startswith("sm"):
            first = min(map(sm_number, keyword.scope.archs))
            later = (arch for arch in archs_of(Vendor.NVIDIA, catalog) if sm_number(arch) > first)
            if first < _FIRST_SPECIFIC_SM:
                yield keyword.word, CodeScope(frozenset(later), is_guess=True)
    for word in words_of(path):
        family = (a for a, facts in catalog.architectures.items() if facts.family.lower() == word)
        if word in _VENDOR_WORDS:
            yield word, CodeScope(archs_of(_VENDOR_WORDS[word], catalog))
        elif word.rstrip("0123456789") == "cuda" and not path.endswith(SOURCE_SUFFIXES):
            yield word, CodeScope(archs_of(Vendor.NVIDIA, catalog))
        elif word != "ada" and path.endswith(C_SUFFIXES) and (archs := frozenset(family)):
            # Elsewhere, "pascal" is a data set and "hopper" a robot; "ada" is short for adaptive.
            yield word, CodeScope(archs)


def image_scopes(
    path: str, lines: Sequence[str], catalog: Catalog
) -> Iterator[tuple[str, CodeScope]]:
    """Yield the GPUs and systems that a Dockerfile's base images name, each with its image.

    An image counts for the whole file, since later stages copy what earlier ones built.
    """
    if _DOCKERFILE.search(path):
        for image in _BASE_IMAGE.findall("\n".join(lines)):
            yield from ((image, keyword.scope) for keyword in keywords_in(image, catalog))


def block_scopes(name: str, catalog: Catalog) -> Iterator[CodeScope]:
    """Yield the GPUs and systems in the name of a block, such as ``build_rocm`` or ``Sm90Gemm``."""
    words = words_of(name)
    if {"no", "not", "non", "without"}.isdisjoint(words):
        yield from (keyword.scope for keyword in keywords_in(name, catalog))
        yield from (
            CodeScope(archs_of(_VENDOR_WORDS[w], catalog)) for w in words if w in _VENDOR_WORDS
        )
        if "cuda" in words:
            yield CodeScope(archs_of(Vendor.NVIDIA, catalog))


def subject_scopes(subject: str, catalog: Catalog) -> Iterator[CodeScope]:
    """Yield the GPUs and systems that a commit's subject names.

    A fix for one platform often changes only code that all of them share.
    """
    if _WINDOWS_PROSE.search(subject):
        yield CodeScope(system=OperatingSystem.WINDOWS)
    yield from (keyword.scope for keyword in keywords_in(subject, catalog))
    if re.search(r"\b(amd|hip)\b", subject, re.I):
        yield CodeScope(archs_of(Vendor.AMD, catalog))


def named_vendors(path: str, catalog: Catalog) -> set[Vendor]:
    return {vendor_of(arch) for _, scope in named_scopes(path, catalog) for arch in scope.archs}


def names_other_backend(name: str) -> bool:
    """Return whether a name is for an accelerator that is not reached through CUDA or ROCm."""
    return not _OTHER_BACKENDS.isdisjoint(words_of(name))


def is_shared_gpu_source(path: str, catalog: Catalog, *, has_device_code: bool) -> bool:
    """Return whether the file is source for GPUs, with no sign that it is for one vendor only.

    "cuda" is no such sign, since ROCm builds compile CUDA source, directly or through hipify.
    """
    if not (path.endswith(SOURCE_SUFFIXES) or _CUDA_TEMPLATE.search(path)):
        return False
    if named_vendors(path, catalog):
        return any({"cuda", "hip"} <= set(words_of(part)) for part in path.split("/"))
    is_named = not {"cu", "cuh", "cuda", "gpu"}.isdisjoint(words_of(path))
    return is_named or (
        (has_device_code or _is_named_for_device(path)) and not names_other_backend(path)
    )


def _is_named_for_device(path: str) -> bool:
    """Return whether a name is like ``vector_device.c``. A bare ``device.c`` may be any device."""
    words = words_of(path.rpartition("/")[2].rpartition(".")[0])
    is_qualified = "device" in words and len(words) > 1
    return is_qualified and path.endswith(C_SUFFIXES) and _OTHER_DEVICES.isdisjoint(words_of(path))


def words_of(name: str) -> list[str]:
    """Return the words of a name in lower case, also where only capitals separate them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=CUDA)(?=[A-Z])", "_", name)
    return re.findall(r"[a-z0-9]+", spaced.lower())
