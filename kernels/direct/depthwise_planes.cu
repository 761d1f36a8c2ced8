// Depthwise convolution of tensors that lie channels first, where each plane is a small image with a filter of its own.
//
// Mapping. A thread computes a tile of ROWS x COLUMNS outputs of one plane, with the filter in its registers. Tiles are
// numbered across, down, and then through the planes, and a block takes THREADS of them in turn. So all that it reads
// is one run of x, whatever the size of a plane, which it first copies into shared memory in whole chunks.
//
// Shared memory. [the filters of the block's planes][the run of x]
//
// Limits. One output channel a group; 1D and 2D. x is dense, and starts on 16 bytes. Fewer than 2^31 tiles.

#include "common/epilogue.cuh"
#include "common/planes.cuh"
#include "common/ptx.cuh"

constexpr int THREADS = given::THREADS;
constexpr int ROWS = given::ROWS;
constexpr int COLUMNS = given::COLUMNS;
constexpr int TAPS_HIGH = given::TAPS_HIGH;
constexpr int TAPS_WIDE = given::TAPS_WIDE;
constexpr int STRIDE_HIGH = given::STRIDE_HIGH;
constexpr int STRIDE_WIDE = given::STRIDE_WIDE;
constexpr int DILATION_HIGH = given::DILATION_HIGH;
constexpr int DILATION_WIDE = given::DILATION_WIDE;
constexpr bool IS_1D = given::IS_1D;  // then a block copies a part of a row, and otherwise whole rows

// A row of a tile's inputs is read as aligned vectors, from LEAD elements before its first tap. Each of them lies
// wholly inside the plane or wholly in the padding.
constexpr int X_VECTOR = given::X_VECTOR;
constexpr int LEAD = given::LEAD;
constexpr int Y_VECTOR = given::Y_VECTOR;
static_assert(COLUMNS * STRIDE_WIDE % X_VECTOR == 0 && COLUMNS % Y_VECTOR == 0 && LEAD < X_VECTOR);

constexpr int TAPS = TAPS_HIGH * TAPS_WIDE;
constexpr int REACH_HIGH = (TAPS_HIGH - 1) * DILATION_HIGH + 1;
constexpr int IN_ROWS = (ROWS - 1) * STRIDE_HIGH + REACH_HIGH;
constexpr int IN_VECTORS = ceil_div(LEAD + (COLUMNS - 1) * STRIDE_WIDE + (TAPS_WIDE - 1) * DILATION_WIDE + 1, X_VECTOR);

struct PlaneTiles {
  Planes y_planes, residual_planes;
  Divisor across, down, channels;  // tiles of a plane, and planes of an image
  int count;
  int run_offset;  // bytes into shared memory
  int height, width, out_height, out_width, padding_high, padding_wide;
};

struct Tile {
  u32 plane;
  int row, column;  // of its first output
  int top, left;    // of the first input that it reads, which may lie in the padding

  __device__ Tile(const PlaneTiles& tiles, u32 number) {
    column = tiles.across.peel(number) * COLUMNS;
    row = tiles.down.peel(number) * ROWS;
    plane = number;
    top = row * STRIDE_HIGH - tiles.padding_high;
    left = column * STRIDE_WIDE - tiles.padding_wide - LEAD;
  }

  // Where in x what it reads begins, or else where that ends.
  __device__ i64 bound(const PlaneTiles& tiles, bool end) const {
    const i64 plane_start = i64(plane) * tiles.height * tiles.width;
    if constexpr (IS_1D) return plane_start + min(max(left + end * IN_VECTORS * X_VECTOR, 0), tiles.width);
    return plane_start + min(max(top + end * IN_ROWS, 0), tiles.height) * tiles.width;
  }
};

// Starts the copy of what these tiles read. Gives the element of x that the run starts with.
__device__ inline i64 start_copy(const Element* x, const PlaneTiles& tiles, const Tile& first_tile,
                                 const Tile& last_tile) {
  const i64 first = first_tile.bound(tiles, false) & -PER_CHUNK;
  const int length = last_tile.bound(tiles, true) - first;
  const u32 run = shared_address(shared_memory) + tiles.run_offset;
  await_previous_kernel();
  for (int i = threadIdx.x * PER_CHUNK; i < length; i += THREADS * PER_CHUNK)
    copy_async_part(run + i * ELEMENT_BYTES, x + first + i, min(length - i, PER_CHUNK) * ELEMENT_BYTES);
  commit_copies();
  return first;
}

__device__ inline Element* staged_filters() { return reinterpret_cast<Element*>(shared_memory); }

