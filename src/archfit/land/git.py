"""Ask git what a change contains, without running the project's hooks, filters or diff drivers."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from archfit._util.process import ToolTimeoutError, capture
from archfit._util.text_files import MAX_FILE_BYTES
from archfit.errors import ArchfitError, UsageError

_PLAIN_DIFF = ("--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.M)
_DEFAULT_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
# Long enough for the first fetch of a very large repository.
_TIMEOUT_SECONDS = 3600


def error_summary(stderr: bytes) -> str:
    """Return the last lines of git's error output as one short line."""
    lines = (line.strip() for line in stderr.decode(errors="replace").splitlines())
    return "; ".join([line for line in lines if line][-3:])[:500].rstrip(".")


class Hunk(NamedTuple):
    """The numbers of some adjacent lines that a change removes, and of those in their place."""

    removed: range
    added: range


@dataclass(frozen=True)
class Repository:
    """A git repository. ``variables`` replaces the environment that git runs in."""

    root: Path
    variables: Mapping[str, str] | None = field(default=None, repr=False)

    @classmethod
    def around(cls, folder: Path) -> Repository:
        """Return the repository that contains ``folder``."""
        done = cls(folder).run("rev-parse", "--show-toplevel")
        if b"safe.directory" in done.stderr:
            raise UsageError(
                f"git does not trust {folder}, which another user owns.",
                "Add it to git's safe.directory, or run this as that user.",
            )
        if done.returncode:
            raise UsageError(f"{folder} is not in a git repository.", "Run this in a clone.")
        return cls(Path(os.fsdecode(done.stdout.rstrip(b"\r\n"))))

    def run(
        self, *arguments: str, given: bytes = b"", variables: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        command = ["git", "--literal-pathspecs", *arguments]
        env = {**(self.variables or os.environ), **(variables or {})}
        try:
            return capture(
                command, seconds=_TIMEOUT_SECONDS, variables=env, folder=self.root, given=given
            )
        except ToolTimeoutError as error:
            raise self.failure(arguments[0], error.message.encode()) from None
        except FileNotFoundError:
            raise UsageError("git is not installed.", "Install it.") from None

    def output_or_none(self, *arguments: str) -> bytes | None:
        """Return git's output, or None if it fails."""
        done = self.run(*arguments)
        return None if done.returncode else done.stdout

    def output(
        self, *arguments: str, given: bytes = b"", variables: Mapping[str, str] | None = None
    ) -> bytes:
        """Return git's output. Raise if it fails, since no output would mean "nothing changed"."""
        done = self.run(*arguments, given=given, variables=variables)
        if done.returncode:
            raise self.failure(arguments[0], done.stderr)
        return done.stdout

    def failure(self, command: str, stderr: bytes) -> ArchfitError:
        return UsageError(f"git {command} failed: {error_summary(stderr)}.", "Try `git fsck`.")

    def commit(self, name: str) -> str | None:
        """Return the hash of the commit that ``name`` refers to, or None."""
        found = self.output_or_none(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"
        )
        return found.decode().strip() if found else None

    def default_branch(self) -> str:
        if name := next(filter(self.commit, _DEFAULT_BASES), None):
            return name
        raise UsageError("This clone has no main or master.", "Name the base with --base.")

    def content(self, commit: str | None, path: str) -> bytes | None:
        """Return a file's content in ``commit``, or in the working tree if that is None.

        Return None if the file does not exist or is not a regular file.
        """
        if commit:
            arguments = ("cat-file", "blob", f"{commit}:{path}")
            if (found := self.output_or_none(*arguments)) is not None:
                return found
            # A partial clone may have failed to fetch it. That does not mean that it is absent.
            is_blob = self.output("ls-tree", commit, "--", path).split()[1:2] == [b"blob"]
            return self.output(*arguments) if is_blob else None
        file = self.root / path
        if file.is_symlink() or not os.path.isfile(file):
            return None
        with file.open("rb") as opened:
            return opened.read(MAX_FILE_BYTES)


@dataclass(frozen=True)
class Change:
    """The difference from ``start`` to ``head``, or to the working tree if ``head`` is None.

    ``start`` is the merge base: the commit where the change branched off ``base``.
    """

    repository: Repository
    base: str
    start: str
    head: str | None

    @classmethod
    def between(cls, repository: Repository, base: str, head: str | None) -> Change:
        commits = []
        for name in (base, head or "HEAD"):
            if (commit := repository.commit(name)) is None:
                raise UsageError(
                    f"git cannot find the commit {name!r}.", "Check the name, or fetch it."
                )
            commits.append(commit)
        if (start := repository.output_or_none("merge-base", *commits)) is None:
            hint = "In a shallow clone, run `git fetch --unshallow`."
            raise UsageError(f"{base} and {head or 'HEAD'} have no commit in common.", hint)
        return cls(repository, commits[0], start.decode().strip(), commits[1] if head else None)

    def paths(self) -> list[str]:
        """Return the changed files. A renamed file appears under both names."""
        listed = self.repository.output(
            "diff", *_PLAIN_DIFF, "--name-only", "-z", *self._revisions, "--"
        )
        if self.head is None:
            listed += self._untracked()
        return sorted(set(map(os.fsdecode, listed.split(b"\0"))) - {""})

    def _untracked(self) -> bytes:
        """List the untracked files. Raise for an unreadable folder, which git only warns about."""
        arguments = ("ls-files", "--others", "--exclude-standard", "-z")
        done = self.repository.run(*arguments, variables={"LC_ALL": "C"})
        if done.returncode or b"could not open directory" in done.stderr:
            raise UsageError(
                f"git cannot list the new files: {error_summary(done.stderr)}.",
                "Check the permissions, or compare only commits with --head HEAD.",
            )
        return done.stdout

    def subjects(self) -> list[str]:
        """Return the subjects of the change's own commits."""
        options = ("--no-merges", "--no-show-signature", "-z", "--format=%s")
        listed = self.repository.output("log", *options, self.head or "HEAD", f"^{self.base}", "--")
        return listed.decode(errors="replace").split("\0")[:-1]

    def sides(self, path: str) -> tuple[bytes | None, bytes | None]:
        """Return a file's content before and after the change."""
        return self.repository.content(self.start, path), self.repository.content(self.head, path)

    def submodule_urls(self, path: str) -> Iterator[str]:
        """Yield the URL of the submodule at ``path``, from each side of the change that has one."""
        for content in self.sides(".gitmodules"):
            for section in (content or b"").decode(errors="replace").split("[submodule"):
                keys = dict(re.findall(r"^\s*(path|url)\s*=\s*(.*\S)", section, re.M))
                if keys.get("path") == path:
                    yield keys.get("url", "")

    def hunks(self, path: str) -> list[Hunk]:
        """Return the changed places in a file that exists on both sides."""
        options = ("--unified=0", "--inter-hunk-context=0", "--text")
        patch = self.repository.output("diff", *_PLAIN_DIFF, *options, *self._revisions, "--", path)
        return [
            Hunk(
                range(int(old), int(old) + int(old_count or 1)),
                range(int(new), int(new) + int(new_count or 1)),
            )
            for old, old_count, new, new_count in _HUNK.findall(patch)
        ]

    @property
    def _revisions(self) -> list[str]:
        return [self.start, self.head] if self.head else [self.start]
