// The core of the kernel language, for a clang that has no ROCm headers or device libraries.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads, ...) __attribute__((amdgpu_flat_work_group_size(1, threads)))
#define ARCHFIT_INLINE static __device__ __forceinline__

typedef __SIZE_TYPE__ size_t;

#define ARCHFIT_INDEX(name, x_value, y_value, z_value)                    \
  struct archfit_##name {                                                 \
    ARCHFIT_INLINE unsigned get_x() { return x_value; }                   \
    ARCHFIT_INLINE unsigned get_y() { return y_value; }                   \
    ARCHFIT_INLINE unsigned get_z() { return z_value; }                   \
    __declspec(property(get = get_x)) unsigned x;                         \
    __declspec(property(get = get_y)) unsigned y;                         \
    __declspec(property(get = get_z)) unsigned z;                         \
  };                                                                      \
  extern const __device__ __attribute__((weak)) archfit_##name name;
#define ARCHFIT_XYZ(name, builtin) ARCHFIT_INDEX(name, builtin##x(), builtin##y(), builtin##z())
#define ARCHFIT_BLOCKS(d) (__builtin_amdgcn_grid_size_##d() / __builtin_amdgcn_workgroup_size_##d())
ARCHFIT_XYZ(threadIdx, __builtin_amdgcn_workitem_id_)
ARCHFIT_XYZ(blockIdx, __builtin_amdgcn_workgroup_id_)
ARCHFIT_XYZ(blockDim, __builtin_amdgcn_workgroup_size_)
ARCHFIT_INDEX(gridDim, ARCHFIT_BLOCKS(x), ARCHFIT_BLOCKS(y), ARCHFIT_BLOCKS(z))
#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z
#if __has_builtin(__builtin_amdgcn_wavefrontsize)
#define warpSize (int(__builtin_amdgcn_wavefrontsize()))
#else
#define warpSize __AMDGCN_WAVEFRONT_SIZE
#endif

ARCHFIT_INLINE void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
ARCHFIT_INLINE void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <class T, class U> ARCHFIT_INLINE T atomicAdd(T *address, U value) {
  return __hip_atomic_fetch_add(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
#define ARCHFIT_ATOMIC(name, builtin)                                                        \
  template <class T, class U> ARCHFIT_INLINE T name(T *address, U value) {                   \
    return __hip_atomic_##builtin(address, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
  }
ARCHFIT_ATOMIC(atomicMin, fetch_min) ARCHFIT_ATOMIC(atomicMax, fetch_max)
ARCHFIT_ATOMIC(atomicAnd, fetch_and) ARCHFIT_ATOMIC(atomicOr, fetch_or)
ARCHFIT_ATOMIC(atomicExch, exchange)

ARCHFIT_INLINE int __lane_id() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
ARCHFIT_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
ARCHFIT_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
ARCHFIT_INLINE unsigned long long __ballot(int vote) { return __builtin_amdgcn_uicmp(vote, 0, 33); }
ARCHFIT_INLINE int __any(int vote) { return __ballot(vote) != 0; }
ARCHFIT_INLINE int __all(int vote) { return __ballot(!vote) == 0; }

// Read `value` in the lane at `place` in this group of `width` lanes, if the group has one.
template <class T> ARCHFIT_INLINE T archfit_shuffle(T value, int place, int width) {
  int lane = place < 0 || place >= width ? __lane_id() : (__lane_id() & -width) + place;
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  for (int &word : words) word = __builtin_amdgcn_ds_bpermute(4 * lane, word);
  __builtin_memcpy(&value, words, sizeof(T));
  return value;
}
#define ARCHFIT_SHUFFLE(name, place)                                                  \
  template <class T> ARCHFIT_INLINE T name(T value, int by, int width = warpSize) {   \
    int own = __lane_id() & (width - 1);                                              \
    return (void)own, archfit_shuffle(value, place, width);                           \
  }
ARCHFIT_SHUFFLE(__shfl, by & (width - 1)) ARCHFIT_SHUFFLE(__shfl_xor, own ^ by)
ARCHFIT_SHUFFLE(__shfl_up, own - by) ARCHFIT_SHUFFLE(__shfl_down, own + by)

template <class T> ARCHFIT_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T> ARCHFIT_INLINE T max(T a, T b) { return a < b ? b : a; }

// Only what LLVM computes in full precision without the device libraries.
#define ARCHFIT_MATH(name) ARCHFIT_INLINE float name(float x) { return __builtin_##name(x); }
ARCHFIT_MATH(fabsf) ARCHFIT_MATH(floorf) ARCHFIT_MATH(ceilf) ARCHFIT_MATH(truncf)
#if __clang_major__ >= 18
ARCHFIT_MATH(sqrtf) ARCHFIT_MATH(expf) ARCHFIT_MATH(exp2f) ARCHFIT_MATH(logf) ARCHFIT_MATH(log2f)
ARCHFIT_INLINE float rsqrtf(float x) { return 1.0f / sqrtf(x); }
#endif
ARCHFIT_INLINE float fminf(float a, float b) { return __builtin_fminf(a, b); }
ARCHFIT_INLINE float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
ARCHFIT_INLINE float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

typedef _Float16 __half;
typedef _Float16 half;
ARCHFIT_INLINE float __half2float(__half x) { return x; }
ARCHFIT_INLINE __half __float2half(float x) { return __half(x); }

struct __align__(8) float2 { float x, y; };
struct __align__(16) float4 { float x, y, z, w; };
ARCHFIT_INLINE float2 make_float2(float x, float y) { return {x, y}; }
ARCHFIT_INLINE float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
