"""Find the GPUs and systems for which a condition holds, following the project's own macros."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from archfit.hardware.catalog import Catalog
from archfit.hardware.model import Vendor
from archfit.hardware.targets import vendor_of
from archfit.land.gate.cmake import VARIABLE
from archfit.land.gate.conditions import UNDEFINED, Branch, Value, evaluate, names_in
from archfit.land.gate.definitions import Definitions
from archfit.land.gate.files import names_other_backend
from archfit.land.gate.keywords import archs_of, capability, gfx_family
from archfit.land.gate.model import CodeScope, Definition
from archfit.land.settings import OperatingSystem

_FOR_AMD = re.compile(r"USE_(ROCM|HIP)|__HIP(CC|_PLATFORM_(AMD|HCC)|_DEVICE_COMPILE)?__|__AMDGCN__")
_FOR_NVIDIA = re.compile(r"__CUDACC__|__NVCC__|__HIP_PLATFORM_NVIDIA__")
_NVIDIA_VERSION = re.compile(r"CUDA(RT)?_VERSION|__CUDACC_VER_\w+")
_FOR_WINDOWS = re.compile(r"_?WIN(32|64)|_WINDOWS")
_WINDOWS_COMPILER = re.compile(r"_MSC_(FULL_)?VER|__MINGW(32|64)__")
_GFX = re.compile(r"__gfx(\w+)__", re.I)
_FEATURE = re.compile(r"__CUDA_ARCH_FEAT_SM(\d+)_ALL")
_NEGATIVE_WORDS = {"NO", "NOT", "DISABLE", "WITHOUT", "SKIP", "OR"}
_CPU_ONLY = re.compile(r"(^|_)((NO|DISABLE|WITHOUT)_(CUDA|GPU)|CPU_ONLY)$")
_WINDOWS_NAME = re.compile(r"(^|_)(MSVC|WIN32|WIN64|(OS|PLATFORM|IS|ON)_WINDOWS)$")
_GPU_SWITCH = re.compile(r"(^|_)(USE|USING|WITH|ENABLE|HAVE|HAS)_GPU$")
_AMD_WORD = re.compile(r"HIP|ROCM|(HIP|ROC)(BLAS|FFT|RAND|SOLVER|SPARSE|TRACER|TX)|MIOPEN|RCCL")
_NVIDIA_WORD = re.compile(
    r"CUDA(TOOLKIT)?|CU(BLAS|DNN|FFT|PTI|RAND|SOLVER|SPARSE)|NCCL|NV(ML|RTC|TX)"
)
_MAX_DEPTH = 20


class _Build(NamedTuple):
    """What is compiled for. ``arch`` is empty for a build with no GPU; None stands for any."""

    arch: str | None = None
    is_windows: bool | None = None


_CPU, _WINDOWS, _OTHER_SYSTEM = _Build(""), _Build(is_windows=True), _Build(is_windows=False)
# A name's value in each build. It is unknown in those that are left out.
_Table = dict[_Build, Value]


@dataclass
class Macros:
    """The values of macros and CMake variables in each build of one commit."""

    definitions: Definitions
    catalog: Catalog
    _tables: dict[str, _Table] = field(default_factory=dict)
    _depth: int = 0

    def scopes(self, branches: Sequence[Branch]) -> Iterator[tuple[str, CodeScope]]:
        """Yield where code inside ``branches`` runs, each with the innermost deciding directive."""
        if about_gpus := [b for b in branches if self._vendors(b.condition)]:
            vendors = {vendor for b in about_gpus for vendor in self._vendors(b.condition)}
            candidates = frozenset(a for vendor in vendors for a in archs_of(vendor, self.catalog))
            if archs := candidates & self.archs_keeping(branches):
                yield about_gpus[-1].directive, CodeScope(archs)
            elif self._is_host_code(branches):
                yield about_gpus[-1].directive, CodeScope(candidates)
        if self._truth((b.condition for b in branches), _WINDOWS) is not False:
            for branch in reversed(branches):
                on, off = (self._truth([branch.condition], b) for b in (_WINDOWS, _OTHER_SYSTEM))
                if on != off and not off:
                    yield branch.directive, CodeScope(system=OperatingSystem.WINDOWS)
                    break

    def archs_keeping(self, branches: Sequence[Branch]) -> frozenset[str]:
        """Return the architectures for which code inside ``branches`` may be compiled."""
        conditions = [branch.condition for branch in branches]
        return frozenset(
            arch
            for arch in self.catalog.architectures
            if self._truth(conditions, _Build(arch)) is not False
        )

    def is_kept_without_gpu(self, branches: Sequence[Branch]) -> bool:
        """Return whether a build with no GPU is sure to take ``branches``."""
        return self._truth((branch.condition for branch in branches), _CPU) is True

    def is_dropped_without_gpu(self, branches: Sequence[Branch]) -> bool:
        """Return whether a build with no GPU is sure not to take ``branches``."""
        return self._truth((branch.condition for branch in branches), _CPU) is False

    def needs_accelerator(self, branches: Sequence[Branch]) -> bool:
        """Return whether ``branches`` need some backend, as ``CUDA || HIP || OPENCL`` does."""

        def value(name: str) -> Value:
            return UNDEFINED if names_other_backend(name) else self._table(name).get(_CPU, Value())

        return any(evaluate(branch.condition, value) == 0 for branch in branches)

    def is_about_gpus(self, branches: Sequence[Branch]) -> bool:
        return any(self._vendors(branch.condition) for branch in branches)

    def _is_host_code(self, branches: Sequence[Branch]) -> bool:
        """Return whether code that no GPU seems to keep may be in a GPU's build all the same."""
        conditions = [branch.condition for branch in branches]
        is_device_test = any("__CUDA_ARCH__" in each or "_DEVICE_" in each for each in conditions)
        return is_device_test or self.is_dropped_without_gpu(branches)

    def _vendors(self, condition: str) -> set[Vendor]:
        """Return the vendors whose GPUs a condition distinguishes between."""
        found = set[Vendor]()
        for name in names_in(condition):
            table = self._table(name)
            amd, nvidia = (
                {table.get(_Build(arch)) for arch in archs_of(vendor, self.catalog)}
                for vendor in (Vendor.AMD, Vendor.NVIDIA)
            )
            if nvidia != {table.get(_CPU)}:
                found.add(Vendor.NVIDIA)
            if amd != {table.get(_CPU)}:
                # Where a switch for all of AMD is off, the code is usually NVIDIA's.
                is_switch = len(amd) == 1 and Value() not in amd
                found.update(Vendor if is_switch else [Vendor.AMD])
        return found

    def _truth(self, conditions: Iterable[str], build: _Build) -> bool | None:
        values = [self._evaluate(condition, build) for condition in conditions]
        return False if 0 in values else None if None in values else True

    def _evaluate(self, condition: str, build: _Build) -> int | None:
        return evaluate(condition, lambda name: self._table(name).get(build, Value()))

    @cached_property
    def _builds(self) -> list[_Build]:
        return [_CPU, _WINDOWS, _OTHER_SYSTEM, *map(_Build, self.catalog.architectures)]

    def _table(self, name: str) -> _Table:
        """Return the compiler's own values, or else the project's, or else what the name says."""
        if name not in self._tables:
            self._tables[name] = {}  # A definition that depends on itself finds this.
            table = {build: _predefined(name, build, self.catalog) for build in self._builds}
            if _is_constant(table):
                table = self._traced(name)
            if _is_constant(table) and all((v.number or 0) <= 1 for v in table.values()):
                # A switch that is the same in all builds is one that the user sets.
                table = {build: _guessed(name, build) for build in self._builds}
            self._tables[name] = table
        return self._tables[name]

    def _traced(self, name: str) -> _Table:
        if self._depth >= _MAX_DEPTH or name.startswith(f"{VARIABLE}CMAKE_"):
            return {}
        definitions = self.definitions.of(name)
        self._depth += 1
        table = {build: self._value(definitions, build) for build in self._builds}
        self._depth -= 1
        return table

    def _value(self, definitions: Iterable[Definition], build: _Build) -> Value:
        truths = {each: self._truth(each.conditions, build) for each in definitions}
        numbers = {self._evaluate(d.value, build) for d, on in truths.items() if on is not False}
        if not numbers:
            return UNDEFINED
        number = numbers.pop() if len(numbers) == 1 else None
        if True in truths.values():
            return Value(True, number)
        return Value(None, None if number == 1 else number)


