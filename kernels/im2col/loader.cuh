// How `im2col`'s threads bring the depth of their block's tile into shared memory, ROW_BYTES a step.
//
// The depth runs over taps and channels without a gap, so a few channels waste nothing. A thread keeps to one vector of
// X_VECTOR elements in each of its rows, and copies it by cp.async (by plain loads, where that is 2 bytes). Weight rows
// are permuted on their way in, so that a thread's sums are neighbouring channels and leave in wide stores.
#pragma once

#include "common/swizzle.cuh"
#include "im2col/tile.cuh"

constexpr int ROW_BYTES = given::ROW_BYTES;
constexpr int X_VECTOR = given::X_VECTOR;
constexpr bool X_THROUGH_L1 = given::X_THROUGH_L1;  // where the next taps find it again
static_assert(ROW_BYTES == 64 || ROW_BYTES == 128);

constexpr int STEP_DEPTH = ROW_BYTES / ELEMENT_BYTES;
constexpr int ROW_VECTORS = STEP_DEPTH / X_VECTOR;
constexpr int ROWS_AT_ONCE = THREADS / ROW_VECTORS;
constexpr int X_ROWS = TILE_PIXELS / ROWS_AT_ONCE;  // of a thread
static_assert(TILE_PIXELS % ROWS_AT_ONCE == 0 && X_ROWS <= 32);

// A step's copies are issued in parts, between the products. Plain loads would be waited for in each part.
constexpr int K_STEPS = ROW_BYTES / K_STEP_BYTES;
constexpr int PARTS = X_VECTOR * ELEMENT_BYTES > 2 ? K_STEPS - 1 : 1;

// One step of both operands, in swizzled rows.
struct Stage {
  char x[TILE_PIXELS * ROW_BYTES], w[TILE_CHANNELS * ROW_BYTES];
};

// Of byte `byte` in row `row` + `further`. The swizzle repeats every 8 rows, so most of a constant `further` stays one.
__device__ inline u32 stage_offset(u32 row, int further, u32 byte) {
  return swizzled<ROW_BYTES>(row + further % 8, byte) + further / 8 * 8 * ROW_BYTES;
}

// The channel of the tile that row `row` of the weights holds. A thread has two columns of each fragment. With JOINED
// 2, rows 0 1 2 3 ... 8 9 10 11 hold channels 0 1 4 5 ... 2 3 6 7, and the thread of rows 0 1 8 9 has channels 0 to 3.
__device__ inline int channel_of(u32 row) {
  const u32 fragment = row / 8, thread = row % 8 / 2, side = row % 2;
  return fragment / JOINED * 8 * JOINED + (thread * JOINED + fragment % JOINED) * 2 + side;
}

class Loader {
 public:
  // `pixels` are those of the tile's rows.
  __device__ Loader(const Element* x, const Element* w, const Tile& tile, const Place* pixels, u32 first_step)
      : x(x + tile.in_channel), w(w + tile.first_weight()), tile(tile), pixels(pixels) {
    next_k = first_step * STEP_DEPTH + own_vector() * X_VECTOR;
#pragma unroll
    for (int i = 0; i < X_ROWS; ++i) pixel_offsets[i] = pixels[first_row() + i * ROWS_AT_ONCE].offset;
  }

  // Before the parts of each step.
  __device__ void begin_step() {
    const Geometry& g = tile.g;
    const u32 k = next_k;
    next_k += STEP_DEPTH;
    const Place tap = place_of_tap(g, k);
    tap_offset = tap.offset;
    weights = w + tile.weight_offset(k);
    in_depth = k < g.depth;
    if constexpr (PADDED) {
      const u32 tap_number = g.group_in.quotient(k);
      if (tap_number != checked_tap) find_inside(tap);
      checked_tap = tap_number;
    }
  }

  __device__ void copy_part(Stage& stage, int part) const {
    const u32 wanted_rows = in_depth ? inside_rows : 0;
    const int wanted_channels = in_depth ? tile.channels : 0;
    copy_rows<TILE_PIXELS, X_THROUGH_L1>(stage.x, part, [&](int i) {
      return Source{x + Offset(pixel_offsets[i] + tap_offset), bool(wanted_rows >> i & 1)};
    });
    copy_rows<TILE_CHANNELS, false>(stage.w, part, [&](int i) {
      const int channel = channel_of(first_row() + i * ROWS_AT_ONCE);
      return Source{weights + Offset(channel) * tile.weight_pitch(), channel < wanted_channels};
    });
  }

 private:
  __device__ static u32 first_row() { return threadIdx.x / ROW_VECTORS; }
  __device__ static u32 own_vector() { return threadIdx.x % ROW_VECTORS; }

  __device__ void find_inside(const Place& tap) {
    inside_rows = 0;
#pragma unroll
    for (int i = 0; i < X_ROWS; ++i)
      inside_rows |= u32(is_inside(tile.g, pixels[first_row() + i * ROWS_AT_ONCE], tap)) << i;
  }

  // `source(i)` says where the vector in this thread's i-th row comes from.
  template <int ROWS, bool THROUGH_L1, class Sources>
  __device__ static void copy_rows(char* rows, int part, Sources source) {
    constexpr int OWN_ROWS = ceil_div(ROWS, ROWS_AT_ONCE), PART_ROWS = ceil_div(OWN_ROWS, PARTS);
    static_assert(ROWS % ROWS_AT_ONCE == 0 || ROWS < ROWS_AT_ONCE);
    if (ROWS < ROWS_AT_ONCE && first_row() >= ROWS) return;
    const int first = part * PART_ROWS;
    const auto destination = [&](int i) {
      const u32 offset = stage_offset(first_row(), (first + i) * ROWS_AT_ONCE, own_vector() * Vector<X_VECTOR>::BYTES);
      return reinterpret_cast<Element*>(rows + offset);
    };
    copy_vectors<X_VECTOR, PART_ROWS, THROUGH_L1>(
        destination, [&](int i) { return source(first + i); }, OWN_ROWS - first);
  }

  const Element *x, *w;
  const Tile& tile;
  const Place* pixels;
  Offset pixel_offsets[X_ROWS];
  u32 next_k;  // this thread's place in the depth

  // Of the step that has begun.
  Offset tap_offset;
  const Element* weights;
  bool in_depth;
  u32 checked_tap = ~0u;
  u32 inside_rows = ~0u;  // a bit for each of the thread's rows: at that tap it reads x, and not its padding
};
