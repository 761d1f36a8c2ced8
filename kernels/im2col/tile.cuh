// Which outputs a block of `im2col` computes, and which share of their depth.
//
// A tile is TILE_PIXELS x TILE_CHANNELS outputs of one group, on WARPS_DOWN x WARPS_ACROSS warps. In a scatter it lies
// in one phase (common/scatter.cuh), and the host has the weights transposed first, to [group][tap][output][input].
#pragma once

#include "common/gather.cuh"
#include "common/mma.cuh"
#include "common/scatter.cuh"

constexpr int TILE_PIXELS = given::TILE_PIXELS;
constexpr int TILE_CHANNELS = given::TILE_CHANNELS;
constexpr int WARPS_DOWN = given::WARPS_DOWN;
constexpr int WARPS_ACROSS = given::WARPS_ACROSS;
constexpr int JOINED = given::JOINED;     // fragments, side by side, whose sums leave in one store
constexpr bool PARTIAL = given::PARTIAL;  // several blocks share the depth

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int FRAGMENTS_DOWN = TILE_PIXELS / WARPS_DOWN / 16;  // of a warp
constexpr int FRAGMENTS_ACROSS = TILE_CHANNELS / WARPS_ACROSS / 8;
static_assert(TILE_PIXELS % (16 * WARPS_DOWN) == 0 && TILE_CHANNELS % (16 * WARPS_ACROSS) == 0);
static_assert(FRAGMENTS_ACROSS % JOINED == 0);

// Blocks are numbered by their split, then by their phase, and then in `order`.
struct Work {
  TileOrder order;
  Phases phases;
  Divisor fewer_taps[3];  // of a phase that has one tap less than phase 0 on this axis
  Divisor split_blocks, phase_blocks, splits;
  float* partials;  // [split][pixel of the output][channel]
  i64 split_pitch;
};

struct Tile : GroupTile {
  const Work& work;
  Geometry g;  // of its phase
  Phase phase;
  u32 split;

  __device__ static Tile of_block(const Geometry& whole, const Work& work) {
    u32 number = blockIdx.x;
    const u32 split = PARTIAL ? work.split_blocks.quotient(number) : 0;
    number -= split * work.split_blocks.value;
    const u32 phase = PHASED ? work.phase_blocks.quotient(number) : 0;
    number -= phase * work.phase_blocks.value;
    const GroupTile in_phase(whole, work.order, TILE_PIXELS, TILE_CHANNELS, number);
    Tile tile{in_phase, work, whole, work.phases.phase(phase), split};
    if constexpr (PHASED) {
      tile.g.depth = whole.group_in.value;
#pragma unroll
      for (int axis = FIRST_AXIS; axis < 3; ++axis) {
        const AxisPhase& own = tile.phase.axes[axis];
        if (own.taps < whole.taps[axis].value) tile.g.taps[axis] = work.fewer_taps[axis];
        tile.g.padding[axis] = own.padding;
        tile.g.depth *= own.taps;
      }
    }
    return tile;
  }

  // A weight lies at first_weight() + its channel of the tile x weight_pitch() + weight_offset(its place in the depth).
  __device__ i64 first_weight() const {
    if constexpr (!SCATTERS) return i64(out_channel) * g.depth;
    const int in_group = g.group_out - channels;
    return (i64(out_channel - in_group) * work.phases.filter_taps() + in_group) * g.group_in.value;
  }
  __device__ u32 weight_pitch() const { return SCATTERS ? g.group_in.value : g.depth; }
  __device__ Offset weight_offset(u32 k) const {
    if constexpr (!SCATTERS) return k;
    const int channel = g.group_in.peel(k);
    int tap[3] = {};
#pragma unroll
    for (int axis = 2; axis >= FIRST_AXIS; --axis) tap[axis] = g.taps[axis].peel(k);
    return Offset(work.phases.filter_tap(phase, tap[0], tap[1], tap[2])) * g.group_out * g.group_in.value + channel;
  }

  struct Output {
    Offset pixel;  // its number in the whole output
    bool exists;
  };
  __device__ Output output(int row) const {
    Offset number = first_pixel + row;
    bool exists = number < g.pixels;
    if constexpr (!PHASED) return {number, exists};
    Offset pixel = 0, pitch = 1;
#pragma unroll
    for (int axis = 2; axis >= FIRST_AXIS; --axis) {
      const u32 at = work.phases.output(phase, axis, g.out[axis].peel(number));
      exists &= at < work.phases.axes[axis].extent;
      pixel += at * pitch;
      pitch *= work.phases.axes[axis].extent;
    }
    return {pixel + number * pitch, exists};
  }
};
