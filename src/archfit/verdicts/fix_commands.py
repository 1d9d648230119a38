"""Build the fixes that `check` and `doctor` share: another torch or driver, or a source build."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from archfit._util.text import listed
from archfit.findings import Fix
from archfit.hardware import drivers
from archfit.hardware.catalog import Catalog
from archfit.hardware.gpu import Gpu
from archfit.hardware.gpu_names import find_gpu
from archfit.hardware.load_rules import fits_processor
from archfit.hardware.model import Vendor
from archfit.hardware.platforms import Platform
from archfit.hardware.targets import Target
from archfit.hardware.variants import parse_variant
from archfit.packages.model import Package
from archfit.pytorch.releases import Demand, TorchBuild, choose_torch_build, index_url
from archfit.verdicts.package_set import PackageSet

# The packages whose releases must match torch's.
COMPANIONS = ("torchvision", "torchaudio")
# A package name goes into a shell command only if it matches this.
INSTALLABLE = re.compile(r"[A-Za-z0-9][\w.-]*", re.A)
_NO_FORWARD_COMPATIBILITY = re.compile(r"RTX|GTX|GT |MX|TITAN|Quadro|GeForce", re.I)


class Guess(Fix):
    """A fix that names no release which is known to help. Any more definite fix comes first."""


class SourceFix(Fix):
    """A fix that builds a package from source, which comes last."""


@dataclass(frozen=True, eq=False, repr=False)
class TorchAdvice:
    """A recommendation of the torch build to install on the machine that ``demand`` describes.

    ``near`` is the release in use, which is preferred. ``companions`` are the packages to replace
    along with torch. ``bound`` names the extensions that were built for the torch in use.
    """

    demand: Demand
    catalog: Catalog
    python: Version | None = None
    near: Version | None = None
    companions: Collection[str] = COMPANIONS
    bound: Sequence[str] = ()

    def build(self) -> TorchBuild | None:
        return choose_torch_build([self.demand], self.catalog, python=self.python, near=self.near)

    def for_this_driver(self, remark: str = "") -> tuple[Fix, ...]:
        """Return the commands that install a build which runs on the machine as it is, if any."""
        build = self.build()
        if build is None:
            return ()
        remarks = [remark] if remark else []
        if self.near and build.version.release[:2] < self.near.release[:2]:
            remarks.append("an older release: no newer is known to fit")
        if names := [name for name in self.bound if INSTALLABLE.fullmatch(name)]:
            remarks.append(f"{listed(names)} must then be built for it")
        forced = lowers_cuda_major(self.near, build.variant, self.demand.platform, self.catalog)
        arguments = _install_arguments(build, self.companions, self.demand.platform)
        return reinstall_commands(arguments, "; ".join(remarks), forced=forced)

    def by_any_means(self) -> tuple[Fix, ...]:
        """Return the way to a working torch that changes the least.

        In order: a build for the machine as it is, one that needs another driver, one that needs
        another Python, an unofficial one, or a build from source.
        """
        gpu, _, platform = self.demand
        if commands := self.for_this_driver():
            return commands
        any_driver = replace(self, demand=Demand(gpu, None, platform))
        if build := any_driver.build():
            runtime_floor = drivers.min_driver_for_cuda(build.runtime, self.catalog)
            floor = drivers.newest_driver(
                (runtime_floor, drivers.min_driver_for_gpu(gpu) if gpu else None)
            )
            versions = _driver_range(floor or "", gpu)
            return any_driver.for_this_driver(f"after installing a driver {versions}")
        any_python = replace(any_driver, python=None)
        if build := any_python.build():
            versions = f"{build.release.first_python} to {build.release.last_python}"
            command = f"pip install {' '.join(_install_arguments(build, self.companions))}"
            return (
                Fix.system(
                    f"Make a new environment under Python {versions}, and there run {command}"
                ),
            )
        if gpu is None:
            return ()
        amds_own = amd_torch_commands([gpu], platform, self.companions)
        return (*self._with_gfx_override(gpu), *amds_own) or (self._from_source(gpu),)

    def _with_gfx_override(self, gpu: Gpu) -> tuple[Fix, ...]:
        """Return the commands for a build that serves a compatible AMD architecture, if any."""
        arch = gpu.facts.runs_as if gpu.facts else None
        if not arch:
            return ()
        demand = Demand(find_gpu(arch, self.catalog), None, self.demand.platform)
        setting = override_setting(arch, self.catalog, "unofficial").command
        return replace(self, demand=demand).for_this_driver(f"then run with {setting}")

    def _from_source(self, gpu: Gpu) -> Fix:
        last_cuda = gpu.facts.last_cuda if gpu.facts else None
        toolkit = f" with CUDA {last_cuda} or earlier" if last_cuda else ""
        why = f"no PyTorch build is known for {gpu.arch} on {self.demand.platform}"
        setting = source_setting(gpu, uses_torch=True)
        return setting.with_remark(f"{why}; build it from source{toolkit}")


def install_commands(
    build: TorchBuild,
    companions: Collection[str],
    remark: str = "",
    *,
    forced: bool = False,
) -> tuple[Fix, ...]:
    """Return the pip and uv commands that install a torch build with its matching companions."""
    return reinstall_commands(_install_arguments(build, companions), remark, forced=forced)


def _install_arguments(
    build: TorchBuild, companions: Collection[str], platform: str | None = None
) -> list[str]:
    """Return the pins and the index of a build.

    A pin with a label replaces another build in one step, so a failed install removes nothing.
    Only on x86-64 does every companion's wheel have a label.
    """
    label = f"+{build.variant}" if platform and Platform(platform).cpu == "x86_64" else ""
    specs = [f"torch=={build}"]
    for name, version in build.release.companions.items():
        if name in companions:
            specs.append(f'"{name}=={version}"' if "*" in version else f"{name}=={version}{label}")
    return [*specs, f"--index-url {index_url(build.variant)}"]


def amd_torch_commands(
    gpus: Sequence[Gpu], platform: str, companions: Collection[str]
) -> tuple[Fix, ...]:
    """Return the commands for AMD's own torch, which also supports Windows and more GPUs."""
    host = Platform(platform)
    releases = reversed(gpus[0].catalog.rocm.values())
    release = next((release for release in releases if release.torch_index), None)
    if release is None or host.cpu != "x86_64":
        return ()
    archs = list(dict.fromkeys(gpu.arch for gpu in gpus))
    if not set(archs).issubset(release.torch_devices.get(host.system, ())):
        return ()
    extras = ",".join(f"device-{arch}" for arch in archs)
    specs = [f'"torch[{extras}]"']
    if "torchvision" in companions:
        specs.append(f'"torchvision[{extras}]"')
    if "torchaudio" in companions:
        specs.append("torchaudio")
    remark = f"AMD's own build for {listed(archs)}, which archfit has not checked"
    return reinstall_commands([*specs, f"--index-url {release.torch_index}"], remark)


