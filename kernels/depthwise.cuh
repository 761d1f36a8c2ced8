// What the depthwise kernels share: one input channel a group, MULTIPLIER outputs, and sums on the fp32 cores.
//
// A thread computes COLUMNS pixels across, on some rows, for VECTOR channels. Its pixels lie one dilation apart, so that
// they share inputs as an undilated filter's do. A block has LANES threads across channels. Their weights pass through
// shared memory, as fp32 [tap][channel], since in global memory neighbouring channels lie a whole filter apart.
// The pitch of pixels is compiled in, which makes each load and store one instruction with an immediate offset.
//
// Constants: those above, TAPS_DEEP, TAPS_HIGH, TAPS_WIDE, STRIDE_HIGH, STRIDE_WIDE, GAP_WIDE, X_PITCH, Y_PITCH,
// THREADS, BLOCKS_PER_SM, SHARED_BYTES, and the ones of geometry.cuh and epilogue.cuh.
#pragma once

#include "epilogue.cuh"
#include "geometry.cuh"
#include "ptx.cuh"

constexpr int TAPS = TAPS_DEEP * TAPS_HIGH * TAPS_WIDE, IN_COLUMNS = (COLUMNS - 1) * STRIDE_WIDE + TAPS_WIDE;
constexpr int IN_VECTOR = ceil_div(VECTOR, MULTIPLIER), BLOCK_CHANNELS = LANES * VECTOR;

struct alignas(4 * least(VECTOR, 4)) Channels {
  float of[VECTOR];
};
using Storage = Channels[TAPS][LANES + 1];  // + 1 spreads the transposing stores over the banks
static_assert(sizeof(Storage) == SHARED_BYTES);

using InputRow = Vector<IN_VECTOR>[IN_COLUMNS];
using OutputRow = Channels[COLUMNS];

// How threads cover the output: on each axis, `phases` interleaved lattices of `tiles` tiles.
struct Cover {
  Divisor channel_blocks, phases_wide, tiles_wide, phases_high, tiles_high;
  int rows;
};

// sums += inputs x the weights of the filter's column `tap`.
template <class Inputs>
inline void add_tap(OutputRow& sums, const Inputs& inputs, int tap, const Channels& weights) {
#pragma unroll
  for (int i = 0; i < COLUMNS * VECTOR; ++i) {
    const int v = i / COLUMNS, column = i % COLUMNS;
    sums[column].of[v] = fmaf(inputs[column * STRIDE_WIDE + tap][v / MULTIPLIER], weights.of[v], sums[column].of[v]);
  }
}

