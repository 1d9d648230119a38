"""Search the scan records for the smallest change of versions that makes a set of packages run."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, islice

from packaging.requirements import Requirement

from archfit.findings import Cause, Severity, Verdict
from archfit.hardware.model import Vendor
from archfit.machines.local import Host
from archfit.packages.model import Package, Selection, normalized_name
from archfit.solver.fixes.change import Change, Problem
from archfit.solver.fixes.change_judge import ChangeJudge
from archfit.solver.readings import Basis, Reading
from archfit.solver.recorded_releases import is_default
from archfit.solver.recorded_sets import Choice, RecordedSets
from archfit.solver.specifiers import allows, exact_pin, pinned_series
from archfit.solver.trial import Trial
from archfit.verdicts.fix_commands import COMPANIONS
from archfit.verdicts.model import is_about_versions, package_sort_key
from archfit.verdicts.torch_extensions import is_tied_to_torch_series

# Each try judges the whole set again, so these limit the time that a failing check can take.
_MOST_TRIES = 40
_MOST_TRIES_FOR_SEVERAL_MACHINES = 20
_MOST_TRIES_FOR_A_WARNING = 6
_MOST_CHOICES = 300
# With these causes, the torch beside a package may be what is wrong.
_ABOUT_NEIGHBOURS = (Cause.RUNTIME_MISMATCH, Cause.TORCH_ABI_MISMATCH, Cause.CPU_ONLY_BUILD)
# The table of torch's builds rules these out, for torch and what comes with it.
_ABOUT_TARGETS = (Cause.ARCH_MISSING, Cause.DRIVER_TOO_OLD, Cause.PTX_TOO_NEW)


class ChangeSearch:
    """The search in one set of packages that are installed together.

    ``harmful`` collects the builds of torch that were tried with nothing else, and broke a package.
    """

    def __init__(self, selection: Selection, trial: Trial, host: Host | None = None) -> None:
        self.selection = selection
        self.trial = trial
        self.harmful: set[str] = set()
        self.sets = self._sets_with(())
        self._judge = ChangeJudge(selection, self.sets, host)

    def for_errors(self, errors: Sequence[Problem]) -> Change | None:
        """Return one change that repairs as many of the failing packages as can be repaired.

        It passes on every machine, and breaks no other package. Of two that repair the same, the
        one that moves fewer packages wins, and then the newer one.
        """
        pairs = [(error.package, name) for error in errors for name in self._suspects(error)]
        asked, suspects = {package for package, _ in pairs}, {name for _, name in pairs}
        # Judging the set again is slow on a large fleet, so first see if there is anything to try.
        if not any(next(iter(self.sets.choices({}, [name])), None) for name in sorted(suspects)):
            return None
        queue: list[tuple[tuple[int, int, float, tuple[int, ...], int], Choice]] = []
        seen, numbers = set[object](), count()

        def add_next_steps(change: Change, progress: int) -> None:
            for rank, choice in self._next_steps(change, asked):
                key = frozenset((r.name, r.version, str(r.build)) for r in choice.values())
                if key not in seen and self._can_be_judged(choice):
                    seen.add(key)
                    order = (-progress, rank, self._size(choice), self._age(choice), next(numbers))
                    heapq.heappush(queue, (order, choice))

        add_next_steps(self._now, 0)
        best, most = None, 0
        for _ in range(
            _MOST_TRIES if len(self.trial.machines) < 3 else _MOST_TRIES_FOR_SEVERAL_MACHINES
        ):
            if not queue or most == len(asked):
                break
            change = self._judge.tried(heapq.heappop(queue)[1])
            repaired = sum(self.repairs(change, name) for name in asked)
            is_harmless = self._is_harmless(change)
            if not is_harmless:
                self._note_as_harmful(change)
            if is_harmless and repaired > most:
                best, most = change, repaired
                add_next_steps(change, repaired)
            elif repaired and not is_harmless and not change.failing & change.chosen.keys():
                add_next_steps(change, most)
        return best

    def for_warning(
        self, problem: Problem, wanted: Sequence[Requirement], after: Change | None
    ) -> Change | None:
        """Return a change within ``wanted`` that removes a warning, and adds no other.

        It includes ``after``, the change for the errors. Nothing is downgraded for a warning.
        """
        sets = self._sets_with(wanted)
        names = [normalized_name(each.name) for each in wanted]
        if not names or not all(map(sets.can_choose, names)):
            return None
        before = after or self._now
        choices = islice(sets.choices(before.chosen, names), _MOST_CHOICES)
        usable = (c for c in choices if self._can_be_judged(c) and not self._goes_back(c, before))
        for choice in sorted(usable, key=self._size)[:_MOST_TRIES_FOR_A_WARNING]:
            change = self._judge.tried(choice)
            is_better = change.problems <= before.problems and self._is_harmless(change)
            if is_better and self.solves(change, problem):
                return change
        return None

    def solves(self, change: Change, problem: Problem) -> bool:
        """Return whether the problem is gone after the change, on every machine."""
        left = {(p.package, p.cause, p.feature) for p in change.problems}
        is_gone = (problem.package, problem.cause, problem.feature) not in left
        if problem.severity is Severity.ERROR:
            return self.repairs(change, problem.package)
        # A release may also lose a warning by losing the feature, or by not being read.
        reading = change.chosen.get(problem.package)
        is_kept = problem.package in self.sets.kept(change.chosen)
        is_read = reading.basis is Basis.RECORD if reading else is_kept
        is_torchs = problem.package in ("torch", *COMPANIONS) or self.sets.comes_along(
            problem.package
        )
        is_in_table = is_torchs and "torch" in change.chosen and problem.cause in _ABOUT_TARGETS
        if reading and problem.feature and problem.cause in _ABOUT_TARGETS and not is_torchs:
            is_read = self._has_its_libraries(reading)
        return is_gone and (is_read or is_in_table) and self.repairs(change, problem.package)

    def repairs(self, change: Change, name: str) -> bool:
        """Return whether the package is known to run after the change."""
        if name in self._judge.idle and name not in change.chosen:
            return False
        if name in change.failing or name in change.with_verdict(Verdict.UNKNOWN):
            return False
        if reading := change.chosen.get(name):
            return reading.basis is not Basis.UNREAD or self.sets.comes_along(name)
        torch = change.chosen.get("torch")
        if torch is None or torch.basis is not Basis.TABLE or name not in self.sets.present:
            return True
        # The table has no symbols, so it cannot show that a missing one is there now.
        causes = {problem.cause for problem in self._now.problems if problem.package == name}
        return Cause.TORCH_ABI_MISMATCH not in causes or self._is_unmet(name, "torch")

    def _next_steps(self, change: Change, asked: set[str]) -> Iterator[tuple[int, Choice]]:
        """Yield the choices that may end an error which is left, ranked with torch's first."""
        left = (e for e in change.errors if e.package in asked or e not in self._now.errors)
        ranks: dict[str, int] = {}
        for rank, _, error in sorted((package_sort_key(e.package), str(e), e) for e in left):
            for name in self._suspects(error):
                ranks.setdefault(name, rank)
        for name, rank in ranks.items():
            choices = () if name in change.chosen else self.sets.choices(change.chosen, [name])
            yield from ((rank, choice) for choice in islice(choices, _MOST_CHOICES))

    def _note_as_harmful(self, change: Change) -> None:
        torch = change.chosen.get("torch")
        others = (n for n in change.chosen if n not in COMPANIONS and not self.sets.comes_along(n))
        if torch and torch.build and list(others) == ["torch"]:
            self.harmful.add(f"torch=={torch.version}+{torch.build.variant}")

    def _has_its_libraries(self, reading: Reading) -> bool:
        """Return whether a release still has every library with GPU code that the old one has."""
        old = self.sets.present.get(reading.name)
        paths = {file.path for file in reading.package.binaries}
        return old is None or all(file.path in paths for file in old.binaries if file.units)

    def _sets_with(self, asked: Sequence[Requirement]) -> RecordedSets:
        present = (*self.selection.packages, *self.selection.others)
        return RecordedSets(self.trial, present, asked=asked, extras=self.selection.extras)

    @cached_property
    def _now(self) -> Change:
        return self._judge.tried({})

    def _suspects(self, error: Problem) -> Iterator[str]:
        """Yield the packages whose other releases might end an error."""
        sets, name = self.sets, error.package
        if not is_about_versions(error.cause):
            return
        facts = self.trial.catalog.package_facts(name)
        names = [name, *self._pinned_by(name)]
        follows_torch = facts.follows_torch or facts.framework or sets.comes_along(name)
        if "torch" in sets.present and (follows_torch or error.cause in _ABOUT_NEIGHBOURS):
            names += ["torch", *self._pinned_by("torch")]
        if error.cause is Cause.RUNTIME_MISMATCH:
            names += filter(sets.comes_along, sets.present)
        yield from filter(sets.can_choose, dict.fromkeys(names))

    def _pinned_by(self, name: str) -> list[str]:
        sets = self.sets
        users = (user for user in sets.users_of(name) if user not in COMPANIONS)
        return [u for u in users if exact_pin(sets.declared(sets.present[u]).get(name, ()))]

    def _is_unmet(self, user: str, name: str) -> bool:
        """Return whether a present package asks for another release of ``name`` than is there."""
        wanted = self.sets.declared(self.sets.present[user]).get(name, ())
        return name in self.sets.present and not allows(wanted, self.sets.present[name].release)

    def _can_be_judged(self, choice: Choice) -> bool:
        """Return whether a pass would show that this choice works."""
        for name, reading in choice.items():
            old = self.sets.present.get(name)
            is_same = old and old.release and old.release.public == reading.version.public
            # pip would take the release that is there for the one that was asked for.
            if is_same and name not in ("torch", *COMPANIONS) and not self.sets.comes_along(name):
                return False
        old, new = self.sets.present.get("torch"), choice.get("torch")
        if not (old and new):
            return True
        if old.release and old.release.release[:2] == new.version.release[:2]:
            is_same = old.release.public == new.version.public
            return not (is_same and old.flavour == new.package.flavour) or self._is_torn
        return not self._tied_to_this_torch & self.sets.kept(choice).keys()

    @cached_property
    def _tied_to_this_torch(self) -> set[str]:
        present = self.sets.present
        return {
            k
            for k in present.keys() - self._judge.idle
            if self._breaks_with_another_torch(present[k])
        }

    @cached_property
    def _is_torn(self) -> bool:
        """Whether torch and its own packages do not match, so that the same build may help."""
        own = (e for e in self._now.errors if e.package in ("torch", *COMPANIONS))
        libraries = filter(self.sets.comes_along, self.sets.present)
        return any(error.cause in _ABOUT_NEIGHBOURS for error in own) or any(
            self._is_unmet("torch", name) for name in libraries
        )

    def _breaks_with_another_torch(self, package: Package) -> bool:
        """Return whether it uses torch's C++ interface, without saying for which release."""
        facts = self.trial.catalog.package_facts(package.key, package.release)
        is_pinned = exact_pin(self.sets.declared(package).get("torch", ()))
        return not (is_pinned or facts.works_without_kernels) and is_tied_to_torch_series(package)

    def _is_harmless(self, change: Change) -> bool:
        """Return whether the new releases run, and every other package is no worse off."""
        now, chosen = self._now, change.chosen
        unknown = change.with_verdict(Verdict.UNKNOWN)
        stays_unknown = now.with_verdict(Verdict.UNKNOWN) - chosen.keys()
        if change.failing & chosen.keys() or change.errors - now.errors or unknown - stays_unknown:
            return False
        for name in change.with_verdict(Verdict.NO_GPU_CODE) & chosen.keys():
            old = self.sets.present.get(name)
            if chosen[name].record and old and old.has_device_code:
                return False
        torch = chosen.get("torch")
        # A build for ROCm holds ROCm's libraries, which the table does not list.
        if torch and torch.build and torch.build.vendor is Vendor.AMD:
            return True
        return self._system_needs(change, chosen) <= self._system_needs(now, chosen)

    def _system_needs(self, change: Change, chosen: Choice) -> set[tuple[str, str]]:
        """Return what the packages that stay need from the system.

        An error about the wrong library is not fixed by taking that library away.
        """
        results = (r for r in change.results if normalized_name(r.package) not in chosen)
        return {(result.package, need.name) for result in results for need in result.system_needs}

    def _size(self, choice: Choice) -> float:
        """Return how much a choice changes. torch counts for more, since much is built on it."""
        own = [
            n for n in choice if n not in ("torch", *COMPANIONS) and not self._is_implied(n, choice)
        ]
        size = float(sum(name in self.sets.present for name in own))
        old, new = self.sets.present.get("torch"), choice.get("torch")
        if old and new:
            is_near = old.release and old.release.release[:2] == new.version.release[:2]
            is_same = old.release and old.release.public == new.version.public
            size += 1.2 if is_same else 1.3 if is_near else 1.5
        elif new:
            pairs = ((self.sets.present.get(n), choice[n]) for n in COMPANIONS if n in choice)
            size += 0.1 * any(own and own.version != str(r.version) for own, r in pairs)
        # Other packages are built and tested with the default build.
        is_other_build = own and new and new.build and not is_default(new.build, self.trial)
        return size + 0.4 * bool(is_other_build)

    def _age(self, choice: Choice) -> tuple[int, ...]:
        """Return a sort key that puts the newest release of the topmost package first."""
        top = choice[min(choice, key=self.sets.turn)]
        return tuple(-number for number in (*top.version.release, 0, 0)[:3])

    def _is_implied(self, name: str, choice: Choice) -> bool:
        """Return whether it is a library that an installer brings along with another choice."""
        pins = (self.sets.declared(reading.package).get(name, ()) for reading in choice.values())
        return self.sets.comes_along(name) and any(map(pinned_series, pins))

    def _goes_back(self, choice: Choice, before: Change) -> bool:
        new = (reading for name, reading in choice.items() if name not in before.chosen)
        pairs = ((self.sets.present.get(reading.name), reading) for reading in new)
        return any(
            old and old.release and r.version.release < old.release.release for old, r in pairs
        )
