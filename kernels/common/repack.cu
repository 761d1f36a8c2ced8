// Copies one or two tensors into rows that are 16-byte aligned, and filled up with zeros, for TMA or wide loads.
// A row's elements may lie `step` apart in the source, which transposes it.
// With `parts` 2 a tensor is also split into its Tf32Parts, the low parts behind all the high ones.
//
// Mapping. A thread writes one chunk. The first blocks serve the first tensor.
// Limits. Fewer than 2^31 chunks a tensor.

#include "common/divisor.cuh"
#include "common/ptx.cuh"

constexpr int THREADS = given::THREADS;
constexpr int VECTOR = given::VECTOR;  // the most elements in one load

struct Copy {
  const Element* source;
  Element* target;
  i64 stride[4];  // of the source's row axes, innermost first
  i64 step;
  Divisor extent[3];  // of the inner three
  Divisor row_chunks;
  int row_length, chunks, blocks, parts;
};

__device__ inline void copy_chunk(const Copy& copy, u32 thread) {
  // Neighbouring threads take what lies side by side in the source.
  u32 row = thread;
  int inner = copy.step > 1 ? copy.extent[0].peel(row) : 0;
  const int in_row = copy.row_chunks.peel(row), start = in_row * PER_CHUNK;
  if (copy.step == 1) inner = copy.extent[0].peel(row);
  const u32 chunk = (row * copy.extent[0].value + inner) * copy.row_chunks.value + in_row;
  const Element* from = copy.source + inner * copy.stride[0] + start * copy.step;
#pragma unroll
  for (int axis = 1; axis < 3; ++axis) from += copy.extent[axis].peel(row) * copy.stride[axis];
  from += row * copy.stride[3];
  await_previous_kernel();
  if (thread >= copy.chunks) return;

  Chunk values = gather_chunk<VECTOR>(
      [&](int i) { return Vector<VECTOR>::load(from + i * copy.step, start + i < copy.row_length); });
  if (DTYPE == F32 && copy.parts == 2) {
    Chunk low;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Tf32Parts split = tf32_parts(values.words[i]);
      values.words[i] = split.high;
      low.words[i] = split.low;
    }
    low.store(copy.target + (i64(copy.chunks) + chunk) * PER_CHUNK);
  }
  values.store(copy.target + i64(chunk) * PER_CHUNK);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    repack(const __grid_constant__ Copy first, const __grid_constant__ Copy second) {
  if (blockIdx.x < first.blocks) {
    copy_chunk(first, blockIdx.x * THREADS + threadIdx.x);
  } else {
    copy_chunk(second, (blockIdx.x - first.blocks) * THREADS + threadIdx.x);
  }
}
