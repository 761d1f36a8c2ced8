// PTX wrappers for sm_90a: mbarriers, the tensor memory accelerator (TMA), clusters and wgmma.
// Constants: WGMMA_N, and the operand lists WGMMA_SHAPE, WGMMA_SUMS, WGMMA_OUTPUTS and WGMMA_INPUT_0 to 5.
#pragma once

#include "ptx.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// True in one lane of a converged warp. Unlike a test of the lane, it lets what follows stay in uniform registers.
inline bool elect_one() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

inline void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
// Returns once the phase of this parity is complete. On a fresh barrier parity 1 counts as complete.
inline void await(u32 barrier, int parity) {
  asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra L;}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}
// The same, for a phase that other blocks of the cluster complete.
inline void await_cluster(u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred p; L: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1; @!p bra L;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}
inline void arrive(u32 barrier, bool wanted = true) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier),
               "r"(int(wanted))
               : "memory");
}
// On a barrier anywhere in the cluster.
inline void arrive_in_cluster(u32 barrier, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(barrier),
               "r"(int(wanted))
               : "memory");
}
inline void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Makes this thread's writes to shared memory visible to TMA and wgmma.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
template <int THREADS>
inline void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// Threads that have exited count as arrived.
inline void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}
inline u32 address_in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// Writes 16 bytes into a block of the cluster, and counts them on a barrier there.
inline void send(u32 to, u32 barrier, const float* values) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

template <int COUNT>
inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Where a load goes: the same slot and barrier in each block of `blocks`, a mask over the cluster.
struct Destination {
  u32 address, barrier;
  unsigned short blocks;
};

#define LOAD(DIMENSIONS, MODE, COORDINATES, OFFSETS, ...)                                                           \
  if constexpr (MULTICAST) {                                                                                        \
    asm volatile("cp.async.bulk.tensor." DIMENSIONS ".shared::cluster.global" MODE                                  \
                 ".mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {" COORDINATES "}], [%2]" OFFSETS     \
                 ", %3;" ::"r"(to.address),                                                                         \
                 "l"(&map), "r"(to.barrier), "h"(to.blocks), __VA_ARGS__                                            \
                 : "memory");                                                                                       \
  } else {                                                                                                          \
    asm volatile("cp.async.bulk.tensor." DIMENSIONS ".shared::cluster.global" MODE                                  \
                 ".mbarrier::complete_tx::bytes [%0], [%1, {" COORDINATES "}], [%2]" OFFSETS ";" ::"r"(to.address), \
                 "l"(&map), "r"(to.barrier), "h"(to.blocks), __VA_ARGS__                                            \
                 : "memory");                                                                                       \
  }

// Coordinates go innermost first.
template <bool MULTICAST = false>
inline void load_box(Destination to, const TensorMap& map, int a, int b, int c, int d) {
  LOAD("4d", "", "%4, %5, %6, %7", "", "r"(a), "r"(b), "r"(c), "r"(d))
}
template <bool MULTICAST = false>
inline void load_box(Destination to, const TensorMap& map, int a, int b, int c, int d, int e) {
  LOAD("5d", "", "%4, %5, %6, %7, %8", "", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e))
}
// A run of pixels that starts at `at` in image `n`, each moved by `tap`. Both are (depth, height, width).
template <int RANK, bool MULTICAST>
inline void load_im2col(Destination to, const TensorMap& map, int channel, int n, const int (&at)[3],
                        const int (&tap)[3]) {
#define RUN \
  "r"(channel), "r"(n), "r"(at[2]), "r"(at[1]), "r"(at[0]), "h"(short(tap[2])), "h"(short(tap[1])), "h"(short(tap[0]))
  if constexpr (RANK == 1) {
    LOAD("3d", ".im2col", "%4, %6, %5", ", {%9}", RUN)
  }
  if constexpr (RANK == 2) {
    LOAD("4d", ".im2col", "%4, %6, %7, %5", ", {%9, %10}", RUN)
  }
  if constexpr (RANK == 3) {
    LOAD("5d", ".im2col", "%4, %6, %7, %8, %5", ", {%9, %10, %11}", RUN)
  }
#undef RUN
}
#undef LOAD

