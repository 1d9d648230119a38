// Arithmetic with directed rounding, and the conversions that LLVM expects a C library to have.
#include "../formats.h"

enum Arithmetic { ADD, MULTIPLY, FUSED, DIVIDE, SQUARE_ROOT, FROM_SIGNED, FROM_UNSIGNED };
enum { HALF = 16 | 5 << 8, BFLOAT = 16 | 8 << 8, SINGLE = 32 | 8 << 8 };

// For a conversion, `a` holds the bits of the integer. Rounding the result again in the same
// direction gives the right float.
double round_directed(u32 operation, u32 rounding, double a, double b, double c) {
  // These are volatile so that the arithmetic stays between the changes of mode.
  volatile double x = a, y = b, z = c, result;
  __builtin_set_flt_rounds(rounding == ROUNDING_ZERO ? 0 : rounding == ROUNDING_UP ? 2 : 3);
  u64 bits = BITS_OF(x);
  switch (operation) {
    case ADD:
      result = x + y;
      break;
    case MULTIPLY:
      result = x * y;
      break;
    case FUSED:
      result = __builtin_fma(x, y, z);
      break;
    case DIVIDE:
      result = x / y;
      break;
    case SQUARE_ROOT:
      result = __builtin_sqrt(x);
      break;
    case FROM_SIGNED:
      result = (s64)bits;
      break;
    default:
      x = (s64)(bits >> 32), y = (s64)(u32)bits, result = x * 0x1p32 + y;
  }
  __builtin_set_flt_rounds(1);
  return result;
}

#define NARROW(type, x, format) __builtin_bit_cast(type, (u16)encoded(x, format, ROUNDING_EVEN, 0))

_Float16 __truncdfhf2(double x) { return NARROW(_Float16, x, HALF); }
_Float16 __truncsfhf2(float x) { return NARROW(_Float16, x, HALF); }
__bf16 __truncdfbf2(double x) { return NARROW(__bf16, x, BFLOAT); }
__bf16 __truncsfbf2(float x) { return NARROW(__bf16, x, BFLOAT); }
float __extendhfsf2(_Float16 x) { return decoded(__builtin_bit_cast(u16, x), HALF); }
