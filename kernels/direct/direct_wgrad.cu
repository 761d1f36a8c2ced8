// The weight gradient on the fp32 cores. It takes every valid problem.
//
// Mapping. A thread has one tap and input channel, for a run of CHANNELS output channels of one group. A block has
// LANES of these, and ROWS rows of threads, which take the pixels of its split in turn. See common/gradient.cuh.

#include "common/block_sum.cuh"
#include "common/gather.cuh"
#include "common/gradient.cuh"

constexpr int CHANNELS = given::CHANNELS;
constexpr int LANES = given::LANES;
constexpr int ROWS = given::ROWS;

// How the threads' weights are numbered: through the filter, then by runs of channels, then by groups.
struct Weights {
  Divisor tiles;  // of LANES each
  Divisor depth, runs;
  int splits;
};

struct Weight {
  int in_filter, in_channel, out_channel;
  int channels;  // that remain in the group; none if it does not exist

  __device__ Weight(const Geometry& g, const Weights& weights, u32 tile, u32 lane) {
    Offset number = Offset(tile) * LANES + lane;
    in_filter = weights.depth.peel(number);
    const int first = weights.runs.peel(number) * CHANNELS;
    in_channel = number * g.group_in.value;
    out_channel = number * g.group_out + first;
    channels = number < g.groups ? g.group_out - first : 0;
  }
};

extern "C" __global__ void __launch_bounds__(LANES* ROWS, 1)
    direct_wgrad(const Element* x, const Element* dy, const __grid_constant__ Gradient gradient,
                 const __grid_constant__ Geometry g, const __grid_constant__ Weights weights) {
  u32 split = blockIdx.x;
  const u32 tile = weights.tiles.peel(split);
  const Weight own(g, weights, tile, threadIdx.x % LANES);
  const Place tap = place_of_tap(g, own.in_filter);
  const i64 pixels = own.channels > 0 ? g.pixels : 0;
  await_previous_kernel();

  float sums[CHANNELS] = {};
#pragma unroll 4
  for (i64 pixel = i64(split) * ROWS + threadIdx.x / LANES; pixel < pixels; pixel += i64(weights.splits) * ROWS) {
    const Place place = place_of_pixel(g, pixel);
    const float input =
        Vector<1>::load(x + own.in_channel + Offset(place.offset + tap.offset), is_inside(g, place, tap))[0];
#pragma unroll
    for (int j = 0; j < CHANNELS; ++j)
      sums[j] =
          fmaf(input, Vector<1>::load(dy + pixel * g.y_pitch + own.out_channel + j, j < own.channels)[0], sums[j]);
  }
  sum_over_rows<ROWS, LANES>(sums, [&](u32 lane, int j, float total) {
    const Weight weight(g, weights, tile, lane);
    gradient.store(split, i64(weight.out_channel + j) * g.depth + weight.in_filter, total, j < weight.channels);
  });
}
