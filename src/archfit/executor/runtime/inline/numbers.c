// Floating-point conversions, and the integer instructions that LLVM has no operation for.
#include "../formats.h"

INLINE double decode_number(u64 bits, u32 format) { return decoded(bits, format); }

INLINE u64 encode_number(double x, u32 format, u32 rounding, u32 saturates) {
  return encoded(x, format, rounding, saturates);
}

INLINE u32 round_to_bfloat(float x) {
  u32 bits = __builtin_bit_cast(u32, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// The next two round to odd, so that rounding again to a narrower format gives the right result.
INLINE double integer_to_odd(u64 bits, u32 is_signed) {
  u32 is_negative = is_signed && (s64)bits < 0;
  u64 size = is_negative ? -bits : bits;
  if (size >> 53) size = (size & ~2047ul) | (size & 2047 ? 2048 : 0);
  return is_negative ? -(double)size : (double)size;
}

// The product must be exact, as that of two floats is.
INLINE double fused_to_odd(double a, double b, double c) {
  double product = a * b, sum = product + c, part = sum - product;
  double error = (product - (sum - part)) + (c - part);
  if (!(error < 0 || error > 0) || BITS_OF(sum) & 1) return sum;
  return DOUBLE_OF(BITS_OF(sum) + ((error > 0) == (sum > 0) ? 1 : -1));
}

// AMD's trig_preop: the 53 bits of 2/pi that matter for reducing `x`, or the next 53.
INLINE double segment_of_two_over_pi(const u64 *table, double x, u32 segment) {
  s32 exponent = exponent_of(x) + 1023, shift = (segment & 31) * 53 + MAX(exponent - 1077, 0);
  unsigned __int128 both = (unsigned __int128)table[shift / 64] << 64 | table[shift / 64 + 1];
  return __builtin_ldexp((s64)(both << shift % 64 >> 75), (exponent >= 1968) * 128 - 53 - shift);
}

static inline u64 low_bits(u32 count) { return count >= 64 ? ~0ul : (1ul << count) - 1; }

// `value` is already extended to 64 bits, by its sign if it has one.
INLINE u64 extract_bits(u64 value, u32 start, u32 length, u32 is_signed) {
  start &= 255, length &= 255;
  u64 field = is_signed ? (s64)value >> MIN(start, 63) : start < 64 ? value >> start : 0;
  u32 is_negative = is_signed && length && field >> MIN(length - 1, 63) & 1;
  return is_negative ? field | ~low_bits(length) : field & low_bits(length);
}

INLINE u64 insert_bits(u64 field, u64 into, u32 start, u32 length) {
  start &= 255, length &= 255;
  if (start > 63) return into;
  u64 mask = low_bits(length) << start;
  return (field << start & mask) | (into & ~mask);
}

INLINE u32 bit_mask(u32 start, u32 length, u32 clamps) {
  if (!clamps) start &= 31, length &= 31;
  return start > 31 ? 0 : low_bits(MIN(length, 32)) << start;
}

INLINE u32 find_nth_bit(u32 mask, u32 base, s32 offset) {
  if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
  s64 left = offset < 0 ? -(s64)offset : offset;
  for (u32 place = base; place < 32; place += offset < 0 ? -1 : 1)
    if (mask >> place & 1 && !--left) return place;
  return ~0u;
}

// Each of the four low nibbles of `selectors` picks a byte. Its top bit asks for that byte's sign.
INLINE u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (u32 i = 0; i < 4; i++) {
    u32 selector = selectors >> 4 * i, byte = ((u64)high << 32 | low) >> (selector & 7) * 8 & 255;
    result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}
