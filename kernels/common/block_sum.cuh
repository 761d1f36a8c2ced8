// Adding up sums over the threads of a block, in a fixed order.
#pragma once

#include "common/ptx.cuh"

// Run by the whole block, whose threads form rows of LANES. Calls visit(lane, i, total) once for each lane's i-th sum,
// added up over the rows. It takes ROWS x LANES x (COUNT | 1) floats of shared memory.
template <int ROWS, int LANES, int COUNT, class Visit>
__device__ inline void sum_over_rows(const float (&sums)[COUNT], Visit visit) {
  constexpr int PITCH = COUNT | 1;  // odd, so that a warp's stores meet no bank conflict
  float* all = reinterpret_cast<float*>(shared_memory);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) all[threadIdx.x * PITCH + i] = sums[i];
  __syncthreads();
#pragma unroll 1
  for (u32 number = threadIdx.x; number < LANES * COUNT; number += ROWS * LANES) {
    const u32 lane = number / COUNT, i = number % COUNT;
    float total = 0;
#pragma unroll 16
    for (int row = 0; row < ROWS; ++row) total += all[(row * LANES + lane) * PITCH + i];
    visit(lane, i, total);
  }
}
