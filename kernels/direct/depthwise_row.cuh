// A thread's part of a row in the depthwise kernels: COLUMNS pixels of VECTOR channels, and the inputs under them.
// The pixels lie one dilation apart, so that they share inputs as an undilated filter's do.
#pragma once

#include "common/element.cuh"

constexpr int MULTIPLIER = given::MULTIPLIER;  // output channels of a group
constexpr int TAPS_WIDE = given::TAPS_WIDE;
constexpr int STRIDE_WIDE = given::STRIDE_WIDE;
constexpr int DILATION_WIDE = given::DILATION_WIDE;
// Elements from one pixel to the next. Compiled in, they make each access one instruction with an immediate offset.
constexpr auto X_PITCH = given::X_PITCH;
constexpr auto Y_PITCH = given::Y_PITCH;

constexpr int VECTOR = given::VECTOR;
constexpr int COLUMNS = given::COLUMNS;
constexpr int LANES = given::LANES;  // a block's threads across channels

constexpr int IN_COLUMNS = (COLUMNS - 1) * STRIDE_WIDE + TAPS_WIDE;
constexpr int IN_VECTOR = ceil_div(VECTOR, MULTIPLIER);
static_assert(VECTOR % MULTIPLIER == 0 || MULTIPLIER % VECTOR == 0);
static_assert(IN_COLUMNS <= 64 && COLUMNS <= 32, "each has a bit in a mask");

struct alignas(4 * least(VECTOR, 4)) Channels {
  float of[VECTOR];
};
using InputRow = Vector<IN_VECTOR>[IN_COLUMNS];
using InColumns = Select<(IN_COLUMNS > 32), u64, u32>::Type;

// These make the compiler hold a mask or an address, which it would otherwise work out again at each access.
template <class Bits>
__device__ inline Bits opaque(Bits bits) {
  if constexpr (sizeof(Bits) == 4) asm("" : "+r"(bits));
  if constexpr (sizeof(Bits) == 8) asm("" : "+l"(bits));
  return bits;
}
template <class T>
__device__ inline T* held(T* address) {
  address = opaque(address);
  __builtin_assume(__isGlobal(address));
  return address;
}

// A bit for each of COUNT columns, `gap` apart, that lies in the row.
template <int COUNT>
__device__ inline auto existing_columns(int first, int gap, u32 extent, bool row_exists) {
  typename Select<(COUNT > 32), u64, u32>::Type columns = 0;
#pragma unroll
  for (int j = 0; j < COUNT; ++j) columns |= decltype(columns)(row_exists & u32(first + j * gap) < extent) << j;
  return columns;
}

// Those that do not exist are zeros.
template <i64 PITCH, int WIDTH, int COUNT, class Bits>
__device__ inline void load_columns(Vector<WIDTH> (&columns)[COUNT], const Element* first, Bits existing) {
  first = held(first);
  existing = opaque(existing);
#pragma unroll
  for (int j = 0; j < COUNT; ++j) columns[j] = Vector<WIDTH>::load(first + j * PITCH, existing >> j & 1);
}
