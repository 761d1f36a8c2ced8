// The weight gradient in f32, on the fp32 cores. See common/gathered_wgrad.cuh.
//
// A warp's threads are 8 down by 4 across. Each has runs of 4 channels and of 4 columns, and adds their outer product
// for every pixel.

#include "common/gathered_wgrad.cuh"

constexpr int THREAD_CHANNELS = WARP_CHANNELS / 8;
constexpr int THREAD_COLUMNS = WARP_COLUMNS / 4;
static_assert(DTYPE == F32);

// COUNT elements of a row, in runs of 4 that lie GAP apart.
template <int GAP, int COUNT>
__device__ inline void read_runs(u32 (&values)[COUNT], const Element* first) {
#pragma unroll
  for (int i = 0; i < COUNT; i += 4) {
    const Chunk run = Chunk::load(first + i / 4 * GAP);
#pragma unroll
    for (int j = 0; j < 4; ++j) values[i + j] = run.words[j];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tiling2d_wgrad(const Element* x, const Element* dy, const __grid_constant__ Gradient gradient,
                   const __grid_constant__ Geometry g, const __grid_constant__ WgradOrder order) {
  const int first_channel = lane_index() / 4 * 4, first_column = lane_index() % 4 * 4;
  float sums[THREAD_CHANNELS][THREAD_COLUMNS / 4][4] = {};
  const auto multiply = [&](const Stage& stage, int warp_channel, int warp_column) {
#pragma unroll
    for (int pixel = 0; pixel < STEP_PIXELS; ++pixel) {
      u32 channels[THREAD_CHANNELS], columns[THREAD_COLUMNS];
      read_runs<32>(channels, &stage.dy[pixel][warp_channel + first_channel]);
      read_runs<16>(columns, &stage.x[pixel][warp_column + first_column]);
#pragma unroll
      for (int i = 0; i < THREAD_CHANNELS; ++i)
#pragma unroll
        for (int j = 0; j < THREAD_COLUMNS; ++j) {
          float& sum = sums[i][j / 4][j % 4];
          sum = fmaf(__uint_as_float(channels[i]), __uint_as_float(columns[j]), sum);
        }
    }
  };
  const auto store = [&](int warp_channel, int warp_column, auto store_run) {
#pragma unroll
    for (int i = 0; i < THREAD_CHANNELS; ++i)
#pragma unroll
      for (int run = 0; run < THREAD_COLUMNS / 4; ++run)
        store_run(warp_channel + first_channel + i / 4 * 32 + i % 4, warp_column + first_column + 16 * run,
                  sums[i][run]);
  };
  sum_pixels(x, dy, gradient, g, order, multiply, store);
}
