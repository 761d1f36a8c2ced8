// Implicit GEMM on Hopper: TMA feeds shared memory, and wgmma multiplies. Any rank.
//
// Mapping. Output channels lie on wgmma's M axis and pixels on N, which takes any multiple of 8; or, with PIXELS_ON_M,
// the other way round, which suits channel counts that are no multiple of 64 (hopper/tiles.cuh). The depth is walked
// in slices of input channels. A step of the main loop multiplies one slice at one tap, and reaches that tap in one of
// two ways, which the host chooses for each axis:
//   reloaded  the x loader fetches the tile's pixels again, moved by the tap: as an im2col run or as a box
//   shifted   the box was loaded with its halo, and the operand starts some rows further on
// So a load of x is one slice at one reloaded tap, and serves a step for each shifted tap. Under a stride a box holds
// every stride-th pixel, so an axis takes both ways: at stride 2, one load serves its even taps and one the odd ones.
// With a few output channels there is a third way (taps_on_n.cuh). A tile may skip the reloaded taps that lie in the
// padding.
//
// Each group of channels is a product with tiles of its own. With GROUP_AXIS, TMA clips a box at its group's end.
// Without it, and in im2col runs, a group is a range of the channels, and the host lets no box pass its end.
//
// A scatter is such a convolution for each phase of its output (common/scatter.cuh). Its 16-bit weights are read as
// they lie, a row for each input channel, and wgmma transposes them. The host has those of 32 bits transposed first.
//
// The x of a 16-bit pointwise layer may lie channels first. It too is read as it lies, and wgmma transposes it.
//
// Roles. One thread loads x, one loads w, one has TMA store; the consumers multiply (hopper/pipeline.cuh has their
// barriers). A block takes every gridDim-th tile. Under split-K a cluster computes one tile, and each of its blocks a
// range of the loads (hopper/split_k.cuh). With multicast, its blocks share their loads of x, or of w.
//
// Shared memory. [barriers][ring of x slots][ring of w slots][staging buffer, or the inbox of split-K]
// A row of a slot is one slice of a pixel, or of an output channel.
//
// f32 takes x through registers, where it is split into tf32 parts; the weights arrive split (hopper/tf32x3.cuh).
//
// Limits. Pointers and strides are multiples of 16 bytes, and the stride is at most 8.

// This file has the consumers. Most parameters are declared in these headers:
#include "common/long_sum.cuh"  // SEGMENT_STEPS
#include "common/scatter.cuh"   // SCATTERS, PHASED
#include "hopper/pipeline.cuh"  // THREADS, CONSUMERS, MULTICAST, W_MULTICAST, SPLIT_K, TMA_STORES, OVERLAID
#include "hopper/split_k.cuh"
#include "hopper/staging.cuh"  // GROUP_AXIS
#include "hopper/tf32x3.cuh"
#include "hopper/tile_epilogue.cuh"
#include "hopper/tile_sums.cuh"  // WARPGROUPS, M_REPEATS
#include "hopper/tiles.cuh"      // PIXELS_ON_M, Y_IN_PLANES
#include "tma/producers.cuh"
#include "tma/taps_on_n.cuh"
#include "tma/walk.cuh"  // what a slice is, and how x and w are fetched

// Registers. The producers hand what they do not need to the consumers, unless CONSUMER_REGISTERS is 0.
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int CONSUMER_REGISTERS = given::CONSUMER_REGISTERS;
constexpr int PRODUCER_REGISTERS = given::PRODUCER_REGISTERS;
static_assert(CONSUMER_REGISTERS % 8 == 0 && PRODUCER_REGISTERS % 8 == 0);
static_assert(THREADS == CONSUMERS * CONSUMER_THREADS + 128, "registers are handed over by whole warpgroups");
static_assert(DTYPE != F32 || (PIXELS_ON_M && M_REPEATS == 1), "wgmma takes only its M operand from registers");

constexpr int K_STEP_CHUNKS = K_STEP_BYTES / 16;

