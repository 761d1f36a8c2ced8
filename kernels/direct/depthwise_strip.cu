// Depthwise convolution, a tall strip a thread, for filters whose weights fit in registers. 2D and 3D; any dilation.
//
// Mapping. A thread walks down its strip; see depthwise.cuh. A step takes STRIDE_HIGH input rows, adds them to the LIVE
// output rows that they reach, and stores the oldest of those. The loop is a few hundred instructions, nearly all of
// them products: unrolled over a tile, a 7x7 filter would overflow the instruction cache. Rows are loaded AHEAD steps
// before they are needed. Steps that lie wholly in the padding are left out.

#include "direct/depthwise.cuh"

constexpr int AHEAD = given::AHEAD;
static_assert(AHEAD >= 1 && TAPS_HIGH > 1);

constexpr int LIVE = ceil_div(TAPS_HIGH, STRIDE_HIGH);
constexpr int PLANE_ROWS = least(STRIDE_HIGH, TAPS_HIGH);  // that a step reads of each plane
constexpr int STEP_ROWS = TAPS_DEEP * PLANE_ROWS;
using StepInputs = InputRow[STEP_ROWS];
using StepValues = float[STEP_ROWS][IN_COLUMNS][IN_VECTOR];

__device__ inline void convert(StepValues& values, const StepInputs& inputs) {
#pragma unroll
  for (int row = 0; row < STEP_ROWS; ++row)
#pragma unroll
    for (int column = 0; column < IN_COLUMNS; ++column)
#pragma unroll
      for (int v = 0; v < IN_VECTOR; ++v) values[row][column][v] = inputs[row][column][v];
}

// Each live row grows a step older, and a new one starts. Afterwards sums[age] is the row that began `age` steps ago.
__device__ inline void add_step(OutputRow (&sums)[LIVE], const StepValues& values, const Channels (&weights)[TAPS],
                                const Phase& phase) {
#pragma unroll
  for (int age = LIVE - 1; age >= 0; --age) {
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) sums[age][column] = age > 0 ? sums[age - 1][column] : Channels{};
#pragma unroll
    for (int row = 0; row < STEP_ROWS; ++row) {
      const int plane = row / PLANE_ROWS;
      const int tap_row = age * STRIDE_HIGH + row % PLANE_ROWS;
      if (tap_row >= TAPS_HIGH) continue;
#pragma unroll
      for (int tap = 0; tap < TAPS_WIDE; ++tap)
        if (phase.has_tap(plane, tap_row, tap))
          add_tap(sums[age], values[row], tap, weights[(plane * TAPS_HIGH + tap_row) * TAPS_WIDE + tap]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    depthwise_strip(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
                    const __grid_constant__ Geometry g, const __grid_constant__ Cover cover) {
  ThreadTile tile(x, y, g, cover, epilogue);
  // Step s stores row s - (LIVE - 1). The steps before `first`, and from `end` on, would add only padding.
  const auto row_of = [&](int step, int within) { return tile.in_h + (step * STRIDE_HIGH + within) * g.dilation[1]; };
  int first = 0;
  int end = cover.rows + LIVE - 1;
#pragma unroll
  for (int i = 0; i < LIVE - 1; ++i) {
    first += row_of(i, PLANE_ROWS - 1) < 0;
    end -= row_of(cover.rows + i, 0) >= g.size[1];
  }
  const auto load = [&](StepInputs& inputs, int step) {
#pragma unroll
    for (int row = 0; row < STEP_ROWS; ++row)
      tile.load(inputs[row], row / PLANE_ROWS, step * STRIDE_HIGH + row % PLANE_ROWS, step < end);
  };
  await_previous_kernel();

  StepInputs inputs[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD; ++i) load(inputs[i], first + i);
  tile.load_terms();
  tile.stage_weights(w);
  Channels weights[TAPS];
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap) weights[tap] = tile.weights(tap);

  OutputRow sums[LIVE] = {};
  int step = first;
#pragma unroll 1
  while (step < end) {
#pragma unroll
    for (StepInputs& oldest : inputs) {
      if (step == end) break;
      StepValues values;
      convert(values, oldest);
      load(oldest, step + AHEAD);
      add_step(sums, values, weights, tile.phase);
      tile.finish_and_store(sums[LIVE - 1], step - (LIVE - 1), step >= LIVE - 1);
      ++step;
    }
  }
#pragma unroll
  for (int age = LIVE - 2; age >= 0; --age) {
    const int row = step - 1 - age;
    tile.finish_and_store(sums[age], row, u32(row) < cover.rows);
  }
}
