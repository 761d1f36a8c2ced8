// The tensor cores of sm_80 and up: how a warp holds their matrices, and the PTX wrappers.
#pragma once

#include "common/ptx.cuh"

// A thread's share of a warp's 16 x 8 sums, as [half][side]: a row in the upper and in the lower half, and in each
// row two columns side by side. wgmma lays out its sums in the same way.
using Fragment = float[2][2];
__device__ inline int fragment_row(int half) { return 8 * half + lane_index() / 4; }
__device__ inline int fragment_column(int side) { return lane_index() % 4 * 2 + side; }

// Keeps the compiler from moving what makes or uses the sums across this place.
template <class Sums>
__device__ inline void pin(Sums& sums) {
#pragma unroll
  for (int i = 0; i < sizeof(Sums) / sizeof(float); ++i) asm volatile("" : "+f"(flat(sums)[i])::"memory");
}

// A k-step is the depth of one instruction: 32 bytes in every dtype.
constexpr int K_STEP_BYTES = 32;

// Four matrices of 8 rows by 16 bytes. Lane i names row i % 8 of matrix i / 8.
__device__ inline void load_matrices(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

// The same for 16-bit elements, with each matrix transposed.
__device__ inline void load_transposed(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

__device__ inline u32 transpose_matrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// d[16 x 8] += a[16 x one k-step] b[one k-step x 8]
__device__ inline void mma(Fragment& d, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(SHAPE)                                                                                 \
  asm("mma.sync.aligned." SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0][0]), "+f"(d[0][1]), "+f"(d[1][0]), "+f"(d[1][1])                                 \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (DTYPE == F16) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (DTYPE == BF16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (DTYPE == TF32) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
#undef MMA
}

// The same over half a k-step, for the 16-bit types.
__device__ inline void mma_half_step(Fragment& d, u32 a0, u32 a1, u32 b) {
#define MMA(TYPES)                                                                                     \
  asm("mma.sync.aligned.m16n8k8.row.col." TYPES " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(d[0][0]), "+f"(d[0][1]), "+f"(d[1][0]), "+f"(d[1][1])                                     \
      : "r"(a0), "r"(a1), "r"(b))
  if constexpr (DTYPE == F16) MMA("f32.f16.f16.f32");
  if constexpr (DTYPE == BF16) MMA("f32.bf16.bf16.f32");
#undef MMA
}
