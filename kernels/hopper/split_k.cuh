// Split-K: each block of a cluster holds a tile's sums over a part of the depth, and they add them up.
//
// Runs of OWNED_RUN fragments belong to the blocks in turn. A block receives each of its fragments from every block
// into its inbox, which is laid out as [own fragment][sender][thread], and adds in the order of the senders, so the
// result is repeatable.
#pragma once

#include "hopper/pipeline.cuh"

constexpr int OWNED_RUN = given::OWNED_RUN;
static_assert(TILE_FRAGMENTS % OWNED_RUN == 0);

constexpr int TILE_RUNS = TILE_FRAGMENTS / OWNED_RUN;
constexpr int OWNED_FRAGMENTS = ceil_div(TILE_RUNS, SPLIT_K) * OWNED_RUN;  // at most
using OwnedSums = Fragment[OWNED_FRAGMENTS];

// The number in the tile of a block's i-th own fragment, and whether it has one.
__device__ inline u32 owned_fragment(int i, u32 cluster_rank) {
  return (i / OWNED_RUN * SPLIT_K + cluster_rank) * OWNED_RUN + i % OWNED_RUN;
}
__device__ inline bool owns(int i, u32 cluster_rank) {
  return i / OWNED_RUN < TILE_RUNS / SPLIT_K || owned_fragment(i, cluster_rank) < TILE_FRAGMENTS;
}

// Calls visit(i, number) for each of them.
template <class Visit>
__device__ inline void for_owned(u32 cluster_rank, Visit visit) {
#pragma unroll
  for (int i = 0; i < OWNED_FRAGMENTS; ++i)
    if (owns(i, cluster_rank)) visit(i, owned_fragment(i, cluster_rank));
}

// Run by the consumer of each block. `inbox` counts bytes from the start of shared memory.
__device__ inline void reduce_over_cluster(OwnedSums& totals, const TileSums& sums, int inbox, u32 cluster_rank) {
  constexpr int FRAGMENT_BYTES = sizeof(Fragment) * CONSUMER_THREADS;
  float4* mine = reinterpret_cast<float4*>(shared_memory + inbox) + threadIdx.x;
  const u32 owned = (TILE_RUNS - cluster_rank + SPLIT_K - 1) / SPLIT_K * OWNED_RUN;
  if (threadIdx.x == 0) arrive_expecting(barrier(RECEIVED), owned * (SPLIT_K - 1) * FRAGMENT_BYTES);
  if constexpr (OVERLAID) sync_cluster();  // every block must be done with its rings

#pragma unroll
  for (int f = 0; f < TILE_FRAGMENTS; ++f) {
    const Fragment& sum = sums[f / FRAGMENTS][f % FRAGMENTS];
    const float4 values = {sum[0][0], sum[0][1], sum[1][0], sum[1][1]};
    const int owner = f / OWNED_RUN % SPLIT_K;
    const int in_owner = f / OWNED_RUN / SPLIT_K * OWNED_RUN + f % OWNED_RUN;
    float4* to = mine + (in_owner * SPLIT_K + cluster_rank) * CONSUMER_THREADS;
    if (owner == cluster_rank) {
      *to = values;
    } else {
      send(address_in_block(shared_address(to), owner), address_in_block(barrier(RECEIVED), owner), values);
    }
  }

  await_cluster(barrier(RECEIVED), 0);
#pragma unroll
  for (int i = 0; i < OWNED_FRAGMENTS; ++i) {
    Fragment& total = totals[i];
    clear(total);
    if (!owns(i, cluster_rank)) break;
#pragma unroll
    for (int sender = 0; sender < SPLIT_K; ++sender) {
      const float4 term = mine[(i * SPLIT_K + sender) * CONSUMER_THREADS];
      total[0][0] += term.x;
      total[0][1] += term.y;
      total[1][0] += term.z;
      total[1][1] += term.w;
    }
  }
}
