"""Simulate ``nccl`` process groups by running them over gloo."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from types import SimpleNamespace
from typing import Any

from torch import distributed

from archfit.simulation import internals, journal
from archfit.simulation.patches import Patches
from archfit.simulation.tensors import modes, tags

_NCCL_TIMEOUT = timedelta(minutes=10)
_REJECT_CPU_TENSORS = (
    "all_reduce all_gather all_gather_into_tensor all_to_all_single broadcast reduce"
    " reduce_scatter reduce_scatter_tensor"
)


def install(patches: Patches) -> None:
    if not distributed.is_available():
        return
    both = "torch.distributed.{0} torch.distributed.distributed_c10d.{0}"
    patches.set(both.format("is_nccl_available"), lambda: True)
    patches.set("torch.distributed.distributed_c10d.default_pg_nccl_timeout", _NCCL_TIMEOUT)
    patches.set("torch.cuda.nccl.version", lambda: (2, 28, 9))
    patches.wrap_hook(new_process_group=_over_gloo, make_reducer=_outlived_by_its_group)
    patches.wrap(both.format("barrier"), _without_device_ids)
    patches.set(both.format("split_group"), _split_group)
    if not hasattr(distributed, "ProcessGroupNCCL"):
        patches.set(both.format("ProcessGroupNCCL"), _AbsentNcclGroup)
    patches.set_on(distributed.ProcessGroup, "_start_coalescing", _refuse_coalescing)
    # Only the public names are wrapped. Functional collectives and torch itself use the originals.
    for name in _REJECT_CPU_TENSORS.split():
        patches.wrap(f"torch.distributed.{name}", _rejecting_cpu_tensors)


class _AbsentNcclGroup:
    """NCCL's class of groups, for torch's CPU build. Code makes its options, which are unused."""

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            self.is_high_priority_stream, self.config = is_high_priority_stream, SimpleNamespace()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise journal.not_simulated("Making NCCL's own group", "Use init_process_group.")


def _split_group(
    parent_pg: Any = None, split_ranks: Any = None, timeout: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Return this rank's part of a split group, or None. Only NCCL can split, so make new ones."""
    if not split_ranks:
        raise ValueError("split_ranks cannot be None or empty")
    parent = parent_pg or distributed.group.WORLD
    members = distributed.get_process_group_ranks(parent)
    if len(members) != distributed.get_world_size():
        raise journal.not_simulated("Splitting a group that lacks some of the ranks")
    parts = [distributed.new_group([members[r] for r in ranks], timeout) for ranks in split_ranks]
    return next((part for part in parts if isinstance(part, distributed.ProcessGroup)), None)


def _refuse_coalescing(*_: object) -> None:
    raise journal.not_simulated(
        "Coalescing collectives on a device", "Call _coalescing_manager without a device."
    )


def _over_gloo(create: Any) -> Callable[..., Any]:
    """Wrap the creation of process groups, so that a gloo group stands in for an nccl one."""
    signature = inspect.signature(create)

    def create_group(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        backend = str(given["backend"])
        if "nccl" not in backend and backend != "undefined":
            return create(**{**given, "device_id": None})
        journal.note("nccl process groups ran over gloo.")
        group, store = create(
            **{**given, "backend": "gloo", "backend_options": None, "device_id": None}
        )
        internals.rename_backend(group, "cpu:gloo,cuda:nccl" if backend == "undefined" else backend)
        return group, store

    return create_group


def _outlived_by_its_group(make_reducer: Any) -> Callable[..., None]:
    """Wrap DDP's set-up, so that its C++ objects are never the last to hold their process group.

    They would free it while holding the GIL, and that deadlocks with a thread of gloo that needs
    the GIL to free a tensor. The group's Python object releases the GIL first.
    """

    @wraps(make_reducer)
    def make(model: Any, *args: Any, **kwargs: Any) -> None:
        make_reducer(model, *args, **kwargs)
        for holder in (model.reducer, model.logger):
            weakref.finalize(holder, lambda _: None, model.process_group)

    return make


def _without_device_ids(barrier: Any) -> Callable[..., Any]:
    @wraps(barrier)
    def wait(group: Any = None, async_op: bool = False, device_ids: Any = None, **rest: Any) -> Any:
        return barrier(group, async_op, **rest)

    return wait


def _rejecting_cpu_tensors(function: Any) -> Callable[..., Any]:
    """Wrap a collective so that it rejects CPU tensors in an nccl group, as NCCL does."""
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        group = given.get("group")
        if (
            modes.is_in_user_code()
            and any(tensor.is_cpu for tensor in tags.tensors_in(given.values()))
            and (group is None or isinstance(group, distributed.ProcessGroup))
            and distributed.get_backend(group) == "nccl"
        ):
            raise RuntimeError("No backend type associated with device type cpu")
        return function(*args, **kwargs)

    return checked
