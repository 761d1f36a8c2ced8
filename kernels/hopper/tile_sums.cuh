// Who holds which of a tile's sums.
//
// A consumer is the WARPGROUPS warpgroups that compute a tile together. Each of them holds M_REPEATS products of
// 64 x WGMMA_N, and all these are stacked along M.
#pragma once

#include "hopper/wgmma.cuh"

constexpr int WARPGROUPS = given::WARPGROUPS;
constexpr int M_REPEATS = given::M_REPEATS;
static_assert(WARPGROUPS >= 1 && M_REPEATS >= 1);

constexpr int CONSUMER_WARPS = 4 * WARPGROUPS;
constexpr int CONSUMER_THREADS = 32 * CONSUMER_WARPS;
constexpr int TILE_M = 64 * M_REPEATS * WARPGROUPS;

using TileSums = ProductSums[M_REPEATS];
constexpr int TILE_FRAGMENTS = M_REPEATS * FRAGMENTS;

// The first of the 16 rows that this warp holds of a product.
__device__ inline int first_row(int repeat) {
  const int warp = threadIdx.x / 32 % CONSUMER_WARPS;
  return (warp / 4 * M_REPEATS + repeat) * 64 + warp % 4 * 16;
}
