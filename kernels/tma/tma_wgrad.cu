// The weight gradient on Hopper: TMA feeds shared memory, and wgmma multiplies. Any rank; f16 and bf16.
//
// Mapping. Output channels lie on wgmma's M axis, taps and input channels on N, and pixels are the depth. A panel is
// PANEL_CHANNELS channels of x at one tap, for a step's pixels. A product takes several panels, in one of two ways:
//   loaded   each is a box of its own
//   shifted  one box was loaded with its halo below, and the panels of the next taps down start some rows further on
// A tile is WARPGROUPS_DOWN products down, each with a box of dy, and the rest of the warpgroups across.
//
// Narrow groups are taken a bundle at a time, as if they were one. Only the sums within a group are stored.
//
// A block computes one tile over its share of the pixels. A cluster adds up its blocks' sums (hopper/split_k.cuh), and
// is one split of common/gradient.cuh. hopper/pixel_steps.cuh has the roles.
//
// Shared memory. [barriers][ring of slots, each with the boxes of dy and then those of x]. The inbox lies over the
// ring.
//
// Limits. Pointers and strides are multiples of 16 bytes, and the stride is at most 8.

#include "hopper/pixel_steps.cuh"
#include "hopper/split_k.cuh"

constexpr int WARPGROUPS_DOWN = given::WARPGROUPS_DOWN;
constexpr int PANEL_CHANNELS = given::PANEL_CHANNELS;
constexpr bool SHIFTS = given::SHIFTS;
// Neighbouring blocks have the same boxes of x and the next output channels; or else the same dy and the next boxes.
// With MULTICAST, that many of them load what they share once for all.
constexpr bool SHARES_X = given::SHARES_X;
static_assert(M_REPEATS == 1 && WARPGROUPS % WARPGROUPS_DOWN == 0 && WGMMA_N % PANEL_CHANNELS == 0);
static_assert(OVERLAID && OWNED_RUN == 2);

constexpr int PANELS = WGMMA_N / PANEL_CHANNELS;  // of a product
constexpr int PRODUCT_BOXES = SHIFTS ? 1 : PANELS;
constexpr int BOX_TAPS = PANELS / PRODUCT_BOXES;
constexpr int X_BOXES = WARPGROUPS / WARPGROUPS_DOWN * PRODUCT_BOXES;  // of a tile
constexpr int X_ROW_BYTES = PANEL_CHANNELS * ELEMENT_BYTES;
constexpr int DY_ROW_BYTES = 64 * ELEMENT_BYTES;
constexpr int DY_BOX_BYTES = K_STEPS * K_STEP_PIXELS * DY_ROW_BYTES;

// How tiles cover dw. Axes are (D, H, W).
struct Filter {
  Divisor box_tiles, channel_tiles, bundles;  // how many tiles there are each way
  Divisor slices, box_taps[3];                // and how many boxes of x a bundle has
  Divisor group_out;
  int boxes, box_pitch, box_bytes;  // of x: their number, the bytes from one to the next in a slot, and those in one
  int panel_pitch;                  // bytes
  int taps_high, dilation[3];
  int tap_pitch[3], depth;  // elements of dw, from one tap to the next and from one output channel to the next
  int group_in, bundle_in, bundle_out, out_channels;
};

// A box of x: its first channel within the bundle, and its first tap.
struct Box {
  bool exists;
  int channel, tap[3];

  Box() = default;
  __device__ Box(const Filter& filter, u32 number) : exists(number < filter.boxes) {
    channel = filter.slices.peel(number) * PANEL_CHANNELS;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) tap[axis] = filter.box_taps[axis].peel(number);
    tap[1] *= BOX_TAPS;
  }
};

// The work of this block. Tiles go fastest: the L2 serves neighbouring blocks together where they read the same.
struct Work {
  u32 split = blockIdx.x / SPLIT_K, cluster_rank = blockIdx.x % SPLIT_K;
  int first_box, first_channel, bundle;  // the output channel is counted within the bundle