// A warp on small planes has many filters. If each thread loaded its own, every load would touch several lines.
__device__ inline void stage_filters(const Element* w, const PlaneTiles& tiles, u32 first_plane, u32 last_plane) {
  constexpr int AT_ONCE = 8;
  const u32 count = (last_plane + 1 - first_plane) * TAPS;
#pragma unroll 1
  for (u32 first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
    Vector<1> loaded[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      const u32 number = first + i * THREADS;
      if (i > 0 && number - threadIdx.x >= count) break;
      u32 plane = first_plane + number / TAPS;
      loaded[i] = Vector<1>::load(w + i64(tiles.channels.peel(plane)) * TAPS + number % TAPS);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i)
      if (first + i * THREADS < count) loaded[i].store(staged_filters() + first + i * THREADS);
  }
}

// Adds input row `in_row` of a tile to the sums that it bears on.
__device__ inline void add_row(float (&sums)[ROWS][COLUMNS], int in_row, const Vector<X_VECTOR> (&inputs)[IN_VECTORS],
                               const float (&weights)[TAPS_HIGH][TAPS_WIDE]) {
#pragma unroll
  for (int high = 0; high < TAPS_HIGH; ++high) {
    const int reached = in_row - high * DILATION_HIGH, row = reached / STRIDE_HIGH;
    if (reached < 0 || reached % STRIDE_HIGH || row >= ROWS) continue;
#pragma unroll
    for (int wide = 0; wide < TAPS_WIDE; ++wide)
#pragma unroll
      for (int column = 0; column < COLUMNS; ++column) {
        const int at = LEAD + column * STRIDE_WIDE + wide * DILATION_WIDE;
        sums[row][column] += inputs[at / X_VECTOR][at % X_VECTOR] * weights[high][wide];
      }
  }
}

// Of the first `remaining` outputs of a row.
__device__ inline void finish_and_store(float (&sums)[COLUMNS], const Epilogue& epilogue, ChannelTerms terms,
                                        const Element* residual, Element* y, int remaining) {
#pragma unroll
  for (int first = 0; first < COLUMNS; first += Y_VECTOR) {
    const auto added = Vector<Y_VECTOR>::load(residual + first, HAS_RESIDUAL && first < remaining);
#pragma unroll
    for (int i = 0; i < Y_VECTOR; ++i) sums[first + i] = epilogue.finish(sums[first + i], terms, added[i]);
    Vector<Y_VECTOR>::of(sums + first).store_global(y + first, first < remaining);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    depthwise_planes(const Element* x, const Element* w, Element* y, const __grid_constant__ Epilogue epilogue,
                     const __grid_constant__ PlaneTiles tiles) {
  const u32 number = blockIdx.x * THREADS + threadIdx.x;
  const Tile tile(tiles, min(number, tiles.count - 1));
  u32 image = tile.plane;
  const int channel = tiles.channels.peel(image);
  const Tile first_tile(tiles, blockIdx.x * THREADS),
      last_tile(tiles, min((blockIdx.x + 1) * THREADS, tiles.count) - 1);
  const i64 first_copied = start_copy(x, tiles, first_tile, last_tile);
  const ChannelTerms terms = epilogue.terms(channel, true);
  stage_filters(w, tiles, first_tile.plane, last_tile.plane);
  await_copies<0>();
  __syncthreads();
  if (number >= tiles.count) return;

  float weights[TAPS_HIGH][TAPS_WIDE];
#pragma unroll
  for (int tap = 0; tap < TAPS; ++tap)
    flat(weights)[tap] = Vector<1>::load(staged_filters() + (tile.plane - first_tile.plane) * TAPS + tap)[0];
  const int corner = (i64(tile.plane) * tiles.height + tile.top) * tiles.width + tile.left - first_copied;
  const Element* patch = reinterpret_cast<const Element*>(shared_memory + tiles.run_offset) + corner;
  const auto first_output = [&](const Planes& planes) {
    return image * planes.image_pitch + channel * planes.channel_pitch + tile.row * tiles.out_width + tile.column;
  };
  const Element* residual = epilogue.residual + first_output(tiles.residual_planes);
  y += first_output(tiles.y_planes);

  float sums[ROWS][COLUMNS] = {};
#pragma unroll
  for (int in_row = 0; in_row < IN_ROWS; ++in_row) {
    Vector<X_VECTOR> inputs[IN_VECTORS];
#pragma unroll
    for (int i = 0; i < IN_VECTORS; ++i) {
      const bool inside = u32(tile.top + in_row) < tiles.height && u32(tile.left + i * X_VECTOR) < tiles.width;
      inputs[i] = Vector<X_VECTOR>::load(patch + in_row * tiles.width + i * X_VECTOR, inside);
    }
    add_row(sums, in_row, inputs, weights);

    const int passed = in_row + 1 - REACH_HIGH, row = passed / STRIDE_HIGH;  // whose last input this was
    if (passed < 0 || passed % STRIDE_HIGH) continue;
    const int remaining = tile.row + row < tiles.out_height ? tiles.out_width - tile.column : 0;
    const int offset = row * tiles.out_width;
    finish_and_store(sums[row], epilogue, terms, residual + offset, y + offset, remaining);
  }
}
