// AMD's cross-lane operations. They have no mask: the lanes that are here together take part.
#include "../runtime.h"

static inline u64 active(Worker *w, u64 value, u32 site) { return gather(w, value, 0, 0, 0, site); }

// A lane that is not active reads as zero.
static inline u32 value_in(Worker *w, u64 lanes, u32 lane) {
  return lanes >> lane & 1 ? lane_values(w)[lane] : 0;
}

INLINE u64 wave_ballot(Worker *w, u32 vote, u32 site) {
  u64 votes = 0;
  FOR_EACH_LANE(lane, active(w, vote, site)) votes |= (lane_values(w)[lane] & 1) << lane;
  return votes;
}

INLINE u64 read_first_lane(Worker *w, u64 value, u32 site) {
  u64 lanes = active(w, value, site);
  return lane_values(w)[__builtin_ctzl(lanes)];
}

// The hardware reads whatever an inactive lane's register holds.
INLINE u64 read_lane(Worker *w, u64 value, u32 lane, u32 site) {
  lane &= w->launch.warp_size - 1;
  if (LIKELY(active(w, value, site) >> lane & 1)) return lane_values(w)[lane];
  if (w->launch.checks) report(w, FAULT_INACTIVE_LANE, site)->address = lane;
  return w->launch.fill * 0x0101010101010101ul;
}

INLINE u32 pull_from_lane(Worker *w, u32 address, u32 value, u32 site) {
  return value_in(w, active(w, value, site), address / 4 & (w->launch.warp_size - 1));
}

INLINE u32 push_to_lane(Worker *w, u32 address, u32 value, u32 site) {
  u32 result = 0;
  u64 target = address / 4 & (w->launch.warp_size - 1);
  FOR_EACH_LANE(lane, active(w, target << 32 | value, site))
    if (lane_values(w)[lane] >> 32 == lane_of(w)) result = lane_values(w)[lane];
  return result;
}

INLINE u32 swizzle_lanes(Worker *w, u32 value, u32 pattern, u32 site) {
  u32 lane = lane_of(w), source;
  if (pattern & 0x8000)
    source = (lane & ~3) | (pattern >> 2 * (lane & 3) & 3);
  else
    source = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
  return value_in(w, active(w, value, site), source);
}

// The lane that a DPP control reads, or -1 if there is none.
static inline s32 dpp_source(s32 lane, u32 control) {
  s32 row = lane & ~15, place = lane & 15, amount = control & 15;
  if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
  switch (control >> 4) {
    case 0x10:
      return place + amount < 16 ? lane + amount : -1;
    case 0x11:
      return place >= amount ? lane - amount : -1;
    case 0x12:
      return row | ((place - amount) & 15);
    case 0x15:
      return row | amount;
    case 0x16:
      return lane ^ amount;
  }
  switch (control) {
    case 0x130:
      return lane < 63 ? lane + 1 : -1;
    case 0x134:
      return (lane + 1) & 63;
    case 0x138:
      return lane - 1;
    case 0x13c:
      return (lane - 1) & 63;
    case 0x140:
      return lane ^ 15;
    case 0x141:
      return lane ^ 7;
    case 0x142:
      return row - 1;
    default:
      return lane >= 32 ? 31 : -1;
  }
}

INLINE u64 move_by_dpp(Worker *w, u64 old, u64 value, u32 control, u32 rows, u32 banks,
                       u32 gives_zero, u32 site) {
  u64 lanes = active(w, value, site);
  s32 lane = lane_of(w), source = dpp_source(lane, control);
  if (!(rows >> lane / 16 & 1) || !(banks >> (lane / 4 & 3) & 1)) return old;
  if (source < 0 || !(lanes >> source & 1)) return gives_zero ? 0 : old;
  return lane_values(w)[source];
}

// permlane16, and with `crosses` permlanex16, which reads the other row of 16.
INLINE u64 permute_row(Worker *w, u64 old, u64 value, u32 low, u32 high, u32 gives_zero,
                       u32 crosses, u32 site) {
  u64 lanes = active(w, value, site);
  u32 lane = lane_of(w),
      source = ((lane & ~15) ^ crosses * 16) | (((u64)high << 32 | low) >> 4 * (lane & 15) & 15);
  return lanes >> source & 1 ? lane_values(w)[source] : gives_zero ? 0 : old;
}

INLINE u32 count_lanes_below(Worker *w, u32 mask, u32 base, u32 shift) {
  return base + __builtin_popcount(mask & (u32)(((1ul << lane_of(w)) - 1) >> shift));
}

INLINE u32 permute_amd_bytes(u32 high, u32 low, u32 selectors) {
  u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (u32 i = 0; i < 4; i++) {
    u32 selector = selectors >> 8 * i & 255, byte;
    if (selector < 8)
      byte = bytes >> 8 * selector & 255;
    else if (selector < 12)
      byte = (bytes >> (16 * (selector - 8) + 15) & 1) * 255;
    else
      byte = selector == 12 ? 0 : 255;
    result |= byte << 8 * i;
  }
  return result;
}

// Outside its buffer, a load gives zeros and a store does nothing.
INLINE u8 *buffer_memory(Worker *w, u64 base, u32 offset, u32 extra, u64 limit, u32 size,
                         u32 access, u32 site) {
  if ((u64)offset + size <= limit)
    return generic_memory(w, base + offset + extra, size, access & ACCESS_STRONG ? size : 1, access,
                          site);
  return memset(w->discarded, 0, size);
}
