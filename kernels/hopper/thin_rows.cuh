// A patch as raw rows, whatever a pixel's alignment. A filter row covers one run of it, taps x channels long.
#pragma once

#include "hopper/tensor_map.cuh"

constexpr int IN_CHANNELS = given::IN_CHANNELS;
constexpr int STRIDE_HIGH = given::STRIDE_HIGH;
constexpr int STRIDE_WIDE = given::STRIDE_WIDE;
constexpr int DILATION_DEEP = given::DILATION_DEEP;
constexpr int DILATION_HIGH = given::DILATION_HIGH;
constexpr int TILE_WIDTH = given::TILE_WIDTH;
constexpr int PATCH_ROW = given::PATCH_ROW;  // elements
constexpr int PATCH_HEIGHT = given::PATCH_HEIGHT;
// A box must start on a 16-byte boundary, LEAD elements before the tile's first tap.
constexpr int LEAD = given::LEAD;
// One box holds the whole patch; or, where its rows are too long for that, each of them arrives in PIECES boxes.
constexpr int PIECES = given::PIECES;
constexpr int PATCH_DEPTH = given::PATCH_DEPTH;
constexpr int PIECE = PATCH_ROW / PIECES;
static_assert(PATCH_ROW % PER_CHUNK == 0 && (PIECES == 1 || PATCH_ROW * ELEMENT_BYTES % (128 * PIECES) == 0));

constexpr int PIXEL_PITCH = STRIDE_WIDE * IN_CHANNELS;

// A run starts LEAD elements into the patch, plus these two.
__host__ __device__ constexpr int position_start(u32 position) {
  return position / TILE_WIDTH * STRIDE_HIGH * PATCH_ROW + position % TILE_WIDTH * PIXEL_PITCH;
}
__host__ __device__ constexpr int filter_row_start(int deep, int high) {
  return (deep * DILATION_DEEP * PATCH_HEIGHT + high * DILATION_HIGH) * PATCH_ROW;
}

// Starts the load of the patch whose first tap lies at `at`. The tensor map counts 8-byte elements, which lets a box
// row reach 2 KiB.
__device__ inline void load_rows(Destination to, const TensorMap& x, int image, const int (&at)[3]) {
  constexpr int PER_MAP_ELEMENT = PER_CHUNK / 2;
  const int start = (at[2] * IN_CHANNELS - LEAD) / PER_MAP_ELEMENT;
  if constexpr (PIECES == 1) {
    load_box(to, x, start, at[1], at[0], image);
  } else {
#pragma unroll 1
    for (u32 row = 0; row < PATCH_DEPTH * PATCH_HEIGHT; ++row) {
      const int high = at[1] + row % PATCH_HEIGHT, deep = at[0] + row / PATCH_HEIGHT;
#pragma unroll
      for (int piece = 0; piece < PIECES; ++piece) {
        load_box(to, x, start + piece * PIECE / PER_MAP_ELEMENT, high, deep, image);
        to.address += PIECE * ELEMENT_BYTES;
      }
    }
  }
}
