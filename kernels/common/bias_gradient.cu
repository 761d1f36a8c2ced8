// The gradient of a bias: dy summed over its pixels, in fp32.
//
// Mapping. A block takes LANES runs of VECTOR channels, and one split of the pixels. Its rows of threads take those in
// turn. With several splits, sum_partials.cu follows.

#include "common/block_sum.cuh"
#include "common/divisor.cuh"

constexpr int LANES = given::LANES;
constexpr int ROWS = given::ROWS;
constexpr int VECTOR = given::VECTOR;

struct Columns {
  const Element* dy;
  float* sums;
  i64 pixels, dy_pitch, sums_pitch;
  Divisor channel_tiles;
  int channels, splits;
};

extern "C" __global__ void __launch_bounds__(LANES* ROWS) bias_gradient(const __grid_constant__ Columns columns) {
  constexpr int AT_ONCE = 8;  // loads that a thread has in flight
  u32 split = blockIdx.x;
  const u32 block_channel = columns.channel_tiles.peel(split) * LANES * VECTOR;
  const u32 channel = block_channel + threadIdx.x % LANES * VECTOR;
  const i64 pixels = channel < columns.channels ? columns.pixels : 0;
  await_previous_kernel();

  float sums[VECTOR] = {};
#pragma unroll 1
  for (i64 first = i64(split) * AT_ONCE * ROWS + threadIdx.x / LANES; first < pixels;
       first += i64(columns.splits) * AT_ONCE * ROWS) {
    Vector<VECTOR> terms[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const i64 pixel = first + i * ROWS;
      terms[i] = Vector<VECTOR>::load(columns.dy + pixel * columns.dy_pitch + channel, pixel < pixels);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i)
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) sums[v] += terms[i][v];
  }
  sum_over_rows<ROWS, LANES>(sums, [&](u32 lane, u32 v, float total) {
    const u32 own = block_channel + lane * VECTOR + v;
    if (own < columns.channels) columns.sums[split * columns.sums_pitch + own] = total;
  });
}
