// Run blocks, with a fiber for each thread.
//
// A block runs in rounds. In a round each ready thread runs, in order, until it waits or ends.
// Between rounds, barriers.c releases the warp operations that are complete. So every lane reads
// the result of one warp operation before any lane can overwrite it with the next.
#include "../runtime.h"

int fegetenv(void *), fesetenv(const void *), sched_yield(void);

enum { MAX_IDLE_ROUNDS = 1000 };

u64 worker_size(u64 site_count) { return sizeof(Worker) + site_count * sizeof(Window); }

// Add a report about the current thread, and return it for the caller to complete.
Report *report(Worker *w, u32 fault, u32 site) {
  Results *results = &w->results;
  u32 is_fatal = fault < FAULT_RACE;
  // The last place is kept for a fatal report, and absorbs the warnings that do not fit.
  u64 count = MIN(results->report_count, MAX_REPORTS - 1);
  Report *added = &results->reports[count];
  *added = (Report){fault, site, w->current->id, site, w->current->id, 0, w->block_number};
  u32 repeats = 0;
  for (u64 i = 0; i < count; i++)
    repeats |= results->reports[i].fault == fault && results->reports[i].site == site;
  if (is_fatal || (!repeats && count < MAX_REPORTS - 1)) results->report_count = count + 1;
  return added;
}

void abandon_block(Worker *w) {
  w->has_failed = 1;
  switch_stack(&w->current->stack_pointer, w->scheduler_stack, w);
  __builtin_unreachable();
}

void fail(Worker *w, u32 fault, u32 site) {
  report(w, fault, site);
  abandon_block(w);
}

// Switch to the next thread of this round, or after the last one to the scheduler.
void park(Worker *w) {
  Thread *from = w->current, *to = *w->next++;
  if (LIKELY(to)) w->current = to;
  switch_stack(&from->stack_pointer, to ? to->stack_pointer : w->scheduler_stack, w);
}

// Let the other threads run, since this one waits for one of them.
void yield(Worker *w) {
  w->warps[warp_of(w)].polling |= 1ul << lane_of(w);
  park(w);
}

// A block may be waiting for an earlier one on another core, which has its own limit.
static u32 is_earliest_block(Worker *w) {
  for (u32 i = 0; i < __atomic_load_n(&w->shared_launch->worker_count, __ATOMIC_RELAXED); i++)
    if (__atomic_load_n(&w->shared_launch->running[i], __ATOMIC_RELAXED) - 1 < w->block_number)
      return 0;
  return 1;
}

// Loops call this every TICK iterations. It lets other threads run, since one may be awaited.
void tick(Worker *w, u32 site) {
  w->fuel = TICK;
  if ((w->iterations += TICK) > w->launch.max_iterations) {
    if (is_earliest_block(w)) fail(w, FAULT_ENDLESS_LOOP, site);
    w->iterations = 0;
  }
  if (w->ticks_to_pause && !--w->ticks_to_pause) switch_stack(&w->paused_stack, w->caller_stack, w);
  if (__atomic_load_n(&w->shared_launch->stop, __ATOMIC_RELAXED)) abandon_block(w);
  if (w->launch.is_cooperative) sched_yield();
  if (!w->launch.uses_fibers) return;
  w->warps[warp_of(w)].ready |= 1ul << lane_of(w);
  park(w);
}

NORETURN void exit_thread(Worker *w) {
  if (w->launch.uses_fibers) {
    if (w->extras[w->current->id].copy_count) finish_all_copies(w);
    w->warps[warp_of(w)].live &= ~(1ul << lane_of(w));
    if (w->exited_thread == ~0u || w->current->last_store != ~0u) w->exited_thread = w->current->id;
  }
  w->live_count--;
  park(w);
  __builtin_unreachable();
}

static void start_thread(Worker *w) {
  w->launch.kernel(w);
  exit_thread(w);
}

static void run_round(Worker *w) {
  w->current = w->queue[0];
  w->next = w->queue + 1;
  switch_stack(&w->scheduler_stack, w->current->stack_pointer, w);
}

static u32 fill_queue(Worker *w, u32 warp_count) {
  Thread **end = w->queue;
  for (u32 i = 0; i < warp_count; i++) {
    Thread *lanes = w->threads + (i << w->warp_shift);
    FOR_EACH_LANE(lane, w->warps[i].ready) *end++ = lanes + lane;
    w->warps[i].ready = 0;
  }
  *end = 0;
  return end - w->queue;
}

// Report two threads that wait at different places. One in a warp operation is named first.
static void report_deadlock(Worker *w) {
  Thread *first = 0, *other = 0;
  for (u32 pass = 0; pass < 3; pass++)
    for (Thread *t = w->threads; t < w->threads + w->thread_count; t++) {
      Warp *warp = &w->warps[t->id >> w->warp_shift];
      u64 wanted = pass == 0 ? warp->syncing : pass == 1 ? warp->ready : warp->live;
      if (!(wanted >> (t->id & (w->launch.warp_size - 1)) & 1)) continue;
      if (!first) first = t;
      if (!other && t->site != first->site) other = t;
    }
  w->current = first;
  Report *added = report(w, FAULT_DEADLOCK, first->site);
  if (other) added->other_site = other->site, added->other_thread = other->id;
  w->has_failed = 1;
}

