// The weight gradient of a depthwise layer, or of groups of up to 8 channels, on Hopper's tensor cores. Any rank,
// stride and dilation; f16 and bf16.
//
// Mapping. A warp takes 8 channels as if they were one group, and stores only the sums within a real one. An mma.sync
// has those channels of x at two taps as its rows, those of dy as its columns, and 16 pixels as its depth. A step's box
// of dy is 16 pixels across and through the batch, and K_STEPS rows high. The warp reads each row of the patch of x
// once, for all the rows of dy that it meets.
//
// A block has a tile of channels and one plane of the filter, over its share of the pixels. It is one split of
// common/gradient.cuh. hopper/pixel_steps.cuh has the roles.
//
// Shared memory. [barriers][ring of slots, each with the box of dy and then the patch]
//
// Limits. Pointers and strides are multiples of 16 bytes.

#include "hopper/pixel_steps.cuh"

constexpr int GROUP = given::GROUP;  // its input channels, and its output channels
constexpr int TAPS_HIGH = given::TAPS_HIGH;
constexpr int TAPS_WIDE = given::TAPS_WIDE;
constexpr int STRIDE_HIGH = given::STRIDE_HIGH;
constexpr int STRIDE_WIDE = given::STRIDE_WIDE;
constexpr int DILATION_HIGH = given::DILATION_HIGH;
constexpr int DILATION_WIDE = given::DILATION_WIDE;
constexpr int TAP_WARPS = given::TAP_WARPS;  // that have the same channels, and share out the columns of the filter
constexpr int WIDTH = given::WIDTH;          // of a box
constexpr int PATCH_WIDTH = given::PATCH_WIDTH;
static_assert(PER_CHUNK % GROUP == 0 && K_STEP_PIXELS % WIDTH == 0 && SPLIT_K == 1 && MULTICAST == 1);

constexpr int CHUNKS = CONSUMER_WARPS / TAP_WARPS;
constexpr int TILE_CHANNELS = CHUNKS * PER_CHUNK;
constexpr int PIXEL_BYTES = 16 * CHUNKS;  // also the span of the swizzle
constexpr int DY_ROW_BYTES = K_STEP_PIXELS * PIXEL_BYTES;
constexpr int DY_BYTES = K_STEPS * DY_ROW_BYTES;
constexpr int PATCH_HEIGHT = (K_STEPS - 1) * STRIDE_HIGH + (TAPS_HIGH - 1) * DILATION_HIGH + 1;
constexpr int PATCH_ROW_BYTES = K_STEP_PIXELS / WIDTH * PATCH_WIDTH * PIXEL_BYTES;

static_assert(PATCH_ROW_BYTES % (8 * PIXEL_BYTES) == 0, "the swizzle must repeat from row to row");

// The halves of a fragment are two taps side by side. Those past the filter's end repeat the last.
constexpr int TAP_PAIRS = ceil_div(TAPS_WIDE, 2 * TAP_WARPS);  // of a warp
using Sums = Fragment[TAPS_HIGH][TAP_PAIRS];

// How the grid's blocks divide the gradient.
struct Blocks {
  Divisor channel_tiles, taps_deep;
  int dilation_deep, channels;
};

// The row of the filter through which a row of dy meets a row of the patch, or else -1.
__host__ __device__ constexpr int tap_row(int patch_row, int dy_row) {
  const int gap = patch_row - dy_row * STRIDE_HIGH;
  return gap >= 0 && gap % DILATION_HIGH == 0 && gap / DILATION_HIGH < TAPS_HIGH ? gap / DILATION_HIGH : -1;
}

__device__ inline int first_tap(int warp) { return warp / CHUNKS * 2 * TAP_PAIRS; }

