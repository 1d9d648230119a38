"""Parse errors and warnings from a compiler's log, and map them to lines of the source."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from archfit.compilers.invoke import SOURCE_STEM

_PATTERNS = (
    # NVRTC and nvcc
    r"(?P<file>.+?)\((?P<line>\d+)\): (?:\w+ )?(?P<level>error|warning)[^:]*: (?P<text>.*)",
    # clang, gcc and Triton's passes
    r"(?P<file>.+?):(?P<line>\d+):\d+: (?:fatal )?(?P<level>error|warning): (?P<text>.*)",
    r"ptxas (?P<ptx>.+), line (?P<line>\d+); (?P<level>error|warning|fatal) *: (?P<text>.*)",
    r"(?:[\w.+-]+:? )?(?P<level>error|fatal|ERROR|warning) *: (?P<text>.*)",
)
_MESSAGES = [re.compile(pattern) for pattern in _PATTERNS]
_SUMMARY = re.compile(r"Ptx assembly aborted|command failed with exit code|too many errors emitted")
_INCLUDED_FROM = re.compile(rf"In file included from .*{SOURCE_STEM}\.cu:(\d+)")
_TEMPORARY = re.compile(r"archfit-[^/\\]+[/\\]include[/\\]")


class Message(NamedTuple):
    """One error or warning of a compiler.

    ``file`` is None for the main source. If ``in_ptx`` is set, ``line`` is a line of the PTX.
    """

    is_error: bool
    text: str
    file: str | None = None
    line: int | None = None
    in_ptx: bool = False


def read_messages(log: str) -> Iterator[Message]:
    included_at = None
    for row in log.splitlines():
        if origin := _INCLUDED_FROM.match(row):
            included_at = int(origin[1])
        match = next(filter(None, (pattern.fullmatch(row) for pattern in _MESSAGES)), None)
        if match is None or row[0].isspace() or _SUMMARY.search(row):
            continue
        found = match.groupdict()
        file, line = found.get("file"), int(found.get("line") or 0) or None
        if file and _TEMPORARY.search(file):
            file, line = None, included_at  # one of archfit's substitute headers
        file = None if file and SOURCE_STEM in file else file
        text = found["text"].strip().rstrip(".")
        yield Message(found["level"] != "warning", text, file, line, "ptx" in found)


def source_line(ptx: str, line: int) -> int | None:
    """Return the source line that a line of PTX came from, using the ``.loc`` before it."""
    file = re.search(rf'\.file\s+(\d+)\s+"[^"]*{SOURCE_STEM}', ptx)
    before = "\n".join(ptx.splitlines()[:line])
    places = re.findall(rf"\.loc\s+{file[1]}\s+([1-9]\d*)", before) if file else []
    return int(places[-1]) if places else None
