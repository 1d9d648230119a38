"""Find one torch build that runs on every machine of a fleet, in agreement with the fixes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.version import Version

from archfit._util.text import listed
from archfit.findings import Fix, Verdict
from archfit.hardware.platforms import LINUX_X86_64
from archfit.machines.model import Machine
from archfit.packages.dependency_graph import declared_requirements, marker_applies
from archfit.packages.model import Selection
from archfit.pytorch.releases import Demand, TorchBuild, choose_torch_build
from archfit.verdicts.fix_commands import (
    COMPANIONS,
    amd_torch_commands,
    install_commands,
    lowers_cuda_major,
)
from archfit.verdicts.model import FleetTorch, Result

_RUNS = (Verdict.NATIVE, Verdict.JIT, Verdict.PARTIAL)


class TorchPlan(NamedTuple):
    """What the fixes do to the torch of one set: install ``build``, or leave it to a search."""

    build: TorchBuild | None
    fixes: tuple[Fix, ...]


def fleet_torch(
    machines: Mapping[str, Machine],
    selections: Sequence[Selection] = (),
    results: Sequence[Result] = (),
    plans: Sequence[TorchPlan] = (),
) -> FleetTorch:
    """Return the build that a checked fix installs, or the one in use if it runs everywhere.

    Otherwise choose from the table, among the releases that the other packages allow.
    """
    builds = {str(plan.build) for plan in plans}
    if plans and all(plan.build for plan in plans):
        fixes = tuple(dict.fromkeys(fix for plan in plans for fix in plan.fixes))
        if len(builds) == 1:
            return FleetTorch(str(plans[0].build), _serves(plans[0].build), fixes)
        return FleetTorch(None, "Each set of packages needs its own torch build.", fixes)
    packages = [p for each in selections for p in (*each.packages, *each.others)]
    torches = [package for package in packages if package.flavour]
    in_use = {f"{p.release.public}+{p.flavour.variant}" for p in torches if p.release and p.flavour}
    verdicts = [result.verdict for result in results if result.package == "torch"]
    if len(in_use) == 1 and verdicts and all(v in _RUNS for v in verdicts) and not plans:
        return FleetTorch(min(in_use), _serves(min(in_use)))
    if users := _limiting_torch(selections):
        fixes = tuple(dict.fromkeys(fix for plan in plans for fix in plan.fixes))
        return FleetTorch(None, f"The torch for the fleet must also suit {listed(users)}.", fixes)
    python = next(filter(None, (package.python for package in packages)), None)
    return _from_table(machines, python, torches[0].release if torches else None)


def _serves(build: object) -> str:
    return f"torch {build} serves the whole fleet."


def _limiting_torch(selections: Iterable[Selection]) -> list[str]:
    """Return the packages that rule out later releases of torch, other than its companions."""
    limits = ("==", "===", "~=", "<", "<=")
    names = (
        str(package)
        for selection in selections
        for package in (*selection.packages, *selection.others)
        for requirement in declared_requirements(package, "torch".__eq__)
        if package.key not in COMPANIONS and marker_applies(requirement, selection.markers)
        if any(bound.operator in limits for bound in requirement.specifier)
    )
    return list(dict.fromkeys(names))


def _from_table(
    machines: Mapping[str, Machine], python: Version | None, near: Version | None
) -> FleetTorch:
    """Return the build that runs on every machine, or else a few builds that cover the fleet.

    Those are found greedily, starting with the kind of machine that has the most nodes.
    """
    catalog = next(iter(machines.values())).gpu.catalog
    demands = {
        label: Demand(m.gpu, m.driver, m.own_platform or LINUX_X86_64)
        for label, m in machines.items()
    }

    def build_for(labels: Iterable[str]) -> TorchBuild | None:
        own = [demands[label] for label in labels]
        return choose_torch_build(own, catalog, python=python, near=near)

    def commands_for(build: TorchBuild, remark: str = "") -> tuple[Fix, ...]:
        forced = any(
            lowers_cuda_major(near, build.variant, each.platform, catalog)
            for each in demands.values()
        )
        return install_commands(build, COMPANIONS, remark, forced=forced)

    if build := build_for(machines):
        return FleetTorch(str(build), _serves(build), commands_for(build))
    groups: list[list[str]] = []
    without_build = []
    for label in sorted(machines, key=lambda label: -len(machines[label].nodes)):
        if joined := next((group for group in groups if build_for([*group, label])), None):
            joined.append(label)
        elif build_for([label]):
            groups.append([label])
        else:
            without_build.append(label)
    fixes: list[Fix] = []
    for group in groups:
        if build := build_for(group):
            fixes.append(commands_for(build, f"for {', '.join(group)}")[0])
    unserved = []
    for label in without_build:
        if commands := amd_torch_commands(
            [machines[label].gpu], demands[label].platform, COMPANIONS
        ):
            fixes.append(commands[0])
        else:
            unserved.append(label)
    rest = f" None is known for {', '.join(unserved)}." if unserved else ""
    return FleetTorch(None, f"No single torch build serves the whole fleet.{rest}", tuple(fixes))
