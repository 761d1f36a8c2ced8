// As elementwise.cu, for tensors that lie channels first.
//
// Mapping. A thread takes Y_VECTOR pixels of one plane, and a warp's accesses are contiguous.

#include "common/divisor.cuh"
#include "common/epilogue.cuh"
#include "common/ptx.cuh"
#include "common/store.cuh"

constexpr int THREADS = given::THREADS;

struct PlaneExtents {
  i64 vectors;
  Divisor plane_vectors, channels;
};

template <class Number>
__device__ inline int channel_of(Number vector, const PlaneExtents& extents) {
  extents.plane_vectors.peel(vector);
  return extents.channels.peel(vector);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    elementwise_planes(Element* y, const __grid_constant__ Epilogue epilogue, const PlaneExtents extents) {
  const u64 vector = u64(blockIdx.x) * THREADS + threadIdx.x, first = vector * Y_VECTOR;
  const int channel = vector < 1u << 31 ? channel_of(u32(vector), extents) : channel_of(vector, extents);
  await_previous_kernel();
  if (vector >= extents.vectors) return;

  const auto sums = Vector<Y_VECTOR>::load(y + first);
  const auto residual = Vector<Y_VECTOR>::load(epilogue.residual + first, HAS_RESIDUAL);
  const ChannelTerms terms = epilogue.terms(channel, true);
  float values[Y_VECTOR];
#pragma unroll
  for (int i = 0; i < Y_VECTOR; ++i) values[i] = epilogue.finish(sums[i], terms, residual[i]);
  Vector<Y_VECTOR>::of(values).store(y + first);
}
