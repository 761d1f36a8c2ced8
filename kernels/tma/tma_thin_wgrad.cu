// The weight gradient of a few input channels on Hopper: stems, raw audio. One group; any rank; f16 and bf16.
// A layer of a few output channels at stride 1 is the same, with x and dy SWAPPED by the host.
//
// Mapping. The filter's taps and channels lie on wgmma's M axis, output channels on N, and pixels are the depth. A
// patch of x is loaded as raw rows, from which the threads gather their fragments. A block computes one tile over its
// share of the pixels, and is one split of common/gradient.cuh. hopper/pixel_steps.cuh has the roles.
//
// Shared memory. [barriers][ring of slots, each with the panels of dy and then the patch]
//
// Limits. No dilation along the width. Input rows are multiples of 16 bytes.

#include "hopper/pixel_steps.cuh"
#include "hopper/thin_rows.cuh"

constexpr int PANEL_CHANNELS = given::PANEL_CHANNELS;  // of dy
constexpr bool SWAPPED = given::SWAPPED;
// Where pixels lie whole words apart, a thread's two rows of a fragment are the weights that meet one word of x. A
// filter row is then filled up to whole words, SHIFT elements at its start.
constexpr bool WHOLE_WORDS = PIXEL_PITCH % 2 == 0;
constexpr int SHIFT = WHOLE_WORDS ? LEAD % 2 : 0;
static_assert(TILE_WIDTH % K_STEP_PIXELS == 0 && SPLIT_K == 1 && MULTICAST == 1);

constexpr int PANELS = ceil_div(WGMMA_N, PANEL_CHANNELS);
constexpr int PANEL_ROW_BYTES = PANEL_CHANNELS * ELEMENT_BYTES;
constexpr int PANEL_BYTES = K_STEPS * K_STEP_PIXELS * PANEL_ROW_BYTES;
constexpr int HELD_K_STEPS = least(K_STEPS, M_REPEATS == 1 ? 8 : 4);  // whose inputs are in registers at once
static_assert(K_STEPS % HELD_K_STEPS == 0);

struct ThinFilter {
  Divisor depth_tiles, channel_tiles;
  Divisor filled_run, taps_high;
  int run;  // a filter row's taps x channels
  int filled_depth, depth, out_channels, patch_bytes;
};

// The work of this block. Tiles go fastest, so that blocks which read the same pixels run together.
struct Work {
  u32 split = blockIdx.x;
  int first_weight, first_channel;

  __device__ explicit Work(const ThinFilter& filter) {
    first_weight = filter.depth_tiles.peel(split) * TILE_M;
    first_channel = filter.channel_tiles.peel(split) * WGMMA_N;
  }

  // In the filter, filled up: the weight that a row of this thread's stands for.
  __device__ u32 weight(int repeat, int half) const {
    return first_weight + first_row(repeat) + (WHOLE_WORDS ? 2 * fragment_row(0) + half : fragment_row(half));
  }
};

// Where this thread's inputs start in a patch, for each of its rows. Rows past the filter's end repeat the first.
struct Starts {
  int of[M_REPEATS][2];

  __device__ Starts(const ThinFilter& filter, const Work& work) {
#pragma unroll
    for (int row = 0; row < 2 * M_REPEATS; ++row) {
      const u32 weight = work.weight(row / 2, row % 2);
      u32 deep = weight < filter.filled_depth ? weight : 0;
      const int in_run = filter.filled_run.peel(deep);
      const int high = filter.taps_high.peel(deep);
      of[row / 2][row % 2] = filter_row_start(deep, high) + in_run + position_start(fragment_column(0)) + LEAD - SHIFT;
    }
  }
};

// This thread's words of a fragment at two neighbouring positions, one for each of its rows.
__device__ inline void gather(u32* words, const Element* patch, const int (&starts)[2], int position) {
  const Element *left = patch + position_start(position), *right = patch + position_start(position + 1);
  if constexpr (WHOLE_WORDS) {
    const u32 of_left = Vector<2>::load(left + starts[0]).words[0],
              of_right = Vector<2>::load(right + starts[0]).words[0];
    words[0] = __byte_perm(of_left, of_right, 0x5410);
    words[1] = __byte_perm(of_left, of_right, 0x7632);
  } else {
#pragma unroll
    for (int half = 0; half < 2; ++half) words[half] = left[starts[half]] | u32(right[starts[half]]) << 16;
  }
}