def reinstall_commands(
    arguments: Sequence[str], remark: str = "", *, forced: bool = False
) -> tuple[Fix, ...]:
    """Return the pip and uv commands that replace packages with another build of them.

    An installer keeps a release that it already has, so each is removed first unless its label
    tells the builds apart. Forcing a reinstall would also upgrade NumPy and every other dependency.
    So it is ``forced`` only where NVIDIA's wheels may be damaged, as those for CUDA 12 are by those
    for CUDA 13.
    """
    tail = " ".join(arguments)
    if forced:
        commands = (f"pip install --force-reinstall {tail}", f"uv pip install --reinstall {tail}")
    else:
        unlabelled = (re.match(r'"?(\w+)', word) for word in arguments if "+" not in word)
        names = " ".join(name[1] for name in unlabelled if name)
        pip = f"pip uninstall -y {names} && " if names else ""
        uv = f"uv pip uninstall {names} && " if names else ""
        commands = (f"{pip}pip install {tail}", f"{uv}uv pip install {tail}")
    return tuple(Fix.install(command, remark) for command in commands)


def lowers_cuda_major(torch: Version | None, label: str, platform: str, catalog: Catalog) -> bool:
    """Return whether NVIDIA's wheels beside ``torch`` are for a later major than ``label`` names.

    A release without a label is taken for the default build. On Windows, torch has no such wheels.
    """
    build = parse_variant(label)
    if not (torch and build) or build.vendor is not Vendor.NVIDIA or Platform(platform).is_windows:
        return False
    earlier = (
        r
        for v, r in sorted(catalog.torch.items(), reverse=True)
        if v.release[:2] <= torch.release[:2]
    )
    variant = parse_variant(torch.local or next((release.default for release in earlier), None))
    return bool(variant and variant.runtime.major > build.runtime.major)


