"""Judge packages that are not installed, by the same rules as `archfit check`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from archfit.findings import Cause, Finding, Severity
from archfit.hardware.catalog import Catalog
from archfit.hardware.drivers import min_driver_for_cuda, min_driver_for_gpu, newest_driver
from archfit.machines.model import Machine
from archfit.packages.model import Package, Selection, torch_among
from archfit.packages.wheel_tags import WheelTarget
from archfit.pytorch.releases import Demand, TorchBuild, fitting_torch_builds, why_unfit
from archfit.solver.readings import Reading, with_symbols
from archfit.verdicts.fix_commands import COMPANIONS
from archfit.verdicts.judge import judge
from archfit.verdicts.model import Result, finding_sort_key


@dataclass(frozen=True)
class Trial:
    """The machines, by label, and the platform and Python that a set of packages must suit.

    With ``strict``, a warning is a failure too.
    """

    machines: Mapping[str, Machine]
    target: WheelTarget
    strict: bool = False

    @property
    def catalog(self) -> Catalog:
        return next(iter(self.machines.values())).gpu.catalog

    def selection(
        self,
        readings: Iterable[Reading],
        named: Collection[str],
        extras: Mapping[str, frozenset[str]] | None = None,
    ) -> Selection:
        """Return the packages as one environment, in which the user asked for those ``named``."""
        packages = tuple(with_symbols(list(readings)))
        return Selection(
            "the chosen packages",
            packages,
            together=True,
            torch=torch_among(packages),
            resolved=True,
            named=frozenset(named),
            extras=extras or {},
            markers=self.target.markers,
        )

    def results(self, selection: Selection) -> list[Result]:
        tabled = (
            p for p in selection.packages if p.key in ("torch", *COMPANIONS) and not p.binaries
        )
        by_name = {package.name: package for package in tabled}
        return [
            self._of_table(result, by_name[result.package]) if result.package in by_name else result
            for result in judge([selection], self.machines)
        ]

    def _of_table(self, result: Result, package: Package) -> Result:
        """Correct the result of a build from the table, which has no binaries."""
        cuda = package.flavour.cuda if package.flavour else None
        is_windows = self.target.platform.is_windows
        floors = [min_driver_for_gpu(self.machines[result.machine].gpu)] if cuda else []
        floors += [min_driver_for_cuda(cuda, self.catalog, windows=is_windows)] if cuda else []
        findings = tuple(f for f in result.findings if not _says_no_device_code(f))
        return replace(result, findings=findings, min_driver=newest_driver(floors))

    def results_alone(self, reading: Reading) -> list[Result]:
        """Judge one package with only what it declares, as `check --no-deps` does."""
        return self.results(self._alone(reading))

    def may_pass_alone(self, reading: Reading) -> bool:
        """Return whether the package has no error of its own. It stops at the first."""
        results = judge([self._alone(reading)], self.machines)
        findings = (f for result in results for f in result.findings)
        return all(finding.severity is not Severity.ERROR for finding in findings)

    def _alone(self, reading: Reading) -> Selection:
        return replace(self.selection([reading], [reading.name]), resolved=False)

    def failure(self, results: Iterable[Result]) -> Finding | None:
        """Return the most urgent finding that fails these results, if any."""
        failing = (Severity.ERROR, Severity.WARNING) if self.strict else (Severity.ERROR,)
        findings = (f for result in results for f in result.findings if f.severity in failing)
        failures = (finding for finding in findings if not _says_no_device_code(finding))
        return min(failures, key=finding_sort_key, default=None)

    def failure_alone(self, reading: Reading) -> Finding | None:
        """Return why a package fails whatever is installed beside it, if it does."""
        if reading.build:
            for label, demand in zip(self.machines, self._demands, strict=True):
                if cause := why_unfit(reading.build, demand, self.catalog):
                    name = f"torch {reading.version.public}+{reading.build.variant}"
                    return Finding(cause, Severity.ERROR, f"{name} {_UNFIT[cause]} {label}.")
        return self.failure(self.results_alone(reading))

    def torch_builds(self, version: Version) -> list[TorchBuild]:
        """Return the table's builds in this series that suit every machine, best first."""
        return [b for b in self._torch_builds if b.version.release[:2] == version.release[:2]]

    @cached_property
    def _torch_builds(self) -> list[TorchBuild]:
        return fitting_torch_builds(self._demands, self.catalog, python=self.target.python)

    @cached_property
    def _demands(self) -> list[Demand]:
        return [Demand(m.gpu, m.driver, self.target.platform) for m in self.machines.values()]


def _says_no_device_code(finding: Finding) -> bool:
    return finding.cause is Cause.CPU_ONLY_BUILD and finding.severity is Severity.WARNING


_UNFIT = {
    Cause.WRONG_PLATFORM: "is not built for the platform of",
    Cause.WRONG_VENDOR_BUILD: "is for another vendor than",
    Cause.ARCH_MISSING: "has no code for",
    Cause.BLAS_UNSUPPORTED: "has no rocBLAS kernels for",
    Cause.DRIVER_DROPPED_GPU: "cannot run, because the driver no longer supports",
    Cause.DRIVER_TOO_OLD: "needs a newer driver than that of",
}
