// A tensor that lies channels first: the pixels of one channel of one image are a contiguous plane.
#pragma once

#include "common/divisor.cuh"

struct Planes {
  i64 channel_pitch, image_pitch;  // elements
  Divisor pixels;                  // of a plane

  // `pixel` is numbered through the whole batch.
  __device__ i64 offset(u32 pixel, int channel) const {
    const int in_plane = pixels.peel(pixel);
    return pixel * image_pitch + channel * channel_pitch + in_plane;
  }
};
