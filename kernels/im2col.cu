// Implicit GEMM on the tensor cores of sm_80 and up, with threads that gather the input themselves.
// Any rank, stride, dilation, alignment and grouping; f16, bf16 and tf32.
//
// Mapping. A block computes TILE_PIXELS x TILE_CHANNELS outputs of one group, on WARPS_DOWN x WARPS_ACROSS warps. The
// depth runs over taps and channels without a gap, so a few channels waste nothing. It is walked ROW_BYTES at a time
// through STAGES buffers, filled by cp.async in vectors of X_VECTOR elements (plain loads, where that is 2 bytes).
// Weight rows are permuted on their way in, so that a thread's sums are neighbouring channels and leave in wide stores.
//
// Constants: those above, THREADS, SHARED_BYTES, and the ones of geometry.cuh and epilogue.cuh.

#include "epilogue.cuh"
#include "geometry.cuh"
#include "ptx.cuh"

constexpr int PITCH = ROW_BYTES + 16;  // an odd number of chunks, so that ldmatrix meets no bank conflict
constexpr int TILE_DEPTH = ROW_BYTES / ELEMENT_BYTES, ROW_VECTORS = TILE_DEPTH / X_VECTOR;
constexpr int ROWS_AT_ONCE = THREADS / ROW_VECTORS;
constexpr int M_TILES = TILE_PIXELS / WARPS_DOWN / 16, N_TILES = TILE_CHANNELS / WARPS_ACROSS / 8;
constexpr int JOINED = least(N_TILES, ceil_div(Y_VECTOR, 2));  // 8-channel tiles whose sums leave in one store

struct Storage {
  char x[STAGES][TILE_PIXELS][PITCH], w[STAGES][TILE_CHANNELS][PITCH];
  Place pixels[TILE_PIXELS];
};
static_assert(sizeof(Storage) == SHARED_BYTES && N_TILES % 2 == 0);

// The channel of the tile that row `row` of the weight buffer holds.
inline int channel_of(u32 row) {
  return row / (8 * JOINED) * 8 * JOINED + (row % 8 / 2 * JOINED + row / 8 % JOINED) * 2 + row % 2;
}

struct Source {
  const Element* from;
  bool wanted;
};

// Fills this thread's vectors in ROWS rows. `source(row)` says where each comes from.
template <int ROWS, class Sources>
inline void fill(char (&rows)[ROWS][PITCH], Sources source) {
  constexpr int COUNT = ceil_div(ROWS, ROWS_AT_ONCE), BYTES = Vector<X_VECTOR>::BYTES;
  const int first = threadIdx.x / ROW_VECTORS;
  if (ROWS < ROWS_AT_ONCE && first >= ROWS) return;
  char* to = rows[first] + threadIdx.x % ROW_VECTORS * BYTES;
  Vector<X_VECTOR> held[COUNT];
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    const Source s = source(first + i * ROWS_AT_ONCE);
    if constexpr (BYTES > 2) copy_async<BYTES>(shared_address(to + i * ROWS_AT_ONCE * PITCH), s.from, s.wanted);
    if constexpr (BYTES == 2) held[i] = Vector<X_VECTOR>::load(s.from, s.wanted);
  }
#pragma unroll
  for (int i = 0; i < (BYTES == 2 ? COUNT : 0); ++i)
    held[i].store(reinterpret_cast<Element*>(to + i * ROWS_AT_ONCE * PITCH));
}

inline void load_operand(u32 (&to)[4], const char* row) {
  load_matrices(to, shared_address(row));
#pragma unroll
  for (u32& word : to) word = DTYPE == TF32 ? round_to_tf32(word) : word;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    im2col(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
           const Divisor channel_tiles, const Divisor groups) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const GroupTile tile(g, channel_tiles, groups, TILE_PIXELS, TILE_CHANNELS);
  x += tile.in_channel;
  w += i64(tile.out_channel) * g.depth;
  for (int row = threadIdx.x; row < TILE_PIXELS; row += THREADS) storage.pixels[row] = g.pixel(tile.first_pixel + row);
  __syncthreads();
  await_previous_kernel();

  const int steps = (g.depth - 1) / TILE_DEPTH + 1;
  const auto load = [&](int step) {
    if (step < steps) {
      const u32 k = step * TILE_DEPTH + threadIdx.x % ROW_VECTORS * X_VECTOR;
      const Place tap = g.tap(k);
      fill(storage.x[u32(step) % STAGES], [&](int row) {
        const Place pixel = storage.pixels[row];
        return Source{x + Offset(pixel.offset + tap.offset), bool(k < g.depth & g.inside(pixel, tap))};
      });
      fill(storage.w[u32(step) % STAGES], [&](int row) {
        return Source{w + (Offset(channel_of(row)) * g.depth + k), bool(k < g.depth & channel_of(row) < tile.channels)};
      });
    }
    commit_copies();
  };

  const int lane = lane_index(), warp = threadIdx.x / 32;
  const int warp_pixel = warp / WARPS_ACROSS * M_TILES * 16, warp_channel = warp % WARPS_ACROSS * N_TILES * 8;
  float sums[M_TILES][N_TILES][4];
#pragma unroll
  for (int i = 0; i < 2 * N_TILES; ++i) {
    const int channel = channel_of(warp_channel + i / 2 * 8 + lane % 4 * 2 + i % 2);
    const float start = bias_at(bias, tile.out_channel + channel, channel < tile.channels);
#pragma unroll
    for (auto& row : sums) row[i / 2][i % 2] = row[i / 2][2 + i % 2] = start;
  }

#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    if (step >= 0) await_copies<STAGES - 2>(), __syncthreads();
    load(step + STAGES - 1);
    if (step < 0) continue;
#pragma unroll
    for (int byte = 0; byte < ROW_BYTES; byte += 32) {
      u32 a[M_TILES][4], b[4];
#pragma unroll
      for (int m = 0; m < M_TILES; ++m)
        load_operand(a[m], storage.x[u32(step) % STAGES][warp_pixel + 16 * m + lane % 16] + byte + lane / 16 * 16);
#pragma unroll
      for (int n = 0; n < N_TILES; n += 2) {
        const int row = warp_channel + 8 * n + lane / 16 * 8 + lane % 8;
        load_operand(b, storage.w[u32(step) % STAGES][row] + byte + (lane & 8) * 2);
#pragma unroll
        for (int m = 0; m < M_TILES; ++m) mma(sums[m][n], a[m], b[0], b[1]), mma(sums[m][n + 1], a[m], b[2], b[3]);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2 * M_TILES; ++half) {
    const Offset pixel = tile.first_pixel + warp_pixel + 8 * half + lane / 4;
    if (pixel >= g.pixels) break;
#pragma unroll
    for (int n = 0; n < N_TILES; n += JOINED) {
      float run[2 * JOINED];
#pragma unroll
      for (int i = 0; i < 2 * JOINED; ++i) run[i] = sums[half / 2][n + i / 2][half % 2 * 2 + i % 2];
      const int channel = warp_channel + 8 * n + lane % 4 * 2 * JOINED;
      store_channels<2 * JOINED>(y + pixel * Offset(g.y_pitch) + tile.out_channel + channel, run,
                                 tile.channels - channel);
    }
  }
}