// Makes the compiler hold an address, which it would otherwise work out again at each predicated access.
template <class T>
inline T* held(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

// A predicated instruction. Written as `if`, a row of stores becomes a row of branches.
inline void store_if(Element* to, const Vector<VECTOR>& vector, bool wanted) {
  constexpr int BYTES = Vector<VECTOR>::BYTES;
  const u32* words = vector.words;
#define STORE(TYPE, VALUE, ...) \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global." TYPE " [%0], " VALUE ";}" ::"l"(to), "r"(int(wanted)), __VA_ARGS__)
  if constexpr (BYTES == 2) STORE("b16", "%2", "h"(short(words[0])));
  if constexpr (BYTES == 4) STORE("b32", "%2", "r"(words[0]));
  if constexpr (BYTES == 8) STORE("v2.b32", "{%2, %3}", "r"(words[0]), "r"(words[1]));
  if constexpr (BYTES == 16) STORE("v4.b32", "{%2, %3, %4, %5}", "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
#undef STORE
}

// One thread's part of the problem. Its rows are counted from its first, on its own lattice.
struct Tile {
  const Geometry& g;
  const Element* x;
  Element* y;
  int block_channel, channel, out_h, out_w, in_d, in_h, in_w;
  bool active;

  Tile(const Element* all_x, Element* all_y, const Geometry& g, const Cover& cover) : g(g) {
    u32 n = blockIdx.x;
    block_channel = cover.channel_blocks.peel(n) * BLOCK_CHANNELS, channel = block_channel + threadIdx.x % LANES * VECTOR;
    n = n * (THREADS / LANES) + threadIdx.x / LANES;
    out_w = cover.phases_wide.peel(n);
    out_w += cover.tiles_wide.peel(n) * COLUMNS * GAP_WIDE;
    out_h = RANK > 1 ? cover.phases_high.peel(n) : 0;
    if (RANK > 1) out_h += cover.tiles_high.peel(n) * cover.rows * g.dilation[1];
    const int out_d = RANK > 2 ? g.out[0].peel(n) : 0;
    active = n < g.batch && channel < g.groups * MULTIPLIER;
    in_d = out_d * g.stride[0] - g.padding[0], in_h = out_h * STRIDE_HIGH - g.padding[1];
    in_w = out_w * STRIDE_WIDE - g.padding[2];
    x = all_x + n * g.x_batch_stride + in_d * g.x_stride[0] + in_h * g.x_stride[1] + i64(in_w) * X_PITCH + channel / MULTIPLIER;
    y = all_y + (((i64(n) * g.out[0].value + out_d) * g.out[1].value + out_h) * g.out[2].value + out_w) * Y_PITCH + channel;
    x = held(x), y = held(y);
  }

  bool exists(int plane, int row) const {
    return active & (RANK < 3 || g.covers(0, in_d + plane * g.dilation[0])) & g.covers(1, in_h + row * g.dilation[1]);
  }

  void load(InputRow& inputs, int plane, int row, bool wanted = true) const {
    const Element* from = held(x + plane * (g.dilation[0] * g.x_stride[0]) + row * (g.dilation[1] * g.x_stride[1]));
    wanted &= exists(plane, row);
#pragma unroll
    for (int j = 0; j < IN_COLUMNS; ++j)
      inputs[j] = Vector<IN_VECTOR>::load(from + i64(j) * GAP_WIDE * X_PITCH, wanted & g.covers(2, in_w + j * GAP_WIDE));
  }

  void store(const OutputRow& sums, int row, bool wanted = true) const {
    Element* to = held(y + row * (i64(g.dilation[1]) * g.out[2].value * Y_PITCH));
    wanted &= active & out_h + row * g.dilation[1] < g.out[1].value;
#pragma unroll
    for (int j = 0; j < COLUMNS; ++j)
      store_if(to + i64(j) * GAP_WIDE * Y_PITCH, Vector<VECTOR>::of(sums[j].of), wanted & out_w + j * GAP_WIDE < g.out[2].value);
  }

  Channels start(const Element* bias) const {
    Channels sums;
#pragma unroll
    for (int v = 0; v < VECTOR; ++v) sums.of[v] = bias_at(bias, channel + v, active);
    return sums;
  }

  // Run by the whole block.
  void stage_weights(const Element* w) const {
    constexpr int COUNT = BLOCK_CHANNELS * TAPS, AT_ONCE = least(ceil_div(COUNT, THREADS), 16);
    Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
    const int present = min(g.groups * MULTIPLIER - block_channel, BLOCK_CHANNELS) * TAPS;
    w += i64(block_channel) * TAPS;
#pragma unroll 1
    for (u32 first = 0; first < COUNT; first += AT_ONCE * THREADS) {
      const Element* from = held(w + first + threadIdx.x);
      Vector<1> loaded[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i)
        loaded[i] = Vector<1>::load(from + i * THREADS, first + threadIdx.x + i * THREADS < present);
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const u32 index = min(first + threadIdx.x + i * THREADS, COUNT);  // past the end lies the spare lane
        reinterpret_cast<float*>(storage[index % TAPS])[index / TAPS] = loaded[i][0];
      }
    }
    __syncthreads();
  }

  static Channels weights(int tap) { return (*reinterpret_cast<Storage*>(shared_memory))[tap][threadIdx.x % LANES]; }
};
