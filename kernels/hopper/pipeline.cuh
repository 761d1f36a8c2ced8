// What the warp roles of the Hopper kernels agree on: the barriers, and the rings of slots that TMA fills.
//
// The consumers' warps come first in a block, and the producers' follow. Two consumers take the block's tiles in turn
// (ping-pong), so that one stores while the other multiplies.
//
// With multicast, blocks that have the same pixels and different channels form a cluster. They take turns to load x
// for all, and a slot is empty once the consumers of all have released it. Blocks that have the same channels can do
// the same with the weights.
//
//   barrier           arrivals a phase                 who waits      how often
//   x.full            x loader, and TMA's bytes        a consumer     once a slot
//   x.empty           each warp of a consumer          x loader       once a slot
//   w.full            w loader, and TMA's bytes        a consumer     once a slot
//   w.empty           each warp of a consumer          w loader       once a slot, unless the weights are resident
//   turn[consumer]    each warp of the other consumer  that consumer  once a tile, before its first product
//   staged            each thread of a consumer        storer         once a tile
//   vacant[consumer]  storer, and a residual's bytes   that consumer  once a tile, before it writes the staging buffer
//   received          one thread, and the bytes        the consumer   once, under split-K
//
// The storer is one thread where TMA can store the output. Else it is each thread of the consumer that staged the tile.
#pragma once

#include "common/divisor.cuh"
#include "hopper/sync.cuh"
#include "hopper/tensor_map.cuh"
#include "hopper/tile_sums.cuh"

constexpr int THREADS = given::THREADS;
constexpr int CONSUMERS = given::CONSUMERS;
constexpr int MULTICAST = given::MULTICAST;      // blocks that share each load of x
constexpr int W_MULTICAST = given::W_MULTICAST;  // or else of the weights
constexpr int SPLIT_K = given::SPLIT_K;          // blocks that share the depth of a tile
constexpr bool TMA_STORES = given::TMA_STORES;
// The block has one tile, so its staging buffer, or its inbox under split-K, lies over the rings.
constexpr bool OVERLAID = given::OVERLAID;
constexpr int MAX_X_SLOTS = given::MAX_X_SLOTS;
constexpr int MAX_W_SLOTS = given::MAX_W_SLOTS;
constexpr int BARRIER_BYTES = given::BARRIER_BYTES;  // at the start of shared memory
static_assert(CONSUMERS == 1 || CONSUMERS == 2);
static_assert(THREADS >= CONSUMERS * CONSUMER_THREADS + 64, "two warps at least must be left for the producers");
static_assert(SPLIT_K == 1 || (MULTICAST * W_MULTICAST == 1 && CONSUMERS == 1 && !TMA_STORES));
static_assert(MULTICAST == 1 || W_MULTICAST == 1);
static_assert(SPLIT_K * MULTICAST * W_MULTICAST <= 8, "the largest cluster that every Hopper GPU runs");

// Warps by their role.
enum { FIRST_PRODUCER = CONSUMERS * CONSUMER_WARPS, X_LOADER = FIRST_PRODUCER, STORER, W_LOADER };

// Barriers by their place, 8 bytes each.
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

__device__ inline u32 barrier(int index) { return shared_address(shared_memory) + 8 * index; }

// The block, or the cluster, synchronises after this. A warp sets up its barriers one after the other, some 50 cycles
// each, and where the kernel before leaves no room to start early, all of that is waited for. So all warps take part.
__device__ inline void init_barriers(int warp, int x_slots, int w_slots) {
  constexpr int WARPS = THREADS / 32;
  constexpr int STORERS = TMA_STORES ? 1 : CONSUMER_THREADS;
  if (!elect_one()) return;
#pragma unroll 1
  for (int slot = warp; slot < x_slots + w_slots; slot += WARPS) {
    const bool of_x = slot < x_slots;
    const u32 full = barrier(of_x ? X_FULL + slot : W_FULL + slot - x_slots);
    init_barrier(full, 1);
    init_barrier(full + 8 * (X_EMPTY - X_FULL), (of_x ? MULTICAST : W_MULTICAST) * CONSUMER_WARPS);
  }
  if (warp == WARPS - 1) {
    init_barrier(barrier(VACANT), STORERS);
    init_barrier(barrier(STAGED), CONSUMER_THREADS);
  }
  if (warp == WARPS - 2 && SPLIT_K > 1) init_barrier(barrier(RECEIVED), 1);
  if (warp == WARPS - 2 && CONSUMERS > 1) init_barrier(barrier(VACANT + 1), STORERS);
  if (warp == WARPS - 3 && CONSUMERS > 1) {
    init_barrier(barrier(TURN), CONSUMER_WARPS);
    init_barrier(barrier(TURN + 1), CONSUMER_WARPS);
  }
  fence_async_proxy();
}