static void run_fibers(Worker *w) {
  u32 size = w->launch.warp_size, warp_count = (w->thread_count + size - 1) / size, idle_rounds = 0;
  for (u32 i = 0; i < warp_count; i++) {
    u64 lanes = ~0ul >> (64 - MIN(size, w->thread_count - i * size));
    w->warps[i] = (Warp){.live = lanes, .ready = lanes};
  }
  w->live_count = w->thread_count;
  w->exited_thread = ~0u;
  while (w->live_count && !w->has_failed) {
    u32 count = fill_queue(w, warp_count);
    if (!count) return report_deadlock(w);
    w->failed_polls = 0;
    run_round(w);
    if (w->has_failed) return;
    idle_rounds = w->failed_polls == count ? idle_rounds + 1 : 0;
    if (idle_rounds > MAX_IDLE_ROUNDS) return report_deadlock(w);
    release_waiting(w);
  }
}

static void run_block(Worker *w, u64 number) {
  Launch *launch = &w->launch;
  w->block_number = number;
  w->block_index[0] = number % launch->grid[0];
  w->block_index[1] = number / launch->grid[0] % launch->grid[1];
  w->block_index[2] = number / launch->grid[0] / launch->grid[1];
  w->iterations = 0;
  w->fuel = TICK;
  if (launch->checks) reset_shadow(w);
  // A kernel that never waits runs all its threads in a loop, on the first fiber.
  for (u32 id = 0; id < (launch->uses_fibers ? w->thread_count : 1); id++) {
    Thread *t = &w->threads[id];
    t->stack_pointer = prepare_stack(thread_memory(w, id) + launch->stack_size, start_thread);
    t->local_top = 0;
    t->last_store = ~0u;
  }
  if (launch->uses_fibers) {
    for (u32 i = 0; i < sizeof w->barriers / sizeof(Barrier); i++) w->barriers[i].arrived = 0;
    run_fibers(w);
  } else {
    w->queue[0] = w->threads, w->queue[1] = 0;
    run_round(w);
  }
  if (launch->checks && !w->has_failed) settle_last_write(w);
}

static void prepare(Worker *w, Launch *launch, u8 *stacks) {
  w->shared_launch = launch;
  w->launch = *launch;
  w->stacks = stacks;
  w->has_failed = w->results.report_count = w->results.message[0] = w->cycles = 0;
  w->warp_shift = __builtin_ctz(launch->warp_size);
  u32 *size = launch->block, id = 0;
  for (u32 z = 0; z < size[2]; z++)
    for (u32 y = 0; y < size[1]; y++)
      for (u32 x = 0; x < size[0]; x++, id++) {
        w->threads[id] = (Thread){.index = {x, y, z}, .id = id};
        if (launch->uses_fibers) w->extras[id].copy_count = 0;
      }
  w->thread_count = id;
  memset(w->windows, 0, launch->site_count * sizeof(Window));
  prepare_shadow(w);
}

// Run blocks until none is left. They are claimed in order, so a block may wait for earlier ones.
static void run_blocks(Worker *w) {
  Launch *launch = w->shared_launch;
  u64 total = (u64)launch->grid[0] * launch->grid[1] * launch->grid[2],
      claim = launch->blocks_per_claim;
  u64 *running = &launch->running[__atomic_fetch_add(&launch->worker_count, 1, __ATOMIC_RELAXED)];
  while (!w->has_failed && !__atomic_load_n(&launch->stop, __ATOMIC_RELAXED)) {
    u64 first = __atomic_fetch_add(&launch->next_block, claim, __ATOMIC_RELAXED);
    if (first >= total) break;
    __atomic_store_n(running, first + 1, __ATOMIC_RELAXED);
    for (u64 number = first; number < MIN(first + claim, total) && !w->has_failed; number++)
      run_block(w, number);
  }
  if (w->has_failed) __atomic_store_n(&launch->stop, 1, __ATOMIC_RELAXED);
  __atomic_store_n(running, 0, __ATOMIC_RELAXED);
  w->paused_stack = 0;
  switch_stack(&w->scheduler_stack, w->caller_stack, w);
}

// Run the worker's share of a launch. If `ticks` is not 0, pause after that many and return true.
// Any host thread can then go on, by calling this with no launch.
u64 run_worker(Worker *w, Launch *launch, u8 *stacks, u64 ticks) {
  // Another library in this process may have told the processor to flush subnormal numbers.
  _Alignas(16) u8 environment[64];
  fegetenv(environment);
  fesetenv((void *)-1);
  if (launch) {
    prepare(w, launch, stacks);
    w->paused_stack = prepare_stack(w->own_stack + sizeof w->own_stack, run_blocks);
  }
  w->ticks_to_pause = ticks;
  switch_stack(&w->caller_stack, w->paused_stack, w);
  fesetenv(environment);
  return w->paused_stack != 0;
}