// Starts the products of one step. `x` and `w` are addresses in shared memory. The first step overwrites the sums.
__device__ inline void start_products(TileSums& sums, u32 x, u32 w, int warpgroup, const Walk& walk, bool first_step) {
  const SharedMatrix weights =
      W_TRANSPOSED ? SharedMatrix::transposed_at<PANEL_ROW_BYTES>(w, PANEL_BYTES) : SharedMatrix::at<ROW_BYTES>(w);
  const SharedMatrix pixels = X_IN_PLANES ? SharedMatrix::transposed_at<128>(x, X_PANEL_BYTES)
                                          : SharedMatrix::at<ROW_BYTES>(x, walk.octet_pitch);
  constexpr int W_K_STEP_CHUNKS = W_TRANSPOSED ? PANEL_BYTES / K_STEPS / 16 : K_STEP_CHUNKS;
  constexpr int X_K_STEP_CHUNKS = X_IN_PLANES ? X_PANEL_BYTES / K_STEPS / 16 : K_STEP_CHUNKS;
  // From one product's 64 rows to the next's. They are a panel or 8 octets, and a chunk is 16 bytes.
  const u32 x_repeat_chunks = X_IN_PLANES ? X_PANEL_BYTES / 16 : walk.octet_pitch / (16 / 8);
  const u32 repeat_chunks = PIXELS_ON_M ? x_repeat_chunks : (W_TRANSPOSED ? PANEL_BYTES : 64 * ROW_BYTES) / 16;
  begin_products();
#pragma unroll
  for (int k = 0; k < K_STEPS; ++k)
#pragma unroll
    for (int repeat = 0; repeat < M_REPEATS; ++repeat) {
      const u32 down = (warpgroup * M_REPEATS + repeat) * repeat_chunks;
      const u32 in_x = k * X_K_STEP_CHUNKS, in_w = k * W_K_STEP_CHUNKS;
      const bool accumulate = k > 0 || !first_step;
      if constexpr (PIXELS_ON_M) {
        wgmma<X_IN_PLANES, W_TRANSPOSED>(sums[repeat], pixels.plus_chunks(down + in_x), weights.plus_chunks(in_w),
                                         accumulate);
      } else {
        wgmma<W_TRANSPOSED, X_IN_PLANES>(sums[repeat], weights.plus_chunks(down + in_w), pixels.plus_chunks(in_x),
                                         accumulate);
      }
    }
  commit_products();
}

// One step in f32, from start to end. It calls done_reading() once x is in the registers and the products have started.
template <class DoneReading>
__device__ inline void add_f32_step(TileSums& sums, u32 x, u32 w, const Walk& walk, DoneReading done_reading) {
  // Past the last position lies whatever was there before, which might be taken for a sum to recompute.
  const u32 position = min(first_row(0) + lane_index() % 16, walk.last_position);
  const u32 row = (x + position / 8 * walk.octet_pitch) / ROW_BYTES + position % 8;
  u32 pixels[K_STEPS][4];
#pragma unroll
  for (int k = 0; k < K_STEPS; ++k)
    load_matrices(pixels[k], swizzled<ROW_BYTES>(row, k * K_STEP_BYTES + lane_index() / 16 * 16));
  const auto weights = [&](int k, bool low) {
    return SharedMatrix::at<ROW_BYTES>(w).plus_chunks(k * K_STEP_CHUNKS + low * W_PART_BYTES / 16);
  };
  add_tf32x3_product(sums[0], pixels, weights, done_reading);
}

// A consumer's places in the two rings. A step's slots are released as late as its products need them.
struct Rings {
  XRing x;
  WRing w;
  u32 x_in_use = 0, w_in_use = 0;  // by the products in flight

  // Once the step before is done.
  __device__ void next_w(bool first_step) {
    if constexpr (RESIDENT_WEIGHTS) {
      w.advance_in_lap();
    } else {
      w.release_if(!first_step, w_in_use);
      w_in_use = w.empty();
      w.advance();
    }
  }

