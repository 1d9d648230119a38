"""The steps of a graph: operators and kernels' launches, which can be replayed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from archfit.simulation import journal, state
from archfit.simulation.kernels import pointers
from archfit.simulation.runtime import internals
from archfit.simulation.runtime.graphs import draws, trial
from archfit.simulation.runtime.graphs.capture import Capture, Step
from archfit.simulation.state import thread
from archfit.simulation.tensors import modes


class _KeptGroup:
    """A collective's process group, which a step keeps unboxed.

    A graph often outlives ``destroy_process_group``. torch frees a boxed group while it holds the
    GIL, and that deadlocks with a thread of gloo that needs the GIL to free a tensor.
    """

    def __init__(self, boxed: Any) -> None:
        self.group = torch.distributed.ProcessGroup.unbox(boxed)


@dataclass
class OperatorStep:
    """An operator with the memory that it reads and writes, and the settings that it saw."""

    handle: modes.Handler
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Where each result goes, or None for one that is an argument or a view of one.
    results: list[torch.Tensor | None]
    # The storages that the graph does not own, with the addresses that they had.
    borrowed: list[tuple[torch.UntypedStorage, int]]
    drawn: list[draws.Draw]
    # The generator among the arguments, which C++ alone would not keep alive.
    generator: Any
    precisions: tuple[str, ...]
    is_fused: bool
    place: int

    def __post_init__(self) -> None:
        self.args = tuple(_KeptGroup(a) if internals.is_boxed_group(a) else a for a in self.args)

    def __call__(self) -> None:
        args = tuple(a.group.boxed() if isinstance(a, _KeptGroup) else a for a in self.args)
        if any(storage.data_ptr() != address for storage, address in self.borrowed):
            raise journal.not_simulated("Replaying a CUDA graph whose tensor was resized")
        precisions, is_fused = internals.matmul_precisions(), thread.is_fused
        if precisions != self.precisions:
            internals.set_matmul_precisions(self.precisions)
        thread.is_fused, thread.target = self.is_fused, self.place
        try:
            with draws.repeating(self.drawn):
                result = self.handle(self.op, args, self.kwargs)
            trial.finish(self.op, result)
        finally:
            thread.is_fused, thread.target = is_fused, None
            if precisions != self.precisions:
                internals.set_matmul_precisions(precisions)
        for kept, new in zip(self.results, trial.with_memory([result]), strict=True):
            if kept is not None:
                self._deliver(kept, new)

    def _deliver(self, kept: torch.Tensor, new: torch.Tensor) -> None:
        if kept.shape != new.shape:
            what = f"A CUDA graph with {self.op}, whose result's shape depends on values,"
            raise journal.not_simulated(what)
        if kept.stride() == new.stride() and _fills_storage(kept) and _fills_storage(new):
            kept.untyped_storage().copy_(new.untyped_storage())
        else:
            repeated = tuple(slice(None if stride else 1) for stride in kept.stride())
            kept[repeated].copy_(new[repeated])


def kernel_step(work: Step, capture: Capture) -> Step:
    """Return a step that lets a kernel reach the pool's blocks that were in use at its launch."""
    blocks, device = capture.pool.live_blocks(), thread.device

    def launch() -> None:
        added = blocks.keys() - pointers.raw_allocations.keys()
        pointers.raw_allocations.update({address: blocks[address] for address in added})
        outer, thread.device = thread.device, device
        try:
            work()
        finally:
            thread.device = outer
            for address in added:
                del pointers.raw_allocations[address]

    return launch


@contextmanager
def uncounted() -> Iterator[None]:
    """Count no memory inside the block, because a replay uses only what its capture allocated."""
    devices = state.machine().devices
    ledgers = [device.ledger for device in devices]
    for device in devices:
        device.ledger = device.ledger.unlimited()
    try:
        yield
    finally:
        for device, ledger in zip(devices, ledgers, strict=True):
            device.ledger = ledger


def _fills_storage(tensor: torch.Tensor) -> bool:
    is_plain = not (tensor.storage_offset() or tensor.is_conj() or tensor.is_neg())
    return is_plain and tensor.untyped_storage().nbytes() == tensor.nbytes
