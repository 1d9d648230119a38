"""Tell which torch and which Python a wheel was built for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version

from archfit.binaries.library_names import TORCH_LIBRARY
from archfit.hardware.catalog import Catalog
from archfit.packages.model import Package
from archfit.release.audit.match_build import Traits
from archfit.release.init.project import ProjectFacts, torch_range
from archfit.release.matrix.availability import torch_release, torch_variant
from archfit.release.matrix.model import Toolkit
from archfit.release.settings.model import TorchCuda

_FOR_LATER_PYTHONS = re.compile(r"-(?:cp3(\d+)-abi3|py3-none)-")


class WheelTorch(NamedTuple):
    """``needs_other_minor`` means that torch has no build for the wheel's own CUDA release."""

    versions: list[Version]
    needs_other_minor: bool


def torch_of(
    package: Package, traits: Traits, toolkits: Sequence[Toolkit], catalog: Catalog
) -> WheelTorch:
    """Return the torch that the wheel names, or else the newest that fits each of its toolkits.

    A wheel that requires torch but does not link to it needs no build for each torch.
    """
    imports = (name for binary in package.binaries for name in binary.imports)
    is_extension = package.key != "torch" and any(map(TORCH_LIBRARY.match, imports))
    if not (traits.torch or is_extension):
        return WheelTorch([], needs_other_minor=False)
    facts = ProjectFacts(torch_range(package.requires))
    named = traits.torch or facts.torch_pin
    allowed = [named] if named else [build.version for build in facts.torch_builds(catalog)]
    chosen = []
    for toolkit in toolkits:
        fitting = (
            (version, match)
            for match in TorchCuda
            for version in allowed
            if (release := torch_release(version, catalog))
            and torch_variant(release, toolkit, match)
        )
        chosen += [fit] if (fit := next(fitting, None)) else []
    versions = sorted({version for version, _ in chosen}) or allowed[:1] or [max(catalog.torch)]
    return WheelTorch(versions, any(match is TorchCuda.SAME_MAJOR for _, match in chosen))


def python_keys(
    name: str, traits: Traits, torches: Sequence[Version], project: ProjectFacts, catalog: Catalog
) -> dict[str, object]:
    """Return ``python`` and ``abi3`` for the wheel of that name.

    An abi3 tag can name a Python that its torch is not for, and nothing can be built with that.
    """
    tag = _FOR_LATER_PYTHONS.search(name)
    if tag is None:
        return {"python": [traits.python or project.pythons(catalog)[0]]}
    own = Version(f"3.{max(int(tag[1]), 8)}" if tag[1] else project.pythons(catalog)[0])
    releases = filter(None, (torch_release(version, catalog) for version in torches))
    return {"python": [str(max([own, *(each.first_python for each in releases)]))], "abi3": True}
