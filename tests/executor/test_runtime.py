"""The shipped bitcode is that of the C sources, and the tests' driver wrapper fits cuda.h."""

import runpy

import numpy as np
import pytest

from support import provision
from support.kernels.cuda_driver import Driver, DriverError

# The header checks each signature and constant. A launch adds its last number to the first array.
STAND_IN = """#include <cuda.h>
#include <stdlib.h>
#include <string.h>
CUresult cuInit(unsigned flags) { return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { return 0; }
CUresult cuCtxSynchronize(void) { return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8
    : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 6 : -1;
  return 0; }
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return strcmp(image, "code") ? CUDA_ERROR_INVALID_IMAGE : 0; }
CUresult cuModuleUnload(CUmodule module) { return 0; }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) { return 0; }
CUresult cuFuncSetAttribute(CUfunction f, CUfunction_attribute which, int value) {
  return which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES; }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { *address = (CUdeviceptr)malloc(size);
  return 0; }
CUresult cuMemFree(CUdeviceptr address) { free((void *)address); return 0; }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  memcpy((void *)to, from, size); return 0; }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { memcpy(to, (void *)from, size);
  return 0; }
CUresult cuLaunchKernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
  unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **arguments, void **extra) {
  unsigned seen[] = {gx, gy, gz, bx, by, bz, shared, *(unsigned *)arguments[1]};
  for (int i = 0; i < 8; i++) (*(unsigned **)arguments[0])[i] += seen[i];
  return 0; }
"""


@pytest.mark.parametrize("part", ["library", "inline"])
def test_the_bitcode_is_up_to_date(clang, part):
    script = runpy.run_path(provision.ROOT / "scripts/build_runtime.py")
    is_current = script["build"](part, clang) == (script["FOLDER"] / f"{part}.bc").read_bytes()
    assert is_current, "run scripts/build_runtime.py"


def test_the_wrapper_of_the_driver_passes_what_its_header_asks_for(cuda13, tmp_path):
    (tmp_path / "driver.c").write_text(STAND_IN)
    provision.run(
        "gcc",
        "-shared",
        "-fPIC",
        f"-I{cuda13.home}/include",
        "driver.c",
        "-o",
        "driver.so",
        cwd=tmp_path,
    )
    driver, x = Driver(tmp_path / "driver.so"), np.full(8, 100, np.uint32)
    driver.launch(b"code", "k", (2, 3), 4, [x, np.int32(9)], 64)
    assert (driver.arch, (x - 100).tolist()) == ("sm_86", [2, 3, 1, 4, 1, 1, 64, 9])
    with pytest.raises(DriverError, match="cuModuleLoadData failed with error 200"):
        driver.launch(b"other", "k", 1, 1, [])
