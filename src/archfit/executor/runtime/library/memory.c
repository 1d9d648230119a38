// Turn device addresses into host addresses. A kernel reaches no memory but through these.
#include "../runtime.h"

void fail_access(Worker *w, u32 fault, u64 address, u64 size, u32 access, u32 site) {
  Report *added = report(w, fault, site);
  added->address = address, added->size = size, added->access = access;
  if (fault < FAULT_RACE) abandon_block(w);
}

static u32 fits(u64 offset, u64 size, u64 limit) {
  return offset <= limit && size <= limit - offset;
}

static Region *find_region(Worker *w, u64 address, u64 size, u32 access, u32 site) {
  Region *region = w->launch.regions;
  for (u32 count = w->launch.region_count; count > 1; count -= count / 2)
    if (region[count / 2].start <= address) region += count / 2;
  if (!fits(address - region->start, size, region->size))
    fail_access(w, FAULT_OUT_OF_BOUNDS, address, size, access, site);
  if (access & ACCESS_WRITE && !region->is_writable)
    fail_access(w, FAULT_READ_ONLY, address, size, access, site);
  return region;
}

// Return the host address of a generic address.
u8 *locate(Worker *w, u64 address, u64 size, u32 access, u32 site) {
  if (!(access & ACCESS_GLOBAL_ONLY)) {
    if (fits(address - SHARED_BASE, size, w->shared_end)) {
      if (w->launch.checks) track_shared(w, address - SHARED_BASE, size, access, site);
      return w->shared + (address - SHARED_BASE);
    }
    if (fits(address - LOCAL_BASE, size, w->current->local_top))
      return local_memory(w) + (address - LOCAL_BASE);
  }
  Region *region = find_region(w, address, size, access, site);
  return region->host + (address - region->start);
}

u8 *locate_aligned(Worker *w, u64 address, u32 size, u32 alignment, u32 access, u32 site) {
  if (address & (alignment - 1)) {
    // AMD's GPUs load and store at any address. Their atomics need alignment.
    u32 is_tolerated = w->launch.is_lockstep && !(access & ACCESS_STRONG);
    u32 fault = is_tolerated ? FAULT_TOLERATED_MISALIGNMENT : FAULT_MISALIGNED;
    fail_access(w, fault, address, size, access, site);
  }
  return locate(w, address, size, access, site);
}

// As locate_aligned, and remember the region so that the site's next access needs no call.
u8 *move_window(Worker *w, u64 address, u32 size, u32 alignment, u32 access, u32 site) {
  u8 *host = locate_aligned(w, address, size, alignment, access, site);
  u64 start, end;
  if (address - SHARED_BASE < w->shared_end) {
    if (w->launch.checks) return host;
    start = SHARED_BASE, end = start + w->shared_end;
  } else if (address - LOCAL_BASE < w->current->local_top) {
    return host;
  } else {
    Region *region = find_region(w, address, size, access, site);
    start = (region->start + alignment - 1) & -(u64)alignment, end = region->start + region->size;
  }
  if (start + size <= end)
    w->windows[site] =
        (Window){start, (end - size - start) / alignment + 1, host - (address - start)};
  return host;
}

// Copy between generic addresses, which may overlap.
void copy_memory(Worker *w, u64 to, u64 from, u64 size, u32 site) {
  u8 part[32];
  for (u64 done = 0, count; done < size; done += count) {
    count = MIN(size - done, sizeof part);
    u64 offset = to > from && to - from < size ? size - done - count : done;
    memcpy(part, locate(w, from + offset, count, ACCESS_READ, site), count);
    memcpy(locate(w, to + offset, count, ACCESS_WRITE, site), part, count);
  }
}

void fill_memory(Worker *w, u64 to, u32 byte, u64 size, u32 site) {
  for (u64 done = 0, count; done < size; done += count) {
    count = MIN(size - done, 32);
    memset(locate(w, to + done, count, ACCESS_WRITE, site), byte, count);
  }
}

// malloc in a kernel. Freed memory is not used again, so a full heap proves nothing about the
// GPU's.
u64 allocate_on_heap(Worker *w, u64 size, u32 site) {
  if (size > HEAP_SIZE) return 0;
  u64 start = __atomic_fetch_add(&w->shared_launch->heap_used, (size + 15) & -16, __ATOMIC_RELAXED);
  if (start + size > HEAP_SIZE) fail(w, FAULT_NOT_SIMULATED, site);
  return HEAP_ADDRESS + start;
}
