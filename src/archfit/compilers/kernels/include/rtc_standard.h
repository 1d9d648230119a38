// NVRTC has no C or C++ library, and the system's clashes with what hiprtc has built in.
// These are the parts that kernels commonly use.
#pragma once

typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
#ifdef __clang__
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#else
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
#endif

// The system's headers have these short names.
typedef unsigned short ushort;
typedef unsigned int uint;

namespace std {
using ::int8_t, ::int16_t, ::int32_t, ::int64_t, ::intptr_t, ::ptrdiff_t;
using ::uint8_t, ::uint16_t, ::uint32_t, ::uint64_t, ::uintptr_t, ::size_t;
#if defined(__CUDACC_RTC__) || defined(__HIPCC_RTC__)
using ::abs, ::ceil, ::cos, ::exp, ::fabs, ::floor, ::fma, ::log, ::pow, ::sin, ::sqrt, ::tanh;
using ::max, ::min;
#endif
}

#ifndef INT_MAX
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#endif
#ifndef FLT_MAX
#define FLT_MAX 0x1.fffffep+127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#endif
#ifndef DBL_MAX
#define DBL_MAX 0x1.fffffffffffffp+1023
#define DBL_EPSILON 0x1p-52
#endif
#ifndef INFINITY
#ifdef __clang__
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#else
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#endif
#endif
#ifndef M_PI
#define M_PI 3.14159265358979323846
#endif
#if defined(__clang__) && !defined(assert)
#if defined(NDEBUG)
#define assert(condition) ((void)0)
#elif defined(__HIPCC_RTC__)
#define assert(condition) ((condition) ? (void)0 : __assert_fail(#condition, __FILE__, __LINE__, __func__))
#else
#define assert(condition) ((condition) ? (void)0 : __builtin_trap())
#endif
#endif
