"""Find which GPUs and systems each changed line of a file affects."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from archfit.hardware.catalog import Catalog
from archfit.hardware.targets import vendor_of
from archfit.land.gate import blocks, files, run_time
from archfit.land.gate.compiled_by import CompiledBy
from archfit.land.gate.conditions import Branch
from archfit.land.gate.definitions import Definitions
from archfit.land.gate.keywords import is_arch, keywords_in, without_archs
from archfit.land.gate.macros import Macros
from archfit.land.gate.model import CodeScope, Reason
from archfit.land.gate.snapshot import Snapshot
from archfit.land.gate.source_text import changed_code, with_code
from archfit.land.gate.unread import unread_scopes
from archfit.land.git import Change
from archfit.land.settings import OperatingSystem

_LINUX_TEST = re.compile(r"""(platform|system\(\)) *[=!]= *["'][Ll]inux""")
_MAX_QUOTE_LENGTH = 70

_Headers = tuple[blocks.BlockHeader, ...]


@dataclass(frozen=True)
class ChangedLine:
    """A changed line, and what it affects, each with the reason.

    ``place`` is like ``path:12``, with a remark if the line was removed.
    """

    place: str
    text: str
    scopes: tuple[Reason, ...]


class ChangeReader:
    """Reads the files of one change, which share what is learnt about the project."""

    def __init__(self, change: Change, catalog: Catalog) -> None:
        self._change, self._catalog = change, catalog
        self._before = _Side(Snapshot(change.repository, change.start), catalog, " (removed)")
        self._after = _Side(Snapshot(change.repository, change.head), catalog, "")

    def changed_lines(self, path: str, *, is_claimed: bool) -> Iterator[ChangedLine]:
        """Yield the changed lines, except for blank lines, comments and changes of layout.

        ``is_claimed`` says that a platform's ``paths`` have the file, so nothing need be guessed.
        """
        contents = self._change.sides(path)
        if unread := tuple(
            unread_scopes(self._change, path, contents, self._catalog, is_claimed=is_claimed)
        ):
            yield ChangedLine(path, "", unread)
        old, new = (side.snapshot.lines(path) for side in (self._before, self._after))
        removed, added = (
            changed_code(path, old, new, self._change.hunks(path))
            if old and new
            else (set(range(1, len(old) + 1)), set(range(1, len(new) + 1)))
        )
        old_code, new_code = with_code(old, removed), with_code(new, added)
        for side, changed, other in (
            (self._after, new_code, old_code),
            (self._before, old_code, new_code),
        ):
            if changed:
                reader = _FileReader(path, side, is_claimed=is_claimed)
                yield from reader.read(changed, _lists_of_archs(other.values(), self._catalog))


class _Side:
    """The project before or after the change. ``remark`` follows the numbers of its lines."""

    def __init__(self, snapshot: Snapshot, catalog: Catalog, remark: str) -> None:
        self.snapshot, self.catalog, self.remark = snapshot, catalog, remark
        self.macros = Macros(Definitions(snapshot, catalog), catalog)
        self.compiled_by = CompiledBy(snapshot, self.macros, catalog)


