"""The private names of torch that only the simulated runtime uses."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

import torch
from torch import _C
from torch.utils import _python_dispatch

from archfit.simulation.patches import Patches

# What the runtime replaces. Each key is our own name, and each value lists dotted names separated
# by spaces. A name that starts with an underscore is in ``torch._C``.
HOOKS = {
    "built_with_cuda": "_has_cuda",
    "built_with_cudnn": "_has_cudnn",
    "built_with_flash": "_is_flash_attention_available",
    "compiled_version": "_cuda_getCompiledVersion",
    "arch_flags": "_cuda_getArchFlags",
    "initialised": "torch.cuda._initialized",
    "initialise": "_cuda_init torch.cuda._lazy_init torch.cuda.memory._lazy_init"
    " torch.cuda.random._lazy_init",
    "is_forked": "_cuda_isInBadFork",
    "cached_device_count": "torch.cuda._cached_device_count",
    "device_count": "_cuda_getDeviceCount _accelerator_hooks_device_count"
    " torch.cuda._device_count_nvml torch.cuda._device_count_amdsmi",
    "get_device": "_cuda_getDevice _accelerator_getDeviceIndex"
    " _accelerator_hooks_get_current_device",
    "set_device": "_cuda_setDevice _accelerator_setDeviceIndex"
    " _accelerator_hooks_set_current_device",
    "exchange_device": "_cuda_exchangeDevice _cuda_maybeExchangeDevice _accelerator_exchangeDevice"
    " _accelerator_maybeExchangeDevice _accelerator_hooks_exchange_device"
    " _accelerator_hooks_maybe_exchange_device torch.cuda._exchange_device"
    " torch.cuda._maybe_exchange_device",
    "properties": "torch.cuda._get_device_properties",
    "properties_class": "_CudaDeviceProperties torch.cuda._CudaDeviceProperties",
    "peer_access": "_cuda_canDeviceAccessPeer",
    "accelerator": "_get_accelerator _accelerator_getAccelerator",
    "default_generator": "_accelerator_getDefaultGenerator",
    # These release what the simulator never holds.
    "no_op": "_cuda_ipc_collect _host_emptyCache _accelerator_emptyHostCache"
    " _cuda_resetAccumulatedHostMemoryStats _cuda_resetPeakHostMemoryStats"
    " torch._cufft_clear_plan_cache",
    # Older releases have these. None of them changes what the simulator counts or computes.
    "ignored": "_cuda_cudaCachingAllocator_set_allocator_settings _cuda_lock_mutex"
    " _cuda_unlock_mutex",
    "returns_false": "_cuda_isHistoryEnabled _cuda_memoryMetadataSupported"
    " _cuda_tunableop_is_enabled _cuda_record_untuned_is_enabled torch._use_cudnn_ctc_loss"
    " torch._use_cudnn_rnn_flatten_weight torch.cuda._nvml_based_avail",
    "returns_true": "_accelerator_isAllocatorInitialized _cuda_hasPrimaryContext"
    " torch.backends.cudnn._init",
    "get_benchmark_limit": "_cuda_get_cudnn_benchmark_limit",
    "set_benchmark_limit": "_cuda_set_cudnn_benchmark_limit",
    "get_blas": "_get_blas_preferred_backend",
    "set_blas": "_set_blas_preferred_backend",
    "clear_workspaces": "_cuda_clearCublasWorkspaces",
    "get_workspace_size": "_cuda_getCublasWorkspaceSize",
    "set_workspace_size": "_cuda_setCublasWorkspaceSize",
    "reset_workspace_size": "_cuda_resetCublasWorkspaceSize",
    "get_lt_workspace_size": "_cuda_getCublasLtWorkspaceSize",
    "set_lt_workspace_size": "_cuda_setCublasLtWorkspaceSize",
    "reset_lt_workspace_size": "_cuda_resetCublasLtWorkspaceSize",
    "cudart": "_cudart torch.cuda._cudart",
    "profiler_marks": "torch.cuda.nvtx._nvtx",
    "profiler_activities": "torch.autograd._supported_activities",
    "profiler_events": "torch.autograd.profiler.profile._parse_kineto_results",
    "memory_stats": "_cuda_memoryStats _accelerator_getDeviceStats",
    "memory_info": "_accelerator_getMemoryInfo",
    "memory_snapshot": "_cuda_memorySnapshot",
    "reset_peak": "_cuda_resetPeakMemoryStats _accelerator_resetPeakStats",
    "reset_totals": "_cuda_resetAccumulatedMemoryStats _accelerator_resetAccumulatedStats",
    "empty_cache": "_cuda_emptyCache _accelerator_emptyCache",
    "set_memory_fraction": "_cuda_setMemoryFraction",
    "get_memory_fraction": "_cuda_getMemoryFraction",
    "allocator_name": "_cuda_getAllocatorBackend",
    "get_caching": "_cuda_cudaCachingAllocator_is_enabled",
    "set_caching": "_cuda_cudaCachingAllocator_enable",
    "raw_allocate": "_cuda_cudaCachingAllocator_raw_alloc",
    "raw_free": "_cuda_cudaCachingAllocator_raw_delete",
    "observe_out_of_memory": "_cuda_attach_out_of_memory_observer",
    "get_stream": "_accelerator_getStream",
    "set_stream": "_accelerator_setStream",
    "set_stream_by_id": "_cuda_setStream",
    "current_stream_fields": "_cuda_getCurrentStream",
    "default_stream_fields": "_cuda_getDefaultStream",
    "external_stream_fields": "_cuda_getStreamFromExternal",
    "current_stream_handle": "_cuda_getCurrentRawStream",
    "synchronise": "_cuda_synchronize _accelerator_synchronizeDevice",
    "sleep": "_cuda_sleep",
    "get_sync_debug_mode": "_cuda_get_sync_debug_mode",
    "set_sync_debug_mode": "_cuda_set_sync_debug_mode",
    "is_capturing": "_cuda_isCurrentStreamCapturing"
    " torch.cuda.graphs._cuda_isCurrentStreamCapturing",
    "new_pool_id": "_graph_pool_handle torch.cuda.graphs._graph_pool_handle",
}

# Functions that cannot be simulated. Each key describes them in the error message. They are listed
# so that they also exist on a build of torch without CUDA.
NOT_SIMULATED = {
    "The history of the CUDA allocator": "_cuda_record_memory_history"
    " _cuda_record_memory_history_legacy _cuda_allocationTraceback _cuda_annotateMemory"
    " _cuda_getMemoryMetadata _cuda_setMemoryMetadata",
    "A custom CUDA allocator": "_cuda_customAllocator _cuda_changeCurrentAllocator"
    " _cuda_getAllocator",
    "A memory pool outside a CUDA graph": "_cuda_beginAllocateCurrentStreamToPool"
    " _cuda_beginAllocateCurrentThreadToPool _cuda_beginAllocateToPool _cuda_endAllocateToPool"
    " _cuda_releasePool torch.cuda.memory._cuda_beginAllocateCurrentThreadToPool"
    " torch.cuda.memory._cuda_beginAllocateToPool torch.cuda.memory._cuda_endAllocateToPool"
    " torch.cuda.memory._cuda_releasePool",
    "A checkpoint of the CUDA allocator": "_cuda_getCheckpointState _cuda_setCheckpointPoolState"
    " _cuda_checkPoolLiveAllocations",
    "The allocator of pinned memory": "_cuda_hostMemoryStats _cuda_cudaHostAllocator",
    "A handle of a CUDA library": "_cuda_getCurrentBlasHandle _cuda_getCurrentSolverHandle",
    "The version of hipBLASLt": "_cuda_getHipblasltVersion",
    "The tuning of cuDNN's convolutions": "_cuda_get_conv_benchmark_empty_cache",
    "The list of a device's dtypes": "_accelerator_getDeviceCapability",
    "GPUDirect Storage": "_gds_register_buffer _gds_deregister_buffer _gds_register_handle"
    " _gds_deregister_handle _gds_load_storage _gds_save_storage",
    "TunableOp": "_cuda_record_untuned_enable _cuda_tunableop_enable _cuda_tunableop_read_file"
    " _cuda_tunableop_tuning_enable _cuda_tunableop_tuning_is_enabled _cuda_tunableop_get_results"
    " _cuda_tunableop_get_validators _cuda_tunableop_set_numerical_check_tolerances"
    " _cuda_tunableop_write_file _cuda_tunableop_write_file_on_exit"
    + "".join(
        f" _cuda_tunableop_{verb}_{setting}"
        for verb in ("get", "set")
        for setting in (
            "filename",
            "max_tuning_duration",
            "max_tuning_iterations",
            "rotating_buffer_size",
            "cublaslt_requested_algo_count",
        )
    ),
}
# These only parse and keep a string, and every build has them.
_HARMLESS = ("_accelerator_getAllocatorSettings", "_accelerator_setAllocatorSettings")

# The number that autograd gives to the next node that this thread creates.
next_node_number = _C._autograd._get_sequence_nr
running_node = _C._current_autograd_node
overrides_stale_streams = getattr(_C, "_override_stale_capture_stream", lambda: False)
is_symbolic_zero = torch.Tensor._is_zerotensor
# Merely disabling the modes would also silence those that an operator pushes for itself.
with_dispatch_modes_popped = _python_dispatch._disable_current_modes
below_autograd = _C._AutoDispatchBelowADInplaceOrView
can_swap_memory = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def hook(patches: Patches, **values: object) -> None:
    """Set private names of torch, given by their keys in ``HOOKS``."""
    for key, value in values.items():
        patches.set(in_full(HOOKS[key]), value)


def in_full(names: str) -> str:
    """Return the names of a table above as dotted names."""
    return " ".join(f"torch._C.{name}" if name[0] == "_" else name for name in names.split())


def runtime_functions() -> list[str]:
    """Return the dotted names of the functions with which this build of torch uses a GPU."""
    return [
        in_full(name)
        for name, value in vars(_C).items()
        if name.startswith(("_cuda_", "_accelerator_"))
        and name not in _HARMLESS
        and not isinstance(value, type)
    ]


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def swap_memory(one: torch.UntypedStorage, other: torch.UntypedStorage) -> None:
    """Exchange the memory of two storages. Their tensors and tags stay with them."""
    one._swap_data_ptr_(other)


def view_of(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    """Return a tensor that reads ``storage`` in the way that ``like`` reads its own."""
    view = torch.empty(0, dtype=like.dtype, device="cpu")
    view.set_(storage, like.storage_offset(), like.shape, like.stride())
    _C._set_conj(view, like.is_conj())
    _C._set_neg(view, like.is_neg())
    return view


def matmul_precisions() -> tuple[str, ...]:
    """Return the settings that allow TF32 in matmul and in convolution."""
    return tuple(_C._get_fp32_precision_getter("cuda", kind) for kind in ("matmul", "conv"))


def set_matmul_precisions(precisions: tuple[str, ...]) -> None:
    for kind, precision in zip(("matmul", "conv"), precisions, strict=True):
        _C._set_fp32_precision_setter("cuda", kind, precision)


class GraphFields:
    """The private members that torch's Python class expects of the graph class that it extends."""

    is_instantiated: bool
    retain_pool: Callable[[tuple[int, int]], None]

    @property
    def _has_graph_exec(self) -> bool:
        return self.is_instantiated

    def _retain_pool(self, pool: tuple[int, int]) -> None:
        self.retain_pool(pool)


