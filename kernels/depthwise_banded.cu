// Depthwise convolution on Hopper's tensor cores, for filters so large that the fp32 cores would set the pace.
// 2D, stride 1; f16 and bf16.
//
// Mapping. Along a row, a filter is a banded matrix. One mma.sync takes a pair of channels as it lies in memory, a word
// a pixel: its depth is 8 input pixels x 2 channels, its columns are 4 output pixels x 2 channels, and its 16 rows are
// units of the tile, each 4 pixels wide and ROWS high. A warp owns 8 channels, whose bands stay in its registers, and
// reads each input row once for all the output rows that it reaches. The bands hold zeros, so a NaN or infinity can
// spread along its row, and to the other channel of its pair, in its own sample.
//
// Roles. One thread loads patches, one stores; two warpgroups multiply. See tma_pipeline.cuh for the barriers.
// Blocks are persistent, and each keeps to one tile of channels.
//
// Limits. Pointers and strides of x and y are multiples of 16 bytes.
// Constants: TAPS_HIGH, TAPS_WIDE, ROWS, WIDTH, IMAGES, HEIGHT, PATCH_WIDTH, THREADS, CONSUMER_REGISTERS,
// PRODUCER_REGISTERS, and the ones of the headers.

#include "tma_patches.cuh"

constexpr int QUADS = ceil_div(3 + TAPS_WIDE, 4);  // of input pixels, that 4 outputs reach
constexpr int CHANNEL_WARPS = TILE_CHANNELS / 8, PIXEL_BYTES = 2 * TILE_CHANNELS;
constexpr int UNITS = WIDTH / 4 * IMAGES * (HEIGHT / ROWS);
static_assert(PATCH_WIDTH >= WIDTH + 4 * (QUADS - 1) && PATCH_WIDTH % 8 == 0 && WIDTH % 8 == 0 &&
              UNITS <= 16 * TEAM_WARPS / CHANNEL_WARPS);

using Bands = u32[TAPS_HIGH][QUADS][4];  // the last index is the pair of channels

inline void load_bands(Bands& bands, const Element* w, int first_channel, bool exists) {
  const int odd = lane_index() / 4 % 2, first_tap = lane_index() % 4 - lane_index() / 8;
  w += (first_channel + odd) * i64(TAPS_HIGH * TAPS_WIDE) + first_tap;
#pragma unroll
  for (int i = 0; i < TAPS_HIGH * QUADS * 4; ++i) {
    const int row = i / 4 / QUADS, quad = i / 4 % QUADS, pair = i % 4;
    const Element* from = w + (2 * pair * TAPS_HIGH + row) * TAPS_WIDE + 4 * quad;
    bands[row][quad][pair] = Vector<1>::load(from, exists && u32(first_tap + 4 * quad) < TAPS_WIDE).words[0]
                             << 16 * odd;
  }
}

// The first pixel of a unit, in a box of the tile's order whose rows are PITCH pixels long.
template <int PITCH>
inline u32 pixel_of(u32 unit) {
  const u32 line = unit / (WIDTH / 4);
  return (line / IMAGES * ROWS * IMAGES + line % IMAGES) * PITCH + unit % (WIDTH / 4) * 4 + lane_index() % 4;
}

inline void consume(const Element* w, const Element* bias, const Tiles& tiles, const Patches& patches, int warp) {
  const int chunk = warp % CHANNEL_WARPS, channel = tiles.origin(blockIdx.x).channel + 8 * chunk;
  const u32 first_unit = warp / CHANNEL_WARPS * 16 + lane_index() / 4;
  Bands bands;
  load_bands(bands, w, channel, channel < tiles.out_channels);
  u32 starts[4];
#pragma unroll
  for (int pair = 0; pair < 4; ++pair) {
    const auto start = [&](int i) { return bias_at(bias, channel + 2 * pair + i, channel < tiles.out_channels); };
    starts[pair] = pack(start(0), start(1));
  }

  // An operand's words must lie in neighbouring registers. As plain copies, ptxas would move them there again for each
  // product; as results of a multiplication that it cannot see through, they are put there once.
  const u32 one = patches.stride[2];
  XRing ring{patches.slots};
  for (u32 tile = blockIdx.x, round = 0; tile < tiles.count; tile += gridDim.x, ++round, ring.advance()) {
    float sums[ROWS][4][4];
#pragma unroll
    for (int i = 0; i < ROWS * 16; ++i) sums[i / 16][i / 4 % 4][i % 4] = unpack(starts[i / 4 % 4], i % 2);
    // The swizzle repeats every 8 pixels, so all other inputs lie at fixed distances from these.
    const char* firsts[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const u32 pixel = pixel_of<PATCH_WIDTH>(min(first_unit + j % 2 * 8, UNITS - 1)) + j / 2 * 4;
      firsts[j] =
          static_cast<const char*>(__cvta_shared_to_generic(ring.address + swizzled<PIXEL_BYTES>(pixel, 16 * chunk)));
    }
    ring.await_full();

#pragma unroll
    for (int i = 0; i < ROWS + TAPS_HIGH - 1; ++i)
#pragma unroll
      for (int quad = 0; quad < QUADS; quad += 2) {
        Chunk inputs[4] = {};
#pragma unroll
        for (int j = 0; j < (quad + 1 < QUADS ? 4 : 2); ++j)
          inputs[j] = *reinterpret_cast<const Chunk*>(firsts[j] + (i * IMAGES * PATCH_WIDTH + 4 * quad) * PIXEL_BYTES);
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          u32 a[4];
#pragma unroll
          for (int j = 0; j < 4; ++j) a[j] = inputs[j].words[pair] * one;
#pragma unroll
          for (int row = 0; row < ROWS; ++row) {
            if (i < row || i - row >= TAPS_HIGH) continue;
            if (quad + 1 < QUADS) mma(sums[row][pair], a, bands[i - row][quad][pair], bands[i - row][quad + 1][pair]);
            if (quad + 1 == QUADS) mma_half_depth(sums[row][pair], a[0], a[1], bands[i - row][quad][pair]);
          }
        }
      }
    ring.release(ring.empty());

    patches.staging.await_vacant(0, round);
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) {
      const u32 row = i / 2, half = i % 2, unit = first_unit + 8 * half;
      Chunk outputs;
#pragma unroll
      for (int pair = 0; pair < 4; ++pair)
        outputs.words[pair] = pack(sums[row][pair][2 * half], sums[row][pair][2 * half + 1]);
      Element* to = reinterpret_cast<Element*>(shared_memory + patches.staging.at(pixel_of<WIDTH>(unit), 8 * chunk));
      if (unit < UNITS) outputs.store(to + row * IMAGES * WIDTH * TILE_CHANNELS);
    }
    patches.staging.hand_over();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    depthwise_banded(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap y_map, const Element* w,
                     const Element* bias, const __grid_constant__ Tiles tiles,
                     const __grid_constant__ Patches patches) {
  const int warp = start_block(x, y_map, patches);
  if (warp < CONSUMER_WARPS) {
    raise_registers<CONSUMER_REGISTERS>();
    consume(w, bias, tiles, patches, warp);
  } else {
    lower_registers<PRODUCER_REGISTERS>();
    move_patches(y_map, tiles, patches, warp, [&](const XRing& ring, const Origin& corner) {
      load_box(ring.destination(), x, corner.channel, corner.at[2], corner.n, corner.at[1], 0);
    });
  }
}