__device__ inline void add_step(Sums& sums, u32 slot, int warp) {
  const u32 byte = warp % CHUNKS * 16;
  const u32 lane = lane_index();
  u32 dy[K_STEPS][2];
#pragma unroll
  for (int row = 0; row < K_STEPS; ++row)
    load_matrices<true>(dy[row][0], dy[row][1], slot + swizzled<PIXEL_BYTES>(lane % 16, byte) + row * DY_ROW_BYTES);

  const u32 pixel = lane / 16 * 8 + lane % 8;
  const u32 at_first_tap = pixel / WIDTH * PATCH_WIDTH + pixel % WIDTH * STRIDE_WIDE;
#pragma unroll
  for (int patch_row = 0; patch_row < PATCH_HEIGHT; ++patch_row) {
    bool is_met = false;
#pragma unroll
    for (int row = 0; row < K_STEPS; ++row) is_met |= tap_row(patch_row, row) >= 0;
    if (!is_met) continue;
#pragma unroll
    for (int pair = 0; pair < TAP_PAIRS; ++pair) {
      const int tap = min(first_tap(warp) + 2 * pair + int(lane / 8 % 2), TAPS_WIDE - 1);
      const u32 in_first_row = slot + DY_BYTES + swizzled<PIXEL_BYTES>(at_first_tap + tap * DILATION_WIDE, byte);
      u32 x[4];
      load_transposed(x, in_first_row + patch_row * PATCH_ROW_BYTES);
#pragma unroll
      for (int row = 0; row < K_STEPS; ++row) {
        if (tap_row(patch_row, row) < 0) continue;
        Fragment& own = sums[tap_row(patch_row, row)][pair];
        mma(own, x, dy[row][0], dy[row][1]);
        pin(own);  // which keeps the products in this order, and not those of one sum in a row
      }
    }
  }
}

// The sums pass through shared memory, over the ring, so that they leave in the order of dw.
__device__ inline void store(const Sums& sums, const Gradient& gradient, const Blocks& blocks, u32 split, int plane,
                             int first_channel, int warp) {
  constexpr int PLANE_WEIGHTS = TAPS_HIGH * TAPS_WIDE * GROUP;
  float* staged = reinterpret_cast<float*>(shared_memory + BARRIER_BYTES);
  sync_first_threads<CONSUMER_THREADS>();
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const int in_channel = fragment_row(0), out_channel = fragment_column(side);
    float* first = staged + (warp % CHUNKS * PER_CHUNK + out_channel) * PLANE_WEIGHTS + in_channel % GROUP;
    if (out_channel / GROUP != in_channel / GROUP) continue;
#pragma unroll
    for (int row = 0; row < TAPS_HIGH; ++row)
#pragma unroll
      for (int i = 0; i < 2 * TAP_PAIRS; ++i) {
        const int tap = first_tap(warp) + i;
        if (tap < TAPS_WIDE) first[(row * TAPS_WIDE + tap) * GROUP] = sums[row][i / 2][i % 2][side];
      }
  }
  sync_first_threads<CONSUMER_THREADS>();
#pragma unroll 4
  for (u32 i = threadIdx.x; i < TILE_CHANNELS * PLANE_WEIGHTS; i += CONSUMER_THREADS) {
    const int channel = first_channel + i / PLANE_WEIGHTS;
    const i64 index = (i64(channel) * blocks.taps_deep.value + plane) * PLANE_WEIGHTS + i % PLANE_WEIGHTS;
    gradient.store(split, index, staged[i], channel < blocks.channels);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    narrow_wgrad(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap dy,
                 const __grid_constant__ Gradient gradient, const __grid_constant__ Steps steps, const Blocks blocks) {
  const int warp = start_block(x, dy, steps);
  u32 split = blockIdx.x;
  const int channel = blocks.channel_tiles.peel(split) * TILE_CHANNELS;
  const int plane = blocks.taps_deep.peel(split);

  if (warp < FIRST_PRODUCER) {
    await_previous_kernel();
    Sums sums = {};
    XRing ring{steps.slots};
#pragma unroll 1
    for (int left = steps.of_share(split); left > 0; --left) {
      ring.await_full();
      add_step(sums, ring.address, warp);
      ring.release_after_reads(ring.empty());
      ring.advance();
    }
    store(sums, gradient, blocks, split, plane, channel, warp);
  } else if (warp == X_LOADER && elect_one()) {
    constexpr int BYTES = DY_BYTES + PATCH_HEIGHT * PATCH_ROW_BYTES;
    steps.load_all(split, BYTES, [&](const XRing& ring, const Corner& in_dy, const Corner& in_x, bool) {
      load_box(ring.destination(), dy, channel, in_dy.at[2], in_dy.image, in_dy.at[1], in_dy.at[0]);
      load_box(ring.destination(DY_BYTES), x, channel, in_x.at[2], in_x.image, in_x.at[1],
               in_x.at[0] + plane * blocks.dilation_deep);
    });
  }
}
