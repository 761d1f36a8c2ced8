// The weight gradient on the tensor cores of sm_80 and up; f16, bf16 and tf32. See common/gathered_wgrad.cuh.
//
// Output channels lie on M, columns on N, and pixels are the depth, so both operands are read transposed. For 16 bits
// ldmatrix does that. For tf32 each thread reads its own elements.

#include "common/gathered_wgrad.cuh"
#include "common/mma.cuh"

constexpr int FRAGMENTS_DOWN = WARP_CHANNELS / 16;
constexpr int FRAGMENTS_ACROSS = WARP_COLUMNS / 8;
constexpr int K_STEP_PIXELS = K_STEP_BYTES / ELEMENT_BYTES;
static_assert(DTYPE != F32 && STEP_PIXELS % K_STEP_PIXELS == 0);

using Sums = Fragment[FRAGMENTS_DOWN][FRAGMENTS_ACROSS];

__device__ inline void add_16_bit_k_step(Sums& sums, const Stage& stage, int pixel, int warp_channel, int warp_column) {
  const int lane = lane_index();
  u32 dy[FRAGMENTS_DOWN][4];
#pragma unroll
  for (int m = 0; m < FRAGMENTS_DOWN; ++m)
    load_transposed(dy[m],
                    shared_address(&stage.dy[pixel + lane / 16 * 8 + lane % 8][warp_channel + 16 * m + (lane & 8)]));
#pragma unroll
  for (int n = 0; n < FRAGMENTS_ACROSS; n += 2) {
    u32 x[4];  // of two fragments
    load_transposed(x, shared_address(&stage.x[pixel + lane % 16][warp_column + 8 * n + lane / 16 * 8]));
#pragma unroll
    for (int m = 0; m < FRAGMENTS_DOWN; ++m) {
      mma(sums[m][n], dy[m], x[0], x[1]);
      mma(sums[m][n + 1], dy[m], x[2], x[3]);
    }
  }
}

__device__ inline void add_tf32_k_step(Sums& sums, const Stage& stage, int pixel, int warp_channel, int warp_column) {
  pixel += lane_index() % 4;  // and the pixel 4 further on
  u32 dy[FRAGMENTS_DOWN][4];
#pragma unroll
  for (int m = 0; m < FRAGMENTS_DOWN; ++m)
#pragma unroll
    for (int word = 0; word < 4; ++word)
      dy[m][word] = round_to_tf32(stage.dy[pixel + word / 2 * 4][warp_channel + 16 * m + fragment_row(word % 2)]);
#pragma unroll
  for (int n = 0; n < FRAGMENTS_ACROSS; ++n) {
    const int column = warp_column + 8 * n + lane_index() / 4;
    const u32 first = round_to_tf32(stage.x[pixel][column]), second = round_to_tf32(stage.x[pixel + 4][column]);
#pragma unroll
    for (int m = 0; m < FRAGMENTS_DOWN; ++m) mma(sums[m][n], dy[m], first, second);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    im2col_wgrad(const Element* x, const Element* dy, const __grid_constant__ Gradient gradient,
                 const __grid_constant__ Geometry g, const __grid_constant__ WgradOrder order) {
  Sums sums = {};
  const auto multiply = [&](const Stage& stage, int warp_channel, int warp_column) {
#pragma unroll
    for (int pixel = 0; pixel < STEP_PIXELS; pixel += K_STEP_PIXELS) {
      if constexpr (IS_16_BIT) add_16_bit_k_step(sums, stage, pixel, warp_channel, warp_column);
      if constexpr (!IS_16_BIT) add_tf32_k_step(sums, stage, pixel, warp_channel, warp_column);
    }
  };
  const auto store = [&](int warp_channel, int warp_column, auto store_run) {
#pragma unroll
    for (int m = 0; m < FRAGMENTS_DOWN; ++m)
#pragma unroll
      for (int half = 0; half < 2; ++half)
#pragma unroll
        for (int n = 0; n < FRAGMENTS_ACROSS; ++n)
          store_run(warp_channel + 16 * m + fragment_row(half), warp_column + 8 * n + fragment_column(0),
                    sums[m][n][half]);
  };
  sum_pixels(x, dy, gradient, g, order, multiply, store);
}
