// Adds up the sums of a split depth in a fixed order, and takes them through the epilogue to the output.
//
// Mapping. A thread takes Y_VECTOR neighbouring channels of one pixel.
// Limits. Fewer than 2^31 such runs.

#include "common/channel_epilogue.cuh"
#include "common/divisor.cuh"
#include "common/ptx.cuh"

constexpr int THREADS = given::THREADS;
static_assert(Y_VECTOR <= 4);

struct SplitSums {
  const float* partials;  // [split][pixel][channel]
  i64 split_pitch, y_pitch;
  Divisor pixel_runs;
  int runs, splits;
};

extern "C" __global__ void __launch_bounds__(THREADS)
    finish_splits(const __grid_constant__ SplitSums all, const __grid_constant__ Epilogue epilogue, Element* y) {
  constexpr int AT_ONCE = 8;  // loads that a thread has in flight
  const u32 run = blockIdx.x * THREADS + threadIdx.x;
  u32 pixel = run;
  const int channel = all.pixel_runs.peel(pixel) * Y_VECTOR;
  await_previous_kernel();
  if (run >= all.runs) return;

  ChannelTerms terms[Y_VECTOR];
#pragma unroll
  for (int i = 0; i < Y_VECTOR; ++i) terms[i] = epilogue.terms(channel + i, true);
  float sums[Y_VECTOR] = {};
#pragma unroll 1
  for (int first = 0; first < all.splits; first += AT_ONCE) {
    Floats<Y_VECTOR> parts[AT_ONCE] = {};
#pragma unroll
    for (int split = 0; split < AT_ONCE; ++split) {
      const float* of_split = all.partials + (first + split) * all.split_pitch;
      if (first + split < all.splits) parts[split] = reinterpret_cast<const Floats<Y_VECTOR>*>(of_split)[run];
    }
#pragma unroll
    for (const Floats<Y_VECTOR>& part : parts)
#pragma unroll
      for (int i = 0; i < Y_VECTOR; ++i) sums[i] += part.of[i];
  }
  finish_channels<Y_VECTOR>(sums, epilogue, terms, pixel, channel, Y_VECTOR);
  store_channels<Y_VECTOR>(y + pixel * all.y_pitch + channel, sums, Y_VECTOR);
}
