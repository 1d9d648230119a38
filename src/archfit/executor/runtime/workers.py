"""Run the blocks of a launch on one host thread or on several."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import time
from concurrent import futures
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from archfit.errors import LimitError
from archfit.executor.runtime import abi, jit

MAX_WORKERS = 512

_MAX_IDLE_STACK_BYTES = 256 << 20
# Room for this many memory instructions, so that a worker serves nearly every kernel.
_USUAL_SITES = 1 << 16
# A launch that was expected to be brief moves to another thread after this many ticks.
_TICKS_IN_THE_CALLER = 64
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.1
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


class Reported(NamedTuple):
    """A report of the runtime, with the text of a failed assertion."""

    report: abi.Report
    message: str


class _Mapping:
    """Zeroed memory that takes up room only where it is used."""

    def __init__(self, size: int) -> None:
        try:
            self._map = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        except (OSError, OverflowError) as error:
            raise LimitError(
                f"Cannot reserve {size >> 20:,} MiB for the threads of this launch.",
                "Use smaller blocks or local arrays, or fewer cores.",
            ) from error
        self.size = size
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._map))


class _Worker:
    def __init__(self, site_count: int) -> None:
        self.site_count = max(site_count, _USUAL_SITES)
        self.state = _Mapping(jit.library().worker_size(self.site_count))
        self.stacks = _Mapping(mmap.PAGESIZE)
        self.seconds = 0.0
        self.results = abi.Results.from_address(self.state.address)
        self._busy = threading.Lock()
        self._is_abandoned = False

    def run(self, launch: abi.Launch | None, ticks: int = 0) -> bool:
        """Run a launch, or go on with the last. Return whether it paused after ``ticks``."""
        start, address = time.perf_counter(), ctypes.addressof(launch) if launch else 0
        is_paused = jit.library().run_worker(
            self.state.address, address, self.stacks.address, ticks
        )
        self.seconds = time.perf_counter() - start + (0 if launch else self.seconds)
        return bool(is_paused)

    def run_unless_abandoned(self, launch: abi.Launch | None) -> None:
        with self._busy:
            if not self._is_abandoned:
                self.run(launch)

    def abandon(self) -> None:
        """Wait for the run in progress and refuse any that is still queued.

        Waiting on futures is not enough: Ctrl-C can arrive after a job is queued and before
        its future is returned.
        """
        with self._busy:
            self._is_abandoned = True

    def reports(self) -> list[Reported]:
        reports = self.results.reports[: self.results.report_count]
        message = self.results.message.decode(errors="replace") if reports else ""
        return [Reported(abi.Report.from_buffer_copy(report), message) for report in reports]


_idle: list[_Worker] = []
_idle_lock = threading.Lock()


def available_cores() -> int:
    return len(os.sched_getaffinity(0))


def run_blocks(launch: abi.Launch, cores: int, *, is_brief: bool) -> tuple[list[Reported], float]:
    """Run every block. Return what was reported, and the seconds of all the cores together.

    Unless the launch ``is_brief``, the calling thread only waits, so that Ctrl-C can stop it.
    """
    fibers = launch.block[0] * launch.block[1] * launch.block[2] if launch.uses_fibers else 1
    stack_bytes = fibers * (launch.stack_size + launch.local_size)
    workers = [_take_worker(launch.site_count, stack_bytes) for _ in range(cores)]
    running = (ctypes.c_uint64 * cores)()
    launch.running, others = ctypes.addressof(running), []
    try:
        for worker in workers[is_brief:]:
            others.append(_threads().submit(worker.run_unless_abandoned, launch))
        if is_brief and workers[0].run(launch, _TICKS_IN_THE_CALLER):
            others.append(_threads().submit(workers[0].run_unless_abandoned, None))
        for other in others:
            _finish(other)
    except BaseException:
        # The caller may free the arrays as soon as this returns.
        launch.stop = 1
        for worker in workers:
            worker.abandon()
        raise
    seconds = sum(worker.seconds for worker in workers)
    reports = [report for worker in workers for report in worker.reports()]
    if stack_bytes <= _MAX_IDLE_STACK_BYTES:
        with _idle_lock:
            _idle.extend(workers[: max(available_cores() - len(_idle), 0)])
    return reports, seconds


def _finish(job: futures.Future[None]) -> None:
    """Wait for a job in short spells, since a signal just before a wait does not end that wait."""
    while True:
        with suppress(futures.TimeoutError):
            job.result(_SECONDS_BETWEEN_SIGNAL_CHECKS)
            return


def _take_worker(site_count: int, stack_bytes: int) -> _Worker:
    with _idle_lock:
        worker = _idle.pop() if _idle else None
    if worker is None or worker.site_count < site_count:
        worker = _Worker(site_count)
    if worker.stacks.size < stack_bytes:
        worker.stacks = _Mapping(stack_bytes)
    return worker


@cache
def _threads() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(16 * MAX_WORKERS, "archfit-launch")


os.register_at_fork(after_in_child=_threads.cache_clear)
