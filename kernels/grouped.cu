// Convolution of narrow groups on the tensor cores of sm_80 and up. 1D and 2D; f16 and bf16.
//
// Mapping. A bundle is the fewest whole groups whose inputs and outputs are both multiples of 8 channels. A block keeps
// to BUNDLES of them, and walks over tiles of IMAGES x HEIGHT x WIDTH pixels. It loads a tile's input patch once, a tile
// ahead. Each warp owns N_TILES x 8 output channels, whose weights stay in its registers, and takes 16 pixels at a time:
// ldmatrix gathers a tap straight from the patch. Outputs pass through shared memory, to leave in whole lines.
// Where a bundle holds several groups its weights are block-diagonal, so a NaN or infinity can spread to the other
// groups of its bundle, in its own sample.
//
// Limits. Pointers and strides are multiples of 16 bytes.
// Constants: those above, GROUP_IN, GROUP_OUT, BUNDLE_GROUPS, TAPS_HIGH, TAPS_WIDE, STRIDE_HIGH, STRIDE_WIDE,
// DILATION_HIGH, DILATION_WIDE, W_VECTOR, THREADS, BLOCKS_PER_SM, SHARED_BYTES, and the ones of the headers.

#include "epilogue.cuh"
#include "geometry.cuh"
#include "ptx.cuh"

constexpr int BUNDLE_IN = BUNDLE_GROUPS * GROUP_IN, BUNDLE_OUT = BUNDLE_GROUPS * GROUP_OUT;
constexpr int IN_CHUNKS = BUNDLES * BUNDLE_IN / 8, OUT_CHUNKS = BUNDLES * BUNDLE_OUT / 8;
constexpr int CHANNEL_WARPS = OUT_CHUNKS / N_TILES, PIXEL_WARPS = THREADS / 32 / CHANNEL_WARPS;
constexpr int TAPS = TAPS_HIGH * TAPS_WIDE, DEPTH_CHUNKS = TAPS * BUNDLE_IN / 8, STEPS = ceil_div(DEPTH_CHUNKS, 2);
constexpr int PATCH_HEIGHT = (HEIGHT - 1) * STRIDE_HIGH + (TAPS_HIGH - 1) * DILATION_HIGH + 1;
constexpr int PATCH_WIDTH = (WIDTH - 1) * STRIDE_WIDE + (TAPS_WIDE - 1) * DILATION_WIDE + 1;
constexpr int PIXELS = IMAGES * HEIGHT * WIDTH, PATCH_PIXELS = IMAGES * PATCH_HEIGHT * PATCH_WIDTH;

// A pixel takes an odd number of chunks, so that 8 neighbouring pixels meet no bank conflict.
using Chunk = Vector<8>;
struct Storage {
  Chunk patch[2][PATCH_PIXELS][IN_CHUNKS | 1], out[ceil_div(PIXELS, 16) * 16][OUT_CHUNKS | 1];
};
static_assert(sizeof(Storage) == SHARED_BYTES);

struct Cover {
  Divisor slabs, across, down;
  int tiles;
};

struct Corner {
  int n, h, w;

  Corner(const Cover& cover, u32 tile) {
    cover.slabs.peel(tile);
    w = cover.across.peel(tile) * WIDTH, h = cover.down.peel(tile) * HEIGHT, n = tile * IMAGES;
  }
};

// Calls `visit(pixel, chunk, image, row, column)` for this thread's chunks of an IMAGES x ROWS x COLUMNS box.
template <int ROWS, int COLUMNS, int CHUNKS, class Visit>
inline void for_chunks(Visit visit) {
  constexpr int AT_ONCE = THREADS / CHUNKS;
  if (threadIdx.x >= AT_ONCE * CHUNKS) return;
#pragma unroll 4
  for (u32 pixel = threadIdx.x / CHUNKS; pixel < IMAGES * ROWS * COLUMNS; pixel += AT_ONCE)
    visit(pixel, threadIdx.x % CHUNKS, pixel / (ROWS * COLUMNS), pixel / COLUMNS % ROWS, pixel % COLUMNS);
}

// Chunks from a pixel's first tap to chunk `chunk` of the depth.
constexpr int depth_offset(int chunk) {
  const int tap = least(chunk, DEPTH_CHUNKS - 1) / (BUNDLE_IN / 8);
  const int pixels = tap / TAPS_WIDE * DILATION_HIGH * PATCH_WIDTH + tap % TAPS_WIDE * DILATION_WIDE;
  return pixels * (IN_CHUNKS | 1) + chunk % (BUNDLE_IN / 8);
}