def driver_upgrade(minimum: str | None, gpu: Gpu | None) -> tuple[Fix, ...]:
    """Return the fix that installs driver ``minimum``, unless that driver has dropped the GPU."""
    last = _last_driver(gpu)
    if minimum is None or (last and drivers.driver_number(minimum)[0] > last):
        return ()
    return (Fix.system(f"Install an NVIDIA driver {_driver_range(minimum, gpu)}"),)


def _driver_range(minimum: str, gpu: Gpu | None) -> str:
    last = _last_driver(gpu)
    if str(last) == minimum:
        return f"of the {last} branch"
    return f"from {minimum} to {last}" if last else f"{minimum} or later"


def _last_driver(gpu: Gpu | None) -> int | None:
    return gpu.facts.last_driver if gpu and gpu.facts else None


def forward_compatibility(minimum: str | None, demand: Demand, catalog: Catalog) -> tuple[Fix, ...]:
    """Return the fix that uses NVIDIA's cuda-compat package, where that can work.

    The package runs a newer user-space driver over the old kernel module, which helps users who
    cannot change the driver.
    """
    gpu, driver, platform = demand
    if minimum is None or Platform(platform).system != "linux":
        return ()
    if gpu:
        floor = drivers.min_driver_for_gpu(gpu)
        is_too_new = bool(driver and floor and not driver.at_least(floor))
        if is_too_new or not allows_forward_compatibility(gpu) or not driver_upgrade(minimum, gpu):
            return ()
    needed = drivers.parse_driver(minimum, catalog).cuda
    last = gpu.facts.last_cuda if gpu and gpu.facts else None
    # Each release of the package works over only a few branches of the driver.
    fitting = (
        version
        for version, release in catalog.cuda.items()
        if needed <= version <= (last or version) and release.compat_drivers
        if driver is None or driver.branch in release.compat_drivers
    )
    if (cuda := next(fitting, None)) is None:
        return ()
    branches = listed(list(map(str, catalog.cuda[cuda].compat_drivers)), 9)
    limits = "data-centre GPUs only" + ("" if driver else f", on drivers {branches}")
    command = f"export LD_LIBRARY_PATH=/usr/local/cuda-{cuda}/compat:$LD_LIBRARY_PATH"
    remark = f"keeps the driver: install cuda-compat-{cuda.major}-{cuda.minor} first; {limits}"
    return (Fix.setting(command, remark, shell="bash"),)


def allows_forward_compatibility(gpu: Gpu) -> bool:
    return not _NO_FORWARD_COMPATIBILITY.search(gpu.name)


def reinstall_torch_with_companions(
    torch: Version | None,
    variant: str | None,
    companions: Collection[str],
    catalog: Catalog,
    *,
    forced: bool,
) -> tuple[Fix, ...]:
    """Return the commands that reinstall the same torch, with the companions that match it."""
    release = torch if torch and not torch.is_prerelease else None
    if release and variant:
        for version, known in catalog.torch.items():
            if version.release[:2] == release.release[:2]:
                return install_commands(
                    TorchBuild(version, variant, known), companions, forced=forced
                )
    specs = [f"torch=={release.base_version}" if release else "torch"]
    specs += [name for name in COMPANIONS if name in companions]
    index = [f"--index-url {index_url(variant)}"] if variant else []
    return reinstall_commands([*specs, *index], "together, so that they match", forced=forced)


