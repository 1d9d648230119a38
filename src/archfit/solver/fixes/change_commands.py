"""Write the commands that make a change of versions, or that ask `archfit solve` for one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from archfit._util.shells import as_argument, shell_named
from archfit._util.text import listed
from archfit.findings import Fix
from archfit.hardware.gpu_names import UnknownGpuError, find_gpu
from archfit.machines.model import Machine
from archfit.packages.model import normalized_name
from archfit.pytorch.releases import index_url
from archfit.solver.fixes.change import Change
from archfit.solver.readings import Basis, Reading
from archfit.solver.recorded_releases import is_default
from archfit.solver.recorded_sets import RecordedSets
from archfit.solver.specifiers import exact_pin, pinned_series
from archfit.verdicts.fix_commands import (
    COMPANIONS,
    INSTALLABLE,
    lowers_cuda_major,
    reinstall_commands,
)

_MOST_TO_SOLVE = 10


def change_commands(change: Change, sets: RecordedSets) -> tuple[Fix, ...]:
    """Return the pip and uv commands that install the chosen releases."""
    chosen, remark = change.chosen, _remark(change, sets)
    shown = [reading for reading in chosen.values() if _is_shown(reading, change, sets)]
    others = [reading for reading in shown if reading.name not in ("torch", *COMPANIONS)]
    torch, old = chosen.get("torch"), sets.present.get("torch")
    if torch and torch.build:
        # pip does not replace a release with another build of itself, unless it is forced to.
        is_same = old and old.release and old.release.public == torch.version.public
        if is_same or not (others and is_default(torch.build, sets.trial)):
            family = [_companion_pin(name, change, sets) for name in COMPANIONS if name in chosen]
            specs = [f"torch=={torch.version}+{torch.build.variant}", *family]
            specs.append(f"--index-url {index_url(torch.build.variant)}")
            forced = lowers_cuda_major(
                old.release if old else None,
                torch.build.variant,
                sets.trial.target.platform,
                sets.trial.catalog,
            )
            first = reinstall_commands(specs, forced=forced)
            then = _install_commands(others, sets)
            pairs = zip(first, then, strict=True)
            both = (f"{one.command} && {two}" if others else one.command for one, two in pairs)
            return tuple(Fix.install(command, remark) for command in both)
    return (Fix.install(_install_commands(shown, sets)[0], remark),)


def solve_command(names: Iterable[str], sets: RecordedSets, options: Sequence[str]) -> Fix | None:
    """Return the `archfit solve` command for failing packages, and those that are tied to them."""
    wanted = [
        _with_extras(name, sets)
        for name in with_their_ties(names, sets)
        if INSTALLABLE.fullmatch(name)
    ]
    if not wanted:
        return None
    words = map(_word, [*wanted[:_MOST_TO_SOLVE], *options])
    remark = "searches the index for versions that run"
    return Fix.run(f"archfit solve {' '.join(words)}", remark)


def machine_options(machines: Iterable[Machine]) -> list[str]:
    """Return the options for the machines that were found here, or given with ``--gpu``."""
    own = [machine for machine in machines if not machine.nodes]
    options = [word for name in dict.fromkeys(map(_gpu_name, own)) for word in ("--gpu", name)]
    if driver := next((machine.driver for machine in own if machine.driver), None):
        options += ["--driver", driver.version]
    if system := next((machine.system.as_text() for machine in own), None):
        options += ["--system", ",".join(map("=".join, system.items()))]
    return options


def _gpu_name(machine: Machine) -> str:
    """Return a name that ``--gpu`` reads as this GPU. A driver may report one that it does not."""
    gpu = machine.gpu
    try:
        return gpu.name if find_gpu(gpu.name, gpu.catalog).arch == gpu.arch else gpu.arch
    except UnknownGpuError:
        return gpu.arch


def _word(text: str) -> str:
    """Quote an argument where it needs that. Double quotes work in every shell."""
    if all(each.isalnum() or each in "-_./=+:," for each in text):
        return text
    is_plain = text.isprintable() and not set(text).intersection('"$`\\!%')
    return f'"{text}"' if is_plain else as_argument(text, shell_named(None))


def _is_shown(reading: Reading, change: Change, sets: RecordedSets) -> bool:
    """Return whether the command must name the release, or the user would want to see it move."""
    pins = (sets.declared(each.package).get(reading.name, ()) for each in change.chosen.values())
    if not any(map(pinned_series if sets.comes_along(reading.name) else exact_pin, pins)):
        return True
    return reading.name in sets.present and not sets.comes_along(reading.name)


def _companion_pin(name: str, change: Change, sets: RecordedSets) -> str:
    """Return the pin of torchvision or torchaudio, as loose as the table has it if none pins it."""
    build = change.chosen["torch"].build
    known = build.release.companions[name] if build else ""
    is_pinned = any(name in sets.declared(each.package) for each in change.chosen.values())
    is_pinned |= any(exact_pin(sets.declared(sets.present[u])[name]) for u in sets.users_of(name))
    version = known if "*" in known and not is_pinned else change.chosen[name].version
    return _word(f"{name}=={version}")


def _install_commands(readings: Sequence[Reading], sets: RecordedSets) -> tuple[str, str]:
    pins = " ".join(_pins(readings, sets))
    return f"pip install {pins}", f"uv pip install {pins}"


def _pins(readings: Sequence[Reading], sets: RecordedSets) -> list[str]:
    return [_word(f"{_with_extras(each.name, sets)}=={each.version}") for each in readings]


def _with_extras(name: str, sets: RecordedSets) -> str:
    extras = sorted(filter(INSTALLABLE.fullmatch, sets.extras.get(name, ())))
    return f"{name}[{','.join(extras)}]" if extras else name


def _remark(change: Change, sets: RecordedSets) -> str:
    """Say what the change was checked for, and what that check rests on."""
    machines, chosen = list(sets.trial.machines), change.chosen
    parts = [f"checked for {listed(machines) if len(machines) < 4 else 'every machine'}"]
    torch = chosen.get("torch")
    if torch and torch.basis is Basis.TABLE:
        parts[0] += ", torch by the table of its builds"
    pinned = (
        r for r in chosen.values() if r.basis is Basis.UNREAD and not sets.comes_along(r.name)
    )
    if unread := [reading.name for reading in pinned]:
        parts.append(f"{listed(unread)} not read")
    if left := sorted(name for name in change.failing if not sets.comes_along(name)):
        parts.append(f"does not repair {listed(left)}")
    own = (result for result in change.results if normalized_name(result.package) in chosen)
    if needs := list(dict.fromkeys(need.part_of for result in own for need in result.system_needs)):
        parts.append(f"needs {listed(needs)} on the system")
    return "; ".join(parts)


def with_their_ties(names: Iterable[str], sets: RecordedSets) -> list[str]:
    return list(dict.fromkeys(each for name in names for each in _with_its_ties(name, sets)))


def _with_its_ties(name: str, sets: RecordedSets) -> list[str]:
    """Return the package, with those that pin it and those that it pins.

    A library is left out if one of its users is there, since that one decides its release.
    """
    found, pending = [name], [name]
    while pending:
        current = pending.pop(0)
        declared = sets.declared(sets.present[current])
        pinned = (n for n in declared if n in sets.present and exact_pin(declared[n]))
        own = [n for n in pinned if sets.present[n].may_have_gpu_code and not sets.comes_along(n)]
        for user in sets.users_of(current):
            is_pinned = exact_pin(sets.declared(sets.present[user]).get(current, ()))
            own += [user] if is_pinned or sets.comes_along(current) else []
        pending += (new := [each for each in dict.fromkeys(own) if each not in found])
        found += new
    return [each for each in found if not sets.comes_along(each)] or [name]
