// The order in which `tma` walks through a tile's depth, which its producers and consumers both follow. See tma.cu.
#pragma once

#include "hopper/pipeline.cuh"
#include "hopper/staging.cuh"
#include "hopper/tiles.cuh"

// A slice
constexpr int K_STEPS = given::K_STEPS;
constexpr int ROW_BYTES = given::ROW_BYTES;  // also the span of the swizzle
static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128);
static_assert(K_STEPS * K_STEP_BYTES <= ROW_BYTES);

// How x is fetched. On an axis, tap = load + loads * shift.
constexpr int SHIFTED_HIGH = given::SHIFTED_HIGH;  // taps that a load serves, down and across
constexpr int SHIFTED_WIDE = given::SHIFTED_WIDE;
constexpr bool UNROLLS_TAPS = given::UNROLLS_TAPS;
constexpr bool RELOADS = given::RELOADS;   // any tap at all
constexpr int RUN_RANK = given::RUN_RANK;  // of the im2col map; 0 for boxes
constexpr int PIECES = given::PIECES;      // boxes that make up a row longer than TMA's 256
constexpr int SHIFTED_TAPS = SHIFTED_HIGH * SHIFTED_WIDE;
static_assert(RUN_RANK == 0 || (SHIFTED_TAPS == 1 && PIECES == 1), "a run has no halo");

// Three ways to have fewer steps than the parameters above describe.
constexpr bool UNEVEN = given::UNEVEN;  // some phases of a scatter have fewer taps than the first
constexpr bool RAGGED = given::RAGGED;  // under a stride, an axis's last loads serve one tap less
constexpr bool SKIPS = given::SKIPS;    // a tile leaves out the reloaded taps at which it would read only padding
static_assert(!((UNEVEN || RAGGED) && UNROLLS_TAPS));
static_assert(!(PHASED && (RUN_RANK > 0 || RAGGED || SKIPS)) && !(SKIPS && (RUN_RANK > 0 || RAGGED)));

// The taps of a filter row that lie side by side on wgmma's N axis: see taps_on_n.cuh. 1 for none.
constexpr int TAPS_ON_N = given::TAPS_ON_N;
constexpr int W_ROWS = given::W_ROWS;  // of a step
static_assert(TAPS_ON_N > 1 ? W_ROWS <= TILE_CHANNELS : W_ROWS == TILE_CHANNELS);

// Each step's weights have a slot of their own, and are loaded once for all the block's tiles.
constexpr bool RESIDENT_WEIGHTS = given::RESIDENT_WEIGHTS;
static_assert(!RESIDENT_WEIGHTS || (SPLIT_K == 1 && !OVERLAID), "those have one tile a block");
static_assert(!(RESIDENT_WEIGHTS && (UNEVEN || SKIPS)), "all tiles must take the same steps");

constexpr int SLICE_CHANNELS = K_STEPS * K_STEP_BYTES / ELEMENT_BYTES;
constexpr int W_PART_BYTES = W_ROWS * ROW_BYTES;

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
  Staging staging;      // its offset is also that of split-K's inbox, and of the terms of taps on N
  Divisor reloaded[3];  // loads of x that the axis's taps take
  Divisor run[3];       // the output's extents, for im2col runs, whose tiles are numbered as one flat row
  Divisor dilation[3];
  int size[3], taps[3], stride[3], padding[3];
  int slices;
  int loads, steps;  // for one tile, if it has them all. Split-K does not read `steps`
  int group_in;
  int shift_down, shift_across;  // bytes in an x slot to the next tap
  int octet_pitch;               // and to the next octet of 8 positions
  int piece_width, piece_bytes;  // in the input, and in a slot
  int last_position;             // that a load has data for
};

__device__ inline u32 first_tile() { return blockIdx.x / SPLIT_K; }
__device__ inline u32 cluster_rank() { return blockIdx.x % SPLIT_K; }

// The taps that one load of x serves. A row of them has SHIFTED_WIDE, or one less.
struct Shifts {
  int high = SHIFTED_HIGH, wide = SHIFTED_WIDE;

  __device__ u32 count() const { return UNEVEN ? max(high * wide, 1) : high * wide; }

  // In bytes, from the start of an x slot.
  __device__ u32 offset(u32 tap, const Walk& walk) const {
    constexpr int FEWER = SHIFTED_WIDE > 1 ? SHIFTED_WIDE - 1 : 1;
    const u32 down = wide == SHIFTED_WIDE ? tap / SHIFTED_WIDE : tap / FEWER;
    return down * walk.shift_down + (tap - down * wide) * walk.shift_across;
  }
};

