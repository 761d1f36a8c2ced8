// Direct convolution on the fp32 cores, with no shared memory. It takes every valid problem.
//
// Mapping. A thread computes PIXELS output pixels by CHANNELS output channels of one group. It walks the taps, and
// within a tap the group's input channels, X_VECTOR at a time. Neighbouring threads take LANES blocks of channels and
// then the next pixels, so that a warp shares both its inputs and its weights through L1.
//
// Constants: those above, ONE_VECTOR (X_VECTOR is all the group has), THREADS, and the ones of geometry.cuh and
// epilogue.cuh.

#include "epilogue.cuh"
#include "geometry.cuh"
#include "ptx.cuh"

constexpr int PIXEL_LANES = THREADS / LANES;

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    direct(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
           const Divisor lane_sets, const Divisor group_blocks) {
  u32 tile = blockIdx.x;
  u32 group = lane_sets.peel(tile) * LANES + threadIdx.x % LANES;
  const int first_channel = group_blocks.peel(group) * CHANNELS;
  const int channels = g.group_out - first_channel, out_channel = group * g.group_out + first_channel;
  const Offset first_pixel = Offset(tile) * (PIXEL_LANES * PIXELS) + threadIdx.x / LANES;
  Place pixels[PIXELS];
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) pixels[p] = g.pixel(first_pixel + p * PIXEL_LANES);
  await_previous_kernel();
  if (group >= g.groups) return;
  x += group * g.group_in.value;
  w += i64(out_channel) * g.depth;

  float sums[PIXELS][CHANNELS];
#pragma unroll
  for (int j = 0; j < CHANNELS; ++j) {
    const float start = bias_at(bias, out_channel + j, j < channels);
#pragma unroll
    for (auto& pixel : sums) pixel[j] = start;
  }

#pragma unroll 1
  for (u32 k = 0; k < g.depth;) {
    Place tap = g.tap(k);
#pragma unroll(ONE_VECTOR && PIXELS * CHANNELS * X_VECTOR <= 16 ? 4 : 1)  // so that several loads are in flight
    for (u32 q = 0; q < g.taps[2].value;
         ++q, tap.at[2] += g.dilation[2], tap.offset += Offset(g.dilation[2] * g.x_stride[2])) {
      bool inside[PIXELS];
#pragma unroll
      for (int p = 0; p < PIXELS; ++p) inside[p] = g.inside(pixels[p], tap);
#pragma unroll 1
      for (u32 c = 0; c < (ONE_VECTOR ? X_VECTOR : g.group_in.value); c += X_VECTOR, k += X_VECTOR) {
        Vector<X_VECTOR> inputs[PIXELS], weights[CHANNELS];
#pragma unroll
        for (int p = 0; p < PIXELS; ++p)
          inputs[p] = Vector<X_VECTOR>::load(x + Offset(pixels[p].offset + tap.offset + c), inside[p]);
#pragma unroll
        for (int j = 0; j < CHANNELS; ++j)
          weights[j] = Vector<X_VECTOR>::load(w + (Offset(j) * g.depth + k), j < channels);
#pragma unroll
        for (int i = 0; i < X_VECTOR * PIXELS * CHANNELS; ++i) {
          const int e = i / (PIXELS * CHANNELS), p = i / CHANNELS % PIXELS, j = i % CHANNELS;
          sums[p][j] = fmaf(inputs[p][e], weights[j][e], sums[p][j]);
        }
      }
    }
  }

#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const Offset pixel = first_pixel + p * PIXEL_LANES;
    if (pixel < g.pixels) store_channels<CHANNELS>(y + pixel * Offset(g.y_pitch) + out_channel, sums[p], channels);
  }
}
