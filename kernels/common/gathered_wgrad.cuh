// The frame of the weight gradients whose threads gather the input themselves. Any rank, stride, dilation, alignment
// and grouping.
//
// Mapping. A block computes TILE_CHANNELS output channels of one group by TILE_COLUMNS columns, on WARPS_DOWN x
// WARPS_ACROSS warps. Columns run over taps and input channels without a gap. The block's split of the pixels is walked
// STEP_PIXELS a step, through STAGES buffers that cp.async fills. See gradient.cuh.
#pragma once

#include "common/gather.cuh"
#include "common/gradient.cuh"

constexpr int TILE_CHANNELS = given::TILE_CHANNELS;
constexpr int TILE_COLUMNS = given::TILE_COLUMNS;
constexpr int WARPS_DOWN = given::WARPS_DOWN;
constexpr int WARPS_ACROSS = given::WARPS_ACROSS;
constexpr int STEP_PIXELS = given::STEP_PIXELS;
constexpr int STAGES = given::STAGES;
constexpr int X_VECTOR = given::X_VECTOR;
constexpr int DY_VECTOR = given::DY_VECTOR;
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int SHARED_BYTES = given::SHARED_BYTES;

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int WARP_CHANNELS = TILE_CHANNELS / WARPS_DOWN;
constexpr int WARP_COLUMNS = TILE_COLUMNS / WARPS_ACROSS;
static_assert(STAGES >= 2 && WARP_CHANNELS % 32 == 0 && WARP_COLUMNS % 32 == 0 && STEP_PIXELS <= THREADS);

// A row is a pixel. The 8 spare elements spread the rows over the banks.
struct Stage {
  Element dy[STEP_PIXELS][TILE_CHANNELS + 8], x[STEP_PIXELS][TILE_COLUMNS + 8];
};
struct Storage {
  Stage stages[STAGES];
  Place pixels[2][STEP_PIXELS];  // of the next step to load, and of the one after
};
static_assert(sizeof(Storage) == SHARED_BYTES);

// How blocks are numbered. Tiles go fastest, so that blocks which read the same pixels run together.
struct WgradOrder {
  Divisor column_tiles, channel_tiles, groups;
  int splits;
};

// Fills this thread's vector in its rows. `source(row)` says where each comes from.
template <int VECTOR, int PITCH, class Sources>
__device__ inline void fill(Element (&rows)[STEP_PIXELS][PITCH], Sources source) {
  constexpr int ROW_VECTORS = (PITCH - 8) / VECTOR, ROWS_AT_ONCE = THREADS / ROW_VECTORS;
  static_assert(THREADS % ROW_VECTORS == 0 && STEP_PIXELS % ROWS_AT_ONCE == 0);
  const int first = threadIdx.x / ROW_VECTORS;
  Element* to = &rows[first][threadIdx.x % ROW_VECTORS * VECTOR];
  copy_vectors<VECTOR, STEP_PIXELS / ROWS_AT_ONCE>([&](int i) { return to + i * ROWS_AT_ONCE * PITCH; },
                                                   [&](int i) { return source(first + i * ROWS_AT_ONCE); });
}

// A whole kernel, from its two parts. Both count channels and columns from the tile's first.
//   multiply(stage, warp_channel, warp_column)  adds one step to the warp's sums
//   store(warp_channel, warp_column, store_run)  calls store_run(channel, column, sums) for each of a thread's runs
template <class Multiply, class Store>
__device__ __forceinline__ void sum_pixels(const Element* x, const Element* dy, const Gradient& gradient,
                                           const Geometry& g, const WgradOrder& order, Multiply multiply, Store store) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  u32 split = blockIdx.x;
  const u32 first_column = order.column_tiles.peel(split) * TILE_COLUMNS;
  const int first_channel = order.channel_tiles.peel(split) * TILE_CHANNELS;
  const int group = order.groups.peel(split);
  const int channels = g.group_out - first_channel;  // that remain in the group

  const u32 own_column = first_column + threadIdx.x % (TILE_COLUMNS / X_VECTOR) * X_VECTOR;
  const int own_channel = threadIdx.x % (TILE_CHANNELS / DY_VECTOR) * DY_VECTOR;
  const Place tap = place_of_tap(g, own_column);
  x += group * g.group_in.value;
  dy += group * g.group_out + first_channel + own_channel;

  // The splits take the steps in turn.
  const auto first_pixel = [&](int step) { return (i64(step) * order.splits + split) * STEP_PIXELS; };
  const auto locate = [&](int step) {
    if (threadIdx.x < STEP_PIXELS)
      storage.pixels[step & 1][threadIdx.x] = place_of_pixel(g, min(first_pixel(step) + threadIdx.x, g.pixels));
  };
  const auto load = [&](int step) {
    const int pixels = max(min(g.pixels - first_pixel(step), i64(STEP_PIXELS)), i64(0));
    if (pixels > 0) {
      Stage& stage = storage.stages[u32(step) % STAGES];
      const Element* first_row = dy + first_pixel(step) * g.y_pitch;
      fill<DY_VECTOR>(stage.dy, [&](int row) {
        return Source{first_row + row * Offset(g.y_pitch), bool(row < pixels & own_channel < channels)};
      });
      fill<X_VECTOR>(stage.x, [&](int row) {
        const Place pixel = storage.pixels[step & 1][row];
        return Source{x + Offset(pixel.offset + tap.offset),
                      bool(row < pixels & own_column < g.depth & is_inside(g, pixel, tap))};
      });
    }
    commit_copies();
  };

  const int warp_channel = threadIdx.x / 32 / WARPS_ACROSS * WARP_CHANNELS;
  const int warp_column = threadIdx.x / 32 % WARPS_ACROSS * WARP_COLUMNS;
  locate(0);
  await_previous_kernel();
#pragma unroll 1
  for (int step = 1 - STAGES; first_pixel(step) < g.pixels; ++step) {  // the steps under 0 only fill the pipeline
    await_copies<STAGES - 2>();
    __syncthreads();
    load(step + STAGES - 1);
    locate(step + STAGES);
    if (step >= 0) multiply(storage.stages[u32(step) % STAGES], warp_channel, warp_column);
  }

  store(warp_channel, warp_column, [&]<int COUNT>(int channel, int column, const float (&sums)[COUNT]) {
    const i64 index = i64(group * g.group_out + first_channel + channel) * g.depth + first_column + column;
    gradient.store<COUNT>(split, index, sums,
                          [&](int i) { return channel < channels && first_column + column + i < g.depth; });
  });
}