__device__ inline void arrive_as_warp(u32 barrier, bool wanted = true) { arrive(barrier, wanted && lane_index() == 0); }

// The parity of `turn` and `vacant` for a consumer's tile number `round`. The first does not wait for its first tile.
__device__ inline int handover_parity(int consumer, int round) { return (round & 1) ^ (consumer == 0); }

// A ring's place in shared memory.
struct Slots {
  Divisor count;
  int offset, bytes;  // of the first slot, and from one to the next
  // So many are asked for before the first has arrived. If every SM asked for its whole ring at once, the first slot
  // of some would queue behind the last of others, and those SMs would finish last. -1 stands for all.
  int opening;
};

// One role's place in a ring, which BLOCKS blocks share.
// The main loop is short of issue slots, so addresses are moved on, not computed.
template <int FULL, int EMPTY, int BLOCKS>
struct Ring {
  const Slots& slots;
  u32 full = barrier(FULL);                                    // the current slot's barrier
  u32 address = shared_address(shared_memory) + slots.offset;  // and its data
  u32 lap = 0;                                                 // the parity of the laps so far
  u32 claimed = 0;

  __device__ u32 empty() const { return full + 8 * (EMPTY - FULL); }

  // For a consumer. A slot is named by its `empty` barrier.
  __device__ void await_full() const { await(full, lap); }
  __device__ static void release_if(bool wanted, u32 empty) {
    if constexpr (BLOCKS == 1) return arrive_as_warp(empty, wanted);
    arrive_in_cluster(address_in_block(empty, lane_index() % BLOCKS), wanted && lane_index() < BLOCKS);
  }
  __device__ static void release(u32 empty) { release_if(true, empty); }
  // For a slot that the warp has read itself, not through wgmma. An arrival does not hold TMA's next write back until
  // those reads are done.
  __device__ static void release_after_reads(u32 empty) {
    fence_async_proxy();
    __syncwarp();
    release(empty);
  }

  // For a loader. Waits for the slot, and says whether it is this block's turn to load it.
  __device__ bool claim(int bytes) {
    if (claimed == slots.opening) await(barrier(FULL), 0);
    await(empty(), lap ^ 1);
    arrive_expecting(full, bytes);
    return claimed++ % BLOCKS == blockIdx.x % BLOCKS;
  }
  __device__ Destination destination(u32 offset = 0) const { return {address + offset, full, (1 << BLOCKS) - 1}; }
  // A block must not exit while others may still arrive on its barriers.
  __device__ void drain() {
    if constexpr (BLOCKS > 1) {
#pragma unroll 1
      for (int i = 0; i < slots.count.value; ++i) {
        await(empty(), lap ^ 1);
        advance();
      }
    }
  }

  __device__ void advance_in_lap() {
    full += 8;
    address += slots.bytes;
  }
  __device__ void advance() {
    advance_in_lap();
    if (full == barrier(FULL + slots.count.value)) {
      seek(0);
      lap ^= 1;
    }
  }
  __device__ void skip(u32 count) {
    u32 laps = count + (full - barrier(FULL)) / 8;
    seek(slots.count.peel(laps));
    lap ^= laps & 1;
  }
  __device__ void seek(u32 slot) {
    full = barrier(FULL + slot);
    address = shared_address(shared_memory) + slots.offset + slot * slots.bytes;
  }
};
using XRing = Ring<X_FULL, X_EMPTY, MULTICAST>;
using WRing = Ring<W_FULL, W_EMPTY, W_MULTICAST>;
