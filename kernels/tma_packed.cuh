// The frame of the Hopper kernels whose weights TMA cannot load as they are. Each block packs the weights of one tile
// of channels into shared memory, once, and then streams patches of the input past them. Threads read their wgmma
// fragments from the patch themselves, pixels on M, so a tap may lie anywhere in it.
//
// Roles. One thread loads patches, one has TMA store; GROUPS warpgroups multiply. See tma_pipeline.cuh for the
// barriers. Constants: STEPS (of 32 bytes of depth), WEIGHT_BYTES, THREADS, BLOCKS_PER_SM.
#pragma once

#include "tma_patches.cuh"

// Packed weights: [step][plane][channel][32 bytes], swizzled. f32 has two planes, for the high and low parts.
constexpr int PLANE_BYTES = TILE_CHANNELS * 32, STEP_BYTES = (DTYPE == F32 ? 2 : 1) * PLANE_BYTES;
static_assert(STEPS * STEP_BYTES == WEIGHT_BYTES && PIXELS_ON_M && TEAMS == 1 && M_BLOCKS <= 2);

inline Operand packed_weights(int step, bool low = false, int channel = 0) {
  const Operand first = Operand::at<32>(shared_address(shared_memory) + BARRIER_BYTES);
  return first.plus_chunks((step * STEP_BYTES + low * PLANE_BYTES + channel * 32) / 16);
}

// `source(channel, chunk, wanted)` gives 16 bytes of an output channel's depth; zeros, unread, where not wanted.
template <class Source>
inline void pack_weights(int first_channel, int out_channels, Source source) {
  constexpr int COUNT = TILE_CHANNELS * 2 * STEPS, AT_ONCE = least(ceil_div(COUNT, TEAM_THREADS), 6);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < COUNT; first += AT_ONCE * TEAM_THREADS) {
    Chunk packed[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * TEAM_THREADS, channel = first_channel + index / (2 * STEPS);
      packed[i] = source(channel, index % (2 * STEPS), index < COUNT && channel < out_channels);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * TEAM_THREADS, chunk = index % (2 * STEPS);
      if (index >= COUNT) break;
      const u32 byte = BARRIER_BYTES + chunk / 2 * STEP_BYTES + swizzled<32>(index / (2 * STEPS), chunk % 2 * 16);
      Chunk low;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        u32& word = packed[i].words[e];
        if constexpr (DTYPE == TF32) word = round_to_tf32(word);
        if constexpr (DTYPE == F32) low.words[e] = split_tf32(word).low, word = split_tf32(word).high;
      }
      packed[i].store(reinterpret_cast<Element*>(shared_memory + byte));
      if constexpr (DTYPE == F32) low.store(reinterpret_cast<Element*>(shared_memory + byte + PLANE_BYTES));
    }
  }
  fence_async_proxy();
  sync_first_threads<TEAM_THREADS>();
}

// A whole kernel, from its three parts:
//   weights(channel, chunk, wanted)   see pack_weights
//   load(ring, corner)                see move_patches
//   multiply(sums, row, patch)        adds the product of the 16 columns from `row` on that this warp holds
template <class Weights, class Load, class Multiply>
__forceinline__ void stream_patches(const TensorMap& x, const TensorMap& y_map, const Element* bias, Element* y,
                                    const Tiles& tiles, const Patches& patches, Weights weights, Load load,
                                    Multiply multiply) {
  const int warp = start_block(x, y_map, patches);
  if (warp >= CONSUMER_WARPS) return move_patches(y_map, tiles, patches, warp, load);

  pack_weights(tiles.origin(blockIdx.x).channel, tiles.out_channels, weights);
  XRing ring{patches.slots};
  for (u32 tile = blockIdx.x, round = 0; tile < tiles.count; tile += gridDim.x, ++round, ring.advance()) {
    TileSums sums;
    start_at_bias(sums, bias, tiles, tiles.origin(tile));
    ring.await_full();
    multiply(sums[0], first_row(0), ring.address);  // too long a body for the compiler to unroll a loop over
    if constexpr (M_BLOCKS == 2) multiply(sums[M_BLOCKS - 1], first_row(1), ring.address);
    ring.release(ring.empty());
    store_sums(sums, patches.staging, y, tiles, tiles.origin(tile), 0, round);
  }
}
