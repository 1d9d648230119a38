"""Read and search the files of one commit, or of the working tree."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from archfit.land.gate import cmake, files, makefile, preprocessor
from archfit.land.gate.conditions import Branch
from archfit.land.gate.source_text import code_lines
from archfit.land.git import Repository


@dataclass
class Snapshot:
    """The files in ``commit``, or in the working tree if it is None. Each is read at most once."""

    repository: Repository
    commit: str | None
    _lines: dict[str, list[str]] = field(default_factory=dict)
    _branches: dict[str, list[tuple[Branch, ...]]] = field(default_factory=dict)

    @cached_property
    def paths(self) -> list[str]:
        if self.commit:
            return list(self._blobs)
        listed = self.repository.output("ls-files", "-coz", "--exclude-standard")
        return [os.fsdecode(path) for path in listed.split(b"\0") if path]

    def preload(self, paths: Iterable[str]) -> None:
        """Read several files with one run of git, since starting it takes most of the time."""
        wanted = [path for path in paths if path not in self._lines and path in self._blobs]
        if not wanted:
            return
        given = b"".join(self._blobs[path] + b"\n" for path in wanted)
        output = io.BytesIO(self.repository.output("cat-file", "--batch", given=given))
        for path in wanted:
            # A blob that a partial clone lacks is left for `lines`, which reports it.
            if (header := output.readline().split())[1] == b"blob":
                self._lines[path] = code_lines(path, output.read(int(header[2]) + 1)[:-1])

    def lines(self, path: str) -> list[str]:
        """Return a file's code, which is empty if the file is absent or binary."""
        if path not in self._lines:
            self._lines[path] = code_lines(path, self.repository.content(self.commit, path))
        return self._lines[path]

    def branches(self, path: str) -> list[tuple[Branch, ...]]:
        """Return the branches of the preprocessor, CMake or Make around each line of a file."""
        if path not in self._branches:
            self._branches[path] = list(_branches_around(path, self.lines(path)))
        return self._branches[path]

    def search(self, pattern: str, endings: Sequence[str]) -> Iterable[tuple[str, str]]:
        """Return the path and text of each match. The options override the user's git settings."""
        plain = ("--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules")
        portable = pattern.replace(r"\s", "[[:space:]]").replace(r"\w", "[[:alnum:]_]")
        matches: list[tuple[bytes, bytes]] = []
        # With --untracked, git leaves out tracked files that .gitignore matches, such as *.cmake.
        for where in [self.commit] if self.commit else ["--no-untracked", "--untracked"]:
            done = self.repository.run(
                *("--no-literal-pathspecs", "grep", *plain, "-EIoz", "-e", portable),
                *(where, "--", *(f"*{ending}" for ending in endings)),
            )
            if done.returncode > 1:
                raise self.repository.failure("grep", done.stderr)
            matches += re.findall(rb"([^\0]*)\0(.*)\n", done.stdout)
        return (
            (os.fsdecode(path).removeprefix(f"{self.commit}:"), text.decode(errors="replace"))
            for path, text in dict.fromkeys(matches)
        )

    @cached_property
    def _blobs(self) -> dict[str, bytes]:
        listed = self.repository.output("ls-tree", "-r", "-z", self.commit) if self.commit else b""
        entries = re.findall(rb"\d+ (\w+) (\w+)\t([^\0]*)\0", listed)
        return {os.fsdecode(path): blob for kind, blob, path in entries if kind == b"blob"}


def _branches_around(path: str, lines: Sequence[str]) -> Iterable[tuple[Branch, ...]]:
    if path.endswith(files.CMAKE_FILES):
        return cmake.branches_around(lines)
    if path.endswith(files.C_SUFFIXES):
        return preprocessor.branches_around(lines)
    if files.MAKEFILE.search(path):
        return makefile.branches_around(lines)
    return preprocessor.branches_around(preprocessor.without_unclosed(lines))
