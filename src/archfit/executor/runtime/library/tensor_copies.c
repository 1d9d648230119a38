// Hopper's bulk copies and tiled TMA. A copy is complete as soon as it is issued.
#include "../runtime.h"

// NVIDIA's format is opaque, so this one is our own. tensor_map.py writes it too.
typedef struct {
  u64 address, strides[4];
  u32 sizes[5], box[5], steps[5];
  u8 last_axis, type, interleave, swizzle, fill, unused[23];
} TensorMap;

enum Field { ADDRESS, RANK, BOX, SIZE, STRIDE, STEP, TYPE, INTERLEAVE, SWIZZLE, FILL };

// By PTX's number for the element type. The types that TMA rounds or packs are not simulated.
static const u8 ELEMENT_SIZES[] = {1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2};

static void read_map(Worker *w, TensorMap *map, u64 address, u32 site) {
  if (address % 64) fail_access(w, FAULT_MISALIGNED, address, 64, ACCESS_READ, site);
  memcpy(map, locate(w, address, sizeof *map, ACCESS_READ, site), sizeof *map);
}

void replace_in_tensor_map(Worker *w, u64 address, u32 field, u32 axis, u64 value, u32 site) {
  TensorMap map;
  read_map(w, &map, address, site);
  if (axis > (field == STRIDE ? 3 : 4)) fail(w, FAULT_BAD_TENSOR_MAP, site);
  switch (field) {
    case ADDRESS:
      map.address = value;
      break;
    case RANK:
      map.last_axis = value;
      break;
    case BOX:
      map.box[axis] = value;
      break;
    case SIZE:
      map.sizes[axis] = value;
      break;
    case STRIDE:
      map.strides[axis] = value;
      break;
    case STEP:
      map.steps[axis] = value;
      break;
    case TYPE:
      map.type = value;
      break;
    case INTERLEAVE:
      map.interleave = value;
      break;
    case SWIZZLE:
      map.swizzle = value;
      break;
    case FILL:
      map.fill = value;
      break;
  }
  for (u32 done = 0; done < sizeof map; done += 32)
    memcpy(locate(w, address + done, 32, ACCESS_WRITE, site), (u8 *)&map + done, 32);
}

void publish_tensor_map(Worker *w, u64 to, u64 from, u32 site) {
  if (lead_whole_warp(w, 0, site)) copy_memory(w, to, from, sizeof(TensorMap), site);
}

// `barrier` is the mbarrier that counts the bytes, or 0.
void copy_bulk(Worker *w, u64 to, u64 from, u32 size, u64 barrier, u32 site) {
  if (from % 16) fail_access(w, FAULT_MISALIGNED, from, 16, ACCESS_READ, site);
  if ((to | size) % 16)
    fail_access(w, FAULT_MISALIGNED, to % 16 ? to : to + size, 16, ACCESS_WRITE, site);
  copy_memory(w, to, from, size, site);
  if (barrier) complete_transaction(w, barrier, size, site);
}

static u32 checked_element_size(Worker *w, TensorMap *map, u32 rank, u32 site) {
  u32 is_valid = map->last_axis + 1 == rank && map->address % 16 == 0 && map->swizzle < 4;
  u32 is_simulated = map->type < sizeof ELEMENT_SIZES && !map->interleave && !map->fill;
  for (u32 axis = 0; axis < rank; axis++) {
    is_valid &= map->box[axis] - 1 < 256 && (!axis || map->strides[axis - 1] % 16 == 0);
    is_simulated &= map->steps[axis] == 1;
  }
  if (!is_valid) fail(w, FAULT_BAD_TENSOR_MAP, site);
  if (!is_simulated) fail(w, FAULT_NOT_SIMULATED, site);
  u32 size = ELEMENT_SIZES[map->type], row = map->box[0] * size, span = 16 << map->swizzle;
  if (row % 16 || (map->swizzle && row > span)) fail(w, FAULT_BAD_TENSOR_MAP, site);
  if (map->swizzle && row < span) fail(w, FAULT_NOT_SIMULATED, site);
  return size;
}

// Copy a box between a tensor and shared memory. Outside the tensor, a load gives zeros and a store
// does nothing. A load has a `barrier`, and a store has 0.
void copy_tile(Worker *w, u64 tile, u64 map_address, s32 *corner, u32 rank, u64 barrier, u32 site) {
  TensorMap map;
  read_map(w, &map, map_address, site);
  u32 size = checked_element_size(w, &map, rank, site), done = 0, place[6] = {0};
  u32 in_tile = barrier ? ACCESS_WRITE : ACCESS_READ,
      in_tensor = (in_tile ^ 3) | ACCESS_GLOBAL_ONLY;
  if (tile % 128) fail_access(w, FAULT_MISALIGNED, tile, 128, in_tile, site);
  while (!place[rank]) {
    u64 row = map.address;
    u32 is_inside = 1;
    for (u32 axis = 1; axis < rank; axis++) {
      u64 index = (s64)corner[axis] + place[axis];
      is_inside &= index < map.sizes[axis];
      row += index * map.strides[axis - 1];
    }
    for (s64 first = corner[0]; first < (s64)corner[0] + map.box[0];
         first += 16 / size, done += 16) {
      u8 *chunk =
          locate(w, SHARED_BASE + swizzled(tile + done, 16 << map.swizzle), 16, in_tile, site);
      s64 start = MAX(first, 0), count = MIN(first + 16 / size, (s64)map.sizes[0]) - start;
      if (barrier) memset(chunk, 0, 16);
      if (!is_inside || count <= 0) continue;
      u8 *elements = locate(w, row + start * size, count * size, in_tensor, site);
      chunk += (start - first) * size;
      memcpy(barrier ? chunk : elements, barrier ? elements : chunk, count * size);
    }
    u32 axis = 1;
    while (++place[axis] == (axis < rank ? map.box[axis] : 0)) place[axis++] = 0;
  }
  if (barrier) complete_transaction(w, barrier, done, site);
}