inline void store_box(const TensorMap& map, u32 from, int a, int b, int c, int d, int e) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
               "r"(from), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)
               : "memory");
}
// Returns once this thread's stores have read their shared memory.
inline void await_store_reads() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}

// Two 8x8 matrices of 16-bit elements. Lane i < 16 names row i % 8 of matrix i / 8.
template <bool TRANSPOSED>
inline void store_matrices(u32 row, u32 first, u32 second) {
  if constexpr (TRANSPOSED) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first), "r"(second)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(row), "r"(first), "r"(second)
                 : "memory");
  }
}

// The 16-byte chunk that holds byte `byte` of row `row`, in rows of SPAN bytes under the swizzle of that span.
// TMA and wgmma swizzle by address, so `row` counts from a 1024-byte boundary. Other spans are not swizzled.
template <int SPAN>
inline u32 swizzled(u32 row, u32 byte) {
  constexpr bool SWIZZLED = SPAN == 32 || SPAN == 64 || SPAN == 128;
  return row * SPAN + (SWIZZLED ? byte ^ (row * SPAN / 128 % (SPAN / 16) * 16) : byte);
}

// A wgmma operand in shared memory: swizzled rows of SPAN bytes, in groups of 8 that lie `group_pitch` bytes apart.
// It may start at any row. Only the low word holds the address, so moving it is one 32-bit addition.
struct Operand {
  u32 low, high;

  template <int SPAN>
  static Operand at(u32 address, u32 group_pitch = 8 * SPAN) {
    constexpr u32 MODE = SPAN == 128 ? 1 : SPAN == 64 ? 2 : 3;
    return {address >> 4 & 0x3fff, group_pitch >> 4 | MODE << 30};
  }
  Operand plus_chunks(u32 chunks) const { return {low + chunks, high}; }
  u64 descriptor() const { return u64(high) << 32 | low; }
};

using Sums = float[WGMMA_N / 2];  // a 64 x WGMMA_N product: for each 8 columns, four sums laid out as mma() has them

inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
// Keeps the compiler from moving a use of the sums across the wait for them.
inline void pin(Sums& sums) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Commits the products begun, and waits for all of them.
inline void finish_products(Sums& sums) { commit_products(), await_products<0>(), pin(sums); }

#define WGMMA(TYPES, A, FLAGS, ...)                                                                                  \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " WGMMA_INPUT_0 ", 0; wgmma.mma_async.sync.aligned." WGMMA_SHAPE TYPES \
               " " WGMMA_SUMS ", " A ", " WGMMA_INPUT_1 ", p, 1, 1" FLAGS ";}"                                       \
               : WGMMA_OUTPUTS                                                                                       \
               : "r"(int(accumulate)), "l"(b.descriptor()), __VA_ARGS__)
#define WGMMA_OF_DTYPE(A, TRANSPOSES, ...)                                             \
  if constexpr (DTYPE == F16) WGMMA("k16.f32.f16.f16", A, TRANSPOSES, __VA_ARGS__);    \
  if constexpr (DTYPE == BF16) WGMMA("k16.f32.bf16.bf16", A, TRANSPOSES, __VA_ARGS__); \
  if constexpr (!HALF) WGMMA("k8.f32.tf32.tf32", A, "", __VA_ARGS__)

// sums[64 x N] (+)= a[64 x 32 bytes] b[N x 32 bytes]^T, with `a` in shared memory or in registers.
// N is that of WGMMA_SHAPE, which may cover only a part of the Sums.
inline void wgmma(float* sums, Operand a, Operand b, bool accumulate = true) {
  WGMMA_OF_DTYPE(WGMMA_INPUT_2, ", 0, 0", "l"(a.descriptor()));
}
inline void wgmma(float* sums, const u32 (&a)[4], Operand b, bool accumulate = true) {
  WGMMA_OF_DTYPE("{" WGMMA_INPUT_2 ", " WGMMA_INPUT_3 ", " WGMMA_INPUT_4 ", " WGMMA_INPUT_5 "}", ", 0", "r"(a[0]),
                 "r"(a[1]), "r"(a[2]), "r"(a[3]));
}
#undef WGMMA_OF_DTYPE
#undef WGMMA
