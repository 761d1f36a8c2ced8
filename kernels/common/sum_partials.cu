// Adds up the partial sums of a weight gradient, and of a bias gradient, in a fixed order.
//
// Mapping. A block's threads form rows. A thread takes four neighbouring sums, of every split that falls to its row.
// The first blocks serve dw, the rest dbias.

#include "common/ptx.cuh"

constexpr int THREADS = given::THREADS;
constexpr int DW_VECTOR = given::DW_VECTOR;  // 4 where dw takes four elements in one store, else 1

struct Partials {
  const float* first;
  void* total;
  i64 count, pitch;  // of one split's sums. Each split starts a line of 128 bytes
  int splits, blocks;
  int lane_bits;  // a row has 2^lane_bits threads
};

__device__ inline void add(float4& sum, const float4& term) {
  sum = {sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w};
}

// Calls store(index, totals) in the threads of the first row.
template <class Store>
__device__ inline void add_up(const Partials& partials, u32 block, Store store) {
  constexpr int AT_ONCE = 8;  // loads that a thread has in flight
  const int lanes = 1 << partials.lane_bits, rows = THREADS >> partials.lane_bits;
  const int row = threadIdx.x >> partials.lane_bits;
  const i64 index = 4 * (i64(block) * lanes + (threadIdx.x & lanes - 1));
  const int splits = index < partials.count ? partials.splits : 0;
  await_previous_kernel();

  float4 total = {};
#pragma unroll 1
  for (int first = row; first < splits; first += AT_ONCE * rows) {
    float4 terms[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const int split = first + i * rows;
      if (split < splits) terms[i] = *reinterpret_cast<const float4*>(partials.first + split * partials.pitch + index);
    }
#pragma unroll
    for (const float4& term : terms) add(total, term);
  }
  // The partial sums are dead, and need not be written back from the L2.
  __syncwarp();
  if (index % 32 == 0) {
#pragma unroll 1
    for (int split = row; split < splits; split += rows) discard_line(partials.first + split * partials.pitch + index);
  }

  if (rows > 1) {
    float4* of_thread = reinterpret_cast<float4*>(shared_memory);
    of_thread[threadIdx.x] = total;
    __syncthreads();
    if (row > 0) return;
#pragma unroll 4
    for (int other = 1; other < rows; ++other) add(total, of_thread[other * lanes + threadIdx.x]);
  }
  const float totals[4] = {total.x, total.y, total.z, total.w};
  store(index, totals);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_partials(const __grid_constant__ Partials dw, const __grid_constant__ Partials dbias) {
  if (blockIdx.x < dw.blocks) {
    add_up(dw, blockIdx.x, [&](i64 index, const float* totals) {
#pragma unroll
      for (int i = 0; i < 4; i += DW_VECTOR)
        Vector<DW_VECTOR>::of(totals + i)
            .store_global(static_cast<Element*>(dw.total) + index + i, index + i < dw.count);
    });
  } else {
    add_up(dbias, blockIdx.x - dw.blocks, [&](i64 index, const float* totals) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        if (index + i < dbias.count) static_cast<float*>(dbias.total)[index + i] = totals[i];
    });
  }
}
