// Turns up to three tensors from channels first to channels last, or back. Each is a batch of matrices to transpose.
//
// Mapping. A block copies one tile of a matrix into shared memory as it lies, and its threads then gather the vectors
// of the target from there. The first blocks serve the first tensor. Tiles are taken from the end, so that the start
// of the target is what stays in the L2 for the next kernel.
//
// Where a tile has whole rows of the source or of the target, it is one run of that tensor, and a vector may go on
// from one row into the next. So planes of 7 x 7 pixels, and pixels of 3 channels, move 16 bytes at a time too.
//
// Shared memory. The tile row by row. Each octet of 8 rows takes an odd number of chunks, which spreads a warp's reads
// over the banks.
//
// Limits. Fewer than 2^31 tiles.

#include "common/divisor.cuh"
#include "common/ptx.cuh"

constexpr int THREADS = given::THREADS;

// Rows and columns are the source's.
struct Matrices {
  const Element* source;
  Element* target;
  i64 source_pitch, target_pitch;  // from one of its own rows to the next
  i64 source_matrix_pitch, target_matrix_pitch;
  int rows, columns;
  Divisor tile_rows, tile_columns;
  Divisor band_rows;  // neighbouring threads store so many rows of a column, and then go on to the next column
  Divisor tiles_down, tiles_across;
  int octet_padding;  // elements
  int load_vector, store_vector;
  int tiles;
};

struct Tile {
  const Matrices& m;
  const Element* source;
  Element* target;
  int rows, columns;  // that are left of the matrix

  // The shorter side goes fastest, so that blocks which run together cover whole rows.
  __device__ Tile(const Matrices& m, u32 number) : m(m) {
    const bool is_wide = m.rows < m.columns;
    const int inner = (is_wide ? m.tiles_down : m.tiles_across).peel(number);
    const int outer = (is_wide ? m.tiles_across : m.tiles_down).peel(number);
    const int row = (is_wide ? inner : outer) * m.tile_rows.value;
    const int column = (is_wide ? outer : inner) * m.tile_columns.value;
    source = m.source + number * m.source_matrix_pitch + row * m.source_pitch + column;
    target = m.target + number * m.target_matrix_pitch + column * m.target_pitch + row;
    rows = m.rows - row;
    columns = m.columns - column;
  }

  __device__ u32 elements() const { return m.tile_rows.value * m.tile_columns.value; }

  // In elements, from the start of shared memory.
  __device__ u32 place(u32 row, u32 column) const {
    return row * m.tile_columns.value + row / 8 * m.octet_padding + column;
  }
  __device__ static Element* staged() { return reinterpret_cast<Element*>(shared_memory); }

  // Calls visit(place, source) for the vector at element `number` of the tile, if that exists.
  template <class Visit>
  __device__ void for_vector(u32 number, Visit visit) const {
    u32 row = number;
    const int column = m.tile_columns.peel(row);
    if (number < elements() && row < rows && column < columns)
      visit(place(row, column), source + row * m.source_pitch + column);
  }

  template <int VECTOR>
  __device__ void load() const {
    constexpr int BYTES = VECTOR * ELEMENT_BYTES;
    if constexpr (BYTES >= 4) {
#pragma unroll 1
      for (u32 number = threadIdx.x * VECTOR; number < elements(); number += THREADS * VECTOR)
        for_vector(number, [](u32 to, const Element* from) {
          copy_async_last_use<BYTES>(shared_address(staged() + to), from);
        });
    } else {  // too little for cp.async, so a few loads wait in registers
      constexpr int AT_ONCE = 8;
#pragma unroll 1
      for (u32 first = threadIdx.x; first < elements(); first += AT_ONCE * THREADS) {
        Element loaded[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
          for_vector(first + i * THREADS, [&](u32, const Element* from) { loaded[i] = *from; });
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
          for_vector(first + i * THREADS, [&](u32 to, const Element*) { staged()[to] = loaded[i]; });
      }
    }
  }

  // With WRAPS, a vector may go on into the next column.
  template <int VECTOR, bool WRAPS>
  __device__ void store() const {
#pragma unroll 2
    for (u32 first = threadIdx.x * VECTOR; first < elements(); first += THREADS * VECTOR) {
      u32 band = first;
      u32 row = m.band_rows.peel(band);
      u32 column = m.tile_columns.peel(band);
      row += band * m.band_rows.value;
      if (row >= rows || column >= columns) continue;
      Element* to = target + column * m.target_pitch + row;
      const Element* start = staged() + place(row, column);
      Vector<VECTOR> vector{};
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) {
        const u32 bits = WRAPS ? staged()[place(row, column)] : start[i * m.tile_columns.value];
        vector.words[i / PER_WORD] |= bits << i % PER_WORD * 16;
        const bool is_last_row = ++row == m.tile_rows.value;
        column += is_last_row;
        row = is_last_row ? 0 : row;
      }
      vector.store(to);
    }
  }
};

// These two pick the code for a vector that is known only now. So one binary serves all shapes.
template <int VECTOR = PER_CHUNK>
__device__ inline void load(const Tile& tile) {
  if (tile.m.load_vector == VECTOR) return tile.load<VECTOR>();
  if constexpr (VECTOR > 1) load<VECTOR / 2>(tile);
}

template <int VECTOR = PER_CHUNK>
__device__ inline void store(const Tile& tile) {
  if (tile.m.store_vector == VECTOR)
    return tile.m.tile_rows.value % VECTOR ? tile.store<VECTOR, true>() : tile.store<VECTOR, false>();
  if constexpr (VECTOR > 1) store<VECTOR / 2>(tile);
}

__device__ inline void transpose_tile(const Matrices& matrices, u32 number) {
  const Tile tile(matrices, matrices.tiles - 1 - number);
  await_previous_kernel();
  load(tile);
  commit_copies();
  await_copies<0>();
  __syncthreads();
  store(tile);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const __grid_constant__ Matrices first, const __grid_constant__ Matrices second,
              const __grid_constant__ Matrices third) {
  const int in_second = blockIdx.x - first.tiles, in_third = in_second - second.tiles;
  if (in_second < 0) {
    transpose_tile(first, blockIdx.x);
  } else if (in_third < 0) {
    transpose_tile(second, in_second);
  } else {
    transpose_tile(third, in_third);
  }
}
