// Implicit GEMM on the tensor cores of sm_80 and up, with threads that gather the input themselves.
// Any gather or scatter: any rank, stride, dilation, alignment and grouping; f16, bf16 and tf32.
//
// Mapping. A block computes one tile (tile.cuh). Its depth passes a step at a time through a ring of STAGES buffers
// (loader.cuh). While a warp multiplies one k-step it reads the operands of the next, and issues some of the copies for
// the step that is STAGES - 1 ahead. With a split depth, each block writes its sums to the workspace in fp32, and
// finish_splits.cu adds them up.
//
// Shared memory. [the places of the tile's pixels][ring of stages]. A short depth has only the stages that it fills.

#include "common/channel_epilogue.cuh"
#include "common/long_sum.cuh"
#include "im2col/loader.cuh"

constexpr int STAGES = given::STAGES;
static_assert(DTYPE != F32 && STAGES >= 2 && K_STEPS % 2 == 0);

struct Storage {
  Place pixels[TILE_PIXELS];
  Stage stages[STAGES];
};

using Sums = Fragment[FRAGMENTS_DOWN][FRAGMENTS_ACROSS];

// Where a warp's sums start in the tile.
__device__ inline u32 warp_pixel() { return threadIdx.x / 32 / WARPS_ACROSS * FRAGMENTS_DOWN * 16; }
__device__ inline u32 warp_channel() { return threadIdx.x / 32 % WARPS_ACROSS * FRAGMENTS_ACROSS * 8; }

// A warp's operands of one k-step.
struct Operands {
  u32 inputs[FRAGMENTS_DOWN][4];
  u32 weights[FRAGMENTS_ACROSS / 2][4];  // of two fragments each

  __device__ void read(const Stage& stage, int k_step) {
    const u32 lane = lane_index(), byte = k_step * K_STEP_BYTES;
    const u32 x_row = warp_pixel() + lane % 16, x_byte = byte + lane / 16 * 16;
    const u32 w_row = warp_channel() + lane / 16 * 8 + lane % 8, w_byte = byte + (lane & 8) * 2;
#pragma unroll
    for (int m = 0; m < FRAGMENTS_DOWN; ++m)
      load_matrices(inputs[m], shared_address(stage.x) + stage_offset(x_row, 16 * m, x_byte));
#pragma unroll
    for (int n = 0; n < FRAGMENTS_ACROSS / 2; ++n)
      load_matrices(weights[n], shared_address(stage.w) + stage_offset(w_row, 16 * n, w_byte));
  }

  __device__ void add_to(Sums& sums) {
    if constexpr (DTYPE == TF32) {
      round_all(inputs);
      round_all(weights);
    }
#pragma unroll
    for (int n = 0; n < FRAGMENTS_ACROSS; ++n) {
      const u32* pair = weights[n / 2] + n % 2 * 2;
#pragma unroll
      for (int m = 0; m < FRAGMENTS_DOWN; ++m) mma(sums[m][n], inputs[m], pair[0], pair[1]);
    }
  }

  template <int COUNT>
  __device__ static void round_all(u32 (&words)[COUNT][4]) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) words[i / 4][i % 4] = round_to_tf32(words[i / 4][i % 4]);
  }
};

__device__ inline void sum_steps(Sums& sums, Loader& loader, Stage* stages, int steps) {
#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) {
    if (step < steps) {
      loader.begin_step();
#pragma unroll
      for (int part = 0; part < PARTS; ++part) loader.copy_part(stages[step], part);
    }
    commit_copies();
  }
  await_copies<STAGES - 2>();
  __syncthreads();

  Operands operands[2];
  operands[0].read(stages[0], 0);
  LongSum<Sums> long_sum;
  u32 current = 0, vacant = STAGES - 1;
  const auto take_step = [&](bool loads, bool is_last) __attribute__((always_inline)) {
#pragma unroll
    for (int k = 0; k < K_STEPS; ++k) {
      // Past this barrier the next stage has arrived, and every warp has read all that it needs of this one.
      const bool moves_on = k == K_STEPS - 1;
      if (moves_on) {
        commit_copies();
        await_copies<STAGES - 2>();
        __syncthreads();
        vacant = current;
        // The last step too reads ahead, and drops what it read. It must keep to a stage that exists.
        if (!is_last) current = current + 1 < STAGES ? current + 1 : 0;
      }
      operands[(k + 1) % 2].read(stages[current], (k + 1) % K_STEPS);
      if (loads && k < PARTS) loader.copy_part(stages[vacant], k);
      operands[k % 2].add_to(sums);
    }
    if (long_sum.ends_segment()) long_sum.carry(sums);
  };