  __device__ explicit Work(const Filter& filter) {
    if (SHARES_X) first_channel = filter.channel_tiles.peel(split) * 64 * WARPGROUPS_DOWN;
    first_box = filter.box_tiles.peel(split) * X_BOXES;
    if (!SHARES_X) first_channel = filter.channel_tiles.peel(split) * 64 * WARPGROUPS_DOWN;
    bundle = filter.bundles.peel(split);
  }

  __device__ u32 share() const { return split * SPLIT_K + cluster_rank; }
};

__device__ inline void load(const TensorMap& x, const TensorMap& dy, const Steps& steps, const Filter& filter,
                            const Work& work) {
  Box boxes[X_BOXES];
  int bytes = WARPGROUPS_DOWN * DY_BOX_BYTES;
#pragma unroll
  for (int i = 0; i < X_BOXES; ++i) {
    boxes[i] = Box(filter, work.first_box + i);
    bytes += boxes[i].exists ? filter.box_bytes : 0;
  }
  const int in_channel = work.bundle * filter.bundle_in,
            out_channel = work.bundle * filter.bundle_out + work.first_channel;

  steps.load_all(work.share(), bytes, [&](const XRing& ring, const Corner& in_dy, const Corner& in_x, bool own_turn) {
    constexpr bool MULTICASTS_X = MULTICAST > 1 && SHARES_X, MULTICASTS_DY = MULTICAST > 1 && !SHARES_X;
#pragma unroll
    for (int i = 0; i < WARPGROUPS_DOWN; ++i)
      if (own_turn || !MULTICASTS_DY)
        load_box<MULTICASTS_DY>(ring.destination(i * DY_BOX_BYTES), dy, out_channel + 64 * i, in_dy.at[2], in_dy.image,
                                in_dy.at[1], in_dy.at[0]);
#pragma unroll
    for (int i = 0; i < X_BOXES; ++i) {
      const auto at = [&](int axis) { return in_x.at[axis] + boxes[i].tap[axis] * filter.dilation[axis]; };
      if (boxes[i].exists && (own_turn || !MULTICASTS_X))
        load_box<MULTICASTS_X>(ring.destination(WARPGROUPS_DOWN * DY_BOX_BYTES + i * filter.box_pitch), x,
                               in_channel + boxes[i].channel, at(2), in_x.image, at(1), at(0));
    }
  });
}

// The main loop, for the warpgroup that has this box of dy and these of x.
__device__ inline void sum_steps(ProductSums& sums, const Steps& steps, const Filter& filter, u32 share, int dy_box,
                                 int x_box) {
  const int dy_offset = dy_box * DY_BOX_BYTES, x_offset = WARPGROUPS_DOWN * DY_BOX_BYTES + x_box * filter.box_pitch;
  XRing ring{steps.slots};
  const int count = steps.of_share(share);
  u32 in_use = 0;  // the slot of the products in flight
  int step = 0;
#pragma unroll 1
  do {  // were the loop one that might not run, ptxas would serialise the products
    const auto dy = SharedMatrix::transposed_at<DY_ROW_BYTES>(ring.address + dy_offset, 0);
    const auto x = SharedMatrix::transposed_at<X_ROW_BYTES>(ring.address + x_offset, filter.panel_pitch);
    ring.await_full();
    begin_products();
#pragma unroll
    for (int k = 0; k < K_STEPS; ++k)  // 16 rows take as many chunks as one has bytes
      wgmma<true, true>(sums, dy.plus_chunks(k * DY_ROW_BYTES), x.plus_chunks(k * X_ROW_BYTES), k > 0 || step > 0);
    commit_products();
    await_products<1>();  // those of the step before
    ring.release_if(step > 0, in_use);
    in_use = ring.empty();
    ring.advance();
  } while (++step < count);
  await_sums(sums);
  ring.release_if(MULTICAST > 1, in_use);
}

