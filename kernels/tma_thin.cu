// Convolution of a few input channels on Hopper: stems, patch embeddings, raw audio. One group; any rank.
//
// Mapping. A filter row covers one contiguous run of the input, taps x channels long. TMA loads a patch of raw rows,
// and each thread reads its wgmma fragments straight from there: pixels on M, output channels on N. The weights are
// packed once a block, each filter row widened with zeros to whole 16-byte chunks. Those zeros multiply neighbouring
// elements of the row, so a NaN or infinity can spread along its own row of its own sample.
//
// Roles. One thread loads patches, one stores; GROUPS warpgroups multiply. See tma_pipeline.cuh for the barriers.
// Blocks are persistent, and each keeps to one tile of channels.
//
// Limits. No dilation along the width. Input rows and output pixels are multiples of 16 bytes.
// Constants: IN_CHANNELS, TAPS_DEEP, TAPS_HIGH, TAPS_WIDE, STRIDE_HIGH, STRIDE_WIDE, DILATION_DEEP, DILATION_HIGH,
// TILE_WIDTH, PATCH_ROW, PATCH_HEIGHT, PATCH_BYTES, LEAD, SHIFT, ROW_CHUNKS, WEIGHT_BYTES, THREADS, BLOCKS_PER_SM,
// PATCHES_BYTES.

#include "tma_epilogue.cuh"
#include "tma_split_product.cuh"

// A box must start on a 16-byte boundary, LEAD elements before the tile's first tap. SHIFT leading zeros in the
// packed filter row then bring each pixel's run to a word boundary, provided that pixels lie whole words apart.
constexpr int PIXEL_PITCH = STRIDE_WIDE * IN_CHANNELS, RUN = TAPS_WIDE * IN_CHANNELS;
constexpr bool WHOLE_WORDS = PIXEL_PITCH % PER_WORD == 0;
constexpr int FILTER_ROWS = TAPS_DEEP * TAPS_HIGH, CHUNKS = FILTER_ROWS * ROW_CHUNKS, STEPS = ceil_div(CHUNKS, 2);
constexpr int BATCH = DTYPE == F32 ? 4 : 12;  // steps whose fragments are in registers at once

// Packed weights: [step][plane][channel][32 bytes], swizzled. f32 has two planes, for the high and low parts.
constexpr int PLANE_BYTES = WGMMA_N * 32, STEP_BYTES = (DTYPE == F32 ? 2 : 1) * PLANE_BYTES;
static_assert(STEPS * STEP_BYTES == WEIGHT_BYTES && SHIFT + RUN <= ROW_CHUNKS * PER_CHUNK);
static_assert(PIXELS_ON_M && TEAMS == 1);

struct Patches {
  Slots slots;
  Staging staging;
  int stride_deep, padding[3];
};
static_assert(sizeof(Patches) == PATCHES_BYTES);

// The tensor map counts 8-byte elements, which lets a box row reach 2 KiB.
inline void load_patches(const TensorMap& x, const Tiles& tiles, const Patches& patches) {
  XRing ring{patches.slots};
  await_previous_kernel();
  for (u32 tile = blockIdx.x; tile < tiles.count; tile += gridDim.x, ring.advance()) {
    const Origin o = tiles.origin(tile);
    const int start = (o.at[2] * STRIDE_WIDE - patches.padding[2]) * IN_CHANNELS - LEAD;
    ring.claim(PATCH_BYTES);
    load_box(ring.address, x, ring.full, start / (PER_CHUNK / 2), o.at[1] * STRIDE_HIGH - patches.padding[1],
             o.at[0] * patches.stride_deep - patches.padding[0], o.n);
  }
}

inline void pack_weights(const Element* w, int first_channel, int out_channels) {
  constexpr int COUNT = WGMMA_N * 2 * STEPS, ROUNDS = ceil_div(COUNT, TEAM_THREADS), AT_ONCE = least(ROUNDS, 6);
#pragma unroll 1
  for (int first = threadIdx.x; first < COUNT; first += AT_ONCE * TEAM_THREADS) {
    Vector<PER_CHUNK> packed[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * TEAM_THREADS, channel = first_channel + index / (2 * STEPS), chunk = index % (2 * STEPS);
      const int start = chunk % ROW_CHUNKS * PER_CHUNK - SHIFT;
      const Element* from = w + i64(channel * FILTER_ROWS + chunk / ROW_CHUNKS) * RUN + start;
      const u32 length = index < COUNT && channel < out_channels && chunk < CHUNKS ? RUN : 0;
      packed[i] = gather_chunk([&](int e) { return Vector<1>::load(from + e, u32(start + e) < length).words[0]; });
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * TEAM_THREADS, chunk = index % (2 * STEPS);
      if (index >= COUNT) break;
      char* to = shared_memory + BARRIER_BYTES + chunk / 2 * STEP_BYTES + swizzled<32>(index / (2 * STEPS), chunk % 2 * 16);
      Vector<PER_CHUNK> low;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        u32& word = packed[i].words[e];
        if constexpr (DTYPE == TF32) word = round_to_tf32(word);
        if constexpr (DTYPE == F32) low.words[e] = split_tf32(word).low, word = split_tf32(word).high;
      }
      packed[i].store(reinterpret_cast<Element*>(to));
      if constexpr (DTYPE == F32) low.store(reinterpret_cast<Element*>(to + PLANE_BYTES));
    }
  }
  fence_async_proxy();
  sync_first_threads<TEAM_THREADS>();
}

