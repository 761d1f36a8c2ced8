// Rounding outputs and storing them from registers, as widely as the output's alignment allows.
#pragma once

#include "common/element.cuh"

// The most elements that the channels, pitch and pointer of the output, and of a residual, allow in one access.
// They are channels, or pixels where the output lies as planes.
constexpr int Y_VECTOR = given::Y_VECTOR;
static_assert(PER_CHUNK % Y_VECTOR == 0);

// Stores the first `remaining` of COUNT neighbouring channels.
template <int COUNT>
__device__ inline void store_channels(Element* to, const float* values, int remaining) {
  constexpr int WIDTH = least(COUNT, Y_VECTOR);
  if constexpr (WIDTH == 1 && COUNT > 1) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) store_apart(values + i, to + i, i < remaining, to + i + 1, i + 1 < remaining);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH) Vector<WIDTH>::of(values + i).store_global(to + i, i < remaining);
  }
}
