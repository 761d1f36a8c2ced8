// Convolution on Hopper of a few input channels (stems, patch embeddings, raw audio), or of unaligned ones.
// One group; any rank.
//
// Mapping. A patch is loaded as raw rows (hopper/thin_rows.cuh), and each filter row is packed to whole chunks with
// zeros. See hopper/packed.cuh for the roles and shared memory.
//
// Limits. No dilation along the width. Input rows are multiples of 16 bytes. A scatter has one phase.

#include "hopper/packed.cuh"
#include "hopper/tf32x3.cuh"
#include "hopper/thin_rows.cuh"

// SHIFT leading zeros in the packed filter row bring each pixel's run to a word boundary, provided that pixels lie
// whole words apart.
constexpr int SHIFT = given::SHIFT;
constexpr int ROW_CHUNKS = given::ROW_CHUNKS;  // of a packed filter row
constexpr int W_VECTOR = given::W_VECTOR;      // the most weights in one load

constexpr int RUN = TAPS_WIDE * IN_CHANNELS;
constexpr int FILTER_ROWS = TAPS_DEEP * TAPS_HIGH;
constexpr int CHUNKS = FILTER_ROWS * ROW_CHUNKS;
static_assert(!PHASED);
static_assert(K_STEPS == ceil_div(CHUNKS, 2));
static_assert(SHIFT <= LEAD && SHIFT + RUN <= ROW_CHUNKS * PER_CHUNK);
static_assert(TILE_POSITIONS % TILE_WIDTH == 0);

constexpr bool WHOLE_WORDS = PIXEL_PITCH % PER_WORD == 0;
constexpr int HELD_K_STEPS = DTYPE == F32 ? 4 : K_STEPS <= 12 ? 12 : 8;  // whose inputs are in registers at once

// Of element `in_run` of a filter row.
__device__ inline i64 weight_offset(u32 channel, u32 filter_row, int in_run, int out_channels) {
  if constexpr (!SCATTERS) return (i64(channel) * FILTER_ROWS + filter_row) * RUN + in_run;
  constexpr int TAPS = FILTER_ROWS * TAPS_WIDE;
  const int tap = filter_row * TAPS_WIDE + u32(in_run) / IN_CHANNELS;
  return i64(u32(in_run) % IN_CHANNELS * TAPS + TAPS - 1 - tap) * out_channels + channel;
}

// This thread's word of chunk `chunk` of the depth, for the pixel whose run starts at `run`.
__device__ inline u32 input_word(const Element* run, int chunk) {
  if (chunk >= CHUNKS) return 0;
  const int filter_row = chunk / ROW_CHUNKS;
  const Element* from =
      run + filter_row_start(filter_row / TAPS_HIGH, filter_row % TAPS_HIGH) + chunk % ROW_CHUNKS * PER_CHUNK;
  const u32 word = WHOLE_WORDS ? *reinterpret_cast<const u32*>(from) : from[0] | u32(from[1]) << 16;
  return DTYPE == TF32 ? round_to_tf32(word) : word;
}

// COUNT k-steps from `first` on. `upper` and `lower` are the runs of this thread's pixels in a fragment's two halves.
// `meanwhile()` runs while their products do.
template <int COUNT, class Meanwhile>
__device__ inline void add_k_steps(ProductSums& sums, int first, const Element* upper, const Element* lower,
                                   Meanwhile meanwhile) {
  u32 inputs[COUNT][4];
#pragma unroll
  for (int k = 0; k < COUNT; ++k) {
    const int chunk = 2 * (first + k);
    inputs[k][0] = input_word(upper, chunk);
    inputs[k][1] = input_word(lower, chunk);
    inputs[k][2] = input_word(upper, chunk + 1);
    inputs[k][3] = input_word(lower, chunk + 1);
  }
  if constexpr (DTYPE == F32) {
    if (first == 0) clear(sums);
    add_tf32x3_product(sums, inputs, [&](int k, bool low) { return packed_weights(first + k, low); }, meanwhile);
  } else {
    begin_products();
#pragma unroll
    for (int k = 0; k < COUNT; ++k) wgmma(sums, inputs[k], packed_weights(first + k), first + k > 0);
    commit_products();
    meanwhile();
    await_sums(sums);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma_thin(const __grid_constant__ TensorMap x, const __grid_constant__ OutputMaps outputs,
             const __grid_constant__ Epilogue epilogue, const __grid_constant__ Tiles tiles,
             const __grid_constant__ Patches patches, const __grid_constant__ Originals originals) {
  const auto weights = [&](u32 channel, u32 chunk, bool wanted) {
    const int start = chunk % ROW_CHUNKS * PER_CHUNK - SHIFT;
    const u32 length = wanted && chunk < CHUNKS ? RUN : 0;
    return gather_chunk<W_VECTOR>([&](int e) {
      const i64 offset = weight_offset(channel, chunk / ROW_CHUNKS, start + e, tiles.out_channels);
      return Vector<W_VECTOR>::load(originals.w + offset, u32(start + e) < length);
    });
  };
  const auto load = [&](const XRing& ring, const Origin& corner) {
    load_rows(ring.destination(), x, corner.image, corner.at);
  };
  const auto multiply = [](ProductSums& sums, u32 first_position, u32 patch,
                           auto done_reading) __attribute__((always_inline)) {
    const auto run_of = [&](u32 position) {
      const int start = position_start(position) + LEAD - SHIFT;
      return static_cast<const Element*>(__cvta_shared_to_generic(patch)) + start + lane_index() % 4 * PER_WORD;
    };
    const Element* upper = run_of(first_position + fragment_row(0));
    const Element* lower = run_of(first_position + fragment_row(1));
    constexpr int LAST = (K_STEPS - 1) / HELD_K_STEPS * HELD_K_STEPS;
#pragma unroll
    for (int first = 0; first < LAST; first += HELD_K_STEPS)
      add_k_steps<HELD_K_STEPS>(sums, first, upper, lower, [] {});
    add_k_steps<K_STEPS - LAST>(sums, LAST, upper, lower, done_reading);
  };
  stream_patches<FRAGMENTS>(x, outputs, originals, epilogue, tiles, patches, weights, load, multiply);
}
