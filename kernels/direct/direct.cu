// Direct convolution on the fp32 cores, with no shared memory. It takes every gather and scatter.
//
// Mapping. A thread computes PIXELS output pixels by a run of CHANNELS output channels of one group. It walks the taps,
// and within a tap the group's input channels, X_VECTOR a step. Neighbouring threads take LANES runs of channels and
// then the next pixels, so that a warp shares both its inputs and its weights through L1.

#include "common/channel_epilogue.cuh"
#include "common/gather.cuh"
#include "common/long_sum.cuh"
#include "common/ptx.cuh"

constexpr bool SCATTERS = given::SCATTERS;  // then the Geometry has the layer's own filter, and the whole output
constexpr int PIXELS = given::PIXELS;
constexpr int CHANNELS = given::CHANNELS;
constexpr int LANES = given::LANES;
constexpr int THREADS = given::THREADS;
constexpr int X_VECTOR = given::X_VECTOR;
constexpr bool ONE_VECTOR = given::ONE_VECTOR;  // X_VECTOR is all the channels that a group has
static_assert(THREADS % LANES == 0 && PER_CHUNK % X_VECTOR == 0);

constexpr int PIXEL_LANES = THREADS / LANES;
constexpr bool SMALL_TILE = PIXELS * CHANNELS <= 8;  // it has registers to spare
using Sums = float[PIXELS][CHANNELS];

// How runs of channels are numbered.
struct Runs {
  Divisor channel_tiles;  // of LANES runs each, through all groups
  Divisor of_group;
};

__device__ inline void add_products(Sums& sums, const Vector<X_VECTOR> (&inputs)[PIXELS],
                                    const Vector<X_VECTOR> (&weights)[CHANNELS]) {
#pragma unroll
  for (int e = 0; e < X_VECTOR; ++e)
#pragma unroll
    for (int p = 0; p < PIXELS; ++p)
#pragma unroll
      for (int j = 0; j < CHANNELS; ++j) sums[p][j] = fmaf(inputs[p][e], weights[j][e], sums[p][j]);
}

// In these two, x starts at the group's first input channel, and w at the thread's first output channel, from which on
// `channels` remain in the group.
__device__ inline void add_gathered(Sums& sums, LongSum<Sums>& long_sum, const Element* x, const Element* w,
                                    const Geometry& g, const Place (&pixels)[PIXELS], int channels) {
#pragma unroll 1
  for (u32 k = 0; k < g.depth;) {  // a filter row at a time
    Place tap = place_of_tap(g, k);
#pragma unroll(ONE_VECTOR && PIXELS * CHANNELS * X_VECTOR <= 16 ? 4 : 1)  // so that several loads are in flight
    for (u32 across = 0; across < g.taps[2].value; ++across) {
      bool inside[PIXELS];
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) inside[p] = is_inside(g, pixels[p], tap);
#pragma unroll 1
      for (u32 c = 0; c < (ONE_VECTOR ? X_VECTOR : g.group_in.value); c += X_VECTOR, k += X_VECTOR) {
        Vector<X_VECTOR> inputs[PIXELS], weights[CHANNELS];
#pragma unroll
        for (int p = 0; p < PIXELS; ++p)
          inputs[p] = Vector<X_VECTOR>::load(x + Offset(pixels[p].offset + tap.offset + c), inside[p]);
#pragma unroll
        for (int j = 0; j < CHANNELS; ++j)
          weights[j] = Vector<X_VECTOR>::load(w + (Offset(j) * g.depth + k), j < channels);
        add_products(sums, inputs, weights);
        if (long_sum.ends_segment()) long_sum.carry(sums);
      }
      tap.at[2] += g.dilation[2];
      tap.offset += Offset(g.dilation[2] * g.x_stride[2]);
    }
  }
}

// Each output tries every tap of the filter. See common/scatter.cuh for the layout of the weights.
__device__ inline void add_scattered(Sums& sums, LongSum<Sums>& long_sum, const Element* x, const Element* w,
                                     const Geometry& g, Offset first_pixel, int channels) {
  const Offset in_channel_pitch = Offset(g.filter_taps()) * g.group_out;
#pragma unroll 1
  for (u32 tap = 0; tap < g.filter_taps(); ++tap, w += g.group_out) {
    Offset sources[PIXELS];
    bool lands[PIXELS], any_lands = false;
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
      lands[p] = g.find_source<FIRST_AXIS>(sources[p], min(first_pixel + p * PIXEL_LANES, Offset(g.pixels - 1)), tap);
      any_lands |= lands[p];
    }
    if (!any_lands) continue;
#pragma unroll 1
    for (u32 c = 0; c < g.group_in.value; ++c) {
      float weights[CHANNELS];
#pragma unroll
      for (int j = 0; j < CHANNELS; ++j) weights[j] = Vector<1>::load(w + c * in_channel_pitch + j, j < channels)[0];
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) {
        const float input = Vector<1>::load(x + Offset(sources[p] + c), lands[p])[0];
#pragma unroll
        for (int j = 0; j < CHANNELS; ++j)
          if (lands[p]) sums[p][j] = fmaf(input, weights[j], sums[p][j]);
      }
      if (long_sum.ends_segment()) long_sum.carry(sums);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    direct(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
           const __grid_constant__ Geometry g, const Runs runs) {
  u32 tile = blockIdx.x;
  u32 group = runs.channel_tiles.peel(tile) * LANES + threadIdx.x % LANES;
  const int first_channel = runs.of_group.peel(group) * CHANNELS;
  const int channels = g.group_out - first_channel;  // that remain in the group
  const int out_channel = group * g.group_out + first_channel;
  const Offset first_pixel = Offset(tile) * (PIXEL_LANES * PIXELS) + threadIdx.x / LANES;
  Place pixels[PIXELS];  // of a gather
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) pixels[p] = place_of_pixel(g, first_pixel + p * PIXEL_LANES);
  await_previous_kernel();
  if (group >= g.groups) return;
  x += group * g.group_in.value;
  ChannelTerms terms[CHANNELS];
  const auto load_terms = [&] {
#pragma unroll
    for (int j = 0; j < CHANNELS; ++j) terms[j] = epilogue.terms(out_channel + j, j < channels);
  };
  if constexpr (SMALL_TILE) load_terms();

  Sums sums = {};
  LongSum<Sums> long_sum;
  if constexpr (SCATTERS) {
    w += Offset(group) * g.group_in.value * g.filter_taps() * g.group_out + first_channel;
    add_scattered(sums, long_sum, x, w, g, first_pixel, channels);
  } else {
    add_gathered(sums, long_sum, x, w + i64(out_channel) * g.depth, g, pixels, channels);
  }
  long_sum.collect(sums);
  if constexpr (!SMALL_TILE) load_terms();

#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const Offset pixel = first_pixel + p * PIXEL_LANES;
    finish_channels<CHANNELS>(sums[p], epilogue, terms, pixel, out_channel, pixel < g.pixels ? channels : 0);
  }
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const Offset pixel = first_pixel + p * PIXEL_LANES;
    if (pixel < g.pixels) store_channels<CHANNELS>(y + pixel * Offset(g.y_pitch) + out_channel, sums[p], channels);
  }
}
