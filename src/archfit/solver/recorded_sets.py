"""Put recorded releases together into sets whose declared requirements agree."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from packaging.requirements import Requirement
from packaging.version import Version

from archfit.findings import Cause, Verdict
from archfit.hardware.catalog import Catalog, matches
from archfit.packages.dependency_graph import (
    DependencyGraph,
    declared_requirements,
    extras_of,
    marker_applies,
)
from archfit.packages.model import Package, normalized_name
from archfit.solver import recorded_releases
from archfit.solver.readings import Basis, Reading
from archfit.solver.records import recorded_names
from archfit.solver.specifiers import allows, can_be_met, exact_pin, pinned_series
from archfit.solver.trial import Trial
from archfit.verdicts.fix_commands import COMPANIONS
from archfit.verdicts.model import Result
from archfit.verdicts.package_set import TRITON

# The releases that were chosen, by normalized name.
Choice = Mapping[str, Reading]

_MOST_SETS = 200


def newest_recorded_set(requirements: Sequence[Requirement], trial: Trial) -> list[Reading] | None:
    """Return the newest recorded releases that agree and pass together, with what they pin.

    torch may be a build from the table, and then its companions are too. The packages that were
    asked for come first. Return None if one of them has no record, or if nothing fits.
    """
    asked = [each for each in requirements if marker_applies(each, trial.target.markers)]
    names = list(dict.fromkeys(normalized_name(each.name) for each in asked))
    sets = RecordedSets(trial, asked=asked, extras=extras_of(asked))
    if not all(map(sets.can_choose, names)) or any(each.url for each in asked):
        return None
    for choice in islice(sets.choices({}, names), _MOST_SETS):
        selection = trial.selection(choice.values(), names, sets.extras)
        results = earned(trial.results(replace(selection, resolved=False)), choice)
        if not trial.failure(results) and all(r.verdict is not Verdict.UNKNOWN for r in results):
            return [choice[name] for name in dict.fromkeys([*names, *choice])]
    return None


def earned(results: Iterable[Result], choice: Choice) -> list[Result]:
    """Remove the warning that a package has no device code, where its wheel was not read."""
    unread = {name for name, each in choice.items() if each.basis in (Basis.TABLE, Basis.UNREAD)}
    return [
        replace(r, findings=tuple(f for f in r.findings if f.cause is not Cause.CPU_ONLY_BUILD))
        if normalized_name(r.package) in unread
        else r
        for r in results
    ]


class RecordedSets:
    """The ways to choose releases beside the packages that are ``present``, which may be none.

    A package that is present stays as it is, unless a requirement forces it to move too.
    """

    def __init__(
        self,
        trial: Trial,
        present: Iterable[Package] = (),
        *,
        asked: Sequence[Requirement] = (),
        extras: Mapping[str, frozenset[str]],
    ) -> None:
        self.trial = trial
        self.present = {package.key: package for package in present}
        self.extras = extras
        self._asked = asked
        self._recorded = set(recorded_names())
        self._graph = DependencyGraph(self.present.values(), trial.target.markers, extras)
        self._declared: dict[tuple[str, tuple[str, ...]], dict[str, list[Requirement]]] = {}
        self._kept: dict[frozenset[str], dict[str, Package]] = {}
        self._passes: dict[tuple[str, str | None], bool] = {}

    def can_choose(self, name: str) -> bool:
        """Return whether archfit knows other releases of the package, which pip can install."""
        is_conda = name in self.present and self.present[name].conda
        return (name in self._recorded or name in ("torch", *COMPANIONS)) and not is_conda

    def choices(self, chosen: Choice, names: Collection[str] = ()) -> Iterator[Choice]:
        """Yield each way to add releases of ``names``, and of what must move with them.

        The newest come first. A package is chosen before those that it may pin.
        """
        kept = self.kept(chosen)
        pending = {*names, *self._forced(chosen, kept)} - chosen.keys()
        if pending.intersection(COMPANIONS) and "torch" not in chosen:
            pending.add("torch")
        if not pending:
            if self._leaves_room(chosen, kept):
                yield chosen
            return
        name = min(pending, key=self.turn)
        for reading in self._candidates(name, chosen):
            declared = self.declared(reading.package)
            if all(allows(declared.get(key, ()), _full_version(r)) for key, r in chosen.items()):
                yield from self.choices({**chosen, name: reading}, names)

    def kept(self, chosen: Collection[str]) -> dict[str, Package]:
        """Return the packages that stay. The libraries that only a replaced one needed do not."""
        replaced = frozenset(self.present.keys() & chosen)
        if replaced not in self._kept:
            self._kept[replaced] = self._without(replaced)
        return self._kept[replaced]

    def _without(self, replaced: frozenset[str]) -> dict[str, Package]:
        came_along = self._graph.reached_from(replaced, lambda _, name: self.comes_along(name))
        others = self.present.keys() - came_along
        needed = self._graph.reached_from(others, lambda _, name: name not in replaced)
        return {name: package for name, package in self.present.items() if name in needed}

    def comes_along(self, name: str) -> bool:
        """Return whether it is one of the vendors' libraries or Triton, which others bring."""
        return _comes_along(name, self.trial.catalog)

    def declared(self, package: Package) -> dict[str, list[Requirement]]:
        """Return the package's requirements that apply here, by normalized name."""
        key = (package.key, package.requires)
        if key not in self._declared:
            extras = {*self._graph.extras.get(package.key, ()), *self.extras.get(package.key, ())}
            found = self._declared[key] = {}
            for each in declared_requirements(package, package.key.__ne__):
                if marker_applies(each, self.trial.target.markers, extras):
                    found.setdefault(normalized_name(each.name), []).append(each)
        return self._declared[key]

    def users_of(self, name: str) -> list[str]:
        """Return the present packages that depend on this one directly."""
        return [user for user, needs in self._graph.needs.items() if name in needs]

    def turn(self, name: str) -> tuple[bool, bool, bool, int, str]:
        """Return a sort key that puts a package before those that it may pin."""
        newest = next(recorded_releases.releases(name, (), self.trial), None)
        count = len(newest.package.requires) if newest else 0
        return self.comes_along(name), name in COMPANIONS, name == "torch", -count, name

    def _forced(self, chosen: Choice, kept: Mapping[str, Package]) -> Iterator[str]:
        """Yield the packages that must be chosen too, because of those that were."""
        for name, reading in chosen.items():
            for other, wanted in self.declared(reading.package).items():
                if other in kept:
                    is_judged = kept[other].may_have_gpu_code or self.comes_along(other)
                    if is_judged and not allows(wanted, kept[other].release):
                        yield other
                elif self.comes_along(other) or not self.can_choose(other):
                    is_judged = other in self._recorded or bool(TRITON.fullmatch(other))
                    if is_judged and pinned_series(wanted):
                        yield other
                else:
                    yield other
            for user in kept.keys() & self.users_of(name):
                if not allows(self.declared(kept[user]).get(name, ()), _full_version(reading)):
                    yield user
        if "torch" in chosen:
            yield from kept.keys() & COMPANIONS

    def _candidates(self, name: str, chosen: Choice) -> Iterator[Reading]:
        in_use, trial = self.present.get(name), self.trial
        if in_use and in_use.conda:
            return
        pins = [r for each in chosen.values() for r in self.declared(each.package).get(name, ())]
        wanted = [*pins, *(each for each in self._asked if normalized_name(each.name) == name)]
        found: Iterable[Reading]
        if name == "torch":
            release = in_use.release if in_use else None
            found = recorded_releases.torch_releases(wanted, trial, release)
        elif name in COMPANIONS:
            found = recorded_releases.companion_releases(
                name, wanted, chosen["torch"], in_use, trial
            )
        elif pin := pinned_series(pins) if self.comes_along(name) else exact_pin(pins):
            is_allowed = allows(wanted, pin)
            found = [recorded_releases.pinned_release(name, pin, trial)] if is_allowed else []
        else:
            found = filter(self._may_pass, recorded_releases.releases(name, wanted, trial))
        yield from found

    def _may_pass(self, reading: Reading) -> bool:
        """Return whether the release can run on the machines, beside the right packages."""
        key = (reading.name, reading.package.version)
        if key not in self._passes:
            self._passes[key] = self.trial.may_pass_alone(reading)
        return self._passes[key]

    def _leaves_room(self, chosen: Choice, kept: Mapping[str, Package]) -> bool:
        """Return whether an installer can meet the requirements on the other packages."""
        new = [self.declared(reading.package) for reading in chosen.values()]
        for name in {name for declared in new for name in declared} - chosen.keys():
            wanted = [each for declared in new for each in declared.get(name, ())]
            if name in kept and allows(wanted, kept[name].release):
                continue
            users = (
                kept.values() if name not in self.present else map(kept.get, self.users_of(name))
            )
            old = [r for user in users if user for r in self.declared(user).get(name, ())]
            if (old or wanted[1:]) and not can_be_met([*wanted, *old]):
                return False
        return not self._may_clash_with_torch(chosen, kept)

    def _may_clash_with_torch(self, chosen: Choice, kept: Mapping[str, Package]) -> bool:
        """Return whether another package pins a library that a build from the table pins too.

        The table does not say which releases that build pins.
        """
        torch = chosen.get("torch")
        if not (torch and torch.basis is Basis.TABLE and torch.package.requires):
            return False
        patterns = [part.packages for part in self.trial.catalog.components.values() if part.core]
        packages = (*kept.values(), *(each.package for each in chosen.values()))
        return any(
            exact_pin(wanted) and any(matches(name, pattern) for pattern in patterns)
            for package in packages
            if package is not torch.package and not self.comes_along(package.key)
            for name, wanted in self.declared(package).items()
        )


@lru_cache(maxsize=4096)
def _comes_along(name: str, catalog: Catalog) -> bool:
    is_library = catalog.package_facts(name).nvidia_library
    return is_library or name == "cuda-toolkit" or bool(TRITON.fullmatch(name))


def _full_version(reading: Reading) -> Version:
    """Return the version that an installer sees, which names the build if it is from the table."""
    if reading.build and reading.basis is Basis.TABLE:
        return Version(f"{reading.version}+{reading.build.variant}")
    return reading.version
