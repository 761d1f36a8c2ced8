// A convolution as a coordinate map in front of a product: row m is an output pixel, and depth k is a tap and channel.
#pragma once

#include "common/geometry.cuh"
#include "common/ptx.cuh"

constexpr int RANK = given::RANK;  // the axes before the last RANK compile out
constexpr bool PADDED = given::PADDED;
constexpr bool WIDE_OFFSETS = given::WIDE_OFFSETS;  // an offset may pass 2^31
static_assert(RANK >= 1 && RANK <= 3);

// Offsets are unsigned, so that one which starts in the padding wraps round and comes right when a tap is added.
using Offset = Select<WIDE_OFFSETS, u64, u32>::Type;
constexpr int FIRST_AXIS = 3 - RANK;

// A displacement in the input: as an element offset, and on each axis for the bounds check.
struct Place {
  Offset offset;
  int at[3];
};

// Where the first tap of an output pixel lies. Rows past the end repeat the last, and are never stored.
__device__ inline Place place_of_pixel(const Geometry& g, Offset m) {
  m = min(m, Offset(g.pixels - 1));
  Place place{};
#pragma unroll
  for (int axis = 2; axis >= FIRST_AXIS; --axis) {
    place.at[axis] = g.out[axis].peel(m) * g.stride[axis] - g.padding[axis];
    place.offset += Offset(i64(place.at[axis])) * Offset(g.x_stride[axis]);
  }
  place.offset += m * Offset(g.x_batch_stride);
  return place;
}

__device__ inline Place place_of_tap(const Geometry& g, u32 k) {
  Place place{Offset(g.group_in.peel(k))};
#pragma unroll
  for (int axis = 2; axis >= FIRST_AXIS; --axis) {
    place.at[axis] = g.taps[axis].peel(k) * g.dilation[axis];
    place.offset += Offset(place.at[axis]) * Offset(g.x_stride[axis]);
  }
  return place;
}

// Whether this tap of this pixel reads the input, and not its padding.
__device__ inline bool is_inside(const Geometry& g, const Place& pixel, const Place& tap) {
  bool inside = true;
  if constexpr (PADDED) {
#pragma unroll
    for (int axis = FIRST_AXIS; axis < 3; ++axis) inside &= g.covers(axis, pixel.at[axis] + tap.at[axis]);
  }
  return inside;
}

struct Source {
  const Element* from;
  bool wanted;  // or else zeros are written
};

// Copies up to MOST vectors from `source(i)` to `destination(i)` in shared memory: by cp.async, or by plain loads where
// a vector is 2 bytes.
template <int VECTOR, int MOST, bool THROUGH_L1 = false, class Destinations, class Sources>
__device__ inline void copy_vectors(Destinations destination, Sources source, int count = MOST) {
  constexpr int BYTES = Vector<VECTOR>::BYTES;
  Vector<VECTOR> loaded[MOST];
#pragma unroll
  for (int i = 0; i < MOST; ++i) {
    if (i >= count) continue;
    const Source s = source(i);
    if constexpr (BYTES > 2) {
      copy_async<BYTES, THROUGH_L1>(shared_address(destination(i)), s.from, s.wanted);
    } else {
      loaded[i] = Vector<VECTOR>::load(s.from, s.wanted);
    }
  }
#pragma unroll
  for (int i = 0; i < MOST; ++i)
    if (BYTES == 2 && i < count) loaded[i].store(destination(i));
}

// How blocks are numbered. Channel tiles go fastest, so that blocks which read the same pixels run together.
struct TileOrder {
  Divisor channel_tiles, groups;
};

// A block's tile of one group's product.
struct GroupTile {
  Offset first_pixel;
  int in_channel, out_channel;  // the first of each
  int channels;                 // of the group, from `out_channel` on

  __device__ GroupTile(const Geometry& g, const TileOrder& order, int tile_pixels, int tile_channels, u32 tile) {
    const int first = order.channel_tiles.peel(tile) * tile_channels;
    const int group = order.groups.peel(tile);
    first_pixel = Offset(tile) * tile_pixels;
    in_channel = group * g.group_in.value;
    out_channel = group * g.group_out + first;
    channels = g.group_out - first;
  }
};
