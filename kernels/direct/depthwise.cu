// Depthwise convolution, a small tile a thread. Any rank and dilation, and filters of any height.
//
// Mapping. A thread computes ROWS rows; see depthwise.cuh. It loads each input row once, AHEAD rows before it is
// needed, and adds it to every output row that it reaches. A pass covers PASS_ROWS filter rows: all of them, or one for
// a large filter, whose weights stay in shared memory.

#include "direct/depthwise.cuh"

constexpr int ROWS = given::ROWS;
constexpr int PASS_ROWS = given::PASS_ROWS;
constexpr int AHEAD = given::AHEAD;
static_assert(PASS_ROWS == TAPS_HIGH || PASS_ROWS == 1);
static_assert(AHEAD >= 1);

constexpr int PASSES = TAPS_DEEP * TAPS_HIGH / PASS_ROWS;
constexpr int IN_ROWS = (ROWS - 1) * STRIDE_HIGH + PASS_ROWS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    depthwise(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
              const __grid_constant__ Geometry g, const __grid_constant__ Cover cover) {
  ThreadTile tile(x, y, g, cover, epilogue);
  await_previous_kernel();
  tile.load_terms();

  OutputRow sums[ROWS] = {};
#pragma unroll 1
  for (u32 pass = 0; pass < PASSES; ++pass) {
    const int plane = pass * PASS_ROWS / TAPS_HIGH;
    const int first_row = pass * PASS_ROWS % TAPS_HIGH;
    InputRow inputs[IN_ROWS];
#pragma unroll
    for (int in_row = 0; in_row < least(AHEAD, IN_ROWS); ++in_row) tile.load(inputs[in_row], plane, first_row + in_row);
    if (pass == 0) tile.stage_weights(w);
    if (IN_ROWS == 1 && !tile.exists(plane, first_row)) continue;

    // Counted by `in_row` instead, the loop is not fully unrolled for wide tiles, and `inputs` leaves the registers.
#pragma unroll
    for (int next_row = AHEAD; next_row < IN_ROWS + AHEAD; ++next_row) {
      if (next_row < IN_ROWS) tile.load(inputs[next_row], plane, first_row + next_row);
      const int in_row = next_row - AHEAD;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const int tap_row = in_row - row * STRIDE_HIGH;
        if (tap_row < 0 || tap_row >= PASS_ROWS) continue;
#pragma unroll
        for (int tap = 0; tap < TAPS_WIDE; ++tap)
          if (tile.phase.has_tap(plane, first_row + tap_row, tap))
            add_tap(sums[row], inputs[in_row], tap, tile.weights((pass * PASS_ROWS + tap_row) * TAPS_WIDE + tap));
      }
    }
  }

#pragma unroll
  for (int row = 0; row < ROWS; ++row) tile.finish_and_store(sums[row], row);
}