  __device__ void next_x() {
    x_in_use = x.empty();
    x.advance();
  }

  // Past the slots of a tile that the other consumer takes.
  __device__ void skip_tile(const Tiles& tiles, const Walk& walk, u32 tile) {
    const Share share(walk, tiles, tiles.origin(tile));
    x.skip(share.loads);
    if constexpr (!RESIDENT_WEIGHTS) w.skip(share.steps(walk));
  }
};

// One step, at shifted tap number `tap` of the current load. Its products stay in flight while the next step's start.
__device__ inline void run_step(TileSums& sums, Rings& rings, const Walk& walk, const Shifts& shifts, int warpgroup,
                                u32 tap, bool is_first_load) {
  const u32 x = rings.x.address + shifts.offset(tap, walk);
  const bool first_step = is_first_load && tap == 0;
  if constexpr (DTYPE == F32) {
    add_f32_step(sums, x, rings.w.address, walk, [&] {
      if (tap == shifts.count() - 1) rings.x.release_after_reads(rings.x.empty());
    });
  } else {
    start_products(sums, x, rings.w.address, warpgroup, walk, first_step);
    if (!RESIDENT_WEIGHTS || tap == 0) await_products<1>();  // those of the step before
    if (tap == 0) rings.x.release_if(!is_first_load, rings.x_in_use);
  }
  rings.next_w(first_step);
}

// The main loop: the sums of a consumer's tile number `round`, over this block's loads.
__device__ inline void sum_tile(TileSums& sums, Rings& rings, const Tiles& tiles, const Walk& walk, u32 tile,
                                int consumer, int warpgroup, u32 round) {
  const Share share(walk, tiles, tiles.origin(tile));
  LongSum<TileSums> long_sum;
  if constexpr (DTYPE == F32) clear(sums);
  if constexpr (CONSUMERS > 1) await(barrier(TURN + consumer), handover_parity(consumer, round));

  rings.x_in_use = rings.w_in_use = 0;
  Load load(walk, share);
  int left = share.loads;
#pragma unroll 1
  do {  // were the loop one that might not run, ptxas would serialise the products
    const Shifts shifts = load.shifts(walk, share);
    rings.x.await_full();
#pragma unroll(UNROLLS_TAPS ? SHIFTED_TAPS : 1)
    for (u32 tap = 0; tap < shifts.count(); ++tap) {
      if (!RESIDENT_WEIGHTS || round == 0) rings.w.await_full();
      run_step(sums, rings, walk, shifts, warpgroup, tap, left >= share.loads);
      if (long_sum.ends_segment()) {
        await_sums(sums);
        long_sum.carry(sums);
        pin(sums);
      }
    }
    rings.next_x();
    if constexpr (RAGGED) load.advance(share);
  } while (--left > 0);

  if constexpr (RESIDENT_WEIGHTS) rings.w.seek(0);
  if constexpr (CONSUMERS > 1) {
    arrive_as_warp(barrier(TURN + (consumer ^ 1)));
    rings.skip_tile(tiles, walk, tile + gridDim.x);
  }
  await_sums(sums);
  if constexpr (DTYPE != F32) rings.x.release(rings.x_in_use);
  if constexpr (!RESIDENT_WEIGHTS) rings.w.release(rings.w_in_use);
  long_sum.collect(sums);
}

// Only f32 has sums to recompute. The other dtypes save the host the time of passing the Originals.
struct Nothing {
  int unused;
};
using OriginalsIfF32 = Select<DTYPE == F32, Originals, Nothing>::Type;
template <class Sums, class Passed>
__device__ inline void recompute_overflows(Sums& sums, const Passed& originals, const Tiles& tiles, u32 tile,
                                           u32 first = 0, u32 step = 1) {
  if constexpr (DTYPE == F32) recompute_in_tile(sums, originals, tiles, tile, first, step);
}