#pragma unroll 1
  for (; steps >= STAGES; --steps) {
    loader.begin_step();
    take_step(true, false);
  }
#pragma unroll 1
  for (; steps > 0; --steps) take_step(false, steps == 1);
  long_sum.collect(sums);
}

// A thread has RUNS runs of neighbouring channels in each of its ROWS rows, two to a fragment.
constexpr int RUN = 2 * JOINED, RUNS = FRAGMENTS_ACROSS / JOINED, ROWS = 2 * FRAGMENTS_DOWN;

__device__ inline int channel_of_run(int run) { return warp_channel() + 4 * RUN * run + fragment_column(0) * JOINED; }
__device__ inline int tile_row(int row) { return warp_pixel() + 16 * (row / 2) + fragment_row(row % 2); }
__device__ inline float sum_at(const Sums& sums, int row, int run, int i) {
  return sums[row / 2][run * JOINED + i / 2][row % 2][i % 2];
}

__device__ inline void store_partials(const Sums& sums, const Tile& tile) {
  constexpr int WIDTH = least(least(RUN, Y_VECTOR), 4);
  float* of_split = tile.work.partials + tile.split * tile.work.split_pitch + tile.out_channel;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    const Tile::Output output = tile.output(tile_row(row));
    float* of_pixel = of_split + i64(output.pixel) * tile.g.groups * tile.g.group_out;
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
#pragma unroll
      for (int first = 0; first < RUN; first += WIDTH) {
        const int channel = channel_of_run(run) + first;
        Floats<WIDTH> part;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) part.of[i] = sum_at(sums, row, run, first + i);
        if (output.exists && channel < tile.channels) *reinterpret_cast<Floats<WIDTH>*>(of_pixel + channel) = part;
      }
  }
}

__device__ inline void finish_and_store(const Sums& sums, const Tile& tile, const Epilogue& epilogue, Element* y) {
  Tile::Output outputs[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) outputs[row] = tile.output(tile_row(row));
  const auto remaining = [&](int run) { return tile.channels - channel_of_run(run); };

  float values[ROWS][RUNS][RUN];
#pragma unroll
  for (int run = 0; run < RUNS; ++run) {
    const int channel = tile.out_channel + channel_of_run(run);
    ChannelTerms terms[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) terms[i] = epilogue.terms(channel + i, i < remaining(run));
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) values[row][run][i] = sum_at(sums, row, run, i);
      finish_channels<RUN>(values[row][run], epilogue, terms, outputs[row].pixel, channel,
                           outputs[row].exists ? remaining(run) : 0);
    }
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    Element* of_pixel = y + outputs[row].pixel * Offset(tile.g.y_pitch) + tile.out_channel;
#pragma unroll
    for (int run = 0; run < RUNS; ++run)
      store_channels<RUN>(of_pixel + channel_of_run(run), values[row][run], outputs[row].exists ? remaining(run) : 0);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    im2col(const Element* x, const Element* w, const __grid_constant__ Epilogue epilogue, Element* y,
           const __grid_constant__ Geometry g, const __grid_constant__ Work work) {
  Storage& storage = *reinterpret_cast<Storage*>(shared_memory);
  const Tile tile = Tile::of_block(g, work);
  for (int row = threadIdx.x; row < TILE_PIXELS; row += THREADS)
    storage.pixels[row] = place_of_pixel(tile.g, tile.first_pixel + row);
  __syncthreads();

  // In a phase with few taps, the last splits may have no steps.
  const int all_steps = (u32(tile.g.depth) + STEP_DEPTH - 1) / STEP_DEPTH;
  const int split_steps = PARTIAL ? work.splits.quotient(all_steps + work.splits.value - 1) : all_steps;
  const int first_step = tile.split * split_steps;
  Loader loader(x, w, tile, storage.pixels, first_step);
  await_previous_kernel();

  Sums sums = {};
  sum_steps(sums, loader, storage.stages, min(split_steps, all_steps - first_step));
  if constexpr (PARTIAL) {
    store_partials(sums, tile);
  } else {
    finish_and_store(sums, tile, epilogue, y);
  }
}
