// What a kernel asks about its thread, and its accesses to memory.
#include "../runtime.h"

INLINE u32 thread_index(Worker *w, u32 axis) { return w->current->index[axis]; }
INLINE u32 block_index(Worker *w, u32 axis) { return w->block_index[axis]; }
INLINE u32 block_size(Worker *w, u32 axis) { return w->launch.block[axis]; }
INLINE u32 grid_size(Worker *w, u32 axis) { return w->launch.grid[axis]; }
INLINE u32 lane_index(Worker *w) { return lane_of(w); }
INLINE u32 warp_index(Worker *w) { return warp_of(w); }
INLINE u64 block_number(Worker *w) { return w->block_number; }
INLINE u32 is_cooperative(Worker *w) { return w->launch.is_cooperative; }
INLINE u32 dynamic_shared_size(Worker *w) { return w->launch.dynamic_shared; }
INLINE u8 *parameters(Worker *w) { return w->launch.parameters; }

// Time passes only when it is read, so that runs repeat and timed waits end.
INLINE u64 read_clock(Worker *w) { return w->cycles += 64; }

INLINE void count_iteration(Worker *w, u32 site) {
  if (!LIKELY(--w->fuel)) tick(w, site);
}

INLINE void fail_unless(Worker *w, u32 condition, u32 fault, u32 site) {
  if (!LIKELY(condition)) fail(w, fault, site);
}

INLINE void note_store(Worker *w, u32 site) { w->current->last_store = site; }

// Rotating the offset makes a misaligned one huge, so one comparison checks both.
INLINE u8 *generic_memory(Worker *w, u64 address, u32 size, u32 alignment, u32 access, u32 site) {
  Window *window = &w->windows[site];
  u64 offset = address - window->start;
  if (LIKELY(__builtin_rotateright64(offset, __builtin_ctz(alignment)) < window->slots))
    return window->host + offset;
  return move_window(w, address, size, alignment, access, site);
}

INLINE u8 *checked_shared_memory(Worker *w, u32 address, u32 size, u32 alignment, u32 access,
                                 u32 site) {
  u32 is_usual = size <= 16 && !(size & (size - 1)) && !(access & ACCESS_STRONG);
  if (is_usual && LIKELY(!(address & (-SHARED_LIMIT | (MAX(alignment, MIN(size, 4)) - 1))))) {
    u32 *stamps = w->readable_at + address / 4, is_readable = access == ACCESS_READ;
    for (u32 i = 0; 4 * i < size; i++)
      is_readable =
          is_readable && (stamps[i] == stamp_for_block(w) || stamps[i] == stamp_for_warp(w));
    if (LIKELY(is_readable)) return w->shared + address;
    if (size == 4) return locate_shared_word(w, address, access, site);
  }
  return locate_aligned(w, SHARED_BASE + (s32)address, size, alignment, access, site);
}

// `offset` is a constant below SHARED_LIMIT in size. It is kept apart so that accesses can share
// the rest of the work.
INLINE u8 *unchecked_shared_memory(Worker *w, u32 address, s32 offset) {
  return (u8 *)w + __builtin_offsetof(Worker, shared) + ((s32)(address << 12) >> 12) + offset;
}

INLINE u8 *checked_local_memory(Worker *w, u64 address, u32 size, u32 alignment, u32 access,
                                u32 site) {
  u64 top = w->current->local_top;
  if (LIKELY(address < top && size <= top - address && !(address & (alignment - 1))))
    return local_memory(w) + address;
  return locate_aligned(
      w, LOCAL_BASE + (s32)address + (address + (1ul << 31) >> 32 != 0) * (1ul << 40), size,
      alignment, access, site);
}

INLINE u64 local_top(Worker *w) { return w->current->local_top; }
INLINE void set_local_top(Worker *w, u64 top) {
  w->current->local_top = MIN(top, w->launch.local_size);
}

INLINE u64 allocate_local(Worker *w, u64 size, u64 alignment, u32 site) {
  u64 start = (w->current->local_top + alignment - 1) & -alignment, limit = w->launch.local_size;
  fail_unless(w, start <= limit && size <= limit - start, FAULT_STACK_OVERFLOW, site);
  w->current->local_top = start + size;
  return start;
}

INLINE void check_stack(Worker *w, u32 site) {
  u8 *limit = local_memory(w) - w->launch.stack_size + w->launch.stack_margin;
  fail_unless(w, (u8 *)__builtin_frame_address(0) > limit, FAULT_STACK_OVERFLOW, site);
}
