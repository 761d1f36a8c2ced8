// The epilogue of a kernel whose threads hold runs of neighbouring channels.
#pragma once

#include "common/epilogue.cuh"
#include "common/store.cuh"

// In place, for the first `remaining` of COUNT channels of one pixel. A thread finishes all its runs before it stores
// any: the residual may be the output, so no load would be moved ahead of a store.
template <int COUNT>
__device__ inline void finish_channels(float* sums, const Epilogue& epilogue, const ChannelTerms* terms, i64 pixel,
                                       int channel, int remaining) {
  constexpr int WIDTH = least(COUNT, Y_VECTOR);
  const Element* from = epilogue.residual + pixel * epilogue.residual_pitch + channel;
#pragma unroll
  for (int first = 0; first < COUNT; first += WIDTH) {
    const Vector<WIDTH> residual = Vector<WIDTH>::load(from + first, HAS_RESIDUAL && first < remaining);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) sums[first + i] = epilogue.finish(sums[first + i], terms[first + i], residual[i]);
  }
}
