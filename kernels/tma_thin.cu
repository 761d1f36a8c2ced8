// Convolution of a few input channels on Hopper: stems, patch embeddings, raw audio. One group; any rank.
//
// Mapping. A filter row covers one contiguous run of the input, taps x channels long, so a patch is loaded as raw rows.
// Each filter row is packed to whole 16-byte chunks with zeros. Those zeros multiply neighbouring elements of the input
// row, so a NaN or infinity can spread along its own row of its own sample. See tma_packed.cuh for the roles.
//
// Limits. No dilation along the width. Input rows are multiples of 16 bytes.
// Constants: IN_CHANNELS, TAPS_DEEP, TAPS_HIGH, TAPS_WIDE, STRIDE_HIGH, STRIDE_WIDE, DILATION_DEEP, DILATION_HIGH,
// TILE_WIDTH, PATCH_ROW, PATCH_HEIGHT, LEAD, SHIFT, ROW_CHUNKS, and the ones of the headers.

#include "tma_packed.cuh"
#include "tma_split_product.cuh"

// A box must start on a 16-byte boundary, LEAD elements before the tile's first tap. SHIFT leading zeros in the
// packed filter row then bring each pixel's run to a word boundary, provided that pixels lie whole words apart.
constexpr int PIXEL_PITCH = STRIDE_WIDE * IN_CHANNELS, RUN = TAPS_WIDE * IN_CHANNELS;
constexpr bool WHOLE_WORDS = PIXEL_PITCH % PER_WORD == 0;
constexpr int FILTER_ROWS = TAPS_DEEP * TAPS_HIGH, CHUNKS = FILTER_ROWS * ROW_CHUNKS;
constexpr int BATCH = DTYPE == F32 ? 4 : STEPS <= 12 ? 12 : 8;  // steps whose fragments are in registers at once
static_assert(STEPS == ceil_div(CHUNKS, 2) && SHIFT + RUN <= ROW_CHUNKS * PER_CHUNK);

// This thread's word of chunk `chunk` of the depth, for the pixel whose run starts at `run`.
inline u32 fragment_word(const Element* run, int chunk) {
  if (chunk >= CHUNKS) return 0;
  const int filter_row = chunk / ROW_CHUNKS;
  const int row = filter_row / TAPS_HIGH * DILATION_DEEP * PATCH_HEIGHT + filter_row % TAPS_HIGH * DILATION_HIGH;
  const Element* from = run + row * PATCH_ROW + chunk % ROW_CHUNKS * PER_CHUNK;
  const u32 word = WHOLE_WORDS ? *reinterpret_cast<const u32*>(from) : from[0] | u32(from[1]) << 16;
  return DTYPE == TF32 ? round_to_tf32(word) : word;
}

// COUNT steps from `first` on, for this thread's two pixels.
template <int COUNT>
inline void add_steps(Sums& sums, int first, const Element* upper, const Element* lower) {
  u32 a[COUNT][4];
#pragma unroll
  for (int i = 0; i < 4 * COUNT; ++i) a[i / 4][i % 4] = fragment_word(i % 2 ? lower : upper, 2 * first + i / 2);
  if constexpr (DTYPE == F32) {
    add_split_product(sums, a, [&](int step, bool low) { return packed_weights(first + step, low); });
  } else {
    begin_products();
#pragma unroll
    for (int step = 0; step < COUNT; ++step) wgmma(sums, a[step], packed_weights(first + step));
    finish_products(sums);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma_thin(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y_map, const Element* w,
             const Element* bias, Element* y, const __grid_constant__ Tiles tiles,
             const __grid_constant__ Patches patches) {
  const auto weights = [&](u32 channel, u32 chunk, bool wanted) {
    const int start = chunk % ROW_CHUNKS * PER_CHUNK - SHIFT;
    const Element* from = w + (i64(channel) * FILTER_ROWS + chunk / ROW_CHUNKS) * RUN + start;
    const u32 length = wanted && chunk < CHUNKS ? RUN : 0;
    return gather_chunk([&](int e) { return Vector<1>::load(from + e, u32(start + e) < length).words[0]; });
  };
  // The tensor map counts 8-byte elements, which lets a box row reach 2 KiB.
  const auto load = [&](const XRing& ring, const Origin& corner) {
    const int start = (corner.at[2] * IN_CHANNELS - LEAD) / (PER_CHUNK / 2);
    load_box(ring.destination(), x, start, corner.at[1], corner.at[0], corner.n);
  };
  const auto multiply = [](Sums& sums, u32 row, u32 patch) __attribute__((always_inline)) {
    const auto run = [&](u32 column) {
      const int start =
          column / TILE_WIDTH * STRIDE_HIGH * PATCH_ROW + column % TILE_WIDTH * PIXEL_PITCH + LEAD - SHIFT;
      return static_cast<const Element*>(__cvta_shared_to_generic(patch)) + start + lane_index() % 4 * PER_WORD;
    };
    const Element *upper = run(row + lane_index() / 4), *lower = run(row + lane_index() / 4 + 8);
    constexpr int LAST = (STEPS - 1) / BATCH * BATCH;
#pragma unroll
    for (int first = 0; first < LAST; first += BATCH) add_steps<BATCH>(sums, first, upper, lower);
    add_steps<STEPS - LAST>(sums, LAST, upper, lower);
  };
  stream_patches(x, y_map, bias, y, tiles, patches, weights, load, multiply);
}
