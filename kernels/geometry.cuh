// A convolution as a coordinate map in front of a product: row m is an output pixel, and depth k is a tap and channel.
// Axes are (depth, height, width); a problem of lower rank has leading axes of extent 1, which compile out.
// Constants: RANK, PADDED, WIDE (an offset may pass 2^31), GEOMETRY_BYTES.
#pragma once

#include "divisor.cuh"

// Offsets are unsigned, so that one which starts in the padding wraps round and comes right when a tap is added.
using Offset = Select<WIDE, u64, u32>::Type;
constexpr int FIRST_AXIS = 3 - RANK;

// A displacement in the input: as an element offset, and on each axis for the bounds check.
struct Place {
  Offset offset;
  int at[3];
};

struct Geometry {
  i64 x_batch_stride, x_stride[3], y_pitch, pixels;
  Divisor out[3], taps[3], group_in;
  int size[3], stride[3], padding[3], dilation[3], batch, groups, group_out, depth;

  // Where the first tap of an output pixel lies. Rows past the end repeat the last, and are never stored.
  Place pixel(Offset m) const {
    m = min(m, Offset(pixels - 1));
    Place place{};
#pragma unroll
    for (int axis = 2; axis >= FIRST_AXIS; --axis) {
      place.at[axis] = out[axis].peel(m) * stride[axis] - padding[axis];
      place.offset += Offset(i64(place.at[axis])) * Offset(x_stride[axis]);
    }
    place.offset += m * Offset(x_batch_stride);
    return place;
  }

  Place tap(u32 k) const {
    Place place{Offset(group_in.peel(k))};
#pragma unroll
    for (int axis = 2; axis >= FIRST_AXIS; --axis) {
      place.at[axis] = taps[axis].peel(k) * dilation[axis];
      place.offset += Offset(place.at[axis]) * Offset(x_stride[axis]);
    }
    return place;
  }

  bool covers(int axis, int at) const { return u32(at) < u32(size[axis]); }

  bool inside(const Place& pixel, const Place& tap) const {
    bool all = true;
#pragma unroll
    for (int axis = PADDED ? FIRST_AXIS : 3; axis < 3; ++axis) all &= covers(axis, pixel.at[axis] + tap.at[axis]);
    return all;
  }
};
static_assert(sizeof(Geometry) == GEOMETRY_BYTES);

// A block's tile of one group's product. Channel tiles go fastest, so that blocks which read the same pixels run
// together.
struct GroupTile {
  Offset first_pixel;
  int in_channel, out_channel;  // the first of each
  int channels;                 // of the group, from `out_channel` on

  GroupTile(const Geometry& g, const Divisor& channel_tiles, const Divisor& groups, int rows, int columns) {
    u32 tile = blockIdx.x;
    const int first = channel_tiles.peel(tile) * columns, group = groups.peel(tile);
    first_pixel = Offset(tile) * rows;
    in_channel = group * g.group_in.value, out_channel = group * g.group_out + first, channels = g.group_out - first;
  }
};
