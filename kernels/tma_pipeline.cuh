// What the warp roles of the `tma` kernels agree on: the order of tiles, the barriers, and the rings of slots.
//
// Consumers come first: TEAMS teams of GROUPS warpgroups. Teams take the block's tiles in turn, so that one stores
// while the other multiplies. Each warpgroup computes M_BLOCKS products of 64 x WGMMA_N, stacked along M.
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
// Constants: TEAMS, GROUPS, M_BLOCKS, PIXELS_ON_M, MAX_X_SLOTS, MAX_W_SLOTS, BARRIER_BYTES, TILES_BYTES.
#pragma once

#include "divisor.cuh"
#include "hopper.cuh"

constexpr int TEAM_WARPS = 4 * GROUPS, TEAM_THREADS = 32 * TEAM_WARPS, CONSUMER_WARPS = TEAMS * TEAM_WARPS;
constexpr int TILE_M = 64 * M_BLOCKS * GROUPS;
constexpr int TILE_CHANNELS = PIXELS_ON_M ? WGMMA_N : TILE_M, TILE_COLUMNS = PIXELS_ON_M ? TILE_M : WGMMA_N;
enum { X_LOADER = CONSUMER_WARPS, STORER, W_LOADER };

struct Origin {
  int channel, n, at[3];
};

// A tile is a box of the output, one plane deep. Its columns run along the width first, then across images, then down:
// in that order a filter's next row is a fixed shift however many images the tile holds. A row takes `pitch` columns,
// and those past `width` are computed and dropped.
struct Tiles {
  i64 y_pitch;
  Divisor channel_tiles, across, down, planes, pitch, images;
  int count, width, height, out_width, out_height, batch, out_channels;

  // Channel tiles go fastest, so that blocks which read the same input run together.
  Origin origin(u32 tile) const {
    const int channel = channel_tiles.peel(tile) * TILE_CHANNELS;
    const int w = across.peel(tile) * width, h = down.peel(tile) * height, d = planes.peel(tile);
    return {channel, int(tile * images.value), {d, h, w}};
  }

  // The output pixel of a column, or null.
  Element* pixel(Element* y, const Origin& origin, u32 column) const {
    const int across = pitch.peel(column), n = origin.n + images.peel(column);
    const int w = origin.at[2] + across, h = origin.at[1] + column;
    const bool exists = across < width && column < height && w < out_width && h < out_height && n < batch;
    return exists ? y + u32(((n * planes.value + origin.at[0]) * out_height + h) * out_width + w) * y_pitch : nullptr;
  }
};
static_assert(sizeof(Tiles) == TILES_BYTES);

// Barriers lie at the start of shared memory, 8 bytes each, sorted by their number of arrivals.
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
static_assert(8 * BARRIERS <= BARRIER_BYTES && BARRIERS <= TEAM_THREADS);

inline u32 barrier(int index) { return shared_address(shared_memory) + 8 * index; }

// The block, or the cluster, synchronises after this.
inline void init_barriers() {
  const int index = threadIdx.x;
  if (index < BARRIERS) init_barrier(barrier(index), index < X_EMPTY ? 1 : index < STAGED ? TEAM_WARPS : TEAM_THREADS);
  fence_async_proxy();
}

struct Slots {
  Divisor count;
  int offset, bytes;  // of the first slot in shared memory, and from one to the next
};

// One role's position in a ring. The main loop is short of issue slots, so addresses are stepped, not computed.
template <int FULL, int EMPTY>
struct Ring {
  const Slots& slots;
  u32 full = barrier(FULL), address = shared_address(shared_memory) + slots.offset, lap = 0;

  u32 empty() const { return full + 8 * (EMPTY - FULL); }
  void await_full() const { await(full, lap); }
  void claim(int bytes) const {
    await(empty(), lap ^ 1);
    arrive_expecting(full, bytes);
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
using XRing = Ring<X_FULL, X_EMPTY>;
using WRing = Ring<W_FULL, W_EMPTY>;

inline void arrive_as_warp(u32 barrier, bool wanted = true) { arrive(barrier, wanted && lane_index() == 0); }

// The parity of `turn` and `vacant` for a team's tile number `round`. The first team does not wait for its first.
inline int handover_parity(int team, int round) { return (round & 1) ^ (team == 0); }