// This thread's two weights of output channel `channel`, in chunk `chunk` of the depth.
inline u32 weight_pair(const Element* w, u32 channel, int chunk) {
  const int first = chunk % (BUNDLE_IN / 8) * 8 + lane_index() % 4 * 2 - channel / GROUP_OUT % BUNDLE_GROUPS * GROUP_IN;
  const Element* from = w + (i64(channel) * TAPS + chunk / (BUNDLE_IN / 8)) * GROUP_IN + first;
  const auto exists = [&](int c) { return chunk < DEPTH_CHUNKS && (BUNDLE_GROUPS == 1 || u32(c) < GROUP_IN); };
  if constexpr (W_VECTOR > 1) return Vector<2>::load(from, exists(first)).words[0];
  return Vector<1>::load(from, exists(first)).words[0] | Vector<1>::load(from + 1, exists(first + 1)).words[0] << 16;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    grouped(const Element* x, const Element* w, const Element* bias, Element* y, const __grid_constant__ Geometry g,
            const __grid_constant__ Cover cover) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  u32 rest = blockIdx.x;
  const int slab = cover.slabs.peel(rest), lane = lane_index(), warp = threadIdx.x / 32;
  const int out_chunk = warp % CHANNEL_WARPS * N_TILES, channel = (slab * OUT_CHUNKS + out_chunk) * 8;
  x += slab * IN_CHUNKS * 8;
  y += slab * OUT_CHUNKS * 8;

  const auto load_patch = [&](u32 tile, int buffer) {
    const Corner corner(cover, tile);
    for_chunks<PATCH_HEIGHT, PATCH_WIDTH, IN_CHUNKS>([&](int pixel, int chunk, int image, int row, int column) {
      const int n = corner.n + image, h = corner.h * STRIDE_HIGH - g.padding[1] + row;
      const int at = corner.w * STRIDE_WIDE - g.padding[2] + column;
      const Offset offset = n * Offset(g.x_batch_stride) + h * Offset(g.x_stride[1]) + at * Offset(g.x_stride[2]);
      copy_async<16>(shared_address(&storage.patch[buffer][pixel][chunk]), x + Offset(offset + 8 * chunk),
                     n < g.batch & g.covers(1, h) & g.covers(2, at));
    });
    commit_copies();
  };
  await_previous_kernel();
  load_patch(blockIdx.x, 0);

  u32 weights[N_TILES][2 * STEPS];
  float starts[N_TILES][2];
#pragma unroll
  for (int j = 0; j < N_TILES; ++j) {
#pragma unroll
    for (int chunk = 0; chunk < 2 * STEPS; ++chunk) weights[j][chunk] = weight_pair(w, channel + 8 * j + lane / 4, chunk);
#pragma unroll
    for (int i = 0; i < 2; ++i) starts[j][i] = bias_at(bias, channel + 8 * j + lane % 4 * 2 + i, true);
  }

  for (u32 tile = blockIdx.x, buffer = 0; tile < cover.tiles; tile += gridDim.x, buffer ^= 1) {
    await_copies<0>();
    __syncthreads();
    if (tile + gridDim.x < cover.tiles) load_patch(tile + gridDim.x, buffer ^ 1);

#pragma unroll(N_TILES == 1 ? 2 : 1)
    for (int first = warp / CHANNEL_WARPS * 16; first < PIXELS; first += PIXEL_WARPS * 16) {
      const u32 pixel = min(first + lane % 16, PIXELS - 1);
      const int row = pixel / (HEIGHT * WIDTH) * PATCH_HEIGHT + pixel / WIDTH % HEIGHT * STRIDE_HIGH;
      const Chunk* from = &storage.patch[buffer][row * PATCH_WIDTH + pixel % WIDTH * STRIDE_WIDE]
                                        [out_chunk / (BUNDLE_OUT / 8) * (BUNDLE_IN / 8)];
      float sums[N_TILES][4];
#pragma unroll
      for (int i = 0; i < 4 * N_TILES; ++i) sums[i / 4][i % 4] = starts[i / 4][i % 2];
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        const int offset = depth_offset(2 * step), onward = depth_offset(2 * step + 1) - offset;
        u32 a[4];
        load_matrices(a, shared_address(from + lane / 16 * onward) + 16 * offset);
        if (2 * step + 1 == DEPTH_CHUNKS) a[2] = a[3] = 0;
#pragma unroll
        for (int j = 0; j < N_TILES; ++j) mma(sums[j], a, weights[j][2 * step], weights[j][2 * step + 1]);
      }
#pragma unroll
      for (int i = 0; i < 2 * N_TILES; ++i)
        storage.out[first + lane / 4 + i % 2 * 8][out_chunk + i / 2].words[lane % 4] =
            pack(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    }
    __syncthreads();

    const Corner corner(cover, tile);
    for_chunks<HEIGHT, WIDTH, OUT_CHUNKS>([&](int pixel, int chunk, int image, int row, int column) {
      const u32 n = corner.n + image, h = corner.h + row, at = corner.w + column;
      const Offset offset = ((Offset(n) * g.out[1].value + h) * g.out[2].value + at) * Offset(g.y_pitch);
      if (n < g.batch & h < g.out[1].value & at < g.out[2].value) storage.out[pixel][chunk].store(y + offset + 8 * chunk);
    });
  }
}
