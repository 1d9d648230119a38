// Conversions between double and any narrower format. A format is a number that packs its width,
// the width of its exponent and its style, as abi.py's Format does.
#pragma once
#include "runtime.h"

static inline u32 width_of(u32 format) { return format & 255; }
static inline u32 exponent_width(u32 format) { return format >> 8 & 255; }
static inline u32 style_of(u32 format) { return format >> 16; }
static inline u32 mantissa_width(u32 format) {
  return width_of(format) - 1 - exponent_width(format);
}
static inline double power_of_two(s32 exponent) { return DOUBLE_OF((u64)(1023 + exponent) << 52); }
static inline s32 exponent_of(double x) { return (s32)(BITS_OF(x) >> 52 & 2047) - 1023; }

static inline s32 bias_of(u32 format) {
  return (1 << (exponent_width(format) - 1)) - (style_of(format) != STYLE_FNUZ);
}

// The largest finite number, as its bits without the sign.
static inline u64 largest_code(u32 format) {
  u64 ones = (1ul << (width_of(format) - 1)) - 1;
  if (style_of(format) == STYLE_FNUZ) return ones;
  return style_of(format) == STYLE_FN ? ones - 1 : ones - (1ul << mantissa_width(format));
}

static inline INLINE double decoded(u64 bits, u32 format) {
  u32 width = width_of(format), style = style_of(format);
  if (style == STYLE_UNSIGNED) return bits;
  if (style == STYLE_SIGNED) return (s64)(bits << (64 - width)) >> (64 - width);
  if (width == 64) return DOUBLE_OF(bits);
  if (width == 32)
    return __builtin_bit_cast(float, (u32)bits &(style == STYLE_TF32 ? ~8191u : ~0u));
  u32 places = mantissa_width(format), is_negative = bits >> (width - 1) & 1;
  u64 code = bits & ((1ul << (width - 1)) - 1), field = code >> places;
  double size;
  if (style == STYLE_FNUZ && is_negative && !code)
    size = __builtin_nan("");
  else if (code > largest_code(format))
    size = style == STYLE_IEEE && code == largest_code(format) + 1 ? __builtin_inf()
                                                                   : __builtin_nan("");
  else
    size = (s64)((code & ((1ul << places) - 1)) | (u64)(field != 0) << places) *
           power_of_two((s32)MAX(field, 1) - bias_of(format) - (s32)places);
  return DOUBLE_OF(BITS_OF(size) | (u64)is_negative << 63);
}

// With `saturates`, a number that is too large, or infinite, becomes the largest finite one.
static inline INLINE u64 encoded(double x, u32 format, u32 rounding, u32 saturates) {
  u32 width = width_of(format), style = style_of(format), places = mantissa_width(format);
  u64 top = 1ul << (width - 1), sign = BITS_OF(x) >> 63 ? top : 0;
  u64 nan = style == STYLE_FNUZ ? top : top - 1;
  if (x != x) return nan;
  double size = __builtin_fabs(x);
  u32 grows = rounding == (sign ? ROUNDING_DOWN : ROUNDING_UP);
  u32 is_nearest = rounding == ROUNDING_EVEN || rounding == ROUNDING_AWAY;
  s32 exponent = MAX(exponent_of(size), 1 - bias_of(format));
  u64 code = ~0ul;
  if (exponent < 200) {
    double scaled = size * power_of_two((s32)places - exponent);
    scaled = rounding == ROUNDING_EVEN   ? __builtin_roundeven(scaled)
             : rounding == ROUNDING_AWAY ? __builtin_round(scaled)
             : grows                     ? __builtin_ceil(scaled)
                                         : __builtin_trunc(scaled);
    code = ((u64)(exponent + bias_of(format) - 1) << places) + (s64)scaled;
  }
  if (code <= largest_code(format)) return style == STYLE_FNUZ && !code ? 0 : sign | code;
  if (saturates || !(is_nearest || grows || size == __builtin_inf()))
    return sign | largest_code(format);
  return style == STYLE_IEEE ? sign | (largest_code(format) + 1) : nan;
}
