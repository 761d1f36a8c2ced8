// How a warp of `depthwise_large` adds one row of a filter to its WARP_ROWS x WARP_COLUMNS outputs.
//
// In 16 bits the row is a banded matrix for the tensor cores: input column k bears on output column n by tap k - n. In
// 32 bits each thread slides the taps along a row of its own, on the fp32 cores. Both have the same members:
//   FILTER_WORDS, LEAD                 of a filter row in shared memory, which starts with LEAD zeros
//   store_tap(filter, i, tap)          puts its i-th element there
//   READ_COLUMNS                       of the patch, from the warp's first on
//   add(sums, inputs, filter)          `inputs` is the warp's corner of the patch, whose rows lie PITCH apart
//   for_each(sums, visit)              calls visit(row, column, sum) for each of the thread's sums
#pragma once

#include "common/mma.cuh"

constexpr int WARP_ROWS = given::WARP_ROWS;
constexpr int WARP_COLUMNS = given::WARP_COLUMNS;
constexpr int PASS_COLUMNS = given::PASS_COLUMNS;  // the taps of a row
static_assert(WARP_ROWS % 16 == 0 && WARP_COLUMNS % 8 == 0);

struct BandedRows {
  // The band is made of 8 x 8 blocks. All on one diagonal are the same, and a thread holds one word of each diagonal.
  // On diagonal d, input k bears on output n by tap 8d + k - n. That is -7 at the least, which LEAD makes room for.
  static constexpr int DIAGONALS = ceil_div(PASS_COLUMNS + 7, 8);
  static constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 8;
  static constexpr int READ_COLUMNS = 16 * ceil_div(ACROSS + DIAGONALS - 1, 2);
  static constexpr int FILTER_WORDS = 8 * DIAGONALS + 8, LEAD = 7;
  using Sums = Fragment[DOWN][ACROSS];

  // Word i holds elements i and i + 1, so that any two neighbours are one aligned load.
  __device__ static void store_tap(u32* filter, int i, Vector<1> tap) {
    Element* halves = reinterpret_cast<Element*>(filter + i);
    tap.store(halves);
    if (i > 0) tap.store(halves - 1);
  }

  template <int PITCH>
  __device__ static void add(Sums& sums, const Element* inputs, const u32* filter) {
    const int lane = lane_index();
    u32 band[DIAGONALS];
#pragma unroll
    for (int diagonal = 0; diagonal < DIAGONALS; ++diagonal)
      band[diagonal] = filter[LEAD + 8 * diagonal + lane % 4 * 2 - lane / 4];

    const u32 own_row = shared_address(inputs + lane % 16 * PITCH + lane / 16 * 8);
#pragma unroll
    for (int k_step = 0; k_step < READ_COLUMNS / 16; ++k_step)
#pragma unroll
      for (int m = 0; m < DOWN; ++m) {
        u32 a[4];
        load_matrices(a, own_row + (16 * m * PITCH + 16 * k_step) * ELEMENT_BYTES);
#pragma unroll
        for (int n = 0; n < ACROSS; ++n) {
          const int first = 2 * k_step - n;  // the diagonal of the k-step's first half
          if (first >= 0 && first + 1 < DIAGONALS) mma(sums[m][n], a, band[first], band[first + 1]);
          if (first == -1) mma_half_step(sums[m][n], a[2], a[3], band[0]);
          if (first == DIAGONALS - 1) mma_half_step(sums[m][n], a[0], a[1], band[DIAGONALS - 1]);
        }
      }
  }

  template <class Visit>
  __device__ static void for_each(const Sums& sums, Visit visit) {
#pragma unroll
    for (int m = 0; m < DOWN; ++m)
#pragma unroll
      for (int n = 0; n < ACROSS; ++n)
#pragma unroll
        for (int half = 0; half < 2; ++half)
#pragma unroll
          for (int side = 0; side < 2; ++side)
            visit(16 * m + fragment_row(half), 8 * n + fragment_column(side), sums[m][n][half][side]);
  }
};

struct SlidingRows {
  static_assert(IS_16_BIT || WARP_ROWS == 32);
  static constexpr int READ_COLUMNS = 4 * ceil_div(WARP_COLUMNS + PASS_COLUMNS - 1, 4);
  static constexpr int FILTER_WORDS = 4 * ceil_div(PASS_COLUMNS, 4), LEAD = 0;
  using Sums = float[WARP_COLUMNS];

  __device__ static void store_tap(u32* filter, int i, Vector<1> tap) { filter[i] = tap.words[0]; }

  template <int PITCH>
  __device__ static void add(Sums& sums, const Element* inputs, const u32* filter) {
    Floats<4> row[READ_COLUMNS / 4], taps[FILTER_WORDS / 4];
#pragma unroll
    for (int i = 0; i < READ_COLUMNS / 4; ++i)
      row[i] = reinterpret_cast<const Floats<4>*>(inputs + lane_index() * PITCH)[i];
#pragma unroll
    for (int i = 0; i < FILTER_WORDS / 4; ++i) taps[i] = reinterpret_cast<const Floats<4>*>(filter)[i];
#pragma unroll
    for (int tap = 0; tap < PASS_COLUMNS; ++tap)
#pragma unroll
      for (int column = 0; column < WARP_COLUMNS; ++column) sums[column] += flat(row)[column + tap] * flat(taps)[tap];
  }

  template <class Visit>
  __device__ static void for_each(const Sums& sums, Visit visit) {
#pragma unroll
    for (int column = 0; column < WARP_COLUMNS; ++column) visit(lane_index(), column, sums[column]);
  }
};

using FilterRows = Select<IS_16_BIT, BandedRows, SlidingRows>::Type;
