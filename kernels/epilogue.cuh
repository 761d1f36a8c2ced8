// From fp32 sums in registers to the output. Sums start at the bias, so that its load is off the kernel's tail.
// Constants: Y_VECTOR, the most elements that the output's channels, pitch and pointer allow in one store.
#pragma once

#include "element.cuh"

// `bias` is null where the problem has none.
inline float bias_at(const Element* bias, int channel, bool exists) {
  return Vector<1>::load(bias + channel, bias && exists)[0];
}

// Stores the first `remaining` of COUNT neighbouring channels.
template <int COUNT>
inline void store_channels(Element* to, const float* sums, int remaining) {
  constexpr int WIDTH = least(COUNT, Y_VECTOR);
#pragma unroll
  for (int i = 0; i < COUNT; i += WIDTH)
    if (i < remaining) Vector<WIDTH>::of(sums + i).store(to + i);
}