// This thread's word of chunk `chunk` of the depth, for the pixel whose run starts at `run`.
inline u32 fragment_word(const Element* run, int chunk) {
  if (chunk >= CHUNKS) return 0;
  const int filter_row = chunk / ROW_CHUNKS;
  const int row = filter_row / TAPS_HIGH * DILATION_DEEP * PATCH_HEIGHT + filter_row % TAPS_HIGH * DILATION_HIGH;
  const Element* from = run + row * PATCH_ROW + chunk % ROW_CHUNKS * PER_CHUNK;
  const u32 word = WHOLE_WORDS ? *reinterpret_cast<const u32*>(from) : from[0] | u32(from[1]) << 16;
  return DTYPE == TF32 ? round_to_tf32(word) : word;
}

// Steps FIRST and up of one 64-pixel product.
template <int FIRST>
__forceinline__ void multiply(Sums& sums, const Element* upper, const Element* lower) {
  constexpr int COUNT = least(BATCH, STEPS - FIRST);
  u32 a[COUNT][4];
#pragma unroll
  for (int i = 0; i < 4 * COUNT; ++i) a[i / 4][i % 4] = fragment_word(i % 2 ? lower : upper, 2 * FIRST + i / 2);
  const auto weights = [](int step, bool low) {
    const Operand first = Operand::at<32>(shared_address(shared_memory) + BARRIER_BYTES);
    return first.plus_chunks(((FIRST + step) * STEP_BYTES + low * PLANE_BYTES) / 16);
  };
  if constexpr (DTYPE == F32) {
    add_split_product(sums, a, weights);
  } else {
    begin_products();
#pragma unroll
    for (int step = 0; step < COUNT; ++step) wgmma(sums, a[step], weights(step, false));
    commit_products();
    await_products<0>();
    pin(sums);
  }
  if constexpr (FIRST + COUNT < STEPS) multiply<FIRST + COUNT>(sums, upper, lower);
}

inline void consume(const Element* w, const Element* bias, const Tiles& tiles, const Patches& patches) {
  await_previous_kernel();
  pack_weights(w, tiles.origin(blockIdx.x).channel, tiles.out_channels);
  XRing ring{patches.slots};
  TileSums sums;
  for (u32 tile = blockIdx.x, round = 0; tile < tiles.count; tile += gridDim.x, ++round, ring.advance()) {
    start_at_bias(sums, bias, tiles, tiles.origin(tile));
    const auto* patch = static_cast<const Element*>(__cvta_shared_to_generic(ring.address));
    const auto run = [&](u32 column) {
      const int start = column / TILE_WIDTH * STRIDE_HIGH * PATCH_ROW + column % TILE_WIDTH * PIXEL_PITCH + LEAD - SHIFT;
      return patch + start + lane_index() % 4 * PER_WORD;
    };
    ring.await_full();
#pragma unroll
    for (int block = 0; block < M_BLOCKS; ++block) {
      const u32 column = first_row(block) + lane_index() / 4;
      multiply<0>(sums[block], run(column), run(column + 8));
    }
    arrive_as_warp(ring.empty());
    patches.staging.fill(sums, 0, round);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma_thin(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y, const Element* w,
             const Element* bias, const __grid_constant__ Tiles tiles, const __grid_constant__ Patches patches) {
  const int warp = warp_index();
  if (threadIdx.x == 32 * X_LOADER) prefetch_map(x);
  if (threadIdx.x == 32 * STORER) prefetch_map(y);
  init_barriers();
  __syncthreads();

  if (warp < CONSUMER_WARPS) {
    consume(w, bias, tiles, patches);
  } else if (elect_one()) {
    if (warp == X_LOADER) load_patches(x, tiles, patches);
    if (warp == STORER) patches.staging.store_tiles(y, tiles);
  }
}
