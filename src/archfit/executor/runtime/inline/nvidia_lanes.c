// NVIDIA's warp operations. Those without `is_masked` are the forms from before Volta.
#include "../runtime.h"

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };
enum Reduction { SUM, AND, OR, XOR, UNSIGNED_MIN, UNSIGNED_MAX, SIGNED_MIN, SIGNED_MAX };

INLINE void sync_warp(Worker *w, u32 mask, u32 site) { exchange(w, 0, mask, SYNC_WARP, site); }

INLINE u32 active_lanes(Worker *w, u32 site) { return gather(w, 0, 0, 0, VOTE, site); }

// Return the value in the low half, and whether the source lane was in range in the high half.
INLINE u64 shuffle(Worker *w, u32 mode, u32 value, u32 b, u32 c, u32 mask, u32 is_masked,
                   u32 site) {
  u64 lanes = gather(w, value, mask, is_masked, SHUFFLE, site);
  s32 lane = lane_of(w), amount = b & 31, segment = c >> 8 & 31;
  s32 limit = (lane & segment) | (c & 31 & ~segment);
  s32 source = mode == UP          ? lane - amount
               : mode == DOWN      ? lane + amount
               : mode == BUTTERFLY ? lane ^ amount
                                   : (lane & segment) | (amount & ~segment);
  u64 is_in_range = mode == UP ? source >= limit : source <= limit;
  if (!is_in_range) source = lane;
  if (LIKELY(lanes >> source & 1)) return is_in_range << 32 | (u32)lane_values(w)[source];
  if (w->launch.checks) report(w, FAULT_INACTIVE_LANE, site)->address = source;
  return is_in_range << 32 | w->launch.fill * 0x01010101u;
}

// Return the lanes that hold this lane's value in the low half, and all the lanes in the high half.
INLINE u64 match_lanes(Worker *w, u64 value, u32 mask, u32 site) {
  u64 lanes = gather(w, value, mask, 1, MATCH, site), equal = 0;
  FOR_EACH_LANE(lane, lanes) equal |= (u64)(lane_values(w)[lane] == value) << lane;
  return lanes << 32 | equal;
}

// Return the lanes that voted yes in the low half, and all the lanes in the high half.
INLINE u64 vote_in_warp(Worker *w, u32 vote, u32 mask, u32 is_masked, u32 site) {
  u64 lanes = gather(w, vote, mask, is_masked, VOTE, site), votes = 0, *values = lane_values(w);
  for (u32 lane = 0; lane < 32; lane++) votes |= (values[lane] & 1) << lane;
  return lanes << 32 | (votes & lanes);
}

INLINE u32 reduce_warp(Worker *w, u32 operation, u32 value, u32 mask, u32 site) {
  u64 lanes = gather(w, value, mask, 1, REDUCE, site);
  FOR_EACH_LANE(lane, lanes & ~(1ul << lane_of(w))) {
    u32 other = lane_values(w)[lane];
    switch (operation) {
      case SUM:
        value += other;
        break;
      case AND:
        value &= other;
        break;
      case OR:
        value |= other;
        break;
      case XOR:
        value ^= other;
        break;
      case UNSIGNED_MIN:
        value = MIN(value, other);
        break;
      case UNSIGNED_MAX:
        value = MAX(value, other);
        break;
      case SIGNED_MIN:
        value = MIN((s32)value, (s32)other);
        break;
      default:
        value = MAX((s32)value, (s32)other);
    }
  }
  return value;
}
