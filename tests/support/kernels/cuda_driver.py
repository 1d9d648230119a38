"""Load and launch code on a real NVIDIA GPU, through the driver alone."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_REGISTERS_PER_BLOCK = 97, 12
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class DriverError(RuntimeError):
    pass


class Driver:
    def __init__(self, path="libcuda.so.1"):
        self._library = ctypes.CDLL(path)
        self._device, context = c_int(), c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", byref(self._device), 0)
        self._call("cuDevicePrimaryCtxRetain", byref(context), self._device)
        self._call("cuCtxSetCurrent", context)
        major, minor = map(self.attribute, (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR))
        self.arch = f"sm_{major}{minor}"

    def attribute(self, number):
        value = c_int()
        self._call("cuDeviceGetAttribute", byref(value), number, self._device)
        return value.value

    @contextmanager
    def function(self, image, symbol):
        module, function = c_void_p(), c_void_p()
        self._call("cuModuleLoadData", byref(module), image + b"\0")
        try:
            self._call("cuModuleGetFunction", byref(function), module, symbol.encode())
            yield function
        finally:
            self._library.cuModuleUnload(module)

    def launch(self, image, symbol, grid, block, args, shared_memory=0):
        """Run a kernel on NumPy arrays and scalars, and copy the arrays back."""
        arrays = {id(each): (each, c_uint64()) for each in args if isinstance(each, np.ndarray)}
        for array, address in arrays.values():
            self._call("cuMemAlloc_v2", byref(address), c_size_t(max(array.nbytes, 1)))
            self._call(
                "cuMemcpyHtoD_v2", address, c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            )
        values = [
            arrays[id(each)][1]
            if id(each) in arrays
            else ctypes.create_string_buffer(each.tobytes())
            for each in args
        ]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = [int(n) for size in (grid, block) for n in (*np.atleast_1d(size), 1, 1)[:3]]
        with self.function(image, symbol) as function:
            self._call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_memory)
            self._call("cuLaunchKernel", function, *sizes, shared_memory, None, pointers, None)
            self._call("cuCtxSynchronize")
        for array, address in arrays.values():
            self._call(
                "cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), address, c_size_t(array.nbytes)
            )
            self._call("cuMemFree_v2", address)

    def _call(self, name, *arguments):
        if status := getattr(self._library, name)(*arguments):
            raise DriverError(f"{name} failed with error {status}")
