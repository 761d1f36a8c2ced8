// What the warp roles of the `tma` kernels agree on: the order of tiles, the barriers, and the rings of slots.
//
// Consumers come first: TEAMS teams of GROUPS warpgroups. Teams take the block's tiles in turn, so that one stores
// while the other multiplies. Each warpgroup computes M_BLOCKS products of 64 x WGMMA_N, stacked along M.
//
// SHARERS blocks with the same pixels and different channels may form a cluster. They take turns to load x for all
// (multicast), and a slot is then empty once all their teams have released it.
//
//   barrier      arrivals a phase            who waits      how often
//   x.full       x loader, and TMA's bytes   consumers      once a slot
//   x.empty      each warp of a team         x loader       once a slot
//   w.full       w loader, and TMA's bytes   consumers      once a slot
//   w.empty      each warp of a team         w loader       once a slot, unless the weights are resident
//   turn[team]   each warp of the other team that team      once a tile, before its first product
//   staged       each thread of a team       storer         once a tile
//   vacant[team] storer                      that team      once a tile, before it writes the staging buffer
//   received     one thread, and the bytes   consumers      once, when the depth is split over a cluster
//
// The storer is one thread where TMA can store the output. Else it is each thread of the team that staged the tile.
//
// Constants: TEAMS, GROUPS, M_BLOCKS, PIXELS_ON_M, SHARERS, GROUPWISE (each group of channels has tiles of its own),
// TMA_STORES, MAX_X_SLOTS, MAX_W_SLOTS, BARRIER_BYTES, TILES_BYTES.
#pragma once

#include "divisor.cuh"
#include "hopper.cuh"

constexpr int TEAM_WARPS = 4 * GROUPS, TEAM_THREADS = 32 * TEAM_WARPS, CONSUMER_WARPS = TEAMS * TEAM_WARPS;
constexpr int TILE_M = 64 * M_BLOCKS * GROUPS;
constexpr int TILE_CHANNELS = PIXELS_ON_M ? WGMMA_N : TILE_M, TILE_COLUMNS = PIXELS_ON_M ? TILE_M : WGMMA_N;
enum { X_LOADER = CONSUMER_WARPS, STORER, W_LOADER };

struct Origin {
  int channel, group, n, at[3];  // `channel` counts within the group
};

// A tile is a box of the output, one plane deep. Its columns run along the width first, then across images, then down:
// in that order a filter's next row is a fixed shift however many images the tile holds. A row takes `pitch` columns,
// and those past `width` are computed and dropped.
struct Tiles {
  i64 y_pitch;
  Divisor channel_tiles, groups, across, down, planes, pitch, images;
  int count, width, height, out_width, out_height, batch, out_channels;  // `out_channels` counts one group

  // Channel tiles go fastest, so that blocks which read the same input run together.
  Origin origin(u32 tile) const {
    const int channel = channel_tiles.peel(tile) * TILE_CHANNELS, group = GROUPWISE ? groups.peel(tile) : 0;
    const int w = across.peel(tile) * width, h = down.peel(tile) * height, d = planes.peel(tile);
    return {channel, group, int(tile * images.value), {d, h, w}};
  }

  int group_start(const Origin& origin) const { return origin.group * out_channels; }

  // Where a column's channel 0 goes, and how many channels it has: none, if the column is dropped.
  struct Pixel {
    Element* y;
    int channels;
  };
  Pixel pixel(Element* y, const Origin& origin, u32 column) const {
    const int across = pitch.peel(column), n = origin.n + images.peel(column);
    const int w = origin.at[2] + across, h = origin.at[1] + column;
    const bool exists = across < width & column < height & w < out_width & h < out_height & n < batch;
    const u32 number = ((n * planes.value + origin.at[0]) * out_height + h) * out_width + w;
    return {y + group_start(origin) + number * y_pitch, exists ? out_channels : 0};
  }
};
static_assert(sizeof(Tiles) == TILES_BYTES);

// Barriers lie at the start of shared memory, 8 bytes each.
enum {
  X_FULL = 0,
  W_FULL = X_FULL + MAX_X_SLOTS,
  VACANT = W_FULL + MAX_W_SLOTS,
  RECEIVED = VACANT + 2,
  X_EMPTY,
  W_EMPTY = X_EMPTY + MAX_X_SLOTS,
  TURN = W_EMPTY + MAX_W_SLOTS,
  STAGED = TURN + 2,
  BARRIERS
};
static_assert(8 * BARRIERS <= BARRIER_BYTES);

