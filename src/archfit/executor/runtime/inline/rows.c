// Run the threads of a kernel that never waits, in a loop. rows.py explains the two passes.
#include "../runtime.h"

// These say that the arrays can be read early, and that the kernel's stores do not change them.
#define ROW_PARAMETERS                                               \
  Worker w[static restrict 1], Window windows[static restrict 4096], \
      u8 parameters[static restrict 32768], u32 y, u32 z

void archfit_kernel(Worker *w);
void archfit_probe(Worker *w, Window *windows, u8 *parameters, u32 x, u32 y, u32 z, u32 *misses);
void archfit_direct(Worker *w, Window *windows, u8 *parameters, u32 x, u32 y, u32 z);

INLINE u8 *probe_memory(Window *windows, u32 *misses, u8 *nowhere, u64 address, u32 size,
                        u32 alignment, u32 access, u32 site) {
  *misses |= __builtin_rotateright64(address - windows[site].start, __builtin_ctz(alignment)) >=
             windows[site].slots;
  return nowhere;
}

INLINE u8 *direct_memory(Window *windows, u64 address, u32 size, u32 alignment, u32 access,
                         u32 site) {
  return windows[site].host - windows[site].start + address;
}

__attribute__((noinline)) u32 run_row_if_it_fits(ROW_PARAMETERS) {
  u32 misses = 0, width = w->launch.block[0];
  for (u32 x = 0; x < width; x++) archfit_probe(w, windows, parameters, x, y, z, &misses);
  if (misses) return 0;
  for (u32 x = 0; x < width; x++) archfit_direct(w, windows, parameters, x, y, z);
  return 1;
}

static inline INLINE void run_each_row(Worker *w, u32 tries_two_passes) {
  Thread *t = w->threads;
  u32 width = w->launch.block[0], id = 0;
  for (u32 z = 0; z < w->launch.block[2]; z++)
    for (u32 y = 0; y < w->launch.block[1]; y++, id += width) {
      if (tries_two_passes && run_row_if_it_fits(w, w->windows, w->launch.parameters, y, z))
        continue;
      t->index[1] = y, t->index[2] = z;
      for (u32 x = 0; x < width; x++) {
        t->index[0] = x, t->id = id + x;
        w->current = t;
        archfit_kernel(w);
      }
    }
}

INLINE void run_rows(Worker *w) { run_each_row(w, 0); }
INLINE void run_rows_in_two_passes(Worker *w) { run_each_row(w, 1); }
