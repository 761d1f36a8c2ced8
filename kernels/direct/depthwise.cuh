// What the depthwise kernels share: one input channel a group, and sums on the fp32 cores.
//
// A thread computes its part (depthwise_row.cuh) of some rows. A block's weights pass through shared memory, as fp32
// [tap][channel], since in global memory neighbouring channels lie a whole filter apart.
//
// In a scatter a block keeps to one phase of the output, and leaves out the taps which that lacks.
#pragma once

#include "common/epilogue.cuh"
#include "common/geometry.cuh"
#include "common/ptx.cuh"
#include "common/scatter.cuh"
#include "direct/depthwise_row.cuh"

// The layer
constexpr int RANK = given::RANK;
constexpr int TAPS_DEEP = given::TAPS_DEEP;
constexpr int TAPS_HIGH = given::TAPS_HIGH;
constexpr int STRIDE_HIGH = given::STRIDE_HIGH;
constexpr auto RESIDUAL_PITCH = given::RESIDUAL_PITCH;
constexpr int PHASES_WIDE = given::PHASES_WIDE;          // of a scatter
constexpr int COLUMN_GAP = DILATION_WIDE * PHASES_WIDE;  // in the output, between a thread's pixels
static_assert(!SCATTERS || MULTIPLIER == 1);

// The block
constexpr int THREADS = given::THREADS;
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int SHARED_BYTES = given::SHARED_BYTES;

constexpr int TAPS = TAPS_DEEP * TAPS_HIGH * TAPS_WIDE;
constexpr int BLOCK_CHANNELS = LANES * VECTOR;
static_assert(THREADS % LANES == 0);

using Storage = Channels[TAPS][LANES + 1];  // + 1 spreads the transposing stores over the banks
static_assert(sizeof(Storage) == SHARED_BYTES);

using OutputRow = Channels[COLUMNS];

// How threads cover the output: on each axis, some interleaved `lattices` of `tiles` tiles.
struct Cover {
  Divisor channel_tiles, lattices_wide, tiles_wide, lattices_high, tiles_high;
  int rows;                                          // of a thread
  int x_row_pitch, y_row_pitch, residual_row_pitch;  // from one row of a lattice to the next
  Phases phases;
};

// sums += inputs x the weights of the filter's column `tap`.
template <class Inputs>
__device__ inline void add_tap(OutputRow& sums, const Inputs& inputs, int tap, const Channels& weights) {
#pragma unroll
  for (int v = 0; v < VECTOR; ++v)
#pragma unroll
    for (int column = 0; column < COLUMNS; ++column) {
      const float input = inputs[column * STRIDE_WIDE + tap][v / MULTIPLIER];
      sums[column].of[v] = fmaf(input, weights.of[v], sums[column].of[v]);
    }
}

// One thread's part of the problem. Its rows are counted from its first, on its own lattice.
struct ThreadTile {
  const Geometry& g;
  const Cover& cover;
  const Epilogue& epilogue;
  const Element* x;
  const Element* residual;
  Element* y;
  int block_channel, channel, out_h, out_w, in_d, in_h, in_w;
  Phase phase;
  bool active;
  InColumns in_columns;  // a bit for each that exists
  u32 out_columns;
  ChannelTerms terms[VECTOR];

  __device__ ThreadTile(const Element* all_x, Element* all_y, const Geometry& g, const Cover& cover,
                        const Epilogue& epilogue)
      : g(g), cover(cover), epilogue(epilogue) {
    u32 n = blockIdx.x;  // loses one digit after the other, until the image is left
    phase = cover.phases.phase(PHASED ? cover.phases.count.peel(n) : 0);
    block_channel = cover.channel_tiles.peel(n) * BLOCK_CHANNELS;
    channel = block_channel + threadIdx.x % LANES * VECTOR;
    n = n * (THREADS / LANES) + threadIdx.x / LANES;
    out_w = cover.lattices_wide.peel(n);
    out_w += cover.tiles_wide.peel(n) * COLUMNS * DILATION_WIDE;
    out_h = RANK > 1 ? cover.lattices_high.peel(n) : 0;
    if (RANK > 1) out_h += cover.tiles_high.peel(n) * cover.rows * g.dilation[1];
    int out_d = RANK > 2 ? g.out[0].peel(n) : 0;

    in_d = out_d * g.stride[0] - padding(0);
    in_h = out_h * STRIDE_HIGH - padding(1);
    in_w = out_w * STRIDE_WIDE - padding(2);
    out_d = cover.phases.output(phase, 0, out_d);
    out_h = cover.phases.output(phase, 1, out_h);
    out_w = cover.phases.output(phase, 2, out_w);
    active = n < g.batch && channel < g.groups * MULTIPLIER && (!PHASED || out_d < extent(0));
    const i64 out_pixel = ((i64(n) * extent(0) + out_d) * extent(1) + out_h) * extent(2) + out_w;
    x = held(all_x + n * g.x_batch_stride + in_d * g.x_stride[0] + in_h * g.x_stride[1] + i64(in_w) * X_PITCH +
             channel / MULTIPLIER);
    y = held(all_y + out_pixel * Y_PITCH + channel);
    residual = epilogue.residual + out_pixel * RESIDUAL_PITCH + channel;
    in_columns = existing_columns<IN_COLUMNS>(in_w, DILATION_WIDE, g.size[2], active);
    out_columns = existing_columns<COLUMNS>(out_w, COLUMN_GAP, extent(2), active);
  }

