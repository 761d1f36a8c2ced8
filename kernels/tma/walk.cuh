// The order in which `tma` walks through a tile's depth, which its producers and consumers both follow. See tma.cu.
#pragma once

#include "hopper/output.cuh"
#include "hopper/pipeline.cuh"
#include "hopper/tiles.cuh"

// A slice
constexpr int K_STEPS = given::K_STEPS;
constexpr int ROW_BYTES = given::ROW_BYTES;  // also the span of the swizzle
static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128);
static_assert(K_STEPS * K_STEP_BYTES <= ROW_BYTES);

// How x is fetched
constexpr int SHIFTED_HIGH = given::SHIFTED_HIGH;  // taps that a load serves, down and across
constexpr int SHIFTED_WIDE = given::SHIFTED_WIDE;
constexpr bool UNROLLS_TAPS = given::UNROLLS_TAPS;
constexpr bool RELOADS = given::RELOADS;   // any tap at all
constexpr int RUN_RANK = given::RUN_RANK;  // of the im2col map; 0 for boxes
constexpr int PIECES = given::PIECES;      // boxes that make up a row longer than TMA's 256
constexpr int SHIFTED_TAPS = SHIFTED_HIGH * SHIFTED_WIDE;
static_assert(RUN_RANK == 0 || (SHIFTED_TAPS == 1 && PIECES == 1), "a run has no halo");

// Some phases have fewer taps than the first, which the parameters above describe.
constexpr bool UNEVEN = given::UNEVEN;
static_assert(!(UNEVEN && UNROLLS_TAPS) && !(PHASED && RUN_RANK > 0));

// Each step's weights have a slot of their own, and are loaded once for all the block's tiles.
constexpr bool RESIDENT_WEIGHTS = given::RESIDENT_WEIGHTS;
static_assert(!RESIDENT_WEIGHTS || (SPLIT_K == 1 && !OVERLAID), "those have one tile a block");
static_assert(!(RESIDENT_WEIGHTS && UNEVEN), "a block must keep to one phase");

constexpr int SLICE_CHANNELS = K_STEPS * K_STEP_BYTES / ELEMENT_BYTES;
constexpr int W_PART_BYTES = TILE_CHANNELS * ROW_BYTES;

// Transposed weights come in panels of a slice's rows, each with some of the tile's channels.
constexpr int PANEL_CHANNELS = given::PANEL_CHANNELS;  // 0 where they are not transposed
constexpr bool W_TRANSPOSED = PANEL_CHANNELS > 0;
static_assert(W_TRANSPOSED == (SCATTERS && IS_16_BIT));
constexpr int PANEL_ROW_BYTES = PANEL_CHANNELS * ELEMENT_BYTES;
constexpr int PANEL_BYTES = SLICE_CHANNELS * PANEL_ROW_BYTES;
constexpr int PANELS = W_TRANSPOSED ? ceil_div(TILE_CHANNELS, PANEL_CHANNELS) : 0;
constexpr int W_BYTES = W_TRANSPOSED ? PANELS * PANEL_BYTES : (DTYPE == F32 ? 2 : 1) * W_PART_BYTES;

// So does an x that lies channels first: each piece of a load is a panel, with 64 pixels a row.
constexpr bool X_IN_PLANES = given::X_IN_PLANES;
constexpr int X_PANEL_BYTES = SLICE_CHANNELS * 128;
static_assert(!X_IN_PLANES || (IS_16_BIT && SHIFTED_TAPS == 1 && !RELOADS && RUN_RANK == 0));

// The walk through the depth. Axes are (D, H, W).
struct Walk {
  Slots x_slots, w_slots;
  Staging staging;      // under split-K, its offset is the inbox's
  Divisor reloaded[3];  // taps
  Divisor run[3];       // the output's extents, for im2col runs, whose tiles are numbered as one flat row
  int stride[3], padding[3], dilation[3];
  int slices;
  int loads;  // of x, for one tile
  int group_in;
  int shift_down, shift_across;  // bytes in an x slot to the next tap
  int octet_pitch;               // and to the next octet of 8 positions
  int piece_width, piece_bytes;
  int last_position;  // that a load has data for
};

__device__ inline u32 first_tile() { return blockIdx.x / SPLIT_K; }
__device__ inline u32 cluster_rank() { return blockIdx.x % SPLIT_K; }

// This block's share of a tile's depth.
struct Share {
  int reloaded[3];  // taps
  int shifted_high = SHIFTED_HIGH, shifted_wide = SHIFTED_WIDE;
  bool empty = false;  // The tile's phase has no taps. It takes one step, on zeros from outside both tensors.
  u32 first_load;
  int loads;

  __device__ Share(const Walk& walk, const Phase& phase) {
    int all_loads = walk.loads;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) reloaded[axis] = walk.reloaded[axis].value;
    if constexpr (UNEVEN) {
      empty = !phase.has_tap(0, 0, 0);
      const auto taps = [&](int axis) { return empty ? 1 : phase.axes[axis].taps; };
      reloaded[0] = taps(0);
      (SHIFTED_HIGH > 1 ? shifted_high : reloaded[1]) = taps(1);
      (SHIFTED_WIDE > 1 ? shifted_wide : reloaded[2]) = taps(2);
      all_loads = empty ? SPLIT_K : walk.slices * reloaded[0] * reloaded[1] * reloaded[2];
    }
    first_load = all_loads * cluster_rank() / SPLIT_K;
    loads = all_loads * (cluster_rank() + 1) / SPLIT_K - first_load;
  }

  __device__ u32 shifted_taps() const { return UNEVEN ? max(shifted_high * shifted_wide, 1) : SHIFTED_TAPS; }

  // In bytes, from the start of an x slot. A row of the filter has SHIFTED_WIDE taps, or one less.
  __device__ u32 shift_of(u32 tap, const Walk& walk) const {
    constexpr int FEWER = SHIFTED_WIDE > 1 ? SHIFTED_WIDE - 1 : 1;
    const u32 down = shifted_wide == SHIFTED_WIDE ? tap / SHIFTED_WIDE : tap / FEWER;
    return down * walk.shift_down + (tap - down * shifted_wide) * walk.shift_across;
  }
};

// A slice at a reloaded tap. The taps go fastest.
struct Load {
  int channel;
  int tap[3] = {};

  __device__ Load(const Walk& walk, const Share& share) {
    u32 number = share.first_load;
    if constexpr (RELOADS && SPLIT_K > 1) {
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        if constexpr (UNEVEN) {
          tap[axis] = number % share.reloaded[axis];
          number /= share.reloaded[axis];
        } else {
          tap[axis] = walk.reloaded[axis].peel(number);
        }
      }
    }
    channel = number * SLICE_CHANNELS;
  }

  __device__ void advance(const Share& share) {
    if constexpr (RELOADS) {
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        if (++tap[axis] < share.reloaded[axis]) return;
        tap[axis] = 0;
      }
    }
    channel += SLICE_CHANNELS;
  }
};
