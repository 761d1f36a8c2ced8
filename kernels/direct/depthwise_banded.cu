// Depthwise convolution on Hopper's tensor cores, for filters so large that the fp32 cores would set the pace.
// 2D, stride 1; f16 and bf16.
//
// Mapping. Along a row, a filter is a banded matrix. One mma.sync takes a pair of channels as it lies in memory, a word
// a pixel: its depth is two quads of 4 input pixels x 2 channels, its columns are 4 output pixels x 2 channels, and its
// 16 rows are units of the tile, each 4 pixels wide and ROWS high. A warp owns 8 channels, whose bands stay in its
// registers, and reads each input row once for all the output rows that it reaches. The bands hold zeros, so non-finite
// sums are recomputed.
//
// Roles. One thread loads patches, one has TMA store; one consumer multiplies. hopper/pipeline.cuh has the barriers.
// Blocks are persistent, and each keeps to one tile of channels.
//
// Shared memory. [barriers][staging buffer][ring of patches]
//
// Limits. Pointers and strides of x and y are multiples of 16 bytes.

#include "hopper/patches.cuh"
#include "hopper/recompute.cuh"

constexpr int ROWS = given::ROWS;    // of a unit
constexpr int WIDTH = given::WIDTH;  // of a tile
constexpr int IMAGES = given::IMAGES;
constexpr int HEIGHT = given::HEIGHT;
constexpr int PATCH_WIDTH = given::PATCH_WIDTH;
constexpr int CONSUMER_REGISTERS = given::CONSUMER_REGISTERS;
constexpr int PRODUCER_REGISTERS = given::PRODUCER_REGISTERS;

constexpr int QUADS = ceil_div(3 + TAPS_WIDE, 4);  // of input pixels, that 4 outputs reach
constexpr int PAIRS = 4;                           // of channels, in a warp
constexpr int CHANNEL_WARPS = TILE_CHANNELS / (2 * PAIRS);
constexpr int PIXEL_BYTES = ELEMENT_BYTES * TILE_CHANNELS;
constexpr int UNITS = WIDTH / 4 * IMAGES * (HEIGHT / ROWS);
static_assert(IS_16_BIT && TAPS_DEEP == 1 && TMA_STORES && !PHASED);
static_assert(WIDTH % 8 == 0 && PATCH_WIDTH % 8 == 0 && PATCH_WIDTH >= WIDTH + 4 * (QUADS - 1));
static_assert(HEIGHT % ROWS == 0 && UNITS <= 16 * CONSUMER_WARPS / CHANNEL_WARPS);

using Bands = u32[TAPS_HIGH][QUADS][PAIRS];
// In a fragment, the halves are two units, and the sides are the two channels of the pair.
using UnitSums = Fragment[ROWS][PAIRS];

__device__ inline void load_bands(Bands& bands, const Element* w, int first_channel, bool exists) {
  // A lane holds one input pixel of a quad, for one output pixel and one channel of the pair.
  const int side = lane_index() / 4 % 2;
  const int first_tap = lane_index() % 4 - lane_index() / 8;
  constexpr int TAPS = TAPS_HIGH * TAPS_WIDE;
  constexpr int NEXT_TAP = SCATTERS ? -1 : 1;  // a scatter takes them in reverse
  w += (first_channel + side) * i64(TAPS) + (SCATTERS ? TAPS - 1 : 0) + first_tap * NEXT_TAP;
#pragma unroll
  for (int row = 0; row < TAPS_HIGH; ++row)
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad)
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair) {
        const Element* from = w + 2 * pair * TAPS + (row * TAPS_WIDE + 4 * quad) * NEXT_TAP;
        const u32 weight = Vector<1>::load(from, exists && u32(first_tap + 4 * quad) < TAPS_WIDE).words[0];
        bands[row][quad][pair] = weight << 16 * side;
      }
}

// This lane's pixel in a unit's first row, in a box of the tile's order whose rows are PITCH pixels long.
template <int PITCH>
__device__ inline u32 pixel_of(u32 unit) {
  const u32 line = unit / (WIDTH / 4);
  return (line / IMAGES * ROWS * IMAGES + line % IMAGES) * PITCH + unit % (WIDTH / 4) * 4 + lane_index() % 4;
}

// Where this lane's four words of an mma's input start in the patch: two units, in each of two quads.
// The swizzle repeats every 8 pixels, so all its other inputs lie at fixed distances from these.
struct InputStarts {
  const char* of_word[4];

  __device__ InputStarts(u32 patch, u32 first_unit, int chunk) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int half = word % 2, quad = word / 2;
      const u32 pixel = pixel_of<PATCH_WIDTH>(min(first_unit + 8 * half, UNITS - 1)) + 4 * quad;
      of_word[word] =
          static_cast<const char*>(__cvta_shared_to_generic(patch + swizzled<PIXEL_BYTES>(pixel, 16 * chunk)));
    }
  }
};