def with_base(kind: type, base: type) -> type:
    """Return a copy of one of torch's Python classes that extends ``base`` in place of C++.

    The copy keeps whatever this release of torch does in Python, such as calling hooks.
    """
    own_class = CellType()

    def rebind(member: Any) -> Any:
        if isinstance(member, staticmethod):
            return staticmethod(rebind(member.__func__))
        if not isinstance(member, FunctionType) or member.__code__.co_freevars != ("__class__",):
            return member
        code, defaults = member.__code__, member.__defaults__
        copy = FunctionType(code, member.__globals__, member.__name__, defaults, (own_class,))
        copy.__kwdefaults__ = member.__kwdefaults__
        return copy

    own = (pair for pair in vars(kind).items() if pair[0] not in ("__dict__", "__weakref__"))
    result = type(kind.__name__, (base,), {name: rebind(member) for name, member in own})
    own_class.cell_contents = result
    return result


def is_boxed_group(value: Any) -> bool:
    """Return whether a value is a process group, in the form that operators take it."""
    is_boxed = isinstance(value, torch.ScriptObject)
    return is_boxed and value._type().qualified_name().endswith(".c10d.ProcessGroup")


def wait_for_collective(tensor: torch.Tensor) -> None:
    torch.ops._c10d_functional.wait_tensor(tensor)
