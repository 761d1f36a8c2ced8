// PTX wrappers for sm_80 and up. Shared memory is named by its 32-bit address.
#pragma once

#include "element.cuh"

extern __shared__ __align__(1024) char shared_memory[];

inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
inline int lane_index() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the value is the same across the warp.
inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Under dependent launch a kernel starts while the one before it still runs. No tensor is touched before this.
inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  // Any earlier, and blocks of several waiting kernels would pile up unevenly on the SMs.
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

inline u64 clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Writes zeros where not `wanted`, and then `from` is not read.
template <int BYTES>
inline void copy_async(u32 to, const void* from, bool wanted) {
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(wanted ? 16 : 0) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
                 "r"(wanted ? BYTES : 0)
                 : "memory");
  }
}
inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four matrices of 8 rows by 16 bytes. Lane i names row i % 8 of matrix i / 8.
inline void load_matrices(u32 (&to)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row)
               : "memory");
}

inline u32 transpose_matrix(u32 pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// d[16 x 8] += a[16 x 32 bytes] b[32 bytes x 8]. With g = lane / 4 and t = lane % 4, a thread's d holds columns 2t and
// 2t + 1 of row g, then of row g + 8.
inline void mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(SHAPE)                                                                                 \
  asm("mma.sync.aligned." SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (DTYPE == F16) MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (DTYPE == BF16) MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (DTYPE == TF32) MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
#undef MMA
}

// The same over 16 bytes of depth, for the 16-bit types.
inline void mma_half_depth(float (&d)[4], u32 a0, u32 a1, u32 b) {
#define MMA(TYPES)                                                                                     \
  asm("mma.sync.aligned.m16n8k8.row.col." TYPES " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                 \
      : "r"(a0), "r"(a1), "r"(b))
  if constexpr (DTYPE == F16) MMA("f32.f16.f16.f32");
  if constexpr (DTYPE == BF16) MMA("f32.bf16.bf16.f32");
#undef MMA
}