// The end of a tile under split-K. The epilogue follows the reduction.
__device__ inline void reduce_and_store(const TileSums& sums, const OriginalsIfF32& originals,
                                        const TileEpilogue& tile_epilogue, const Tiles& tiles, u32 tile,
                                        const Walk& walk) {
  const Origin origin = tiles.origin(tile);
  OwnedSums totals;
  reduce_over_cluster(totals, sums, walk.staging.offset, cluster_rank());
  recompute_overflows(totals, originals, tiles, tile, cluster_rank(), SPLIT_K);
  for_owned(cluster_rank(),
            [&](int i, const FragmentPlace& place) { tile_epilogue.finish(totals[i], place, tiles, origin); });
  for_owned(cluster_rank(),
            [&](int i, const FragmentPlace& place) { store_fragment(totals[i], place, tiles, origin); });
}

__device__ inline void consume(const OriginalsIfF32& originals, const Epilogue& epilogue, const Tiles& tiles,
                               const Walk& walk, int warp) {
  const int consumer = CONSUMERS > 1 ? warp / CONSUMER_WARPS : 0;
  const int warpgroup = WARPGROUPS > 1 ? warp / 4 % WARPGROUPS : 0;
  Rings rings{{walk.x_slots}, {walk.w_slots}};
  if (consumer > 0) rings.skip_tile(tiles, walk, first_tile());
  await_previous_kernel();

  u32 round = 0;
  for (u32 tile = first_tile() + consumer * gridDim.x; tile < tiles.count; tile += CONSUMERS * gridDim.x, ++round) {
    const Origin origin = tiles.origin(tile);
    const TileEpilogue tile_epilogue(epilogue, tiles, origin);
    if constexpr (SPLIT_K > 1) {
      for_owned(cluster_rank(), [&](int, const FragmentPlace& place) {
        tile_epilogue.for_residuals(place, tiles, origin, [](int, int, const Element* at) { prefetch_to_l2(at); });
      });
    }
    TileSums sums;
    sum_tile(sums, rings, tiles, walk, tile, consumer, warpgroup, round);

    if constexpr (TAPS_ON_N > 1) {
      add_taps_and_store(sums, tile_epilogue, walk, tiles, origin, consumer, round);
    } else if constexpr (SPLIT_K == 1) {
      recompute_overflows(sums, originals, tiles, tile);
      tile_epilogue.finish_and_store(sums, walk.staging, tiles, origin, consumer, round);
    } else {
      reduce_and_store(sums, originals, tile_epilogue, tiles, tile, walk);
      return;  // the cluster has no other tile
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
        const __grid_constant__ OutputMaps outputs, const __grid_constant__ Epilogue epilogue,
        const __grid_constant__ Tiles tiles, const __grid_constant__ Walk walk,
        const __grid_constant__ OriginalsIfF32 originals) {
  const int warp = warp_index();
  if (warp >= FIRST_PRODUCER && elect_one()) {
    if (warp == X_LOADER) prefetch_map(x);
    if (warp == W_LOADER) prefetch_map(w);
    if (warp == STORER && TMA_STORES) prefetch_map(outputs.y());
  }
  init_barriers(warp, walk.x_slots.count.value, walk.w_slots.count.value);
  if constexpr (SPLIT_K * MULTICAST * W_MULTICAST > 1) {
    sync_cluster();
  } else {
    __syncthreads();
  }

  if (warp < FIRST_PRODUCER) {
    if constexpr (CONSUMER_REGISTERS > 0) raise_registers<CONSUMER_REGISTERS>();
    consume(originals, epilogue, tiles, walk, warp);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) lower_registers<PRODUCER_REGISTERS>();
    if (!elect_one()) return;
    if (warp == X_LOADER) load_x(x, tiles, walk);
    if (warp == W_LOADER) load_w(w, tiles, walk);
    if (warp == STORER && TMA_STORES) walk.staging.store_tiles(outputs, tiles);
  }
}
