"""Order a function's basic blocks as a wave would run them.

A wave runs both sides of a branch before what follows them, and finishes each iteration of a loop
before it starts the next or leaves. So blocks are in topological order, with each loop together.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class Loop(NamedTuple):
    header: str
    rest: Sequence[str | Loop]


def wave_order(blocks: Sequence[str], successors: Mapping[str, Sequence[str]]) -> list[str | Loop]:
    """Return the blocks and loops in order. The first of ``blocks`` is entered first."""
    order: list[str | Loop] = []
    for first, *rest in _components(blocks, successors):
        is_loop = rest or first in successors[first]
        order.append(Loop(first, wave_order(rest, successors)) if is_loop else first)
    return order


def _components(
    blocks: Sequence[str], successors: Mapping[str, Sequence[str]]
) -> Iterator[list[str]]:
    """Yield the strongly connected components in topological order, by Kosaraju's algorithm."""
    unvisited = set(blocks)
    finished = [block for start in blocks for block in _postorder(start, successors, unvisited)]
    predecessors: dict[str, list[str]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in filter(predecessors.__contains__, successors[block]):
            predecessors[successor].append(block)
    unvisited, places = set(blocks), {block: -number for number, block in enumerate(finished)}
    for start in reversed(finished):
        if component := sorted(_postorder(start, predecessors, unvisited), key=places.__getitem__):
            yield component


def _postorder(
    start: str, edges: Mapping[str, Sequence[str]], unvisited: set[str]
) -> Iterator[str]:
    stack = [(start, iter(edges[start]))] if start in unvisited else []
    unvisited.discard(start)
    while stack:
        following = next((block for block in stack[-1][1] if block in unvisited), None)
        if following is None:
            yield stack.pop()[0]
        else:
            unvisited.remove(following)
            stack.append((following, iter(edges[following])))
