// PTX wrappers for sm_90a: wgmma, the product that a warpgroup of 128 threads runs asynchronously, and stmatrix.
//
// An `asm` statement must spell out each of its operands, so the host also gives the macros WGMMA_SHAPE, WGMMA_SUMS,
// WGMMA_OUTPUTS and WGMMA_INPUT_0 to 6, which list them for the instruction's N.
#pragma once

#include "common/mma.cuh"

constexpr int WGMMA_N = given::WGMMA_N;  // the columns of a product, whose rows are always 64
static_assert(WGMMA_N % 8 == 0 && WGMMA_N <= 256);

// A thread's share of a product. Each warp of the warpgroup holds 16 of its rows.
constexpr int FRAGMENTS = WGMMA_N / 8;
using ProductSums = Fragment[FRAGMENTS];

// An operand in shared memory: swizzled rows of SPAN bytes, in octets of 8 rows that lie `octet_pitch` bytes apart.
// It may start at any row. Only the low word holds the address, so moving it is one 32-bit addition.
struct SharedMatrix {
  u32 low, high;

  template <int SPAN>
  __device__ static SharedMatrix at(u32 address, u32 octet_pitch = 8 * SPAN) {
    constexpr u32 MODE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : 3;
    return {address >> 4 & 0x3fff, octet_pitch >> 4 | MODE << 30};
  }
  // For 16 bits, an operand may lie transposed: a row is one place in the depth, and holds SPAN bytes of M or N. The
  // rest of those follows in further panels of such rows, `panel_pitch` bytes apart.
  template <int SPAN>
  __device__ static SharedMatrix transposed_at(u32 address, u32 panel_pitch) {
    return at<SPAN>(address).plus_chunks(panel_pitch >> 4 << 16);
  }
  __device__ SharedMatrix plus_chunks(u32 chunks) const { return {low + chunks, high}; }
  __device__ u64 descriptor() const { return u64(high) << 32 | low; }
};

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Waits for all committed products, after which their sums may be used.
template <class Sums>
__device__ inline void await_sums(Sums& sums) {
  await_products<0>();
  pin(sums);
}

#define WGMMA(TYPES, A, FLAGS, ...)                                                                                  \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " WGMMA_INPUT_0 ", 0; wgmma.mma_async.sync.aligned." WGMMA_SHAPE TYPES \
               " " WGMMA_SUMS ", " A ", " WGMMA_INPUT_1 ", p, 1, 1" FLAGS ";}"                                       \
               : WGMMA_OUTPUTS                                                                                       \
               : "r"(int(accumulate)), "l"(b.descriptor()), __VA_ARGS__)
#define WGMMA_OF_DTYPE(A, TRANSPOSES, ...)                                             \
  if constexpr (DTYPE == F16) WGMMA("k16.f32.f16.f16", A, TRANSPOSES, __VA_ARGS__);    \
  if constexpr (DTYPE == BF16) WGMMA("k16.f32.bf16.bf16", A, TRANSPOSES, __VA_ARGS__); \
  if constexpr (!IS_16_BIT) WGMMA("k8.f32.tf32.tf32", A, "", __VA_ARGS__)

// sums[64 x N] (+)= a[64 x one k-step] b[N x one k-step]^T, with `a` in shared memory or in registers.
// N is that of WGMMA_SHAPE, which may cover only a part of the ProductSums.
template <bool A_TRANSPOSED = false, bool B_TRANSPOSED = false>
__device__ inline void wgmma(Fragment* sums, SharedMatrix a, SharedMatrix b, bool accumulate = true) {
  WGMMA_OF_DTYPE(WGMMA_INPUT_2, ", " WGMMA_INPUT_3 ", " WGMMA_INPUT_4, "l"(a.descriptor()), "n"(int(A_TRANSPOSED)),
                 "n"(int(B_TRANSPOSED)));
}
template <bool B_TRANSPOSED = false>
__device__ inline void wgmma(Fragment* sums, const u32 (&a)[4], SharedMatrix b, bool accumulate = true) {
  WGMMA_OF_DTYPE("{" WGMMA_INPUT_2 ", " WGMMA_INPUT_3 ", " WGMMA_INPUT_4 ", " WGMMA_INPUT_5 "}", ", " WGMMA_INPUT_6,
                 "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "n"(int(B_TRANSPOSED)));
}
#undef WGMMA_OF_DTYPE
#undef WGMMA

// Two 8x8 matrices of 16-bit elements. Lane i < 16 names row i % 8 of matrix i / 8.
template <bool TRANSPOSED>
__device__ inline void store_matrices(u32 row, u32 first, u32 second) {
  if constexpr (TRANSPOSED) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first), "r"(second)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first), "r"(second)
                 : "memory");
  }
}

// The reverse.
template <bool TRANSPOSED>
__device__ inline void load_matrices(u32& first, u32& second, u32 row) {
  if constexpr (TRANSPOSED) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(first), "=r"(second)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(first), "=r"(second)
                 : "r"(row)
                 : "memory");
  }
}
