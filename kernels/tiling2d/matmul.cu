// Batched matrix product on the fp32 cores: c[batch] = a[batch] b[batch], with fp32 sums. f16, bf16 and f32.
//
// Mapping. See product.cuh. Each operand is contiguous along the depth or along its other axis, and is read in
// place. There are two batch axes, with a stride each per operand; a stride of 0 broadcasts. `c` is dense.

#include "common/divisor.cuh"
#include "tiling2d/product.cuh"

constexpr int A_VECTOR = given::A_VECTOR;  // elements in one load
constexpr int B_VECTOR = given::B_VECTOR;
constexpr bool A_ALONG_DEPTH = given::A_ALONG_DEPTH;
constexpr bool B_ALONG_DEPTH = given::B_ALONG_DEPTH;
static_assert(4 % A_VECTOR == 0 && 4 % B_VECTOR == 0);

struct Matrices {
  i64 batch_stride[2], pitch;
};
struct Sizes {
  Matrices a, b;
  Divisor column_tiles, row_tiles, inner_batch;
  int rows, columns, depth;
};

// A panel that walks a plain matrix, of which `extent` lines exist from `start` on.
template <int EXTENT, int WIDTH, bool ALONG_DEPTH>
struct MatrixPanel : Panel<EXTENT, WIDTH, ALONG_DEPTH> {
  const Element* next;
  i64 pitch;
  int extent;

  __device__ MatrixPanel(const Element* start, const Matrices& matrices, u32 outer, u32 inner, int first_line,
                         int lines)
      : pitch(matrices.pitch), extent(lines - first_line) {
    next = start + outer * matrices.batch_stride[0] + inner * matrices.batch_stride[1] +
           first_line * (ALONG_DEPTH ? pitch : 1) + this->outer(0) * pitch + this->inner(0);
  }

  __device__ void fetch(int remaining) {
#pragma unroll
    for (int i = 0; i < this->COUNT; ++i) {
      const i64 offset = i * THREADS / this->LINE * pitch + i * THREADS % this->LINE * WIDTH;
      const bool wanted = this->busy() & this->line(i) < extent & this->depth(i) < remaining;
      this->held[i] = Vector<WIDTH>::load(next + offset, wanted);
    }
    next += TILE_DEPTH * (ALONG_DEPTH ? 1 : pitch);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    matmul(const Element* a, const Element* b, Element* c, const __grid_constant__ Sizes p) {
  u32 batch = blockIdx.x;
  const int column = p.column_tiles.peel(batch) * TILE_COLUMNS;
  const int row = p.row_tiles.peel(batch) * TILE_ROWS;
  u32 outer = batch;
  const u32 inner = p.inner_batch.peel(outer);
  MatrixPanel<TILE_ROWS, A_VECTOR, A_ALONG_DEPTH> left(a, p.a, outer, inner, row, p.rows);
  MatrixPanel<TILE_COLUMNS, B_VECTOR, B_ALONG_DEPTH> right(b, p.b, outer, inner, column, p.columns);
  await_previous_kernel();

  ThreadSums sums = {};
  add_product(sums, p.depth, left, right, [&](u32 first) {
    left.fetch(p.depth - first);
    right.fetch(p.depth - first);
  });
  store_tile(sums, c + (i64(batch) * p.rows + row) * p.columns + column, p.columns, p.rows - row, p.columns - column);
}
