"""A sum that assumes 32 lanes is right on an A100 and an RX 7900 XTX, and wrong on an MI300X."""

import numpy as np

import archfit

SOURCE = """
#ifdef __HIP__
#define SHUFFLE_DOWN(value, by) __shfl_down(value, by)
#else
#define SHUFFLE_DOWN(value, by) __shfl_down_sync(0xffffffff, value, by)
#endif

__global__ void total(const float *x, float *sum) {
  float value = x[threadIdx.x];
  for (int by = LANES / 2; by > 0; by /= 2) value += SHUFFLE_DOWN(value, by);
  if (threadIdx.x % warpSize == 0) atomicAdd(sum, value);
}
"""

for lanes in ("32", "warpSize"):
    for gpu in ("A100", "RX 7900 XTX", "MI300X"):
        ones, total = np.ones(128, np.float32), np.zeros(1, np.float32)
        result = archfit.launch(
            SOURCE, "total", 1, 128, [ones, total], gpu=gpu, define={"LANES": lanes}
        )
        print(
            f"With {lanes} lanes, 128 ones add up to {total[0]:.0f} as {gpu}." if result else result
        )
