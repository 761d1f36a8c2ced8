// A convolution's sizes and strides, as a kernel's argument.
#pragma once

#include "common/divisor.cuh"

// Axes are (D, H, W); a problem of lower rank has leading axes of extent 1. Strides are in elements.
struct Geometry {
  i64 x_batch_stride, x_stride[3], y_pitch, pixels;
  Divisor out[3], taps[3], group_in;
  int size[3], stride[3], padding[3], dilation[3], batch, groups, group_out, depth;

  __device__ bool covers(int axis, int at) const { return u32(at) < u32(size[axis]); }

  __device__ int filter_taps() const { return taps[0].value * taps[1].value * taps[2].value; }

  // In a scatter (see scatter.cuh): whether a tap lands on an output pixel, and then the offset of its input pixel.
  template <int FIRST_AXIS = 0, class Offset, class Pixel>
  __device__ bool find_source(Offset& offset, Pixel pixel, u32 tap) const {
    bool lands = true;
    offset = 0;
#pragma unroll
    for (int axis = 2; axis >= FIRST_AXIS; --axis) {
      const int moved = out[axis].peel(pixel) + padding[axis] - taps[axis].peel(tap) * dilation[axis];
      const u32 at = u32(moved) / u32(stride[axis]);
      lands &= moved >= 0 & at * stride[axis] == moved & covers(axis, at);
      offset += Offset(at) * Offset(x_stride[axis]);
    }
    offset += Offset(pixel) * Offset(x_batch_stride);
    return lands;
  }
};
