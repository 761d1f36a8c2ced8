// Where the sums of a weight gradient go. It is summed over all pixels, which are split among blocks. With one split a
// sum is rounded into dw. With more it goes to that split's fp32 copy of dw, and sum_partials.cu adds the copies up.
//
// The host splits so that no running sum is long enough to drift.
#pragma once

#include "common/ptx.cuh"

constexpr bool PARTIAL = given::PARTIAL;
// The most elements in one store, as far as dw's pointer and a group's input channels allow.
constexpr int DW_VECTOR = given::DW_VECTOR;
static_assert(DW_VECTOR == 1 || DW_VECTOR == 2 || DW_VECTOR == 4);

struct Gradient {
  Element* dw;
  float* partials;
  i64 pitch;  // from one split's copy to the next

  // Elements `index` on. `wanted(i)` says whether the run that starts at the i-th exists.
  template <int COUNT, class Wanted>
  __device__ void store(u32 split, i64 index, const float* sums, Wanted wanted) const {
    constexpr int WIDTH = least(COUNT, DW_VECTOR);
    if constexpr (PARTIAL) {
#pragma unroll
      for (int first = 0; first < COUNT; first += WIDTH) {
        Floats<WIDTH> run;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) run.of[i] = sums[first + i];
        if (wanted(first)) *reinterpret_cast<Floats<WIDTH>*>(partials + split * pitch + index + first) = run;
      }
    } else if constexpr (WIDTH == 1 && COUNT > 1) {
#pragma unroll
      for (int i = 0; i < COUNT; i += 2)
        store_apart(sums + i, dw + index + i, wanted(i), dw + index + i + 1, wanted(i + 1));
    } else {
#pragma unroll
      for (int i = 0; i < COUNT; i += WIDTH) Vector<WIDTH>::of(sums + i).store_global(dw + index + i, wanted(i));
    }
  }

  // Two elements that lie `gap` apart.
  template <class Wanted>
  __device__ void store_pair(u32 split, i64 index, i64 gap, const float* sums, Wanted wanted) const {
    if constexpr (PARTIAL) {
      store(split, index, sums[0], wanted(0));
      store(split, index + gap, sums[1], wanted(1));
    } else {
      store_apart(sums, dw + index, wanted(0), dw + index + gap, wanted(1));
    }
  }

  __device__ void store(u32 split, i64 index, float sum, bool wanted) const {
    store<1>(split, index, &sum, [&](int) { return wanted; });
  }
};
