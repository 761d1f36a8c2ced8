// Convolution of narrow groups on Hopper. Any rank, stride and dilation; f16, bf16 and tf32.
//
// Mapping. A bundle is a few whole groups, whose inputs are whole chunks and whose outputs are a multiple of 8. A tile
// holds BUNDLES of them, and each is a product of its own: wgmma is only BUNDLE_OUT wide. ldmatrix gathers a tap from
// the patch, so the input is read once whatever the stride. See tma_packed.cuh for the roles.
// A bundle's weights are block-diagonal, and filled up with zeros to whole steps. So a NaN or infinity can spread to
// nearby groups, in its own sample.
//
// Limits. The pointer and strides of x are multiples of 16 bytes.
// Constants: BUNDLES, BUNDLE_GROUPS, GROUP_IN, GROUP_OUT, TAPS_DEEP, TAPS_HIGH, TAPS_WIDE, PIXEL_BYTES (in a patch),
// W_VECTOR, PITCHES_BYTES, and the ones of the headers.

#include "tma_packed.cuh"

constexpr int BUNDLE_IN = BUNDLE_GROUPS * GROUP_IN, BUNDLE_OUT = BUNDLE_GROUPS * GROUP_OUT;
constexpr int TAPS = TAPS_DEEP * TAPS_HIGH * TAPS_WIDE, BUNDLE_STEPS = ceil_div(BUNDLE_IN * ELEMENT_BYTES, 32);
constexpr int TAP_STEPS = BUNDLES * BUNDLE_STEPS, BATCH = ceil_div(6, TAP_STEPS);  // taps in registers at once
static_assert(STEPS == TAPS * BUNDLE_STEPS && TILE_CHANNELS == BUNDLES * BUNDLE_OUT);

// In pixels of the patch, which is laid out [depth][height][image][width].
struct Pitches {
  int tap[3], down, image, across;
};
static_assert(sizeof(Pitches) == PITCHES_BYTES);

// `pixel` is the one that this lane names to ldmatrix, counted from `patch`.
inline void add_taps(Sums& sums, u32 patch, u32 pixel, const Pitches& pitches) {
#pragma unroll
  for (int first = 0; first < TAPS; first += BATCH) {
    u32 a[BATCH][TAP_STEPS][4];
#pragma unroll
    for (int i = 0; i < BATCH * TAP_STEPS; ++i) {
      const int tap = first + i / TAP_STEPS, d = tap / TAPS_WIDE / TAPS_HIGH, h = tap / TAPS_WIDE % TAPS_HIGH;
      const u32 moved = pixel + (d * pitches.tap[0] + h * pitches.tap[1] + tap % TAPS_WIDE * pitches.tap[2]);
      const u32 byte =
          i % TAP_STEPS / BUNDLE_STEPS * BUNDLE_IN * ELEMENT_BYTES + i % BUNDLE_STEPS * 32 + lane_index() / 16 * 16;
      if (tap < TAPS) load_matrices(a[i / TAP_STEPS][i % TAP_STEPS], patch + swizzled<PIXEL_BYTES>(moved, byte));
    }
    begin_products();
#pragma unroll
    for (int i = 0; i < BATCH * TAP_STEPS; ++i) {
      const int bundle = i % BUNDLES, k = i / BUNDLES % BUNDLE_STEPS, tap = first + i / TAP_STEPS;
      if (tap < TAPS)
        wgmma(sums + bundle * BUNDLE_OUT / 2, a[i / TAP_STEPS][bundle * BUNDLE_STEPS + k],
              packed_weights(tap * BUNDLE_STEPS + k, false, bundle * BUNDLE_OUT));
    }
    finish_products(sums);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    grouped(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y_map, const Element* w,
            const Element* bias, Element* y, const __grid_constant__ Tiles tiles,
            const __grid_constant__ Patches patches, const __grid_constant__ Pitches pitches) {
  const auto weights = [&](u32 channel, u32 chunk, bool wanted) {
    const int first = chunk % (2 * BUNDLE_STEPS) * PER_CHUNK - channel / GROUP_OUT % BUNDLE_GROUPS * GROUP_IN;
    const Element* from = w + (i64(channel) * TAPS + chunk / (2 * BUNDLE_STEPS)) * GROUP_IN + first;
    Vector<W_VECTOR> pieces[PER_CHUNK / W_VECTOR];
#pragma unroll
    for (int e = 0; e < PER_CHUNK; e += W_VECTOR)
      pieces[e / W_VECTOR] = Vector<W_VECTOR>::load(from + e, wanted && u32(first + e) < GROUP_IN);
    return gather_chunk([&](int e) {
      const u32 word = pieces[e / W_VECTOR].words[e % W_VECTOR / PER_WORD];
      return HALF ? word >> e % W_VECTOR % 2 * 16 & 0xffff : word;
    });
  };
  const auto load = [&](const XRing& ring, const Origin& corner) {
    const int channel = u32(corner.channel) / GROUP_OUT * GROUP_IN;
    load_box(ring.destination(), x, channel, corner.at[2], corner.n, corner.at[1], corner.at[0]);
  };
  const auto multiply = [&](Sums& sums, u32 row, u32 patch) __attribute__((always_inline)) {
    u32 down = row + lane_index() % 16;
    const int across = tiles.pitch.peel(down), image = tiles.images.peel(down);
    const u32 pixel = down < tiles.height ? down * pitches.down + image * pitches.image + across * pitches.across : 0;
    // Counted from address 0, a swizzled tap's address differs with the slot, and the compiler holds none of them.
    if constexpr (128 % PIXEL_BYTES == 0) add_taps(sums, 0, patch / PIXEL_BYTES + pixel, pitches);
    if constexpr (128 % PIXEL_BYTES != 0) add_taps(sums, patch + pixel * PIXEL_BYTES, 0, pitches);
  };
  stream_patches(x, y_map, bias, y, tiles, patches, weights, load, multiply);
}
