// As common/bias_gradient.cu, for a dense dy that lies channels first: what follows a weight gradient of cuDNN's.
//
// Mapping. A block takes one channel, and one split of its vectors through the whole batch.

#include "common/block_sum.cuh"
#include "common/divisor.cuh"

constexpr int THREADS = given::THREADS;
constexpr int VECTOR = given::VECTOR;

struct Channels {
  const Element* dy;
  float* sums;
  i64 vectors;  // of one channel
  i64 sums_pitch;
  Divisor plane_vectors, count;
  int splits;
};

template <class Number>
__device__ inline i64 offset_of(Number vector, int channel, const Channels& channels) {
  const int in_plane = channels.plane_vectors.peel(vector);
  return ((i64(vector) * channels.count.value + channel) * channels.plane_vectors.value + in_plane) * VECTOR;
}

extern "C" __global__ void __launch_bounds__(THREADS) bias_gradient_planes(const __grid_constant__ Channels channels) {
  u32 split = blockIdx.x;
  const int channel = channels.count.peel(split);
  await_previous_kernel();

  float sum[1] = {};
#pragma unroll 8
  for (u64 vector = u64(split) * THREADS + threadIdx.x; vector < channels.vectors;
       vector += channels.splits * THREADS) {
    const i64 offset =
        vector < 1u << 31 ? offset_of(u32(vector), channel, channels) : offset_of(vector, channel, channels);
    const auto terms = Vector<VECTOR>::load(channels.dy + offset);
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) sum[0] += terms[i];
  }
  sum_over_rows<THREADS, 1>(
      sum, [&](u32, u32, float total) { channels.sums[split * channels.sums_pitch + channel] = total; });
}
