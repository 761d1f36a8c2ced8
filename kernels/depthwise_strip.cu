// Depthwise convolution, a tall strip a thread, for filters whose weights fit in registers. 2D and 3D; any dilation.
//
// Mapping. A thread walks down its strip; see depthwise.cuh. A step takes STRIDE_HIGH input rows, adds them to the LIVE
// output rows that they reach, and stores the oldest of those. The loop is a few hundred instructions, nearly all of
// them products: unrolled over a tile, a 7x7 filter would overflow the instruction cache. Rows are loaded AHEAD steps
// before they are needed. Steps that lie wholly in the padding are left out.
//
// Constants: AHEAD, and the ones of depthwise.cuh.

#include "depthwise.cuh"

constexpr int LIVE = ceil_div(TAPS_HIGH, STRIDE_HIGH), STEP_ROWS = least(STRIDE_HIGH, TAPS_HIGH);
using StepInputs = InputRow[TAPS_DEEP * STEP_ROWS];

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    depthwise_strip(const Element* x, const Element* w, const Element* bias, Element* y,
                    const __grid_constant__ Geometry g, const __grid_constant__ Cover cover) {
  const Tile tile(x, y, g, cover);
  // Step s stores row s - (LIVE - 1). Those before `first` would add padding to rows that do not exist yet.
  const auto row_of = [&](int step, int within) { return tile.in_h + (step * STRIDE_HIGH + within) * g.dilation[1]; };
  int first = 0, end = cover.rows + LIVE - 1;
#pragma unroll
  for (int i = 0; i < LIVE - 1; ++i)
    first += row_of(i, STEP_ROWS - 1) < 0, end -= row_of(cover.rows + i, 0) >= g.size[1];
  const auto load = [&](StepInputs& inputs, int step) {
#pragma unroll
    for (int i = 0; i < TAPS_DEEP * STEP_ROWS; ++i)
      tile.load(inputs[i], i / STEP_ROWS, step * STRIDE_HIGH + i % STEP_ROWS, step < end);
  };
  await_previous_kernel();

  StepInputs inputs[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD; ++i) load(inputs[i], first + i);
  const Channels start = tile.start(bias);
  tile.stage_weights(w);
  Channels weights[TAPS];
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap) weights[tap] = tile.weights(tap);
  OutputRow sums[LIVE];  // during step s, sums[age] is row s - age
#pragma unroll
  for (int i = 0; i < LIVE * COLUMNS; ++i) sums[i / COLUMNS][i % COLUMNS] = start;

  int step = first;
#pragma unroll 1
  while (step < end) {
#pragma unroll
    for (StepInputs& slot : inputs) {
      if (step == end) break;
      float now[TAPS_DEEP * STEP_ROWS][IN_COLUMNS][IN_VECTOR];
#pragma unroll
      for (int i = 0; i < TAPS_DEEP * STEP_ROWS * IN_COLUMNS; ++i)
#pragma unroll
        for (int v = 0; v < IN_VECTOR; ++v)
          now[i / IN_COLUMNS][i % IN_COLUMNS][v] = slot[i / IN_COLUMNS][i % IN_COLUMNS][v];
      load(slot, step + AHEAD);
#pragma unroll
      for (int age = LIVE - 1; age >= 0; --age) {
#pragma unroll
        for (int j = 0; j < COLUMNS; ++j) sums[age][j] = age > 0 ? sums[age - 1][j] : start;
#pragma unroll
        for (int i = 0; i < TAPS_DEEP * STEP_ROWS * TAPS_WIDE; ++i) {
          const int q = i % TAPS_WIDE, row = i / TAPS_WIDE, tap_row = age * STRIDE_HIGH + row % STEP_ROWS;
          if (tap_row < TAPS_HIGH)
            add_tap(sums[age], now[row], q, weights[(row / STEP_ROWS * TAPS_HIGH + tap_row) * TAPS_WIDE + q]);
        }
      }
      tile.store(sums[LIVE - 1], step - (LIVE - 1), step >= LIVE - 1);
      ++step;
    }
  }
#pragma unroll
  for (int age = LIVE - 2; age >= 0; --age) tile.store(sums[age], step - 1 - age, u32(step - 1 - age) < cover.rows);
}
