// Implicit GEMM on the fp32 cores. Any rank, stride, dilation, alignment and grouping; f16, bf16 and f32.
//
// Mapping. Rows are output pixels and columns are the output channels of one group; see tiling2d_product.cuh.
// Both operands are gathered along the depth, in vectors of X_VECTOR channels.
//
// Constants: X_VECTOR, and the ones of the headers.

#include "geometry.cuh"
#include "tiling2d_product.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tiling2d(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
             const Divisor channel_tiles, const Divisor groups) {
  const GroupTile tile(g, channel_tiles, groups, TILE_ROWS, TILE_COLUMNS);
  x += tile.in_channel;
  w += i64(tile.out_channel) * g.depth;

  Panel<TILE_ROWS, X_VECTOR, true> a;
  Panel<TILE_COLUMNS, X_VECTOR, true> b;
  Place pixels[a.COUNT];
#pragma unroll
  for (int i = 0; i < a.COUNT; ++i) pixels[i] = g.pixel(tile.first_pixel + a.line(i));
  await_previous_kernel();

  ThreadSums sums;
#pragma unroll
  for (int j = 0; j < THREAD_COLUMNS; ++j) {
    const float start = bias_at(bias, tile.out_channel + column_of(j), column_of(j) < tile.channels);
#pragma unroll
    for (auto& row : sums) row[j] = start;
  }

  add_product(sums, g.depth, a, b, [&](u32 first) {
    const u32 k = first + a.depth(0);
    const Place tap = g.tap(k);
#pragma unroll
    for (int i = 0; i < a.COUNT; ++i)
      a.held[i] =
          Vector<X_VECTOR>::load(x + Offset(pixels[i].offset + tap.offset), k < g.depth & g.inside(pixels[i], tap));
#pragma unroll
    for (int i = 0; i < b.COUNT; ++i)
      b.held[i] =
          Vector<X_VECTOR>::load(w + (Offset(b.line(i)) * g.depth + k), k < g.depth & b.line(i) < tile.channels);
  });
  store_tile(sums, y + tile.first_pixel * Offset(g.y_pitch) + tile.out_channel, g.y_pitch, g.pixels - tile.first_pixel,
             tile.channels);
}
