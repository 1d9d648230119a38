"""Find the memory of NumPy arrays and CPU tensors, without importing either library."""

from __future__ import annotations

from typing import Any, NamedTuple

from archfit.errors import UsageError

_NUMPY_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class Array(NamedTuple):
    """Contiguous host memory. ``dtype`` reads ``float32``, or is empty for a structure."""

    address: int
    size: int
    is_writable: bool
    dtype: str
    item_size: int
    shape: tuple[int, ...]


def as_array(value: Any, label: str) -> Array | None:
    """Return the memory of an array or tensor, or None if the value is neither."""
    if isinstance(value, type):
        return None
    if hasattr(value, "data_ptr") and hasattr(value, "is_cpu"):
        return _of_tensor(value, label)
    if (
        not hasattr(value, "__array_interface__")
        or not hasattr(value, "flags")
        or is_numpy_scalar(value)
    ):
        return None
    dtype = value.dtype
    if not value.flags.c_contiguous:
        raise _not_contiguous(label, "numpy.ascontiguousarray(x)")
    if dtype.hasobject or not dtype.isnative:
        raise UsageError(
            f"{label} has the dtype {dtype}, which a GPU cannot read.", "Convert it with astype."
        )
    address, is_read_only = value.__array_interface__["data"]
    kind = _NUMPY_KINDS.get(dtype.kind) if dtype.isbuiltin == 1 else None
    name = f"{kind}{8 * dtype.itemsize}" if kind else "" if dtype.names else dtype.name
    return Array(address, value.nbytes, not is_read_only, name, dtype.itemsize, value.shape)


def is_numpy_scalar(value: object) -> bool:
    return any(kind.__name__ == "generic" for kind in type(value).__mro__)


def _of_tensor(tensor: Any, label: str) -> Array:
    if not tensor.is_cpu or str(tensor.layout) != "torch.strided":
        raise UsageError(
            f"{label} is not a dense tensor on the CPU.", "Pass x.cpu(), or x.to_dense()."
        )
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise _not_contiguous(
            label, "x.resolve_conj().contiguous()" if tensor.is_conj() else "x.contiguous()"
        )
    size, dtype = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
    return Array(tensor.data_ptr(), tensor.numel() * size, True, dtype, size, tuple(tensor.shape))


def _not_contiguous(label: str, remedy: str) -> UsageError:
    return UsageError(
        f"{label} is not contiguous.", f"Pass {remedy}, and read the results from that copy."
    )
