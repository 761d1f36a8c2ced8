// Large filters over one input channel a group: blurs, template matching, long FIR filters, large depthwise layers.
// Any rank, and any strides in memory.
//
// Mapping. A block computes a tile of one output channel's plane, on WARPS_DOWN x WARPS_ACROSS warps. It takes the
// filter in passes of up to PASS_ROWS x PASS_COLUMNS taps. Each brings those taps and the patch of x under them into
// shared memory, and adds them a row at a time (filter_rows.cuh). The sums leave through shared memory, in whole rows.
// In 1D the signal and the filter are wrapped into rows of TILE_COLUMNS, and a row of the patch runs on into the next.
//
// Passes and bands are filled up with zero weights, and 0 x infinity is NaN. So a non-finite sum is computed again.
//
// Shared memory. [patch][the pass's filter], and at the end the tile's sums.
//
// Limits. No stride or dilation. One channel of one image spans under 2^31 elements.

#include "common/divisor.cuh"
#include "common/epilogue.cuh"
#include "common/long_sum.cuh"
#include "direct/filter_rows.cuh"

constexpr int WARPS_DOWN = given::WARPS_DOWN;
constexpr int WARPS_ACROSS = given::WARPS_ACROSS;
constexpr int PASS_ROWS = given::PASS_ROWS;
constexpr bool IS_1D = given::IS_1D;
constexpr int SHARED_BYTES = given::SHARED_BYTES;

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int TILE_ROWS = WARPS_DOWN * WARP_ROWS, TILE_COLUMNS = WARPS_ACROSS * WARP_COLUMNS;
constexpr int PATCH_ROWS = TILE_ROWS + PASS_ROWS - 1;
constexpr int PATCH_COLUMNS = TILE_COLUMNS - WARP_COLUMNS + FilterRows::READ_COLUMNS;
constexpr int PITCH = PATCH_COLUMNS | PER_CHUNK;  // an odd number of chunks, so that 8 rows lie in different banks

struct Pass {
  Element patch[PATCH_ROWS][PITCH];
  u32 filter[PASS_ROWS][FilterRows::FILTER_WORDS];
};
union Storage {
  Pass pass;
  float sums[TILE_ROWS][TILE_COLUMNS + 1];
};
static_assert(sizeof(Storage) == SHARED_BYTES);

// A place in one channel of one image, or in one filter.
struct Point {
  int deep, high, wide;

  __device__ Point plus(int rows, int columns) const {
    return IS_1D ? Point{0, 0, wide + rows * TILE_COLUMNS + columns} : Point{deep, high + rows, wide + columns};
  }
};

// Axes are (D, H, W), and pitches are in elements.
struct Volumes {
  i64 image_pitch, channel_pitch;
  int size[3], pitch[3];

  __device__ i64 start(u32 image, u32 channel) const { return image * image_pitch + channel * channel_pitch; }
  __device__ bool has(Point p) const {
    return u32(p.deep) < u32(size[0]) & u32(p.high) < u32(size[1]) & u32(p.wide) < u32(size[2]);
  }
  __device__ int offset(Point p) const {
    return u32(p.deep) * pitch[0] + u32(p.high) * pitch[1] + u32(p.wide) * pitch[2];
  }

  // Zeros outside, and where not `wanted`.
  __device__ Vector<1> load(const Element* volume, Point p, bool wanted = true) const {
    return Vector<1>::load(volume + offset(p), wanted & has(p));
  }
};

struct LargeFilter {
  Volumes x, y, residual;
  Volumes w;      // an image is a group. A scatter has its taps in reverse, by negative pitches
  int first_tap;  // its offset
  int padding[3];
  int filter_rows, filter_columns;                  // as they are wrapped
  Divisor group_out, groups, across, down, planes;  // how blocks are numbered
};

struct Tile {
  const Element *x, *w;  // its channel's
  u32 image, channel;
  Point corner;

  __device__ Tile(const Element* all_x, const Element* all_w, const LargeFilter& layer) : image(blockIdx.x) {
    const u32 in_group = layer.group_out.peel(image), group = layer.groups.peel(image);
    const int across = layer.across.peel(image), down = layer.down.peel(image), plane = layer.planes.peel(image);
    x = all_x + layer.x.start(image, group);
    w = all_w + layer.w.start(group, in_group) + layer.first_tap;
    channel = group * layer.group_out.value + in_group;
    corner = Point{plane, 0, 0}.plus(down * TILE_ROWS, across * TILE_COLUMNS);
  }
};

__device__ inline Point input_of(const LargeFilter& layer, Point output, Point tap) {
  return {output.deep + tap.deep - layer.padding[0], output.high + tap.high - layer.padding[1],
          output.wide + tap.wide - layer.padding[2]};
}

