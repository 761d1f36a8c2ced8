// PTX wrappers for sm_90a: loads and stores by the tensor memory accelerator (TMA).
#pragma once

#include "common/ptx.cuh"
#include "common/swizzle.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

__device__ inline void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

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
__device__ inline void load_box(Destination to, const TensorMap& map, int a, int b, int c, int d) {
  LOAD("4d", "", "%4, %5, %6, %7", "", "r"(a), "r"(b), "r"(c), "r"(d))
}
template <bool MULTICAST = false>
__device__ inline void load_box(Destination to, const TensorMap& map, int a, int b, int c, int d, int e) {
  LOAD("5d", "", "%4, %5, %6, %7, %8", "", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e))
}
// A run of pixels that starts at `at` in image `n`, each moved by `tap`. Both are (D, H, W).
template <int RANK, bool MULTICAST>
__device__ inline void load_im2col(Destination to, const TensorMap& map, int channel, int n, const int (&at)[3],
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

__device__ inline void prefetch_box(const TensorMap& map, int a, int b, int c, int d, int e) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map), "r"(a), "r"(b),
               "r"(c), "r"(d), "r"(e));
}

__device__ inline void store_box(const TensorMap& map, u32 from, int a, int b, int c, int d, int e) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
               "r"(from), "r"(a), "r"(b), "r"(c), "r"(d), "r"(e)
               : "memory");
}
// Returns once this thread's stores have read their shared memory.
__device__ inline void await_store_reads() {
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
}
