"""Read a kernel's source, and track the headers that it includes."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from archfit._util.text_files import read_text
from archfit.binaries.cubin import ptx_code
from archfit.binaries.model import Code
from archfit.compilers.toolbox import file_identity
from archfit.errors import TargetError, did_you_mean

_LOOKS_LIKE_CODE = re.compile(r"[\n;{]")
_INCLUDE = re.compile(
    r'(?:^[ \t]*#[ \t]*include(?:_next)?\b|__has_include *\()[ \t]*(?:["<]([^">\n]+))?', re.M
)


@dataclass(frozen=True)
class KernelSource:
    """A kernel's text, its name in messages, and the folder of its own headers."""

    text: str
    name: str
    folder: str

    @cached_property
    def ptx(self) -> Code | None:
        """Its target and version, if it is PTX."""
        is_ptx = self.name.lower().endswith(".ptx") or "__global__" not in self.text
        return ptx_code(self.text.encode(errors="replace")) if is_ptx else None

    @property
    def ptx_version(self) -> Version | None:
        return Version(self.ptx.isa) if self.ptx and self.ptx.isa else None

    @property
    def stem(self) -> str:
        return Path(self.name).stem


def read_source(source: str | os.PathLike[str]) -> KernelSource:
    """Read a kernel from a path, or from a string that holds the code itself."""
    if isinstance(source, str) and _LOOKS_LIKE_CODE.search(source) and not os.path.lexists(source):
        return source_from_text(source)
    if not isinstance(source, str | os.PathLike):
        raise TargetError(
            f"{source!r:.60} is not a kernel source.", "Give a path, or the code as a str."
        )
    path = Path(os.path.expanduser(source))
    if not os.path.lexists(path):
        siblings = [other.name for other in path.parent.glob("*")]
        raise TargetError(
            f"There is no file {path}.", did_you_mean(path.name, siblings) or "Check the path."
        )
    return _checked(KernelSource(read_text(path), str(path), os.path.abspath(path.parent)))


def source_from_text(text: str) -> KernelSource:
    return _checked(KernelSource(text, "kernel.cu", os.getcwd()))


def _checked(source: KernelSource) -> KernelSource:
    if "\0" in source.text or not source.text.strip():
        what = "is a binary file" if source.text.strip() else "is empty"
        raise TargetError(f"{source.name} {what}.", "Give CUDA, HIP or PTX source.")
    if source.name.lower().endswith(".py"):
        raise TargetError(
            f"{source.name} is Python.", "For a Triton kernel, call archfit.compile_triton()."
        )
    if source.name.lower().endswith(".ptx") and source.ptx is None:
        raise TargetError(f"{source.name} states no .version and .target.", "PTX starts with both.")
    return source


def own_headers(text: str, folders: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Yield the real path and content of each file in ``folders`` that ``text`` might include."""
    seen, pending = set[str](), [(text, folders[0])]
    while pending:
        text, folder = pending.pop()
        for name in filter(None, _INCLUDE.findall(text)):
            for path in (os.path.join(part, name) for part in (folder, *folders)):
                real = os.path.realpath(path)
                if real not in seen and os.path.isfile(real) and os.access(real, os.R_OK):
                    seen.add(real)
                    yield real, (content := Path(real).read_bytes())
                    pending.append((content.decode("utf-8-sig", "replace"), os.path.dirname(path)))


def headers_digest(text: str, own: Sequence[str], system: Sequence[str]) -> str | None:
    """Return a hash that changes when any header that ``text`` might include changes.

    Return None if a macro names a header. Every candidate file counts, whichever one the compiler
    uses. The includes inside ``system`` headers are not followed.
    """
    digest, headers = hashlib.sha256(), dict(own_headers(text, own))
    for each in (text, *(content.decode("utf-8-sig", "replace") for content in headers.values())):
        for name in _INCLUDE.findall(each):
            if not name:
                return None
            digest.update(ascii([file_identity(Path(part, name)) for part in system]).encode())
    for path, content in headers.items():
        digest.update(ascii((path, len(content))).encode() + content)
    return digest.hexdigest()