// Where a thread's sums go in dw.
struct Target {
  const Filter& filter;
  const Gradient& gradient;
  u32 split;
  int first_box;
  i64 row_start[2];      // for each half of a fragment: its output channel's first weight
  int group_channel[2];  // and its group's first input channel in the bundle, or else one that none reaches

  __device__ Target(const Filter& filter, const Gradient& gradient, const Work& work, int dy_box, int x_box)
      : filter(filter), gradient(gradient), split(work.split), first_box(work.first_box + x_box) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 in_bundle = work.first_channel + 64 * dy_box + first_row(0) % 64 + fragment_row(half);
      const u32 channel = work.bundle * filter.bundle_out + in_bundle;
      const bool exists = in_bundle < filter.bundle_out && channel < filter.out_channels;
      filter.group_out.peel(in_bundle);
      row_start[half] = i64(channel) * filter.depth;
      group_channel[half] = exists ? in_bundle * filter.group_in : 1 << 30;
    }
  }

  // COUNT sums of one half, from column `in_panel` of a panel of the product on.
  template <int COUNT>
  __device__ void store(const float* sums, int half, int panel, int in_panel) const {
    const Box box(filter, first_box + panel / BOX_TAPS);
    const int tap_high = box.tap[1] + panel % BOX_TAPS;
    const int channel = box.channel + in_panel - group_channel[half];
    const int in_filter =
        box.tap[0] * filter.tap_pitch[0] + tap_high * filter.tap_pitch[1] + box.tap[2] * filter.tap_pitch[2];
    gradient.store<COUNT>(split, row_start[half] + (in_filter + channel), sums, [&](int i) {
      return box.exists & tap_high < filter.taps_high & u32(channel + i) < filter.group_in;
    });
  }

  // Two fragments. Neighbouring lanes trade sums first, so that each has four to store at once.
  __device__ void store(const Fragment& left, const Fragment& right, u32 number) const {
    const bool odd = lane_index() % 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float run[4];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const float traded = __shfl_xor_sync(~0u, odd ? left[half][side] : right[half][side], 1);
        run[side] = odd ? traded : left[half][side];
        run[2 + side] = odd ? right[half][side] : traded;
      }
      store<4>(run, half, 8 * number / PANEL_CHANNELS,
               8 * (number + odd) % PANEL_CHANNELS + fragment_column(0) / 4 * 4);
    }
  }
};

__device__ inline void consume(const Gradient& gradient, const Steps& steps, const Filter& filter, const Work& work,
                               int warpgroup) {
  const int dy_box = warpgroup % WARPGROUPS_DOWN, x_box = warpgroup / WARPGROUPS_DOWN * PRODUCT_BOXES;
  await_previous_kernel();
  TileSums sums;
  sum_steps(sums[0], steps, filter, work.share(), dy_box, x_box);

  const Target target(filter, gradient, work, dy_box, x_box);
  if constexpr (SPLIT_K > 1) {
    OwnedSums totals;
    reduce_over_cluster(totals, sums, BARRIER_BYTES, work.cluster_rank);
#pragma unroll
    for (int i = 0; i < OWNED_FRAGMENTS; i += 2)
      if (owns(i, work.cluster_rank)) target.store(totals[i], totals[i + 1], owned_fragment(i, work.cluster_rank));
  } else {
#pragma unroll
    for (int number = 0; number < FRAGMENTS; number += 2) target.store(sums[0][number], sums[0][number + 1], number);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma_wgrad(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap dy,
              const __grid_constant__ Gradient gradient, const __grid_constant__ Steps steps,
              const __grid_constant__ Filter filter) {
  const int warp = start_block(x, dy, steps);
  const Work work(filter);
  if (warp < FIRST_PRODUCER) {
    consume(gradient, steps, filter, work, warp / 4);
  } else if (warp == X_LOADER && elect_one()) {
    load(x, dy, steps, filter, work);
  }
}
