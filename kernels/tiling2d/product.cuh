// A matrix product on the fp32 cores, tiled in shared memory and again in registers.
//
// A block computes TILE_ROWS x TILE_COLUMNS sums, and a thread THREAD_ROWS x THREAD_COLUMNS of them, in runs of 4 that
// it reads with one instruction. Operands lie in shared memory as fp32, depth outermost, in two buffers: while one is
// multiplied, the next TILE_DEPTH wait in registers.
#pragma once

#include "common/long_sum.cuh"
#include "common/ptx.cuh"
#include "common/store.cuh"

constexpr int TILE_ROWS = given::TILE_ROWS;
constexpr int TILE_COLUMNS = given::TILE_COLUMNS;
constexpr int TILE_DEPTH = given::TILE_DEPTH;  // of a step
constexpr int THREAD_ROWS = given::THREAD_ROWS;
constexpr int THREAD_COLUMNS = given::THREAD_COLUMNS;
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int SHARED_BYTES = given::SHARED_BYTES;
static_assert(THREAD_ROWS % 4 == 0 && THREAD_COLUMNS % 4 == 0 && TILE_DEPTH % 2 == 0);
static_assert(TILE_ROWS % THREAD_ROWS == 0 && TILE_COLUMNS % THREAD_COLUMNS == 0);

constexpr int THREADS_DOWN = TILE_ROWS / THREAD_ROWS;
constexpr int THREADS_ACROSS = TILE_COLUMNS / THREAD_COLUMNS;
constexpr int THREADS = THREADS_DOWN * THREADS_ACROSS;
constexpr int LANES_ACROSS = least(8, THREADS_ACROSS);  // a warp covers a near-square, which minimises its reads

struct Storage {
  float a[2][TILE_DEPTH][TILE_ROWS + 4], b[2][TILE_DEPTH][TILE_COLUMNS + 4];  // + 4 spreads transposing stores
};
static_assert(sizeof(Storage) == SHARED_BYTES);

using ThreadSums = float[THREAD_ROWS][THREAD_COLUMNS];

// The tile's row and column of a thread's sum (i, j).
__device__ inline int row_of(int i) {
  const int down =
      threadIdx.x / 32 / (THREADS_ACROSS / LANES_ACROSS) * (32 / LANES_ACROSS) + lane_index() / LANES_ACROSS;
  return (i / 4 * THREADS_DOWN + down) * 4 + i % 4;
}
__device__ inline int column_of(int j) {
  const int across = threadIdx.x / 32 % (THREADS_ACROSS / LANES_ACROSS) * LANES_ACROSS + lane_index() % LANES_ACROSS;
  return (j / 4 * THREADS_ACROSS + across) * 4 + j % 4;
}

// A thread's share of an EXTENT x TILE_DEPTH piece of an operand, on its way from global to shared memory. Vectors of
// WIDTH elements run along the depth or along the extent, whichever is contiguous.
template <int EXTENT, int WIDTH, bool ALONG_DEPTH>
struct Panel {
  static constexpr int LINE = (ALONG_DEPTH ? TILE_DEPTH : EXTENT) / WIDTH, TOTAL = EXTENT * TILE_DEPTH / WIDTH;
  static constexpr int COUNT = ceil_div(TOTAL, THREADS);
  Vector<WIDTH> held[COUNT];

  // Where there are more threads than vectors, the others idle.
  __device__ static bool busy() { return TOTAL >= THREADS || threadIdx.x < TOTAL; }
  __device__ static int inner(int i) { return (threadIdx.x + i * THREADS) % LINE * WIDTH; }
  __device__ static int outer(int i) { return (threadIdx.x + i * THREADS) / LINE; }
  __device__ static int line(int i) { return ALONG_DEPTH ? outer(i) : inner(i); }
  __device__ static int depth(int i) { return ALONG_DEPTH ? inner(i) : outer(i); }

  __device__ void commit(float (&to)[TILE_DEPTH][EXTENT + 4]) const {
    if (!busy()) return;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      if constexpr (!ALONG_DEPTH && WIDTH == 4) {
        *reinterpret_cast<float4*>(&to[depth(i)][line(i)]) = {held[i][0], held[i][1], held[i][2], held[i][3]};
      } else {
#pragma unroll
        for (int e = 0; e < WIDTH; ++e) to[depth(i) + e * ALONG_DEPTH][line(i) + e * !ALONG_DEPTH] = held[i][e];
      }
    }
  }
};

struct Factors {
  alignas(16) float a[THREAD_ROWS], b[THREAD_COLUMNS];

  __device__ void read(const Storage& storage, int buffer, int k) {
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i += 4)
      *reinterpret_cast<float4*>(a + i) = *reinterpret_cast<const float4*>(&storage.a[buffer][k][row_of(i)]);
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j += 4)
      *reinterpret_cast<float4*>(b + j) = *reinterpret_cast<const float4*>(&storage.b[buffer][k][column_of(j)]);
  }
};

// sums += a b^T. `fetch(k)` fills both panels from depth k on, with zeros past the end.
template <class A, class B, class Fetch>
__device__ inline void add_product(ThreadSums& sums, int depth, const A& a, const B& b, Fetch fetch) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const auto publish = [&](int buffer) {
    a.commit(storage.a[buffer]);
    b.commit(storage.b[buffer]);
    __syncthreads();
  };
  LongSum<ThreadSums> long_sum;
  Factors factors[2];
  fetch(0);
  publish(0);
  factors[0].read(storage, 0, 0);
#pragma unroll 1
  for (u32 first = 0, buffer = 0; first < depth; first += TILE_DEPTH) {
    fetch(first + TILE_DEPTH);
#pragma unroll
    for (int k = 0; k < TILE_DEPTH; ++k) {
      if (k == TILE_DEPTH - 1) {
        buffer ^= 1;
        publish(buffer);
      }
      factors[(k + 1) % 2].read(storage, buffer, (k + 1) % TILE_DEPTH);
      // Each row goes back the way the last one came, so that consecutive products always share an operand register.
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
        for (int along = 0; along < THREAD_COLUMNS; ++along) {
          const int j = i % 2 ? THREAD_COLUMNS - 1 - along : along;
          sums[i][j] = fmaf(factors[k % 2].a[i], factors[k % 2].b[j], sums[i][j]);
        }
    }
    if (long_sum.ends_segment()) long_sum.carry(sums);
  }
  long_sum.collect(sums);
}

// Stores the tile's first `rows` x `columns` sums at `to`.
__device__ inline void store_tile(const ThreadSums& sums, Element* to, i64 pitch, i64 rows, int columns) {
#pragma unroll
  for (int i = 0; i < THREAD_ROWS; ++i)
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j += 4)
      if (row_of(i) < rows)
        store_channels<4>(to + row_of(i) * pitch + column_of(j), sums[i] + j, columns - column_of(j));
}
