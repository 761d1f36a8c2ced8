// Sums that stay accurate at any depth.
//
// An addition loses what lies below the last place of the running sum, and tensor cores lose it always in the same
// direction, as they truncate. So a long sum is taken in segments: after each, the running sums are carried over into
// totals, and start again from what that addition rounded off. That doubles their registers.
#pragma once

#include "common/element.cuh"

// Steps of the main loop in a segment; 0 where the sum is short enough to be taken in one.
constexpr int SEGMENT_STEPS = given::SEGMENT_STEPS;
static_assert(SEGMENT_STEPS >= 0);

template <class Sums>
struct LongSum {
  static constexpr int COUNT = sizeof(Sums) / sizeof(float);
  float totals[COUNT] = {};
  u32 steps = 0;

  // Counts a step. Where it says so, the sums must be carried.
  __device__ bool ends_segment() {
    if constexpr (SEGMENT_STEPS > 0) return ++steps % SEGMENT_STEPS == 0;
    return false;
  }

  __device__ void carry(Sums& sums) {
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      float& sum = flat(sums)[i];
      const float total = totals[i] + sum;
      sum = is_finite(total) ? sum - (total - totals[i]) : 0;
      totals[i] = total;
    }
  }

  // After the last step: makes the sums whole.
  __device__ void collect(Sums& sums) const {
    if constexpr (SEGMENT_STEPS > 0) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) flat(sums)[i] += totals[i];
    }
  }
};
