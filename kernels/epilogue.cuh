// From fp32 sums in registers to the output. Sums start at the bias, so that its load is off the kernel's tail.
// Constants: Y_VECTOR, the most elements that the output's channels, pitch and pointer allow in one store.
#pragma once

#include "element.cuh"

// `bias` is null where the problem has none.
inline float bias_at(const Element* bias, int channel, bool exists) {
  return Vector<1>::load(bias + channel, bias && exists)[0];
}

// Two elements that go to different places. They are still converted as a pair: ptxas joins single conversions
// itself, and NVRTC 13.0 then moves them ahead of the wait for the products that they read.
inline void store_apart(const float* sums, Element* first, bool first_wanted, Element* second, bool second_wanted) {
  const Vector<2> pair = Vector<2>::of(sums);
  Vector<1>{pair.words[0]}.store_global(first, first_wanted);
  Vector<1>{HALF ? pair.words[0] >> 16 : pair.words[1 / PER_WORD]}.store_global(second, second_wanted);
}

// Stores the first `remaining` of COUNT neighbouring channels.
template <int COUNT>
inline void store_channels(Element* to, const float* sums, int remaining) {
  constexpr int WIDTH = least(COUNT, Y_VECTOR);
  if constexpr (WIDTH == 1 && COUNT > 1) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 2) store_apart(sums + i, to + i, i < remaining, to + i + 1, i + 1 < remaining);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH) Vector<WIDTH>::of(sums + i).store_global(to + i, i < remaining);
  }
}