// This block's share of a tile's depth.
struct Share {
  int first_tap[3] = {}, reloaded[3];  // where each axis's loads start, and how many it has
  Shifts shifts;
  bool empty = false;  // The tile's phase has no taps. It takes one step, on zeros from outside both tensors.
  u32 first_load;
  int loads;

  __device__ Share(const Walk& walk, const Tiles& tiles, const Origin& origin) {
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) reloaded[axis] = walk.reloaded[axis].value;
    if constexpr (UNEVEN) keep_to(origin.phase);
    if constexpr (SKIPS) {
      skip_padding(walk, 0, origin.at[0], origin.at[0]);
      skip_padding(walk, 1, origin.at[1], min(origin.at[1] + tiles.height, tiles.out_height) - 1);
      skip_padding(walk, 2, origin.at[2], min(origin.at[2] + tiles.width, tiles.out_width) - 1);
    }
    const int own_loads = empty ? SPLIT_K : walk.slices * reloaded[0] * reloaded[1] * reloaded[2];
    const int all_loads = UNEVEN || SKIPS ? own_loads : walk.loads;
    first_load = all_loads * cluster_rank() / SPLIT_K;
    loads = all_loads * (cluster_rank() + 1) / SPLIT_K - first_load;
  }

  // Without split-K.
  __device__ u32 steps(const Walk& walk) const { return RAGGED ? walk.steps : loads * shifts.count(); }

  __device__ void keep_to(const Phase& phase) {
    empty = !phase.has_tap(0, 0, 0);
    const auto taps = [&](int axis) { return empty ? 1 : phase.axes[axis].taps; };
    reloaded[0] = taps(0);
    auto& taps_high = SHIFTED_HIGH > 1 ? shifts.high : reloaded[1];
    auto& taps_wide = SHIFTED_WIDE > 1 ? shifts.wide : reloaded[2];
    taps_high = taps(1);
    taps_wide = taps(2);
  }

  // On an axis with a load for each tap. One is always kept, so that the sums start from zero.
  __device__ void skip_padding(const Walk& walk, int axis, int first_output, int last_output) {
    if (reloaded[axis] < walk.taps[axis]) return;
    const Divisor& dilation = walk.dilation[axis];
    const int before_input = walk.padding[axis] - last_output * walk.stride[axis];
    const int to_input_end = walk.padding[axis] - first_output * walk.stride[axis] + walk.size[axis] - 1;
    const int last = min(dilation.quotient(max(to_input_end, 0)), walk.taps[axis] - 1);
    first_tap[axis] = before_input > 0 ? min(dilation.quotient(before_input - 1) + 1, last) : 0;
    reloaded[axis] = last - first_tap[axis] + 1;
  }
};

// A slice at a reloaded tap. The taps go fastest.
struct Load {
  int channel;
  int tap[3];

  __device__ Load(const Walk& walk, const Share& share) {
    u32 number = share.first_load;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      tap[axis] = share.first_tap[axis];
      if constexpr (RELOADS && SPLIT_K > 1 && (UNEVEN || SKIPS)) {
        tap[axis] += number % share.reloaded[axis];
        number /= share.reloaded[axis];
      } else if constexpr (RELOADS && SPLIT_K > 1) {
        tap[axis] = walk.reloaded[axis].peel(number);
      }
    }
    channel = number * SLICE_CHANNELS;
  }

  // On one axis, the tap that it serves at this shift.
  __device__ int shifted_tap(const Walk& walk, int axis, int shift) const {
    return tap[axis] + shift * (SCATTERS ? 1 : walk.reloaded[axis].value);
  }

  __device__ Shifts shifts(const Walk& walk, const Share& share) const {
    if constexpr (!RAGGED) return share.shifts;
    const auto count = [&](int axis, int most) {
      return most - (most > 1 && shifted_tap(walk, axis, most - 1) >= walk.taps[axis]);
    };
    return {count(1, SHIFTED_HIGH), count(2, SHIFTED_WIDE)};
  }

  __device__ void advance(const Share& share) {
    if constexpr (RELOADS) {
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        if (++tap[axis] < share.first_tap[axis] + share.reloaded[axis]) return;
        tap[axis] = share.first_tap[axis];
      }
    }
    channel += SLICE_CHANNELS;
  }
};
