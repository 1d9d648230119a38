"""Find where a project's CMake files take in a file, and whether they can build without a GPU."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from archfit.land.gate import cmake, files
from archfit.land.gate.conditions import Branch
from archfit.land.gate.macros import Macros
from archfit.land.gate.snapshot import Snapshot

_LISTS = "CMakeLists.txt"
_THIS_FOLDER = re.compile(r"^\$\{CMAKE_CURRENT_(SOURCE|LIST)_DIR\}/")
_TOP_FOLDER = re.compile(r"^\$\{(CMAKE|PROJECT)_SOURCE_DIR\}/")
# These commands mention a file without building it.
_NOT_BUILDING = re.compile(
    r"set_\w*propert\w+|install|message|(else)?if|source_group|add_custom_target"
)
_GPU_BACKENDS = {"CUDA", "HIP", "ROCM", "SYCL", "NVIDIA", "AMD"}
_TOOLKITS = {"CUDA", "CUDATOOLKIT", "HIP"}

_Commands = list[tuple[cmake.Command, tuple[Branch, ...]]]


class Mention(NamedTuple):
    """A place where a CMake file takes in another file. ``name`` is that of the list or target."""

    path: str
    branches: tuple[Branch, ...] = ()
    name: str = ""


@dataclass
class CMakeProject:
    """The CMake files of one snapshot."""

    snapshot: Snapshot
    macros: Macros
    _commands: dict[str, _Commands] = field(default_factory=dict)
    _expanded: dict[str, list[cmake.Command]] = field(default_factory=dict)

    def mentions(self, path: str) -> Iterator[Mention]:
        """Yield the commands that list a source, add a folder, or include a CMake file."""
        is_cmake, target = path.endswith(files.CMAKE_FILES), path.removesuffix(f"/{_LISTS}")
        name = posixpath.basename(target)
        users = [
            user
            for user, text in self._texts.items()
            if name.removesuffix(".cmake") in text or ("GLOB" in text and not is_cmake)
        ]
        self.snapshot.preload(users)
        for user in users:
            pairs = zip(self._commands_in(user), self._expanded_in(user), strict=True)
            for (command, branches), expanded in pairs:
                if _takes_in(user, expanded, target, is_cmake=is_cmake):
                    yield from self._uses(user, command, branches, name)

    def nearest(self, path: str) -> Iterator[Mention]:
        """Yield the ``CMakeLists.txt`` in the file's folder, or else the nearest one above it."""
        parts = path.split("/")[:-1]
        above = ("/".join([*parts[:length], _LISTS]) for length in range(len(parts), -1, -1))
        if found := next((each for each in above if each in self._texts and each != path), None):
            yield Mention(found)

    @cached_property
    def needs_gpu(self) -> bool:
        """Return whether the top ``CMakeLists.txt`` allows no build without a GPU."""
        depth = 0
        for command, branches in self._commands_in(_LISTS):
            depth += command.name in ("function", "macro")
            depth -= command.name in ("endfunction", "endmacro")
            if depth:  # What a function does depends on where it is called.
                continue
            if command.name == "return" and not self.macros.is_dropped_without_gpu(branches):
                return False
            if self._demands_gpu(command, branches) and self.macros.is_kept_without_gpu(branches):
                return True
        return False

    def _uses(
        self, user: str, command: cmake.Command, branches: tuple[Branch, ...], name: str
    ) -> Iterator[Mention]:
        """Yield a command that lists the file ``name``, or those that use the list it fills."""
        filled = (
            command.arguments[1:2] if command.name in ("list", "file") else command.arguments[:1]
        )
        # The condition of a generator expression, as in $<$<BOOL:${USE_CUDA}>:a.cpp>.
        tests = (each.rpartition(">:")[0] for each in command.arguments if name in each)
        title = " ".join([command.name, *filled, *tests])
        variable = f"${{{''.join(filled)}}}"
        is_local = command.name in ("set", "list", "file") and not any(
            variable in text for path, text in self._texts.items() if path != user
        )
        uses = [each for each in self._commands_in(user) if variable in each[0].arguments]
        if not (is_local and uses):
            yield Mention(user, branches, title)
            return
        for use, around in uses:
            if not _NOT_BUILDING.fullmatch(use.name):
                yield Mention(user, (*around, *branches), title)

    def _demands_gpu(self, command: cmake.Command, branches: tuple[Branch, ...]) -> bool:
        match command.name, [word.upper() for word in command.arguments]:
            case "project" | "enable_language", words:
                return not _TOOLKITS.isdisjoint(words) and "OPTIONAL" not in words
            case "find_package", [package, *words]:
                return package in _TOOLKITS and "REQUIRED" in words
            case "message", ["FATAL_ERROR", *_]:
                return self.macros.is_about_gpus(branches)
            case "set_property", ["CACHE", _, "PROPERTY", "STRINGS", *choices] if choices:
                return _GPU_BACKENDS.issuperset(choices) and self._is_always_tested(command)
        return False

    def _is_always_tested(self, choice: cmake.Command) -> bool:
        """Return whether a choice of backend takes effect by itself, with no other switch."""
        variable = choice.arguments[1]
        return any(
            len(branches) == 1
            and [re.sub(r"\W", "", word) for word in command.arguments[:-1]]
            == [variable, "STREQUAL"]
            for user, text in self._texts.items()
            if variable in text and user.endswith(_LISTS)
            for command, branches in self._commands_in(user)
        )

    def _commands_in(self, path: str) -> _Commands:
        if path not in self._commands:
            self._commands[path] = list(cmake.commands_with_branches(self.snapshot.lines(path)))
        return self._commands[path]

    def _expanded_in(self, path: str) -> list[cmake.Command]:
        if path not in self._expanded:
            self._expanded[path] = list(cmake.expanded(c for c, _ in self._commands_in(path)))
        return self._expanded[path]

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Map each CMake file to its text, from one search, to tell which are worth parsing."""
        lines = defaultdict(list)
        for path, line in self.snapshot.search(".+", files.CMAKE_FILES):
            lines[path].append(line)
        return {path: "\n".join(each) for path, each in lines.items()}


def _takes_in(user: str, command: cmake.Command, target: str, *, is_cmake: bool) -> bool:
    arguments = command.arguments
    if _NOT_BUILDING.fullmatch(command.name) or arguments[:1] in (["REMOVE_ITEM"], ["FILTER"]):
        return False
    if is_cmake and target.endswith(".cmake") and command.name == "include":
        arguments = [f"{each.removesuffix('.cmake')}.cmake" for each in arguments[:1]]
        return any(posixpath.basename(each) == posixpath.basename(target) for each in arguments)
    if is_cmake and not command.name.endswith(("add_subdirectory", "subdirs")):
        return False
    is_recursive = arguments[:1] == ["GLOB_RECURSE"]
    return any(_means(user, each, target, is_recursive=is_recursive) for each in arguments)


def _means(user: str, argument: str, path: str, *, is_recursive: bool) -> bool:
    """Return whether an argument in the CMake file ``user`` names ``path``, or matches it."""
    if "*" not in argument and posixpath.basename(path) not in argument:
        return False
    if argument.startswith("$<"):
        argument = argument.rpartition(">:")[2].rstrip(">")
    folder = "" if _TOP_FOLDER.match(argument) else posixpath.dirname(user)
    name = _THIS_FOLDER.sub("", _TOP_FOLDER.sub("", argument))
    # The value of another variable is unknown, as is the folder that includes a .cmake file.
    if "*" not in name and ("}" in name or not user.endswith(_LISTS)):
        return f"/{path}".endswith("/" + name.rpartition("}")[2].lstrip("./"))
    parent, _, last = posixpath.normpath(posixpath.join(folder, name)).rpartition("/")
    pattern = re.escape(f"{parent}/".lstrip("/")) + "(.*/)?" * is_recursive + re.escape(last)
    return bool(re.fullmatch(re.sub(r"(\\\*)+", "[^/]*", pattern), path))