def _is_constant(table: _Table) -> bool:
    return len(set(table.values())) <= 1


def _switch(is_on: bool) -> Value:
    return Value(is_on, int(is_on))


def _predefined(name: str, build: _Build, catalog: Catalog) -> Value:
    """Return the value that the compiler or the toolkit gives to a macro."""
    if build.is_windows is not None and _FOR_WINDOWS.fullmatch(name):
        return _switch(build.is_windows)
    if build.is_windows is False and _WINDOWS_COMPILER.fullmatch(name):
        return UNDEFINED
    if build.is_windows and name.strip("_") in ("linux", "unix"):
        return UNDEFINED
    if (arch := build.arch) is None:
        return Value()
    vendor = vendor_of(arch) if arch else None
    if name == "__CUDA_ARCH__":
        return Value(True, capability(arch)) if vendor is Vendor.NVIDIA else UNDEFINED
    if _NVIDIA_VERSION.fullmatch(name):
        return Value(True) if vendor is Vendor.NVIDIA else UNDEFINED
    if match := _FEATURE.fullmatch(name):
        return _switch(arch == f"sm_{match[1]}")
    if match := _GFX.fullmatch(name):
        return _switch(arch in gfx_family(match[1], catalog))
    if _FOR_AMD.fullmatch(name):
        return _switch(vendor is Vendor.AMD)
    return _switch(vendor is Vendor.NVIDIA) if _FOR_NVIDIA.fullmatch(name) else Value()


def _guessed(name: str, build: _Build) -> Value:
    """Return the value that a name such as ``WITH_HIP`` or ``ROCM_WARP_SIZE_64`` suggests."""
    words = name.removeprefix(VARIABLE).strip("_").upper().split("_")
    if build.arch is not None and _CPU_ONLY.search("_".join(words)):
        return _switch(not build.arch)
    if build.is_windows is not None and _WINDOWS_NAME.search("_".join(words)):
        return _switch(build.is_windows) if _NEGATIVE_WORDS.isdisjoint(words) else Value()
    if build.arch is None or _NEGATIVE_WORDS.intersection(words):
        return Value()
    vendor = vendor_of(build.arch) if build.arch else None
    meant = {Vendor.AMD} if any(map(_AMD_WORD.fullmatch, words)) else set()
    if any(map(_NVIDIA_WORD.fullmatch, words)):
        meant.add(Vendor.NVIDIA)
        # ROCm builds compile CUDA source too, and often with its macros.
        if vendor is Vendor.AMD and not name.startswith(VARIABLE):
            return Value()
    if not meant and _GPU_SWITCH.search("_".join(words)):
        return _switch(vendor is not None)
    if not meant:
        is_for_gpus = "GPU" in words and not names_other_backend(name)
        return UNDEFINED if is_for_gpus and vendor is None else Value()
    if vendor not in meant:
        return UNDEFINED
    return _switch(True) if words[-1] in ("HIP", "ROCM", "CUDA") else Value()
