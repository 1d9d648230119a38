"""Write a solution as constraints, as ``pylock.toml``, or as a block for ``pyproject.toml``."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement

from archfit._util.cache import write_atomically
from archfit._util.text_files import read_bytes
from archfit.errors import UsageError
from archfit.packages.requirements.resolve import Uv
from archfit.pytorch.releases import index_url
from archfit.solver.model import ChosenPackage, Solution
from archfit.solver.search.answer import Answer
from archfit.verdicts.fix_commands import COMPANIONS

_MARK = "# Written by archfit solve."


def check_destination(path: Path) -> None:
    """Raise unless ``path`` is new or was written by `solve`, so that no other file is lost."""
    if path.suffix == ".toml" and not re.fullmatch(r"pylock(\.[^.]+)?\.toml", path.name):
        raise UsageError(
            f"{path} is not a valid name for a lock file.",
            "Use pylock.toml or pylock.NAME.toml. --format pyproject prints a block for a project.",
        )
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}.", "Create it, or give another path.")
    if os.path.lexists(path) and not (
        path.is_file() and read_bytes(path).startswith(_MARK.encode())
    ):
        raise UsageError(
            f"{path} exists, and archfit did not write it.", "Remove it, or give another name."
        )


def save(
    path: Path, solution: Solution, answers: Sequence[Answer], index_options: Sequence[str]
) -> None:
    text = _pylock(answers) if path.suffix == ".toml" else constraints(solution, index_options)
    # Where no patch of Python was given, uv was asked for a very late one, and states that.
    allowed = f'requires-python = "=={answers[0].trial.target.python}.*"'
    text = re.sub(r"(?m)^requires-python = .*", allowed, text, count=1)
    write_atomically(path, f"{_MARK}\n{text}".encode())


def constraints(solution: Solution, index_options: Sequence[str]) -> str:
    """Return a pin for every package, which serves with pip's -c or -r. pip allows no extras."""
    if exposed := next(filter(_could_be_substituted, solution.packages), None):
        raise UsageError(
            f"A constraints file cannot tie {exposed.name} to its own index, so a package of the "
            "same name on another index could be installed in its place.",
            "Use -o pylock.toml or --format pyproject, or run the commands that solve prints.",
        )
    indexes = dict.fromkeys(package.index for package in solution.packages if package.index)
    pins = sorted(re.sub(r"\[.*?\]", "", p.requirement, count=1) for p in solution.packages)
    options = [*index_options, *(f"--extra-index-url {index}" for index in indexes)]
    warnings = [
        f"# A dependency also installs {name}, which overwrites its GPU build. Install this file "
        "with --no-deps, or else uninstall that package and reinstall the GPU build."
        for name in solution.replaced
    ]
    return "\n".join([*warnings, *options, *pins, ""])


def _could_be_substituted(package: ChosenPackage) -> bool:
    """Return whether a stranger could publish the same pin. The public index takes no labels."""
    if not package.index or package.index.startswith(index_url("")):
        return False
    return "+" not in package.requirement


def pyproject_block(solution: Solution) -> str:
    """Return the tables that make uv install the solution in a project."""
    key = [package for package in solution.packages if package.is_key]
    names = {p.index: _index_name(p.index, p.name) for p in key if p.index}
    sources: dict[str, list[dict[str, str]]] = {}
    for package in (package for package in key if package.index):
        marker = package.requirement.partition(" ; ")[2]
        source = {"index": names[str(package.index)]} | ({"marker": marker} if marker else {})
        sources.setdefault(package.name, []).append(source)
    indexes = [{"name": name, "url": url, "explicit": True} for url, name in names.items()]
    overrides = [f"{name}; sys_platform == 'never'" for name in solution.replaced]
    own = {"override-dependencies": overrides, "sources": sources, "index": indexes}
    own = {name: value for name, value in own.items() if value}
    project = {"project": {"dependencies": [package.requirement for package in key]}}
    return tomli_w.dumps(project | ({"tool": {"uv": own}} if own else {}))


def _index_name(url: str, package: str) -> str:
    return f"pytorch-{url.rpartition('/')[2]}" if url.startswith(index_url("")) else package


def _pylock(answers: Sequence[Answer]) -> str:
    """Return uv's lock. A torch from PyTorch's index needs one more round, against that index."""
    found = answers[0].found
    if found is None or len(answers) > 1:
        raise UsageError(
            "A pylock.toml is for one platform, and needs the index.",
            "Give --platform, or write constraints to a .txt file.",
        )
    if not found.candidates.other_torch:
        return found.locked.text
    elsewhere = [p for p in answers[0].packages if p.name in ("torch", *COMPANIONS)]
    reader = found.candidates.reader
    settings = replace(
        reader.settings,
        sources={**reader.settings.sources, **{p.name: [{"index": "pytorch"}] for p in elsewhere}},
        named_indexes={
            **reader.settings.named_indexes,
            "pytorch": {"name": "pytorch", "url": elsewhere[0].index},
        },
    )
    pins = [Requirement(p.requirement) for p in answers[0].packages if p.is_key]
    listing = replace(found.listing, wanted=[*pins])
    uv = Uv(answers[0].trial.target, settings, reader.client.logins)
    return uv.lock(listing, found.locked.left_out).text
