// Implicit GEMM on the tensor cores of sm_80 and up, with threads that gather the input themselves.
// Any rank, stride, dilation, alignment and grouping; f16, bf16 and tf32.
//
// Mapping. A block computes TILE_PIXELS x TILE_CHANNELS outputs of one group, on WARPS_DOWN x WARPS_ACROSS warps. The
// depth runs over taps and channels without a gap, so a few channels waste nothing. It is walked ROW_BYTES a step
// through STAGES buffers, filled by cp.async in vectors of X_VECTOR elements (plain loads, where that is 2 bytes).
// Weight rows are permuted on their way in, so that a thread's sums are neighbouring channels and leave in wide stores.

#include "common/channel_epilogue.cuh"
#include "common/gather.cuh"
#include "common/long_sum.cuh"
#include "common/mma.cuh"

constexpr int TILE_PIXELS = given::TILE_PIXELS;
constexpr int TILE_CHANNELS = given::TILE_CHANNELS;
constexpr int WARPS_DOWN = given::WARPS_DOWN;
constexpr int WARPS_ACROSS = given::WARPS_ACROSS;
constexpr int ROW_BYTES = given::ROW_BYTES;
constexpr int STAGES = given::STAGES;
constexpr int X_VECTOR = given::X_VECTOR;
constexpr int SHARED_BYTES = given::SHARED_BYTES;
static_assert(DTYPE != F32 && STAGES >= 2 && ROW_BYTES % K_STEP_BYTES == 0);
static_assert(TILE_PIXELS % (16 * WARPS_DOWN) == 0 && TILE_CHANNELS % (16 * WARPS_ACROSS) == 0);

constexpr int THREADS = 32 * WARPS_DOWN * WARPS_ACROSS;
constexpr int PITCH = ROW_BYTES + 16;  // an odd number of chunks, so that ldmatrix meets no bank conflict
constexpr int STEP_DEPTH = ROW_BYTES / ELEMENT_BYTES;
constexpr int ROW_VECTORS = STEP_DEPTH / X_VECTOR;
constexpr int ROWS_AT_ONCE = THREADS / ROW_VECTORS;
constexpr int FRAGMENTS_DOWN = TILE_PIXELS / WARPS_DOWN / 16;  // of a warp
constexpr int FRAGMENTS_ACROSS = TILE_CHANNELS / WARPS_ACROSS / 8;
constexpr int JOINED = least(FRAGMENTS_ACROSS, ceil_div(Y_VECTOR, 2));  // fragments whose sums leave in one store

struct Storage {
  char x[STAGES][TILE_PIXELS][PITCH], w[STAGES][TILE_CHANNELS][PITCH];
  Place pixels[TILE_PIXELS];
};
static_assert(sizeof(Storage) == SHARED_BYTES);

using Sums = Fragment[FRAGMENTS_DOWN][FRAGMENTS_ACROSS];

// The channel of the tile that row `row` of the weight buffer holds.
__device__ inline int channel_of(u32 row) {
  const u32 fragment = row / 8, thread = row % 8 / 2, side = row % 2;
  return fragment / JOINED * 8 * JOINED + (thread * JOINED + fragment % JOINED) * 2 + side;
}

// Fills this thread's vectors in ROWS rows. `source(row)` says where each comes from.
template <int ROWS, class Sources>
__device__ inline void fill(char (&rows)[ROWS][PITCH], Sources source) {
  const int first = threadIdx.x / ROW_VECTORS;
  if (ROWS < ROWS_AT_ONCE && first >= ROWS) return;
  Element* to = reinterpret_cast<Element*>(rows[first]) + threadIdx.x % ROW_VECTORS * X_VECTOR;
  copy_vectors<X_VECTOR, ceil_div(ROWS, ROWS_AT_ONCE), ROWS_AT_ONCE * PITCH / ELEMENT_BYTES>(
      to, [&](int i) { return source(first + i * ROWS_AT_ONCE); });
}

__device__ inline void load_operand(u32 (&to)[4], const char* row) {
  load_matrices(to, shared_address(row));
#pragma unroll
  for (u32& word : to) word = DTYPE == TF32 ? round_to_tf32(word) : word;
}