// HELD_K_STEPS k-steps from `first` on.
__device__ inline void add_k_steps(TileSums& sums, u32 slot, const Starts& starts, int first) {
  const auto* patch = static_cast<const Element*>(__cvta_shared_to_generic(slot + PANELS * PANEL_BYTES));
  u32 inputs[HELD_K_STEPS][M_REPEATS][4];
#pragma unroll
  for (int k = 0; k < HELD_K_STEPS; ++k)
#pragma unroll
    for (int repeat = 0; repeat < M_REPEATS; ++repeat)
#pragma unroll
      for (int octet = 0; octet < 2; ++octet)
        gather(&inputs[k][repeat][2 * octet], patch, starts.of[repeat], (first + k) * K_STEP_PIXELS + 8 * octet);

  const auto dy = SharedMatrix::transposed_at<PANEL_ROW_BYTES>(slot, PANEL_BYTES);
  begin_products();
#pragma unroll
  for (int k = 0; k < HELD_K_STEPS; ++k)
#pragma unroll
    for (int repeat = 0; repeat < M_REPEATS; ++repeat)  // 16 rows of PANEL_ROW_BYTES are that many chunks
      wgmma<true>(sums[repeat], inputs[k][repeat], dy.plus_chunks((first + k) * PANEL_ROW_BYTES));
  commit_products();
  await_sums(sums);
}

// Where a row of the product lies in dw: for the first output channel, and from one to the next.
struct WeightPlace {
  bool exists;
  i64 first, pitch;

  __device__ WeightPlace(const ThinFilter& filter, u32 filled_weight) {
    u32 filter_row = filled_weight;
    const u32 in_run = filter.filled_run.peel(filter_row) - SHIFT;
    const u32 weight = filter_row * filter.run + in_run;
    exists = filled_weight < filter.filled_depth & in_run < filter.run;
    first = weight;
    pitch = filter.depth;
    if constexpr (SWAPPED) {
      const int taps = u32(filter.depth) / IN_CHANNELS;
      pitch = 1;
      first = i64(weight % IN_CHANNELS * taps + taps - 1 - weight / IN_CHANNELS) * filter.out_channels;
    }
  }
};

__device__ inline void consume(const Gradient& gradient, const Steps& steps, const ThinFilter& filter,
                               const Work& work) {
  const Starts starts(filter, work);
  await_previous_kernel();
  TileSums sums = {};
  XRing ring{steps.slots};
#pragma unroll 1
  for (int left = steps.of_share(work.split); left > 0; --left) {
    ring.await_full();
#pragma unroll
    for (int first = 0; first < K_STEPS; first += HELD_K_STEPS) add_k_steps(sums, ring.address, starts, first);
    ring.release_after_reads(ring.empty());
    ring.advance();
  }

#pragma unroll
  for (int row = 0; row < 2 * M_REPEATS; ++row) {
    const int repeat = row / 2, half = row % 2;
    const WeightPlace place(filter, work.weight(repeat, half));
#pragma unroll
    for (int number = 0; number < FRAGMENTS; ++number) {
      const int channel = work.first_channel + 8 * number + fragment_column(0);
      gradient.store_pair(work.split, place.first + channel * place.pitch, place.pitch, sums[repeat][number][half],
                          [&](int side) { return place.exists & channel + side < filter.out_channels; });
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma_thin_wgrad(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap dy,
                   const __grid_constant__ Gradient gradient, const __grid_constant__ Steps steps,
                   const __grid_constant__ ThinFilter filter) {
  const int warp = start_block(x, dy, steps);
  const Work work(filter);
  if (warp < FIRST_PRODUCER) return consume(gradient, steps, filter, work);
  if (warp != X_LOADER || !elect_one()) return;
  const int bytes = PANELS * PANEL_BYTES + filter.patch_bytes;
  steps.load_all(work.split, bytes, [&](const XRing& ring, const Corner& in_dy, const Corner& in_x, bool) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      load_box(ring.destination(panel * PANEL_BYTES), dy, work.first_channel + panel * PANEL_CHANNELS, in_dy.at[2],
               in_dy.image, in_dy.at[1], in_dy.at[0]);
    load_rows(ring.destination(PANELS * PANEL_BYTES), x, in_x.image, in_x.at);
  });
}