// `one` is 1. An operand's words must lie in neighbouring registers. As plain copies, ptxas would move them there again
// for each product; as results of a multiplication that it cannot see through, they are put there once.
__device__ inline void add_patch(UnitSums& sums, const InputStarts& starts, const Bands& bands, u32 one) {
#pragma unroll
  for (int in_row = 0; in_row < ROWS + TAPS_HIGH - 1; ++in_row)
#pragma unroll
    for (int quad = 0; quad < QUADS; quad += 2) {
      const bool two_quads = quad + 1 < QUADS;
      const int offset = (in_row * IMAGES * PATCH_WIDTH + 4 * quad) * PIXEL_BYTES;
      Chunk inputs[4] = {};
#pragma unroll
      for (int word = 0; word < (two_quads ? 4 : 2); ++word)
        inputs[word] = *reinterpret_cast<const Chunk*>(starts.of_word[word] + offset);
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair) {
        u32 a[4];
#pragma unroll
        for (int word = 0; word < 4; ++word) a[word] = inputs[word].words[pair] * one;
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
          const int tap_row = in_row - row;
          if (tap_row < 0 || tap_row >= TAPS_HIGH) continue;
          if (two_quads) {
            mma(sums[row][pair], a, bands[tap_row][quad][pair], bands[tap_row][quad + 1][pair]);
          } else {
            mma_half_step(sums[row][pair], a[0], a[1], bands[tap_row][quad][pair]);
          }
        }
      }
    }
}

// Finishes the sums into the staging buffer, where their residual lies.
__device__ inline void stage(const UnitSums& sums, const Epilogue& epilogue, const ChannelTerms (&terms)[PAIRS][2],
                             const Staging& staging, u32 first_unit, int chunk) {
#pragma unroll
  for (int row = 0; row < ROWS; ++row)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 unit = first_unit + 8 * half;
      Element* place = staging.element(pixel_of<WIDTH>(unit), PER_CHUNK * chunk) + row * IMAGES * WIDTH * TILE_CHANNELS;
      const Chunk residual = Chunk::load(place, HAS_RESIDUAL && unit < UNITS);
      float outputs[PAIRS][2];
#pragma unroll
      for (int pair = 0; pair < PAIRS; ++pair)
#pragma unroll
        for (int side = 0; side < 2; ++side)
          outputs[pair][side] =
              epilogue.finish(sums[row][pair][half][side], terms[pair][side], residual[2 * pair + side]);
      const Chunk rounded = Chunk::of(flat(outputs));
      if (unit < UNITS) rounded.store(place);
    }
}

__device__ inline void consume(const Originals& originals, const Epilogue& epilogue, const Tiles& tiles,
                               const Patches& patches, int warp) {
  const int chunk = warp % CHANNEL_WARPS;  // of a pixel: this warp's 8 channels
  const int channel = tiles.origin(blockIdx.x).channel + PER_CHUNK * chunk;
  const bool has_channels = channel < tiles.out_channels;
  const u32 first_unit = warp / CHANNEL_WARPS * 16 + fragment_row(0);
  Bands bands;
  load_bands(bands, originals.w, channel, has_channels);
  ChannelTerms terms[PAIRS][2];
#pragma unroll
  for (int i = 0; i < 2 * PAIRS; ++i) terms[i / 2][i % 2] = epilogue.terms(channel + i, has_channels);

  XRing ring{patches.slots};
  for (u32 tile = blockIdx.x, round = 0; tile < tiles.count; tile += gridDim.x, ++round) {
    UnitSums sums = {};
    const InputStarts starts(ring.address, first_unit, chunk);
    ring.await_full();
    add_patch(sums, starts, bands, patches.stride[2]);  // the stride is 1, and the compiler does not know it
    ring.release_after_reads(ring.empty());
    ring.advance();

    recompute_non_finite<1>(sums, originals, [&](u32 fragment, int half, int side) {
      const u32 row = fragment / PAIRS, pair = fragment % PAIRS, unit = first_unit + 8 * half;
      const Tiles::Pixel pixel = tiles.pixel(tiles.origin(tile), pixel_of<WIDTH>(unit) + row * IMAGES * WIDTH);
      return OutputIndex{pixel.exists && has_channels, pixel.number, int(channel + 2 * pair + side)};
    });
    patches.staging.await_vacant(0, round);
    stage(sums, epilogue, terms, patches.staging, first_unit, chunk);
    patches.staging.hand_over();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    depthwise_banded(const __grid_constant__ TensorMap x, const __grid_constant__ OutputMaps outputs,
                     const __grid_constant__ Epilogue epilogue, const __grid_constant__ Tiles tiles,
                     const __grid_constant__ Patches patches, const __grid_constant__ Originals originals) {
  const int warp = start_block(x, outputs, patches);
  if (warp < FIRST_PRODUCER) {
    raise_registers<CONSUMER_REGISTERS>();
    consume(originals, epilogue, tiles, patches, warp);
  } else {
    lower_registers<PRODUCER_REGISTERS>();
    move_patches(outputs, tiles, patches, warp, [&](const XRing& ring, const Origin& corner) {
      load_box(ring.destination(), x, corner.channel, corner.at[2], corner.image, corner.at[1], 0);
    });
  }
}