// The warps take the rows of a rectangle in turn. A thread has several load(row, column) in flight, some past the
// rectangle's end, and then passes what they gave to use(row, column, loaded).
template <int COLUMNS, class Load, class Use>
__device__ inline void for_rectangle(int rows, Load load, Use use) {
  constexpr int WARPS = THREADS / 32, ACROSS = ceil_div(COLUMNS, 32), DOWN = ceil_div(12, ACROSS);
#pragma unroll 1
  for (int first = warp_index(); first < rows; first += DOWN * WARPS) {
    Vector<1> loaded[DOWN][ACROSS];
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) loaded[i][j] = load(first + i * WARPS, lane_index() + 32 * j);
#pragma unroll
    for (int i = 0; i < DOWN; ++i)
#pragma unroll
      for (int j = 0; j < ACROSS; ++j) {
        const int row = first + i * WARPS, column = lane_index() + 32 * j;
        if (row < rows & column < COLUMNS) use(row, column, loaded[i][j]);
      }
  }
}

// `rows` rows of the filter, from `first_tap` on.
__device__ inline void load_pass(Pass& pass, const LargeFilter& layer, const Tile& tile, Point first_tap, int rows) {
  const Point corner = input_of(layer, tile.corner, first_tap);
  for_rectangle<PATCH_COLUMNS>(
      TILE_ROWS + rows - 1, [&](int row, int column) { return layer.x.load(tile.x, corner.plus(row, column)); },
      [&](int row, int column, Vector<1> input) { input.store(&pass.patch[row][column]); });

  const auto load_tap = [&](int row, int i) {
    const int column = i - FilterRows::LEAD;
    return layer.w.load(tile.w, first_tap.plus(row, column), u32(column) < PASS_COLUMNS);
  };
  for_rectangle<FilterRows::FILTER_WORDS>(
      rows, load_tap, [&](int row, int i, Vector<1> tap) { FilterRows::store_tap(pass.filter[row], i, tap); });
}

// It stops at the first NaN, so an input that is full of them costs one term an output.
__device__ inline float term_by_term(const LargeFilter& layer, const Tile& tile, Point output) {
  const int* taps = layer.w.size;
  double sum = 0;
#pragma unroll 1
  for (int number = 0; number < taps[0] * taps[1] * taps[2] && sum == sum; ++number) {
    const Point tap{number / taps[2] / taps[1], number / taps[2] % taps[1], number % taps[2]};
    const Point input = input_of(layer, output, tap);
    if (layer.x.has(input)) sum += double(layer.x.load(tile.x, input)[0]) * layer.w.load(tile.w, tap)[0];
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    depthwise_large(const Element* x, const Element* w, Element* y, const __grid_constant__ Epilogue epilogue,
                    const __grid_constant__ LargeFilter layer) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const Tile tile(x, w, layer);
  const int warp_row = threadIdx.x / 32 / WARPS_ACROSS * WARP_ROWS;
  const int warp_column = threadIdx.x / 32 % WARPS_ACROSS * WARP_COLUMNS;
  await_previous_kernel();
  const ChannelTerms terms = epilogue.terms(tile.channel, true);

  FilterRows::Sums sums = {};
  LongSum<FilterRows::Sums> long_sum;
#pragma unroll 1
  for (int deep = 0; deep < layer.w.size[0]; ++deep)
#pragma unroll 1
    for (int first_row = 0; first_row < layer.filter_rows; first_row += PASS_ROWS)
#pragma unroll 1
      for (int first_column = 0; first_column < layer.filter_columns; first_column += PASS_COLUMNS) {
        const int rows = min(PASS_ROWS, layer.filter_rows - first_row);
        load_pass(storage.pass, layer, tile, Point{deep, 0, 0}.plus(first_row, first_column), rows);
        __syncthreads();
#pragma unroll 1
        for (int row = 0; row < rows; ++row) {
          FilterRows::add<PITCH>(sums, &storage.pass.patch[warp_row + row][warp_column], storage.pass.filter[row]);
          if (long_sum.ends_segment()) long_sum.carry(sums);
        }
        __syncthreads();
      }
  long_sum.collect(sums);

  bool all_finite = true;
  FilterRows::for_each(sums, [&](int row, int column, float sum) {
    storage.sums[warp_row + row][warp_column + column] = sum;
    all_finite &= is_finite(sum);
  });
  if (__syncthreads_or(!all_finite)) {
#pragma unroll 1
    for (u32 number = threadIdx.x; number < TILE_ROWS * TILE_COLUMNS; number += THREADS) {
      const int row = number / TILE_COLUMNS, column = number % TILE_COLUMNS;
      const Point output = tile.corner.plus(row, column);
      float& sum = storage.sums[row][column];
      if (!is_finite(sum) && layer.y.has(output)) sum = term_by_term(layer, tile, output);
    }
    __syncthreads();
  }

  const Element* residual = epilogue.residual + layer.residual.start(tile.image, tile.channel);
  y += layer.y.start(tile.image, tile.channel);
  const auto load_residual = [&](int row, int column) {
    const bool in_tile = row < TILE_ROWS & column < TILE_COLUMNS;
    return layer.residual.load(residual, tile.corner.plus(row, column), HAS_RESIDUAL && in_tile);
  };
  for_rectangle<TILE_COLUMNS>(TILE_ROWS, load_residual, [&](int row, int column, Vector<1> added) {
    const Point output = tile.corner.plus(row, column);
    const float value = epilogue.finish(storage.sums[row][column], terms, added[0]);
    Vector<1>::of(&value).store_global(y + layer.y.offset(output), layer.y.has(output));
  });
}