def matching_torch(package: Package, packages: PackageSet) -> tuple[Fix, ...]:
    """Return the commands that reinstall torch and its companions, if ``package`` is among them."""
    torch = packages.torch
    if not (torch and torch.flavour) or package.key not in ("torch", *COMPANIONS):
        return ()
    return reinstall_torch_with_companions(
        torch.release,
        torch.flavour.variant,
        packages.versions,
        packages.catalog,
        forced=package.key == "torch",
    )


def upgrade(name: str) -> tuple[Fix, ...]:
    return (Guess.install(f"pip install --upgrade {name}"),) if INSTALLABLE.fullmatch(name) else ()


def use_build(stack: str) -> Fix:
    """Return the advice for a project whose other builds archfit does not know."""
    return Guess.advice(f"Use the project's build for {stack}")


def rebuild_extension(name: str, target: str, *, has_sdist: bool = True) -> tuple[Fix, ...]:
    """Return the ways to get an extension for ``target``: a published build, or a local one."""
    published = Guess.system(f"Install the build of {name} for {target}")
    if not (has_sdist and INSTALLABLE.fullmatch(name)):
        return (published,)
    options = "--force-reinstall --no-deps --no-build-isolation --no-cache-dir"
    local = SourceFix.install(f"pip install {options} --no-binary {name} {name}", "builds it here")
    return (published, local)


def reinstall(package: Package) -> tuple[Fix, ...]:
    if not (package.release and INSTALLABLE.fullmatch(package.name)):
        return ()
    tool = "conda" if package.conda else "pip"
    spec = f"{package.name}=={package.release}"
    return (Fix.install(f"{tool} install --force-reinstall --no-deps {spec}"),)


def source_setting(gpu: Gpu, *, uses_torch: bool) -> Fix:
    """Return the setting that makes a build from source compile for the GPU."""
    arch = gpu.arch
    if gpu.vendor is Vendor.AMD:
        for_torch, for_cmake = f"PYTORCH_ROCM_ARCH={arch}", f"-DCMAKE_HIP_ARCHITECTURES={arch}"
        flag = f"--offload-arch={arch}"
    else:
        number = gpu.target.sm
        for_torch, for_cmake = f"TORCH_CUDA_ARCH_LIST={gpu.target.dotted}", f"CUDAARCHS={number}"
        flag = f"-gencode arch=compute_{number},code={arch}"
    if uses_torch:
        return SourceFix.setting(for_torch, "for a build from source, if the source supports it")
    return SourceFix.setting(for_cmake, f"for a build from source with CMake; else {flag}")


def settings_that_load(targets: Sequence[Target], gpu: Gpu) -> Iterator[Fix]:
    """Yield the variables that make AMD's runtime load code for one of ``targets``.

    They switch xnack on or off, or make the runtime treat the GPU as a compatible architecture.
    """
    own = [target for target in targets if fits_processor(target, gpu)]
    for on in {on for target in own for name, on in target.features if name == "xnack"}:
        if on != dict(gpu.target.features).get("xnack", False):
            yield Fix.setting(f"HSA_XNACK={int(on)}")
    if gpu.facts and gpu.facts.runs_as and any(t.arch == gpu.facts.runs_as for t in targets):
        yield override_setting(gpu.facts.runs_as, gpu.catalog, "unofficial")


def override_setting(arch: str, catalog: Catalog, remark: str) -> Fix:
    """Return the variable that makes AMD's runtime treat a GPU as the architecture ``arch``."""
    dotted = find_gpu(arch, catalog).target.dotted
    return Fix.setting(f"HSA_OVERRIDE_GFX_VERSION={dotted}", f"{remark}: runs it as {arch}")
