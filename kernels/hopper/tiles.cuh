// How the Hopper kernels cut the output into tiles.
//
// A tile is some channels of a box of pixels, one plane deep. Its pixels are numbered as positions: along the width
// first, then across images, then down. In that order a filter's next row is a fixed shift however many images the
// tile holds.
//
// In a scatter a tile lies in one phase of the output, and counts its pixels there.
#pragma once

#include "common/planes.cuh"
#include "common/scatter.cuh"
#include "hopper/pipeline.cuh"

constexpr bool PIXELS_ON_M = given::PIXELS_ON_M;        // and channels on N; or else the other way round
constexpr bool TILES_BY_GROUP = given::TILES_BY_GROUP;  // each group of channels has tiles of its own
constexpr bool Y_IN_PLANES = given::Y_IN_PLANES;        // the output and a residual lie channels first
static_assert(!(Y_IN_PLANES && (PHASED || TMA_STORES)) && !(PHASED && W_MULTICAST > 1));

constexpr int TILE_CHANNELS = PIXELS_ON_M ? WGMMA_N : TILE_M;
constexpr int TILE_POSITIONS = PIXELS_ON_M ? TILE_M : WGMMA_N;

// A tile's first output.
struct Origin {
  int channel;  // within the group
  int group, image;
  int at[3];  // on the axes (D, H, W)
  Phase phase;
};

struct Tiles {
  Element* y;
  i64 y_pitch;
  Planes y_planes, residual_planes;                   // with Y_IN_PLANES
  Divisor channel_tiles, groups, across, down, deep;  // how many tiles there are each way
  Divisor pitch;                                      // positions in a row; those past `width` are dropped
  Divisor images;                                     // in a tile
  int count, width, height, out_width, out_height, batch;
  int out_channels;  // of one group, if TILES_BY_GROUP
  Phases phases;
  Divisor round_tiles;  // after so many, the blocks change their phases

  // Takes the phase out of a tile's number. It is the lowest digit but for a block's rank in its cluster. Where phases
  // differ in their work, a block goes from a heavy one to a light one, and then on to the next such pair.
  __device__ u32 peel_phase(u32& tile) const {
    u32 round = tile;
    round_tiles.peel(round);
    const u32 cluster_rank = tile % MULTICAST;
    tile /= MULTICAST;
    u32 moved = phases.count.peel(tile) + (round & ~1);
    tile = tile * MULTICAST + cluster_rank;
    const u32 phase = phases.count.peel(moved);
    return round & 1 ? phases.count.value - 1 - phase : phase;
  }

  // Channel tiles go fastest, and then the D axis, so that blocks which read the same input run together.
  __device__ Origin origin(u32 tile) const {
    const u32 phase = PHASED ? peel_phase(tile) : 0;
    const u32 w_rank = tile % W_MULTICAST;  // among blocks that share weights, the lowest digit of the box
    tile /= W_MULTICAST;
    const int channel = channel_tiles.peel(tile) * TILE_CHANNELS;
    const int group = TILES_BY_GROUP ? groups.peel(tile) : 0;
    tile = tile * W_MULTICAST + w_rank;
    const int d = deep.peel(tile);
    const int w = across.peel(tile) * width;
    const int h = down.peel(tile) * height;
    return {channel, group, int(tile * images.value), {d, h, w}, phases.phase(phase)};
  }

  // Where the first tap of a tile's first output lies in the input. `padding` is that of phase 0.
  __device__ static void move_to_input(Origin& origin, const int (&stride)[3], const int (&padding)[3]) {
#pragma unroll
    for (int axis = 2; axis >= 0; --axis)
      origin.at[axis] = origin.at[axis] * stride[axis] - (PHASED ? origin.phase.axes[axis].padding : padding[axis]);
  }

  __device__ int group_start(const Origin& origin) const { return origin.group * out_channels; }

  struct Pixel {
    bool exists;  // or else the position is computed and dropped
    u32 number;   // through the whole output
  };
  __device__ Pixel pixel(const Origin& origin, u32 position) const {
    const int across = pitch.peel(position);
    const int n = origin.image + images.peel(position);
    const int w = phases.output(origin.phase, 2, origin.at[2] + across);
    const int h = phases.output(origin.phase, 1, origin.at[1] + position);
    const int d = phases.output(origin.phase, 0, origin.at[0]);
    const u32 out_depth = PHASED ? phases.axes[0].extent : deep.value;
    const bool in_tile = across < width & position < height;
    const bool in_output = w < out_width & h < out_height & (!PHASED || d < out_depth) & n < batch;
    return {bool(in_tile & in_output), ((n * out_depth + d) * out_height + h) * out_width + w};
  }

  // `channel` counts through all groups.
  __device__ Element* output_at(u32 pixel, int channel) const {
    return y + (Y_IN_PLANES ? y_planes.offset(pixel, channel) : pixel * y_pitch + channel);
  }

  // Where the group's first channel of a position goes, and how many channels follow: none, if it is dropped.
  struct Target {
    Element* y;
    int channels;
  };
  __device__ Target target(const Origin& origin, u32 position) const {
    const Pixel found = pixel(origin, position);
    return {y + group_start(origin) + found.number * y_pitch, found.exists ? out_channels : 0};
  }
};

// Where one of this warp's fragments lies in the tile. They are numbered as TileSums holds them.
struct FragmentPlace {
  int repeat, row, column;

  __device__ FragmentPlace(u32 number)
      : repeat(number / FRAGMENTS), row(first_row(repeat)), column(number % FRAGMENTS * 8) {}

  // Of one of this thread's four sums.
  __device__ int position(int half, int side) const {
    return PIXELS_ON_M ? row + fragment_row(half) : column + fragment_column(side);
  }
  __device__ int channel(int half, int side) const {
    return PIXELS_ON_M ? column + fragment_column(side) : row + fragment_row(half);
  }
};
