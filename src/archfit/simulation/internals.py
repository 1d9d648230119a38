"""The private names of torch that the simulator's packages share, except for operator names.

A package keeps those that only it uses in a file of the same name. If a new release of torch moves
a private name, only these files need to change.
"""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any

import torch
from torch import _C, _tensor_str
from torch._subclasses import fake_tensor, functional_tensor
from torch.utils import _device, _python_dispatch, _pytree

# What the simulator replaces. Each key is our own name, and each value lists dotted names separated
# by spaces. If this release of torch lacks a name, the patch adds it.
HOOKS = {
    "run_backward": "torch.autograd._engine_run_backward torch.autograd.graph._engine_run_backward",
    "push_saved_tensor_hooks": "torch._C._autograd._push_saved_tensors_default_hooks",
    "group_by_device": "torch._C._group_tensors_by_device_and_dtype",
    "default_tensor_type": "torch._C._set_default_tensor_type",
    "wrapper_subclass": "torch.Tensor._make_wrapper_subclass",
    "can_use_flash": "torch._C._can_use_flash_attention",
    "can_use_efficient": "torch._C._can_use_mem_efficient_attention",
    "can_use_cudnn": "torch._C._can_use_cudnn_attention",
    "get_blas": "torch._C._get_blas_preferred_backend",
    "set_blas": "torch._C._set_blas_preferred_backend",
    "broadcast": "torch._C._broadcast",
    "broadcast_coalesced": "torch._C._broadcast_coalesced",
    "broadcast_out": "torch._C._broadcast_out",
    "scatter": "torch._C._scatter",
    "scatter_out": "torch._C._scatter_out",
    "gather": "torch._C._gather",
    "gather_out": "torch._C._gather_out",
    "new_process_group": "torch.distributed.distributed_c10d._new_process_group_helper",
    "make_reducer": "torch.nn.parallel.DistributedDataParallel._ddp_init_helper",
    "run_thread": "threading.Thread._bootstrap_inner",
}

# These modules check for CUDA when they are imported, and keep the answer. They are imported first,
# so that the simulated answer does not outlive the simulation.
IMPORT_FIRST = ("torch._dynamo", "torch.cuda.jiterator", "torch.multiprocessing")

HigherOrderOperator = torch._ops.HigherOrderOperator
TRACING_TENSORS = (fake_tensor.FakeTensor, functional_tensor.FunctionalTensor)
BlasBackend = _C._BlasBackend
NO_DISPATCH = _C._disabled_torch_dispatch_impl

without_function_modes = _C.DisableTorchFunction
without_subclass_functions = _C.DisableTorchFunctionSubclass
with_function_modes = _C._EnableTorchFunction
without_dispatch_modes = _C._DisableTorchDispatch
function_modes = torch.overrides._get_current_function_mode_stack
are_function_modes_on = _C._is_torch_function_mode_enabled
push_function_mode, pop_function_mode = (
    _C._push_on_torch_function_stack,
    _C._pop_torch_function_stack,
)
push_dispatch_mode = _C._push_on_torch_dispatch_stack
constructors = _device._device_constructors
parse_to = _C._nn._parse_to
tensor_text = _tensor_str._str
leaves, map_only = _pytree.tree_leaves, _pytree.tree_map_only
backward_id = _C._current_graph_task_id
is_wrapped, unwrapped = _C._functorch.is_functorch_wrapped_tensor, _C._functorch.get_unwrapped
is_batched_gradient = _C._functorch.is_legacy_batchedtensor
are_transforms_on = _C._are_functorch_transforms_active
attention_order, set_attention_order = _C._get_sdp_priority_order, _C._set_sdp_priority_order
unpack_sequence = torch._pad_packed_sequence
sparse_values, sparse_indices = torch.Tensor._values, torch.Tensor._indices
private_grad = torch.Tensor._grad

_COMPOSITE = _C.DispatchKey.CompositeImplicitAutograd
_AUTOCAST = _C.DispatchKey.AutocastCUDA


class Mode(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    """The base class of the simulator's dispatch mode, with torch's private settings."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Return False: Dynamo is off, and skipping it would double each operator's cost."""
        return False


def pop_dispatch_mode() -> Any:
    return _C._pop_torch_dispatch_stack(None)


def dispatch_modes() -> list[Any]:
    """Return this thread's dispatch modes, without torch's own infrastructure modes."""
    stack = _python_dispatch._get_current_dispatch_mode_stack()
    return [mode for mode in stack if not hasattr(mode, "_mode_key")]


def default_device() -> Any:
    """Return the device set by ``with torch.device(...)`` or ``set_default_device``, or None."""
    modes = reversed(function_modes())
    return next((mode.device for mode in modes if isinstance(mode, _device.DeviceContext)), None)


def identity(generator: Any) -> int:
    """Return an id that is equal for all Python objects that wrap the same generator."""
    return int(generator._cdata)


def is_higher_order(func: Any) -> bool:
    """Return whether a function is a higher-order operator. ``isinstance`` is slow for an ABC."""
    return HigherOrderOperator in type(func).__mro__


def direct_call(op: Any) -> Any:
    """Return a callable that runs an operator, without its Python wrapper if that adds nothing."""
    return op._op if type(op) is torch._ops.OpOverload else op


def schema(op: Any) -> Any:
    return op._schema


def has_kernel(op: Any, key: str) -> bool:
    name = op.name()
    return bool(
        _C._dispatch_has_kernel(name) and _C._dispatch_has_kernel_for_dispatch_key(name, key)
    )


def decompose(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the C++ definition of a composite operator, which calls other operators."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def is_python_operator(op: Any) -> bool:
    return schema(op).name in torch._library.custom_ops.OPDEFS


def include_cuda_autocast(included: bool) -> None:
    """Turn CUDA's autocast dispatch key on or off for this thread, since CPU tensors lack it."""
    _C._dispatch_tls_set_dispatch_key_included(_AUTOCAST, included)


def without_autocast(*kinds: str) -> Any:
    keys = (_C.DispatchKeySet(getattr(_C.DispatchKey, f"Autocast{kind}")) for kind in kinds)
    return _C._ExcludeDispatchKeyGuard(reduce(operator.or_, keys))


@contextmanager
def temporary_kernels() -> Iterator[Callable[[Any, str, Callable[..., Any]], None]]:
    """Yield a function that registers kernels for aten operators until the block ends."""
    library = torch.library.Library("aten", "IMPL")
    try:
        yield lambda op, key, kernel: library.impl(op, kernel, key)
    finally:
        library._destroy()


def clear_gpu_caches() -> None:
    """Clear the caches in which torch's functions keep facts about the GPU."""
    triton = importlib.import_module("torch.utils._triton")
    for function in (
        *vars(triton).values(),
        torch.get_device_module,
        torch.cuda._check_bf16_tensor_supported,
    ):
        getattr(function, "cache_clear", lambda: None)()


def rename_backend(group: Any, name: str) -> None:
    """Set the backend name that ``get_backend`` returns and that new groups inherit."""
    groups = torch.distributed.distributed_c10d._world.pg_map
    if group in groups:
        groups[group] = (name, groups[group][1])


def tensor_reducers() -> dict[type, Callable[..., Any]]:
    """Return the table of functions that pickle tensors for other processes."""
    from multiprocessing.reduction import ForkingPickler

    pickler: Any = ForkingPickler
    reducers: dict[type, Callable[..., Any]] = pickler._extra_reducers
    return reducers