  __device__ int padding(int axis) const { return PHASED ? phase.axes[axis].padding : g.padding[axis]; }
  __device__ u32 extent(int axis) const { return PHASED ? cover.phases.axes[axis].extent : g.out[axis].value; }

  __device__ bool exists(int plane, int row) const {
    return (RANK < 3 || g.covers(0, in_d + plane * g.dilation[0])) & g.covers(1, in_h + row * g.dilation[1]);
  }

  __device__ void load(InputRow& inputs, int plane, int row, bool wanted = true) const {
    const Element* from = x + plane * (g.dilation[0] * g.x_stride[0]) + i64(row) * cover.x_row_pitch;
    load_columns<DILATION_WIDE * i64(X_PITCH)>(inputs, from, wanted & exists(plane, row) ? in_columns : 0);
  }

  // Before the first `finish_and_store`.
  __device__ void load_terms() {
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) terms[v] = epilogue.terms(channel + v, active);
  }

  __device__ void finish_and_store(const OutputRow& sums, int row, bool wanted = true) const {
    Element* to = held(y + i64(row) * cover.y_row_pitch);
    const int row_gap = g.dilation[1] * (PHASED ? cover.phases.axes[1].stride.value : 1);
    const u32 columns = opaque(wanted & out_h + row * row_gap < extent(1) ? out_columns : 0);
    Vector<VECTOR> residuals[COLUMNS];
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      const Element* from = residual + i64(row) * cover.residual_row_pitch + i64(j) * COLUMN_GAP * RESIDUAL_PITCH;
      residuals[j] = Vector<VECTOR>::load(from, HAS_RESIDUAL && columns >> j & 1);
    }
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j) {
      float outputs[VECTOR];
#pragma unroll
      for (int v = 0; v < VECTOR; ++v) outputs[v] = epilogue.finish(sums[j].of[v], terms[v], residuals[j][v]);
      Vector<VECTOR>::of(outputs).store_global(to + i64(j) * COLUMN_GAP * Y_PITCH, columns >> j & 1);
    }
  }

  // Of a scatter: weight number `index` of the block's, as its phase has them.
  __device__ Vector<1> scattered_weight(const Element* w, u32 index, bool wanted) const {
    const u32 tap = index % TAPS, row = tap / TAPS_WIDE, deep = row / TAPS_HIGH, high = row % TAPS_HIGH,
              wide = tap % TAPS_WIDE;
    const i64 filter = i64(block_channel + index / TAPS) * cover.phases.filter_taps();
    return Vector<1>::load(w + filter + cover.phases.filter_tap(phase, deep, high, wide),
                           wanted && phase.has_tap(deep, high, wide));
  }

  // Run by the whole block.
  __device__ void stage_weights(const Element* w) const {
    constexpr int COUNT = BLOCK_CHANNELS * TAPS;
    constexpr int AT_ONCE = least(ceil_div(COUNT, THREADS), 16);  // loads that a thread has in flight
    Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
    const int present = min(g.groups * MULTIPLIER - block_channel, BLOCK_CHANNELS) * TAPS;
#pragma unroll 1
    for (u32 first = 0; first < COUNT; first += AT_ONCE * THREADS) {
      const Element* from = held(w + i64(block_channel) * TAPS + first + threadIdx.x);
      Vector<1> loaded[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const u32 index = first + threadIdx.x + i * THREADS;
        loaded[i] = SCATTERS ? scattered_weight(w, index, index < present)
                             : Vector<1>::load(from + i * THREADS, index < present);
      }
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const u32 index = min(first + threadIdx.x + i * THREADS, COUNT);  // past the end lies the spare lane
        reinterpret_cast<float*>(storage[index % TAPS])[index / TAPS] = loaded[i][0];
      }
    }
    __syncthreads();
  }

  __device__ static Channels weights(int tap) {
    return (*reinterpret_cast<Storage*>(shared_memory))[tap][threadIdx.x % LANES];
  }
};
