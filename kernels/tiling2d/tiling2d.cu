// Implicit GEMM on the fp32 cores. Any rank, stride, dilation, alignment and grouping; f16, bf16 and f32.
//
// Mapping. Rows are output pixels and columns are the output channels of one group; see product.cuh.
// Both operands are gathered along the depth, in vectors of X_VECTOR channels.

#include "common/channel_epilogue.cuh"
#include "common/gather.cuh"
#include "tiling2d/product.cuh"

constexpr int X_VECTOR = given::X_VECTOR;
static_assert(DTYPE != TF32 && TILE_DEPTH % X_VECTOR == 0);

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tiling2d(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
             const __grid_constant__ Geometry g, const TileOrder order) {
  const GroupTile tile(g, order, TILE_ROWS, TILE_COLUMNS, blockIdx.x);
  x += tile.in_channel;
  w += i64(tile.out_channel) * g.depth;

  Panel<TILE_ROWS, X_VECTOR, true> a;
  Panel<TILE_COLUMNS, X_VECTOR, true> b;
  Place pixels[a.COUNT];
#pragma unroll
  for (int i = 0; i < a.COUNT; ++i) pixels[i] = place_of_pixel(g, tile.first_pixel + a.line(i));
  await_previous_kernel();

  ThreadSums sums = {};
  add_product(sums, g.depth, a, b, [&](u32 first) {
    const u32 k = first + a.depth(0);
    const Place tap = place_of_tap(g, k);
#pragma unroll
    for (int i = 0; i < a.COUNT; ++i)
      a.held[i] =
          Vector<X_VECTOR>::load(x + Offset(pixels[i].offset + tap.offset), k < g.depth & is_inside(g, pixels[i], tap));
#pragma unroll
    for (int i = 0; i < b.COUNT; ++i)
      b.held[i] =
          Vector<X_VECTOR>::load(w + (Offset(b.line(i)) * g.depth + k), k < g.depth & b.line(i) < tile.channels);
  });

#pragma unroll
  for (int first = 0; first < THREAD_COLUMNS; first += 4) {
    const int channel = tile.out_channel + column_of(first), remaining = tile.channels - column_of(first);
    ChannelTerms terms[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) terms[j] = epilogue.terms(channel + j, j < remaining);
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; ++i) {
      const Offset pixel = tile.first_pixel + row_of(i);
      finish_channels<4>(sums[i] + first, epilogue, terms, pixel, channel, pixel < g.pixels ? remaining : 0);
    }
  }
  store_tile(sums, y + tile.first_pixel * Offset(g.y_pitch) + tile.out_channel, g.y_pitch, g.pixels - tile.first_pixel,
             tile.channels);
}