// One step's products, for the warp whose sums start at this pixel and channel of the tile.
__device__ inline void multiply(Sums& sums, const Storage& storage, u32 stage, int warp_pixel, int warp_channel) {
  const int lane = lane_index();
#pragma unroll
  for (int byte = 0; byte < ROW_BYTES; byte += K_STEP_BYTES) {
    u32 inputs[FRAGMENTS_DOWN][4];
#pragma unroll
    for (int m = 0; m < FRAGMENTS_DOWN; ++m)
      load_operand(inputs[m], storage.x[stage][warp_pixel + 16 * m + lane % 16] + byte + lane / 16 * 16);
#pragma unroll
    for (int n = 0; n < FRAGMENTS_ACROSS; n += 2) {
      u32 weights[4];  // of two fragments
      load_operand(weights, storage.w[stage][warp_channel + 8 * n + lane / 16 * 8 + lane % 8] + byte + (lane & 8) * 2);
#pragma unroll
      for (int m = 0; m < FRAGMENTS_DOWN; ++m) {
        mma(sums[m][n], inputs[m], weights[0], weights[1]);
        mma(sums[m][n + 1], inputs[m], weights[2], weights[3]);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    im2col(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
           const __grid_constant__ Geometry g, const TileOrder order) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const GroupTile tile(g, order, TILE_PIXELS, TILE_CHANNELS);
  x += tile.in_channel;
  w += i64(tile.out_channel) * g.depth;
  for (int row = threadIdx.x; row < TILE_PIXELS; row += THREADS)
    storage.pixels[row] = place_of_pixel(g, tile.first_pixel + row);
  __syncthreads();
  await_previous_kernel();

  const int steps = (g.depth - 1) / STEP_DEPTH + 1;
  const auto load = [&](int step) {
    if (step < steps) {
      const u32 k = step * STEP_DEPTH + threadIdx.x % ROW_VECTORS * X_VECTOR;
      const Place tap = place_of_tap(g, k);
      fill(storage.x[u32(step) % STAGES], [&](int row) {
        const Place pixel = storage.pixels[row];
        return Source{x + Offset(pixel.offset + tap.offset), bool(k < g.depth & is_inside(g, pixel, tap))};
      });
      fill(storage.w[u32(step) % STAGES], [&](int row) {
        return Source{w + (Offset(channel_of(row)) * g.depth + k), bool(k < g.depth & channel_of(row) < tile.channels)};
      });
    }
    commit_copies();
  };

  const int warp = threadIdx.x / 32;
  const int warp_pixel = warp / WARPS_ACROSS * FRAGMENTS_DOWN * 16;
  const int warp_channel = warp % WARPS_ACROSS * FRAGMENTS_ACROSS * 8;
  Sums sums = {};
  LongSum<Sums> long_sum;
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {  // the steps under 0 only fill the pipeline
    if (step >= 0) {
      await_copies<STAGES - 2>();
      __syncthreads();
    }
    load(step + STAGES - 1);
    if (step < 0) continue;
    multiply(sums, storage, u32(step) % STAGES, warp_pixel, warp_channel);
    if (long_sum.ends_segment()) long_sum.carry(sums);
  }
  long_sum.collect(sums);

  // A thread has RUNS runs of neighbouring channels, at each of its two pixels of a fragment.
  constexpr int RUN = 2 * JOINED, RUNS = FRAGMENTS_ACROSS / JOINED;
  const auto channel_of_run = [&](int run) { return warp_channel + 4 * RUN * run + fragment_column(0) * JOINED; };
  const auto pixel_of_row = [&](int row) {
    return tile.first_pixel + warp_pixel + 16 * (row / 2) + fragment_row(row % 2);
  };
  float outputs[2 * FRAGMENTS_DOWN][RUNS][RUN];
#pragma unroll
  for (int run = 0; run < RUNS; ++run) {
    const int channel = tile.out_channel + channel_of_run(run), remaining = tile.channels - channel_of_run(run);
    ChannelTerms terms[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) terms[i] = epilogue.terms(channel + i, i < remaining);
#pragma unroll
    for (int row = 0; row < 2 * FRAGMENTS_DOWN; ++row) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) outputs[row][run][i] = sums[row / 2][run * JOINED + i / 2][row % 2][i % 2];
      const Offset pixel = pixel_of_row(row);
      finish_channels<RUN>(outputs[row][run], epilogue, terms, pixel, channel, pixel < g.pixels ? remaining : 0);
    }
  }
#pragma unroll
  for (int row = 0; row < 2 * FRAGMENTS_DOWN; ++row) {
    const Offset pixel = pixel_of_row(row);
    if (pixel >= g.pixels) return;
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
      store_channels<RUN>(y + pixel * Offset(g.y_pitch) + tile.out_channel + channel_of_run(run), outputs[row][run],
                          tile.channels - channel_of_run(run));
  }
}