class _FileReader:
    """Reads the changed lines on one side of one file."""

    def __init__(self, path: str, side: _Side, *, is_claimed: bool) -> None:
        self._path, self._side, self._catalog = path, side, side.catalog
        self._lines = side.snapshot.lines(path)
        self._compiled_by = [] if is_claimed else side.compiled_by.scopes(path)
        is_named = files.named_vendors(path, side.catalog) or files.names_other_backend(path)
        is_known = is_claimed or is_named or any(scope.is_guess for _, scope in self._compiled_by)
        self._is_ordinary = path.endswith(files.SOURCE_SUFFIXES) and not is_known
        is_setup = not is_claimed and path.rpartition("/")[2] == "setup.py"
        self._builders = blocks.functions_with(self._lines, "CUDAExtension") if is_setup else set()
        is_python = self._is_ordinary and path.endswith(".py")
        self._guards = run_time.guarded_lines(self._lines) if is_python else {}

    def read(
        self, changed: Mapping[int, str], listed_too: Mapping[str, set[str]]
    ) -> Iterator[ChangedLine]:
        path, catalog, lines = self._path, self._catalog, self._lines
        named = [(f"is in a file named for {w}", s) for w, s in files.named_scopes(path, catalog)]
        named += ((f"builds on {i}", s) for i, s in files.image_scopes(path, lines, catalog))
        is_cmake = path.endswith(files.CMAKE_FILES)
        heads = [()] * len(lines) if is_cmake else list(blocks.headers_around(lines))
        branches, from_context = self._side.snapshot.branches(path), cache(self._from_context)
        for number, text in changed.items():
            above = heads[number - 1]
            inside = from_context(branches[number - 1], above, self._gpu_use(number, text, above))
            unchanged = listed_too.get(without_archs(text), set())
            # An evaluated #if says more exactly than the word itself which GPUs are meant.
            if inside and text.lstrip().startswith("#"):
                unchanged = unchanged | {"CUDA_ARCH"}
            keywords = (each for each in keywords_in(text, catalog) if each.word not in unchanged)
            said = [(f"says {keyword.word}", keyword.scope) for keyword in keywords]
            if _LINUX_TEST.search(text):
                windows = CodeScope(system=OperatingSystem.WINDOWS, is_guess=True)
                said.append(("treats Linux differently", windows))
            yield ChangedLine(f"{path}:{number}{self._side.remark}", text, (*inside, *said, *named))

    def _gpu_use(self, number: int, text: str, heads: _Headers) -> str | None:
        """Return why a line is for GPUs, in a file that any build may have."""
        if self._builders.intersection(heads):
            return "is in a function that makes a CUDAExtension"
        if not self._is_ordinary:
            return None
        if files.GPU_CALL.search(text):
            return "uses a GPU"
        if guard := self._guards.get(number):
            return f"is guarded by {shortened(guard)}"
        block = run_time.gpu_block(heads)
        return block and f"is inside {shortened(block)}"

    def _from_context(
        self, branches: tuple[Branch, ...], heads: _Headers, gpu_use: str | None
    ) -> list[Reason]:
        """Return what a line affects through its file, and the branches and blocks around it."""
        catalog, side = self._catalog, self._side
        compiled = list(side.macros.scopes(branches))
        inside = [*compiled, *(each for head in heads for each in blocks.scopes(head, catalog))]
        found = [(f"is inside {shortened(where)}", scope) for where, scope in inside]
        # A compiler sees both sides of a plain if, but Python runs only one.
        is_decided = self._path.endswith(".py") and not any(" or " in w for w, _ in inside)
        if not (inside and is_decided):
            found += _narrowed(self._compiled_by, side.macros.archs_keeping(branches), compiled)
        if gpu_use and not inside:
            for_gpus = side.compiled_by.for_gpus(self._path, gpu_use)
            found += _narrowed(for_gpus, side.macros.archs_keeping(branches), compiled)
        if not inside:
            names = map(blocks.name_of, heads)
            found += ((f"is inside {n}", s) for n in names for s in files.block_scopes(n, catalog))
        return found


def _narrowed(
    of_file: Sequence[Reason], kept: frozenset[str], of_line: Sequence[Reason]
) -> Iterator[Reason]:
    """Yield the file's builds that keep a line, except for vendors that its branches settle."""
    if any(scope.system for _, scope in of_line):
        return
    settled = {vendor_of(arch) for _, scope in of_line for arch in scope.archs}
    for why, scope in of_file:
        archs = frozenset(arch for arch in scope.archs & kept if vendor_of(arch) not in settled)
        if archs or scope.system:
            yield why, replace(scope, archs=archs)


def _lists_of_archs(lines: Iterable[str], catalog: Catalog) -> dict[str, set[str]]:
    """Map the rest of each line that lists architectures to those that it lists.

    Adding one to such a list changes nothing for the others.
    """
    found: dict[str, list[set[str]]] = {}
    for text in lines:
        if archs := {each.word for each in keywords_in(text, catalog) if is_arch(each)}:
            found.setdefault(without_archs(text), []).append(archs)
    # Between several such lines, an architecture may have moved from one list to another.
    return {rest: lists[0] for rest, lists in found.items() if len(lists) == 1}


def shortened(text: str) -> str:
    return text if len(text) <= _MAX_QUOTE_LENGTH else f"{text[:_MAX_QUOTE_LENGTH]}..."
