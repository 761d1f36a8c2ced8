// How the Hopper kernels walk through the pixels of a weight gradient: a box of dy a step, with what it needs of x.
//
// Pixels are the depth of the product. TMA writes a pixel a row, and wgmma reads such an operand transposed. Where a
// box reaches past dy, TMA fills it with zeros. The shares, one a block, take the steps in turn.
//
// Roles. One thread loads; one consumer multiplies. Of the barriers in pipeline.cuh they use those of the x ring.
#pragma once

#include "common/gradient.cuh"
#include "hopper/pipeline.cuh"

constexpr int K_STEPS = given::K_STEPS;  // of one step
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int K_STEP_PIXELS = 16;
static_assert(IS_16_BIT && CONSUMERS == 1 && !TMA_STORES);

// A box's first pixel. Axes are (D, H, W).
struct Corner {
  int image, at[3];
};

struct Steps {
  Slots slots;
  Divisor across, down, planes;  // how many boxes there are each way
  Divisor shares;
  int count, width, images, height;
  int stride[3], padding[3];

  // At least one.
  __device__ int of_share(u32 share) const {
    u32 later = count - 1 - share;
    shares.peel(later);
    return later + 1;
  }

  // Run by the thread that loads. `load(ring, in_dy, in_x, own_turn)` starts the loads of a step, which bring `bytes`.
  // Those that a cluster shares it starts only in its own turn.
  template <class Load>
  __device__ void load_all(u32 share, int bytes, Load load) const {
    XRing ring{slots};
    await_previous_kernel();
#pragma unroll 1
    for (u32 step = share; step < count; step += shares.value) {
      u32 n = step;  // loses one digit after the other
      const int w = across.peel(n) * width;
      const int h = down.peel(n) * height;
      const int d = planes.peel(n);
      const Corner in_dy{int(n * images), {d, h, w}};
      Corner in_x = in_dy;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) in_x.at[axis] = in_dy.at[axis] * stride[axis] - padding[axis];
      load(ring, in_dy, in_x, ring.claim(bytes));
      ring.advance();
    }
    ring.drain();
  }
};

// Run by the whole block, or cluster. Gives the warp's index.
__device__ inline int start_block(const TensorMap& x, const TensorMap& dy, const Steps& steps) {
  const int warp = warp_index();
  if (warp >= FIRST_PRODUCER && elect_one()) prefetch_map(warp == X_LOADER ? x : dy);
  init_barriers(warp, steps.slots.count.value, 0);
  if constexpr (SPLIT_K > 1 || MULTICAST > 1) {
    sync_cluster();
  } else {
    __syncthreads();
  }
  return warp;
}
