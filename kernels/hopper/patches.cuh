// The producers of the Hopper kernels that load one patch of the input a tile, and take their weights themselves.
// A patch is the box of input pixels that a tile's outputs read.
#pragma once

#include "hopper/staging.cuh"

constexpr int TAPS_DEEP = given::TAPS_DEEP;
constexpr int TAPS_HIGH = given::TAPS_HIGH;
constexpr int TAPS_WIDE = given::TAPS_WIDE;
static_assert(PIXELS_ON_M && CONSUMERS == 1 && MULTICAST == 1 && SPLIT_K == 1);
static_assert(!TILES_BY_GROUP && !GROUP_AXIS && !OVERLAID);

struct Patches {
  Slots slots;
  Staging staging;
  int bytes, stride[3], padding[3];
};

// Run by the whole block. Gives the warp's index.
__device__ inline int start_block(const TensorMap& x, const OutputMaps& outputs, const Patches& patches) {
  const int warp = warp_index();
  if ((warp == X_LOADER || (warp == STORER && TMA_STORES)) && elect_one())
    prefetch_map(warp == X_LOADER ? x : outputs.y());
  init_barriers(warp, patches.slots.count.value, 0);
  __syncthreads();
  await_previous_kernel();
  return warp;
}

// Run by the producers' warps. `load(ring, corner)` starts the load of a patch from its first pixel.
template <class Load>
__device__ inline void move_patches(const OutputMaps& outputs, const Tiles& tiles, const Patches& patches, int warp,
                                    Load load) {
  if (!elect_one()) return;
  if (warp == STORER && TMA_STORES) patches.staging.store_tiles(outputs, tiles);
  if (warp != X_LOADER) return;
  XRing ring{patches.slots};
  for (u32 tile = blockIdx.x; tile < tiles.count; tile += gridDim.x) {
    Origin corner = tiles.origin(tile);
    tiles.move_to_input(corner, patches.stride, patches.padding);
    ring.claim(patches.bytes);
    load(ring, corner);
    ring.advance();
  }
}
