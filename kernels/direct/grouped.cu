// Convolution of narrow groups on Hopper. Any rank, stride and dilation; f16, bf16 and tf32.
//
// Mapping. A bundle is a few whole groups, whose inputs are whole chunks and whose outputs are a multiple of 8. A tile
// holds BUNDLES of them, and each is a product of its own: wgmma is only BUNDLE_OUT wide. A bundle's weights are
// block-diagonal, and its depth runs from one tap on into the next. ldmatrix gathers a tap from the patch, so the input
// is read once whatever the stride. See hopper/packed.cuh for the roles and shared memory. The taps that a phase of a
// scatter lacks are zeros too.
//
// Limits. The pointer and strides of x are multiples of 16 bytes.

#include "hopper/packed.cuh"

constexpr int BUNDLES = given::BUNDLES;
constexpr int BUNDLE_GROUPS = given::BUNDLE_GROUPS;
constexpr int GROUP_IN = given::GROUP_IN;  // channels
constexpr int GROUP_OUT = given::GROUP_OUT;
constexpr int PIXEL_BYTES = given::PIXEL_BYTES;  // in a patch
constexpr int W_VECTOR = given::W_VECTOR;        // the most weights in one load

constexpr int BUNDLE_IN = BUNDLE_GROUPS * GROUP_IN;
constexpr int BUNDLE_OUT = BUNDLE_GROUPS * GROUP_OUT;
constexpr int TAPS = TAPS_DEEP * TAPS_HIGH * TAPS_WIDE;
constexpr int TAP_CHUNKS = BUNDLE_IN / PER_CHUNK, CHUNKS = TAPS * TAP_CHUNKS;  // of a bundle's depth
static_assert(DTYPE != F32 && (W_VECTOR == 1 || !SCATTERS));
static_assert(BUNDLE_IN % PER_CHUNK == 0 && BUNDLE_OUT % 8 == 0 && GROUP_IN % W_VECTOR == 0);
static_assert(K_STEPS == ceil_div(CHUNKS, 2) && TILE_CHANNELS == BUNDLES * BUNDLE_OUT);

constexpr int HELD_K_STEPS = given::HELD_K_STEPS;  // whose inputs are in registers at once

// In pixels of the patch, which is laid out [depth][height][image][width].
struct Pitches {
  int tap[3], down, image, across;

  __device__ int of_tap(int number) const {
    const int row = number / TAPS_WIDE;
    return row / TAPS_HIGH * tap[0] + row % TAPS_HIGH * tap[1] + number % TAPS_WIDE * tap[2];
  }
};

// `pixel` is the one that this lane names to ldmatrix, counted from `patch`.
template <class DoneReading>
__device__ inline void sum_taps(ProductSums& sums, u32 patch, u32 pixel, const Pitches& pitches,
                                DoneReading done_reading) {
  const bool names_right_chunk = lane_index() >= 16;
#pragma unroll
  for (int first = 0; first < K_STEPS; first += HELD_K_STEPS) {
    u32 inputs[HELD_K_STEPS][BUNDLES][4];
#pragma unroll
    for (int held = 0; held < HELD_K_STEPS; ++held) {
      const int k = first + held;
      if (k >= K_STEPS) continue;
      // A k-step's two chunks may be of two taps. Past the last chunk, the weights are zeros.
      const int left = 2 * k, right = least(left + 1, CHUNKS - 1);
      const int left_tap = pitches.of_tap(left / TAP_CHUNKS), right_tap = pitches.of_tap(right / TAP_CHUNKS);
      const u32 moved = pixel + (names_right_chunk ? right_tap : left_tap);
      const u32 in_tap = left % TAP_CHUNKS + names_right_chunk * (right % TAP_CHUNKS - left % TAP_CHUNKS);
#pragma unroll
      for (int bundle = 0; bundle < BUNDLES; ++bundle) {
        const u32 byte = (bundle * TAP_CHUNKS + in_tap) * 16;
        load_matrices(inputs[held][bundle], patch + swizzled<PIXEL_BYTES>(moved, byte));
      }
    }

    begin_products();
#pragma unroll
    for (int held = 0; held < HELD_K_STEPS; ++held) {
      const int k = first + held;
      if (k >= K_STEPS) continue;
#pragma unroll
      for (int bundle = 0; bundle < BUNDLES; ++bundle)
        wgmma(sums + bundle * BUNDLE_OUT / 8, inputs[held][bundle], packed_weights(k, false, bundle * BUNDLE_OUT),
              k > 0);
    }
    commit_products();
    if (first + HELD_K_STEPS >= K_STEPS) done_reading();
    await_sums(sums);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    grouped(const __grid_constant__ TensorMap x, const __grid_constant__ OutputMaps outputs,
            const __grid_constant__ Epilogue epilogue, const __grid_constant__ Tiles tiles,
            const __grid_constant__ Patches patches, const __grid_constant__ Originals originals,
            const __grid_constant__ Pitches pitches) {
  const Phase phase = tiles.origin(blockIdx.x).phase;  // of all the block's tiles
  const auto weights = [&](u32 channel, u32 chunk, bool wanted) {
    // The chunk's first input channel, counted from the start of this output channel's own group.
    const int first = chunk % TAP_CHUNKS * PER_CHUNK - channel / GROUP_OUT % BUNDLE_GROUPS * GROUP_IN;
    const int tap = chunk / TAP_CHUNKS;
    wanted &= chunk < CHUNKS;
    const Element* from = originals.w + (i64(channel) * TAPS + tap) * GROUP_IN + first;
    int step = 1;  // to the next input channel
    if constexpr (SCATTERS) {
      const int row = tap / TAPS_WIDE, deep = row / TAPS_HIGH, high = row % TAPS_HIGH, wide = tap % TAPS_WIDE;
      wanted &= phase.has_tap(deep, high, wide);
      step = tiles.phases.filter_taps() * GROUP_OUT;
      from = originals.w + i64(int(channel / GROUP_OUT * GROUP_IN) + first) * step +
             tiles.phases.filter_tap(phase, deep, high, wide) * GROUP_OUT + channel % GROUP_OUT;
    }
    return gather_chunk<W_VECTOR>(
        [&](int e) { return Vector<W_VECTOR>::load(from + e * step, wanted && u32(first + e) < GROUP_IN); });
  };
  const auto load = [&](const XRing& ring, const Origin& corner) {
    const int channel = u32(corner.channel) / GROUP_OUT * GROUP_IN;
    load_box(ring.destination(), x, channel, corner.at[2], corner.image, corner.at[1], corner.at[0]);
  };
  const auto multiply = [&](ProductSums& sums, u32 first_position, u32 patch,
                            auto done_reading) __attribute__((always_inline)) {
    u32 down = first_position + lane_index() % 16;
    const int across = tiles.pitch.peel(down);
    const int image = tiles.images.peel(down);
    const u32 pixel = down < tiles.height ? down * pitches.down + image * pitches.image + across * pitches.across : 0;
    if constexpr (128 % PIXEL_BYTES == 0) {
      // Counted from address 0, a swizzled tap's address differs with the slot, and the compiler holds none of them.
      sum_taps(sums, 0, patch / PIXEL_BYTES + pixel, pitches, done_reading);
    } else {
      sum_taps(sums, patch + pixel * PIXEL_BYTES, 0, pitches, done_reading);
    }
  };
  stream_patches<BUNDLE_OUT / 8>(x, outputs, originals, epilogue, tiles, patches, weights, load, multiply);
}
