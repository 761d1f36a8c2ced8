// The frame of the Hopper kernels whose weights TMA cannot load as they are. Each block packs the weights of one tile
// of channels into shared memory, once, and then streams patches of the input past them. Threads read their wgmma
// fragments from the patch themselves, pixels on M, so a tap may lie anywhere in it. Packing adds zero weights, so
// non-finite sums are recomputed.
//
// Roles. One thread loads patches, one has TMA store; one consumer multiplies. See pipeline.cuh for the barriers.
// Shared memory. [barriers][packed weights][staging buffer][ring of patches]
#pragma once

#include "hopper/patches.cuh"
#include "hopper/tile_epilogue.cuh"

constexpr int K_STEPS = given::K_STEPS;  // of the packed depth
constexpr int WEIGHT_BYTES = given::WEIGHT_BYTES;
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;

// Packed weights: [k-step][part][channel][32 bytes], swizzled. f32 has two parts, high and low.
constexpr int PART_BYTES = TILE_CHANNELS * K_STEP_BYTES;
constexpr int PARTS = DTYPE == F32 ? 2 : 1;
static_assert(K_STEPS * PARTS * PART_BYTES == WEIGHT_BYTES);
static_assert(M_REPEATS <= 2);

__device__ inline SharedMatrix packed_weights(int k_step, bool low = false, int channel = 0) {
  const SharedMatrix first = SharedMatrix::at<K_STEP_BYTES>(shared_address(shared_memory) + BARRIER_BYTES);
  return first.plus_chunks(((k_step * PARTS + low) * PART_BYTES + channel * K_STEP_BYTES) / 16);
}

// Writes chunk number `chunk` of a channel's depth, as the tensor cores take it.
__device__ inline void write_packed(Chunk weights, u32 channel, u32 chunk) {
  char* to =
      shared_memory + BARRIER_BYTES + chunk / 2 * PARTS * PART_BYTES + swizzled<K_STEP_BYTES>(channel, chunk % 2 * 16);
  Chunk low;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (DTYPE == TF32) weights.words[i] = round_to_tf32(weights.words[i]);
    if constexpr (DTYPE == F32) {
      const Tf32Parts parts = tf32_parts(weights.words[i]);
      weights.words[i] = parts.high;
      low.words[i] = parts.low;
    }
  }
  weights.store(reinterpret_cast<Element*>(to));
  if constexpr (DTYPE == F32) low.store(reinterpret_cast<Element*>(to + PART_BYTES));
}

// Run by the consumer. `source(channel, chunk, wanted)` gives a chunk of an output channel's depth; zeros, unread,
// where not wanted.
template <class Source>
__device__ inline void pack_weights(int first_channel, int out_channels, Source source) {
  constexpr int CHANNEL_CHUNKS = 2 * K_STEPS;
  constexpr int COUNT = TILE_CHANNELS * CHANNEL_CHUNKS;
  constexpr int AT_ONCE = least(ceil_div(COUNT, CONSUMER_THREADS), 6);  // loads that a thread has in flight
#pragma unroll 1
  for (u32 first = threadIdx.x; first < COUNT; first += AT_ONCE * CONSUMER_THREADS) {
    Chunk loaded[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * CONSUMER_THREADS;
      const u32 channel = first_channel + index / CHANNEL_CHUNKS;
      loaded[i] = source(channel, index % CHANNEL_CHUNKS, index < COUNT && channel < out_channels);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * CONSUMER_THREADS;
      if (index >= COUNT) break;
      write_packed(loaded[i], index / CHANNEL_CHUNKS, index % CHANNEL_CHUNKS);
    }
  }
  fence_async_proxy();
  sync_first_threads<CONSUMER_THREADS>();
}

// A whole kernel, from its three parts:
//   weights(channel, chunk, wanted)                see pack_weights
//   load(ring, corner)                             see move_patches
//   multiply(sums, position, patch, done_reading)  makes `sums` the product of the 16 positions from there on, which
//                                                  this warp holds. It calls done_reading() after its last wgmma
// PRODUCT_FRAGMENTS are those of one wgmma.
template <int PRODUCT_FRAGMENTS, class Weights, class Load, class Multiply>
__device__ __forceinline__ void stream_patches(const TensorMap& x, const OutputMaps& outputs,
                                               const Originals& originals, const Epilogue& epilogue, const Tiles& tiles,
                                               const Patches& patches, Weights weights, Load load, Multiply multiply) {
  const int warp = start_block(x, outputs, patches);
  if (warp >= FIRST_PRODUCER) return move_patches(outputs, tiles, patches, warp, load);

  const Origin first_origin = tiles.origin(blockIdx.x);  // all the block's tiles have its channels
  const TileEpilogue tile_epilogue(epilogue, tiles, first_origin);
  pack_weights(first_origin.channel, tiles.out_channels, weights);
  XRing ring{patches.slots};
  TileSums sums;
  u32 tile = blockIdx.x, round = 0;

  const auto sum_tile = [&]() __attribute__((always_inline)) {
    ring.await_full();
    // Too long a body for the compiler to unroll a loop over.
    if constexpr (M_REPEATS == 2) multiply(sums[0], first_row(0), ring.address, [] {});
    multiply(sums[M_REPEATS - 1], first_row(M_REPEATS - 1), ring.address,
             [&] { ring.release_after_reads(ring.empty()); });
    ring.advance();
  };
  const auto store_and_move_on = [&]() __attribute__((always_inline)) {
    tile_epilogue.finish_and_store(sums, patches.staging, tiles, tiles.origin(tile), 0, round);
    tile += gridDim.x;
    ++round;
  };

  // The same loop twice. A warpgroup leaves the first for good at a non-finite sum: with the recomputation inside it,
  // ptxas would work out its addresses anew for each tile. Its warps leave together, to execute the same wgmmas.
  while (true) {
    sum_tile();
    if (any_in_warpgroup(any_non_finite<PRODUCT_FRAGMENTS>(sums))) break;
    store_and_move_on();
    if (tile >= tiles.count) return;
  }
  while (true) {
    recompute_in_tile<PRODUCT_FRAGMENTS>(sums, originals, tiles, tile);
    store_and_move_on();
    if (tile >= tiles.count) return;
    sum_tile();
  }
}
