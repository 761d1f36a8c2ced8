// Depthwise convolution on the fp32 cores: one input channel a group, and MULTIPLIER outputs. Any rank and dilation.
//
// Mapping. A thread computes ROWS x COLUMNS pixels of VECTOR channels. Its pixels lie one dilation apart, so that they
// share inputs as an undilated filter's do. It loads each input row once, AHEAD rows before it is needed, and adds it
// to every output row that it reaches. A pass covers PASS_ROWS filter rows: all of them, or one for a large filter.
// A block has LANES threads across channels, whose weights it keeps in shared memory as fp32, [tap][channel].
//
// Limits. The filter's width is unrolled, and the pitch of the input's pixels is compiled in: that makes each load one
// instruction with an immediate offset.
// Constants: those above, TAPS_DEEP, TAPS_HIGH, TAPS_WIDE, STRIDE_HIGH, STRIDE_WIDE, GAP_WIDE, X_PITCH, Y_PITCH,
// THREADS, BLOCKS_PER_SM, SHARED_BYTES, and the ones of geometry.cuh and epilogue.cuh.

#include "epilogue.cuh"
#include "geometry.cuh"
#include "ptx.cuh"

constexpr int TAPS = TAPS_DEEP * TAPS_HIGH * TAPS_WIDE, PASSES = TAPS_DEEP * TAPS_HIGH / PASS_ROWS;
constexpr int IN_ROWS = (ROWS - 1) * STRIDE_HIGH + PASS_ROWS, IN_COLUMNS = (COLUMNS - 1) * STRIDE_WIDE + TAPS_WIDE;
constexpr int IN_VECTOR = ceil_div(VECTOR, MULTIPLIER), BLOCK_CHANNELS = LANES * VECTOR;

struct alignas(4 * least(VECTOR, 4)) Weights {
  float of[VECTOR];
};
using Storage = Weights[TAPS][LANES + 1];  // + 1 spreads the transposing stores over the banks
static_assert(sizeof(Storage) == SHARED_BYTES);

// How thread tiles cover the output: on each axis, `phases` interleaved lattices of `tiles` tiles.
struct Cover {
  Divisor channel_blocks, phases_wide, tiles_wide, phases_high, tiles_high;
};

inline void stage_weights(Storage& storage, const Element* w, int channels) {
  constexpr int COUNT = BLOCK_CHANNELS * TAPS, AT_ONCE = least(ceil_div(COUNT, THREADS), 16);
  const int present = min(channels, BLOCK_CHANNELS) * TAPS;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < COUNT; first += AT_ONCE * THREADS) {
    Vector<1> held[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) held[i] = Vector<1>::load(w + first + i * THREADS, first + i * THREADS < present);
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 index = first + i * THREADS;
      if (index < COUNT) reinterpret_cast<float*>(storage[index % TAPS])[index / TAPS] = held[i][0];
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    depthwise(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
              const __grid_constant__ Cover cover) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const int lane = threadIdx.x % LANES, out_channels = g.groups * MULTIPLIER;
  u32 n = blockIdx.x;
  const int block_channel = cover.channel_blocks.peel(n) * BLOCK_CHANNELS, channel = block_channel + lane * VECTOR;
  n = n * (THREADS / LANES) + threadIdx.x / LANES;
  int out_w = cover.phases_wide.peel(n);
  out_w += cover.tiles_wide.peel(n) * COLUMNS * GAP_WIDE;
  int out_h = RANK > 1 ? cover.phases_high.peel(n) : 0;
  if (RANK > 1) out_h += cover.tiles_high.peel(n) * ROWS * g.dilation[1];
  const int out_d = RANK > 2 ? g.out[0].peel(n) : 0;
  const bool active = n < g.batch && channel < out_channels;

  const int in_w = out_w * STRIDE_WIDE - g.padding[2];
  bool column_exists[IN_COLUMNS];
#pragma unroll
  for (int j = 0; j < IN_COLUMNS; ++j) column_exists[j] = g.covers(2, in_w + j * GAP_WIDE);
  x += n * g.x_batch_stride + i64(in_w) * X_PITCH + channel / MULTIPLIER;
  await_previous_kernel();

  float sums[ROWS][COLUMNS][VECTOR];
#pragma unroll
  for (int v = 0; v < VECTOR; ++v) {
    const float start = bias_at(bias, channel + v, active);
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; ++i) sums[i / COLUMNS][i % COLUMNS][v] = start;
  }

#pragma unroll 1
  for (u32 pass = 0; pass < PASSES; ++pass) {
    const int in_d = out_d * g.stride[0] - g.padding[0] + pass * PASS_ROWS / TAPS_HIGH * g.dilation[0];
    const int in_h = out_h * STRIDE_HIGH - g.padding[1] + pass * PASS_ROWS % TAPS_HIGH * g.dilation[1];
    const bool plane_exists = active && (RANK < 3 || g.covers(0, in_d));
    Vector<IN_VECTOR> inputs[IN_ROWS][IN_COLUMNS];
#pragma unroll
    for (int i = -AHEAD; i < IN_ROWS; ++i) {
      if (i + AHEAD < IN_ROWS) {
        const int h = in_h + (i + AHEAD) * g.dilation[1];
        const Element* row = x + (RANK > 2 ? in_d * g.x_stride[0] : 0) + (RANK > 1 ? h * g.x_stride[1] : 0);
        const bool exists = plane_exists && (RANK < 2 || g.covers(1, h));
#pragma unroll
        for (int j = 0; j < IN_COLUMNS; ++j)
          inputs[i + AHEAD][j] = Vector<IN_VECTOR>::load(row + i64(j) * GAP_WIDE * X_PITCH, exists & column_exists[j]);
      }
      if (i == -1 && pass == 0) stage_weights(storage, w + i64(block_channel) * TAPS, out_channels - block_channel);
      if (i == -1 && PASSES > 1 && (!plane_exists || (IN_ROWS == 1 && !g.covers(1, in_h)))) break;
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const int tap_row = i - row * STRIDE_HIGH;
        if (tap_row < 0 || tap_row >= PASS_ROWS) continue;
#pragma unroll
        for (int q = 0; q < TAPS_WIDE; ++q) {
          const Weights weights = storage[(pass * PASS_ROWS + tap_row) * TAPS_WIDE + q][lane];
#pragma unroll
          for (int m = 0; m < COLUMNS * VECTOR; ++m) {
            const int v = m / COLUMNS, column = m % COLUMNS;
            float& sum = sums[row][column][v];
            sum = fmaf(inputs[i][column * STRIDE_WIDE + q][v / MULTIPLIER], weights.of[v], sum);
          }
        }
      }
    }
  }

  if (!active) return;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const int h = out_h + row * g.dilation[1];
    Element* to = y + (((i64(n) * g.out[0].value + out_d) * g.out[1].value + h) * g.out[2].value + out_w) * Y_PITCH + channel;
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column)
      if (h < g.out[1].value & out_w + column * GAP_WIDE < g.out[2].value)
        store_channels<VECTOR>(to + i64(column) * GAP_WIDE * Y_PITCH, sums[row][column], VECTOR);
  }
}
