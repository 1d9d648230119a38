"""Let the host vectorise a kernel whose addresses and branches depend on no data.

Each row of threads runs twice. The first pass only checks the addresses, and does not read or write
them. If all are in bounds, the second pass does the real work with no checks. Both are plain loops;
see ``inline/rows.c``.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_NAME = re.compile(r"%[\w.$-]+")
_WITH_WORKER = re.compile(r"@([\w.]+)\(ptr %worker")
_ALLOWED = {
    "generic_memory",
    "note_store",
    "parameters",
    "thread_index",
    "block_index",
    "block_size",
    "grid_size",
}
_MAX_LINES = 3000
_MAX_ACCESS = 128
_PARAMETERS = "ptr %worker, ptr %windows, ptr %parameters, i32 %index.0, i32 %index.1, i32 %index.2"
_REPLACEMENTS = {
    r"call i32 @thread_index\(ptr %worker, i32 (\d)\)": r"add i32 %index.\1, 0",
    r"call ptr @parameters\(ptr %worker\)": "getelementptr i8, ptr %parameters, i64 0",
    r"call void @note_store.*": "",
    r"freeze i64 (.*)": r"add i64 \1, 0",
}
_DECLARATIONS = (
    "declare ptr @probe_memory(ptr, ptr, ptr, i64, i32, i32, i32, i32)",
    "declare ptr @direct_memory(ptr, i64, i32, i32, i32, i32)",
)


def row_functions(lines: Sequence[str]) -> list[str]:
    """Return the kernel's body as the two passes, or nothing if they would not be safe."""
    if len(lines) > _MAX_LINES or not _is_independent_of_data(lines):
        return []
    body = "\n".join(lines)
    for pattern, replacement in _REPLACEMENTS.items():
        body = re.sub(pattern, replacement, body)
    access = "@generic_memory(ptr %worker"
    return [
        *_DECLARATIONS,
        f"define void @archfit_probe({_PARAMETERS}, ptr %misses) alwaysinline {{",
        f"%nowhere = alloca [{_MAX_ACCESS} x i8]",
        body.replace(access, "@probe_memory(ptr %windows, ptr %misses, ptr %nowhere"),
        f"}}\ndefine void @archfit_direct({_PARAMETERS}) alwaysinline {{",
        body.replace(access, "@direct_memory(ptr %windows"),
        "}",
    ]


def _is_independent_of_data(lines: Sequence[str]) -> bool:
    """Return whether no value from memory can reach an address or a branch."""
    flows, sinks, tainted = dict[str, set[str]](), set[str](), set[str]()
    for line in lines:
        call, names = _WITH_WORKER.search(line), _NAME.findall(line)
        if (call and call[1] not in _ALLOWED) or re.search(
            r"\b(atomicrmw|cmpxchg|fence|volatile|llvm\.mem\w+)\b|alloca \[", line
        ):
            return False
        if call and call[1] == "generic_memory":
            if int(line.split(", i32 ")[1]) > _MAX_ACCESS:
                return False
            tainted.add(names[0])
            sinks.update(names[1:])
        elif line.startswith(("br ", "switch ")):
            sinks.update(names)
        elif names:
            # A store's value flows to its pointer, which stands for what it points to.
            target = names.pop() if line.startswith("store ") else names.pop(0)
            for name in names:
                flows.setdefault(name, set()).add(target)
    pending = list(tainted)
    while pending:
        reached = flows.get(pending.pop(), set()) - tainted
        tainted |= reached
        pending += reached
    return not tainted & sinks