inline u32 barrier(int index) { return shared_address(shared_memory) + 8 * index; }

struct Slots {
  Divisor count;
  int offset, bytes;  // of the first slot in shared memory, and from one to the next
  // So many are asked for before the first has arrived. If every SM asked for its whole ring at once, the first slot
  // of some would queue behind the last of others, and those SMs would finish last.
  int opening;
};

// The block, or the cluster, synchronises after this. A warp sets up its barriers one after the other, some 50 cycles
// each, and where the kernel before leaves no room to start early, all of that is waited for. So all warps take part.
inline void init_barriers(int warp, int x_slots, int w_slots) {
  constexpr int WARPS = THREADS / 32, STORERS = TMA_STORES ? 1 : TEAM_THREADS;
  if (!elect_one()) return;
#pragma unroll 1
  for (int slot = warp; slot < x_slots + w_slots; slot += WARPS) {
    const bool of_x = slot < x_slots;
    const u32 full = barrier(of_x ? X_FULL + slot : W_FULL + slot - x_slots);
    init_barrier(full, 1);
    init_barrier(full + 8 * (X_EMPTY - X_FULL), (of_x ? SHARERS : 1) * TEAM_WARPS);
  }
  if (warp == WARPS - 1) init_barrier(barrier(VACANT), STORERS), init_barrier(barrier(STAGED), TEAM_THREADS);
  if (warp == WARPS - 2 && PARTS > 1) init_barrier(barrier(RECEIVED), 1);
  if (warp == WARPS - 2 && TEAMS > 1) init_barrier(barrier(VACANT + 1), STORERS);
  if (warp == WARPS - 3 && TEAMS > 1)
    init_barrier(barrier(TURN), TEAM_WARPS), init_barrier(barrier(TURN + 1), TEAM_WARPS);
  fence_async_proxy();
}

inline void arrive_as_warp(u32 barrier, bool wanted = true) { arrive(barrier, wanted && lane_index() == 0); }

// One role's position in a ring, which BLOCKS blocks share.
// The main loop is short of issue slots, so addresses are stepped, not computed.
template <int FULL, int EMPTY, int BLOCKS>
struct Ring {
  static constexpr bool MULTICAST = BLOCKS > 1;
  const Slots& slots;
  u32 full = barrier(FULL), address = shared_address(shared_memory) + slots.offset, lap = 0, claimed = 0;

  u32 empty() const { return full + 8 * (EMPTY - FULL); }
  void await_full() const { await(full, lap); }
  static void release(u32 empty, bool wanted = true) {
    if constexpr (!MULTICAST) return arrive_as_warp(empty, wanted);
    arrive_in_cluster(address_in_block(empty, lane_index() % BLOCKS), wanted && lane_index() < BLOCKS);
  }

  // Waits for the slot, and says whether it is this block's turn to load it.
  bool claim(int bytes) {
    if (claimed == slots.opening) await(barrier(FULL), 0);
    await(empty(), lap ^ 1);
    arrive_expecting(full, bytes);
    return claimed++ % BLOCKS == blockIdx.x % BLOCKS;
  }
  Destination destination(u32 offset = 0) const { return {address + offset, full, (1 << BLOCKS) - 1}; }
  // A block must not exit while others may still arrive on its barriers.
  void drain() {
#pragma unroll 1
    for (int i = 0; i < (MULTICAST ? slots.count.value : 0); ++i, advance()) await(empty(), lap ^ 1);
  }

  void step() { full += 8, address += slots.bytes; }
  void advance() {
    step();
    if (full == barrier(FULL + slots.count.value)) seek(0), lap ^= 1;
  }
  void skip(u32 steps) {
    steps += (full - barrier(FULL)) / 8;
    seek(slots.count.peel(steps));
    lap ^= steps & 1;
  }
  void seek(u32 slot) {
    full = barrier(FULL + slot), address = shared_address(shared_memory) + slots.offset + slot * slots.bytes;
  }
};
using XRing = Ring<X_FULL, X_EMPTY, SHARERS>;
using WRing = Ring<W_FULL, W_EMPTY, 1>;

// The parity of `turn` and `vacant` for a team's tile number `round`. The first team does not wait for its first.
inline int handover_parity(int team, int round) { return (round & 1) ^ (team == 0); }
