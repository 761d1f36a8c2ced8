// The layout of shared memory in which 8 rows of the same chunk lie in different banks. TMA and wgmma have it too.
#pragma once

#include "common/element.cuh"

// The 16-byte chunk that holds byte `byte` of row `row`, in rows of SPAN bytes under the swizzle of that span.
// TMA and wgmma swizzle by address, so `row` counts from a 1024-byte boundary. Other spans are not swizzled.
template <int SPAN>
__device__ inline u32 swizzled(u32 row, u32 byte) {
  constexpr bool SWIZZLED = SPAN == 32 || SPAN == 64 || SPAN == 128;
  return row * SPAN + (SWIZZLED ? byte ^ (row * SPAN / 128 % (SPAN / 16) * 16) : byte);
}
