// Depthwise convolution, a small tile a thread. Any rank and dilation, and filters of any height.
//
// Mapping. A thread computes ROWS rows; see depthwise.cuh. It loads each input row once, AHEAD rows before it is
// needed, and adds it to every output row that it reaches. A pass covers PASS_ROWS filter rows: all of them, or one for
// a large filter, whose weights stay in shared memory.
//
// Constants: those above, and the ones of depthwise.cuh.

#include "depthwise.cuh"

constexpr int PASSES = TAPS_DEEP * TAPS_HIGH / PASS_ROWS, IN_ROWS = (ROWS - 1) * STRIDE_HIGH + PASS_ROWS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    depthwise(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
              const __grid_constant__ Cover cover) {
  const Tile tile(x, y, g, cover);
  await_previous_kernel();

  const Channels start = tile.start(bias);
  OutputRow sums[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; ++i) sums[i / COLUMNS][i % COLUMNS] = start;

#pragma unroll 1
  for (u32 pass = 0; pass < PASSES; ++pass) {
    const int plane = pass * PASS_ROWS / TAPS_HIGH, first_row = pass * PASS_ROWS % TAPS_HIGH;
    InputRow inputs[IN_ROWS];
#pragma unroll
    for (int i = -AHEAD; i < IN_ROWS; ++i) {
      if (i + AHEAD < IN_ROWS) tile.load(inputs[i + AHEAD], plane, first_row + i + AHEAD);
      if (i == -1 && pass == 0) tile.stage_weights(w);
      if (i == -1 && IN_ROWS == 1 && !tile.exists(plane, first_row)) break;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const int tap_row = i - row * STRIDE_HIGH;
        if (tap_row < 0 || tap_row >= PASS_ROWS) continue;
#pragma unroll
        for (int q = 0; q < TAPS_WIDE; ++q)
          add_tap(sums[row], inputs[i], q, tile.weights((pass * PASS_ROWS + tap_row) * TAPS_WIDE + q));
      }
    }
  }

#pragma unroll
  for (int row = 0; row < ROWS; ++row) tile.store(sums[row], row);
}
