// The weight gradient of a depthwise layer, on the fp32 cores. Any rank, stride and dilation.
//
// Mapping. A thread sums one row of the filter, for VECTOR channels. A step takes COLUMNS pixels of dy across, which
// lie one dilation apart, and the input row under them. The steps run down such a strip, and then on to the next. A
// block has LANES threads across channels, FILTER_ROWS of those, which share their loads through L1, and WALKERS of
// those, each with a range of the steps. See common/gradient.cuh.

#include "common/block_sum.cuh"
#include "common/geometry.cuh"
#include "common/gradient.cuh"
#include "direct/depthwise_row.cuh"

constexpr int FILTER_ROWS = given::FILTER_ROWS;
constexpr int WALKERS = given::WALKERS;
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;

struct Strips {
  Divisor channel_tiles, row_tiles;  // of blocks
  Divisor lattices, across;          // a row of dy is some interleaved lattices, each so many strips across
  int steps, walker_steps;           // of all walkers, and of one
};

// The steps of a strip from `first` on, as far as `end`. Gives the step after them.
__device__ inline u32 walk_strip(Channels (&sums)[TAPS_WIDE], const Element* x, const Element* dy, const Geometry& g,
                                 const Strips& strips, int plane, int row, u32 first, u32 end) {
  u32 n = first;  // loses one digit after the other, until the image is left
  const int out_h = g.out[1].peel(n);
  int out_w = strips.lattices.peel(n);
  out_w += strips.across.peel(n) * COLUMNS * DILATION_WIDE;
  const int out_d = g.out[0].peel(n);
  const int steps = min(end - first, g.out[1].value - out_h);

  const int in_d = out_d * g.stride[0] - g.padding[0] + plane * g.dilation[0];
  const int in_w = out_w * STRIDE_WIDE - g.padding[2];
  int in_h = out_h * g.stride[1] - g.padding[1] + row * g.dilation[1];
  x += n * g.x_batch_stride + in_d * g.x_stride[0] + in_h * g.x_stride[1] + i64(in_w) * X_PITCH;
  dy += (((i64(n) * g.out[0].value + out_d) * g.out[1].value + out_h) * g.out[2].value + out_w) * Y_PITCH;
  const InColumns in_columns = existing_columns<IN_COLUMNS>(in_w, DILATION_WIDE, g.size[2], g.covers(0, in_d));
  const u32 out_columns = existing_columns<COLUMNS>(out_w, DILATION_WIDE, g.out[2].value, true);

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    InputRow inputs;
    Vector<VECTOR> outputs[COLUMNS];
    load_columns<DILATION_WIDE * i64(X_PITCH)>(inputs, x, g.covers(1, in_h) ? in_columns : 0);
    load_columns<DILATION_WIDE * i64(Y_PITCH)>(outputs, dy, out_columns);
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column)
#pragma unroll
      for (int v = 0; v < VECTOR; ++v)
#pragma unroll
        for (int tap = 0; tap < TAPS_WIDE; ++tap)
          sums[tap].of[v] =
              fmaf(inputs[column * STRIDE_WIDE + tap][v / MULTIPLIER], outputs[column][v], sums[tap].of[v]);
    in_h += g.stride[1];
    x += g.stride[1] * g.x_stride[1];
    dy += i64(g.out[2].value) * Y_PITCH;
  }
  return first + steps;
}

extern "C" __global__ void __launch_bounds__(LANES * FILTER_ROWS * WALKERS, BLOCKS_PER_SM)
    depthwise_wgrad(const Element* x, const Element* dy, const __grid_constant__ Gradient gradient,
                    const __grid_constant__ Geometry g, const __grid_constant__ Strips strips) {
  u32 split = blockIdx.x;
  const int block_channel = strips.channel_tiles.peel(split) * LANES * VECTOR;
  const int block_row = strips.row_tiles.peel(split) * FILTER_ROWS;
  const int channels = g.groups * MULTIPLIER, filter_rows = g.taps[0].value * g.taps[1].value;
  const int channel = block_channel + threadIdx.x % LANES * VECTOR;
  u32 plane = block_row + threadIdx.x / LANES % FILTER_ROWS;
  const bool active = channel < channels && plane < filter_rows;
  const int row = g.taps[1].peel(plane);
  u32 step = (split * WALKERS + threadIdx.x / (LANES * FILTER_ROWS)) * strips.walker_steps;
  const u32 end = active ? min(step + strips.walker_steps, strips.steps) : 0;
  await_previous_kernel();

  Channels sums[TAPS_WIDE] = {};
#pragma unroll 1
  while (step < end) step = walk_strip(sums, x + channel / MULTIPLIER, dy + channel, g, strips, plane, row, step, end);

  float as_in_dw[VECTOR][TAPS_WIDE];
#pragma unroll
  for (int v = 0; v < VECTOR; ++v)
#pragma unroll
    for (int tap = 0; tap < TAPS_WIDE; ++tap) as_in_dw[v][tap] = sums[tap].of[v];
  sum_over_rows<WALKERS, LANES * FILTER_ROWS>(flat(as_in_dw), [&](u32 thread, u32 i, float total) {
    const int own_channel = block_channel + thread % LANES * VECTOR + i / TAPS_WIDE,
              own_row = block_row + thread / LANES;
    const i64 index = (i64(own_channel) * filter_rows + own_row) * TAPS_WIDE + i % TAPS_WIDE;
    gradient.store(split, index, total, own_channel < channels && own_row < filter_rows);
  });
}
