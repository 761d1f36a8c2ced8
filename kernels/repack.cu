// Copies the input, the weights or both into rows that TMA can read: 16-byte aligned, and filled up with zeros.
// With `planes` 2 a tensor is also split into its tf32 parts, the low plane behind the high one.
//
// Mapping. A thread writes one 16-byte chunk. The first blocks serve x, the rest w.
// Limits. Fewer than 2^31 chunks a tensor.
// Constants: THREADS, COPY_BYTES.

#include "divisor.cuh"
#include "ptx.cuh"

struct Copy {
  i64 stride[4];      // of the source's row axes, innermost first
  Divisor extent[3];  // of the inner three
  Divisor row_chunks;
  int row_length, chunks, blocks, planes;
};
static_assert(sizeof(Copy) == COPY_BYTES);

inline void copy_chunk(const Element* from, Element* to, const Copy& copy, u32 chunk) {
  u32 row = chunk;
  const int start = copy.row_chunks.peel(row) * PER_CHUNK;
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) from += copy.extent[axis].peel(row) * copy.stride[axis];
  from += row * copy.stride[3] + start;
  await_previous_kernel();
  if (chunk >= copy.chunks) return;

  auto high = gather_chunk([&](int i) { return Vector<1>::load(from + i, start + i < copy.row_length).words[0]; });
  if (DTYPE == F32 && copy.planes == 2) {
    Vector<PER_CHUNK> low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Parts parts = split_tf32(high.words[i]);
      high.words[i] = parts.high, low.words[i] = parts.low;
    }
    low.store(to + (i64(copy.chunks) + chunk) * PER_CHUNK);
  }
  high.store(to + i64(chunk) * PER_CHUNK);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    repack(const Element* x, Element* x_copy, const __grid_constant__ Copy x_job, const Element* w, Element* w_copy,
           const __grid_constant__ Copy w_job) {
  if (blockIdx.x < x_job.blocks) {
    copy_chunk(x, x_copy, x_job, blockIdx.x * THREADS + threadIdx.x);
  } else {
    copy_chunk(w, w_copy, w_job, (blockIdx.x - x_job.blocks) * THREADS + threadIdx.x);
  }
}
