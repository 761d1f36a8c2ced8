// Implicit GEMM on Hopper: TMA feeds shared memory, and wgmma multiplies. Any rank.
//
// Mapping. Output channels lie on wgmma's M axis and pixels on N, which takes any multiple of 8; or, with PIXELS_ON_M,
// the other way round, which suits channel counts that are no multiple of 64 (hopper/tiles.cuh). The depth is walked
// in slices of input channels. A step of the main loop multiplies one slice at one tap, and reaches that tap in one of
// two ways, which the host chooses for each axis:
//   reloaded  the x loader fetches the tile's pixels again, moved by the tap: as an im2col run or as a box
//   shifted   the box was loaded with its halo, and the operand starts some rows further on
// So a load of x is one slice at one reloaded tap, and serves a step for each shifted tap.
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
// range of the loads (hopper/split_k.cuh).
//
// Shared memory. [barriers][ring of x slots][ring of w slots][staging buffer, or the inbox of split-K]
// A row of a slot is one slice of a pixel, or of an output channel.
//
// f32 takes x through registers, where it is split into tf32 parts; the weights arrive split (hopper/tf32x3.cuh).
//
// Limits. Pointers and strides are multiples of 16 bytes, and the stride is at most 8.

// The parameters of this file follow. Those that it shares with other kernels are declared in these headers:
#include "common/long_sum.cuh"  // SEGMENT_STEPS
#include "common/scatter.cuh"   // SCATTERS, PHASED
#include "hopper/output.cuh"    // GROUP_AXIS
#include "hopper/pipeline.cuh"  // THREADS, CONSUMERS, MULTICAST, SPLIT_K, TMA_STORES, OVERLAID
#include "hopper/split_k.cuh"
#include "hopper/tf32x3.cuh"
#include "hopper/tile_epilogue.cuh"
#include "hopper/tile_sums.cuh"  // WARPGROUPS, M_REPEATS
#include "hopper/tiles.cuh"      // PIXELS_ON_M, Y_IN_PLANES

// A slice
constexpr int K_STEPS = given::K_STEPS;
constexpr int ROW_BYTES = given::ROW_BYTES;  // also the span of the swizzle
static_assert(ROW_BYTES == 32 || ROW_BYTES == 64 || ROW_BYTES == 128);
static_assert(K_STEPS * K_STEP_BYTES <= ROW_BYTES);

// How x is fetched
constexpr int SHIFTED_HIGH = given::SHIFTED_HIGH;  // taps that a load serves, down and across
constexpr int SHIFTED_WIDE = given::SHIFTED_WIDE;
constexpr bool UNROLLS_TAPS = given::UNROLLS_TAPS;
constexpr bool RELOADS = given::RELOADS;   // any tap at all
constexpr int RUN_RANK = given::RUN_RANK;  // of the im2col map; 0 for boxes
constexpr int PIECES = given::PIECES;      // boxes that make up a row longer than TMA's 256
constexpr int SHIFTED_TAPS = SHIFTED_HIGH * SHIFTED_WIDE;
static_assert(RUN_RANK == 0 || (SHIFTED_TAPS == 1 && PIECES == 1), "a run has no halo");

// Some phases have fewer taps than the first, which the parameters above describe.
constexpr bool UNEVEN = given::UNEVEN;
static_assert(!(UNEVEN && UNROLLS_TAPS) && !(PHASED && RUN_RANK > 0));

// Each step's weights have a slot of their own, and are loaded once for all the block's tiles.
constexpr bool RESIDENT_WEIGHTS = given::RESIDENT_WEIGHTS;
static_assert(!RESIDENT_WEIGHTS || (SPLIT_K == 1 && !OVERLAID), "those have one tile a block");
static_assert(!(RESIDENT_WEIGHTS && UNEVEN), "a block must keep to one phase");

// Registers. The producers hand what they do not need to the consumers, unless CONSUMER_REGISTERS is 0.
constexpr int BLOCKS_PER_SM = given::BLOCKS_PER_SM;
constexpr int CONSUMER_REGISTERS = given::CONSUMER_REGISTERS;
constexpr int PRODUCER_REGISTERS = given::PRODUCER_REGISTERS;
static_assert(CONSUMER_REGISTERS % 8 == 0 && PRODUCER_REGISTERS % 8 == 0);
static_assert(THREADS == CONSUMERS * CONSUMER_THREADS + 128, "registers are handed over by whole warpgroups");
static_assert(DTYPE != F32 || (PIXELS_ON_M && M_REPEATS == 1), "wgmma takes only its M operand from registers");

constexpr int SLICE_CHANNELS = K_STEPS * K_STEP_BYTES / ELEMENT_BYTES;
constexpr int W_PART_BYTES = TILE_CHANNELS * ROW_BYTES;

// Transposed weights come in panels of a slice's rows, each with some of the tile's channels.
constexpr int PANEL_CHANNELS = given::PANEL_CHANNELS;  // 0 where they are not transposed
constexpr bool W_TRANSPOSED = PANEL_CHANNELS > 0;
static_assert(W_TRANSPOSED == (SCATTERS && IS_16_BIT));
constexpr int PANEL_ROW_BYTES = PANEL_CHANNELS * ELEMENT_BYTES;
constexpr int PANEL_BYTES = SLICE_CHANNELS * PANEL_ROW_BYTES;
constexpr int PANELS = W_TRANSPOSED ? ceil_div(TILE_CHANNELS, PANEL_CHANNELS) : 0;
constexpr int W_BYTES = W_TRANSPOSED ? PANELS * PANEL_BYTES : (DTYPE == F32 ? 2 : 1) * W_PART_BYTES;

// So does an x that lies channels first: each piece of a load is a panel, with 64 pixels a row.
constexpr bool X_IN_PLANES = given::X_IN_PLANES;
constexpr int X_PANEL_BYTES = SLICE_CHANNELS * 128;
static_assert(!X_IN_PLANES || (IS_16_BIT && SHIFTED_TAPS == 1 && !RELOADS && RUN_RANK == 0));

// The walk through the depth. Axes are (D, H, W).
struct Walk {
  Slots x_slots, w_slots;
  Staging staging;      // under split-K, its offset is the inbox's
  Divisor reloaded[3];  // taps
  Divisor run[3];       // the output's extents, for im2col runs, whose tiles are numbered as one flat row
  int stride[3], padding[3], dilation[3];
  int slices;
  int loads;  // of x, for one tile
  int group_in;
  int shift_down, shift_across;  // bytes in an x slot to the next tap
  int octet_pitch;               // and to the next octet of 8 positions
  int piece_width, piece_bytes;
  int last_position;  // that a load has data for
};

__device__ inline u32 first_tile() { return blockIdx.x / SPLIT_K; }
__device__ inline u32 cluster_rank() { return blockIdx.x % SPLIT_K; }

// This block's share of a tile's depth.
struct Share {
  int reloaded[3];  // taps
  int shifted_high = SHIFTED_HIGH, shifted_wide = SHIFTED_WIDE;
  bool empty = false;  // The tile's phase has no taps. It takes one step, on zeros from outside both tensors.
  u32 first_load;
  int loads;

  __device__ Share(const Walk& walk, const Phase& phase) {
    int all_loads = walk.loads;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) reloaded[axis] = walk.reloaded[axis].value;
    if constexpr (UNEVEN) {
      empty = !phase.has_tap(0, 0, 0);
      const auto taps = [&](int axis) { return empty ? 1 : phase.axes[axis].taps; };
      reloaded[0] = taps(0);
      (SHIFTED_HIGH > 1 ? shifted_high : reloaded[1]) = taps(1);
      (SHIFTED_WIDE > 1 ? shifted_wide : reloaded[2]) = taps(2);
      all_loads = empty ? SPLIT_K : walk.slices * reloaded[0] * reloaded[1] * reloaded[2];
    }
    first_load = all_loads * cluster_rank() / SPLIT_K;
    loads = all_loads * (cluster_rank() + 1) / SPLIT_K - first_load;
  }

  __device__ u32 shifted_taps() const { return UNEVEN ? max(shifted_high * shifted_wide, 1) : SHIFTED_TAPS; }

  // In bytes, from the start of an x slot. A row of the filter has SHIFTED_WIDE taps, or one less.
  __device__ u32 shift_of(u32 tap, const Walk& walk) const {
    constexpr int FEWER = SHIFTED_WIDE > 1 ? SHIFTED_WIDE - 1 : 1;
    const u32 down = shifted_wide == SHIFTED_WIDE ? tap / SHIFTED_WIDE : tap / FEWER;
    return down * walk.shift_down + (tap - down * shifted_wide) * walk.shift_across;
  }
};

// A slice at a reloaded tap. The taps go fastest.
struct Load {
  int channel;
  int tap[3] = {};

  __device__ Load(const Walk& walk, const Share& share) {
    u32 number = share.first_load;
    if constexpr (RELOADS && SPLIT_K > 1) {
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        if constexpr (UNEVEN) {
          tap[axis] = number % share.reloaded[axis];
          number /= share.reloaded[axis];
        } else {
          tap[axis] = walk.reloaded[axis].peel(number);
        }
      }
    }
    channel = number * SLICE_CHANNELS;
  }

  __device__ void advance(const Share& share) {
    if constexpr (RELOADS) {
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) {
        if (++tap[axis] < share.reloaded[axis]) return;
        tap[axis] = 0;
      }
    }
    channel += SLICE_CHANNELS;
  }
};

// ---- Producers

// Starts one load of x. `corner` is where the tile's first tap lies in the input.
__device__ inline void fetch_x(const XRing& ring, const TensorMap& x, const Walk& walk, const Origin& corner,
                               const Load& load) {
  const int moved[3] = {load.tap[0] * walk.dilation[0], load.tap[1] * walk.dilation[1], load.tap[2] * walk.dilation[2]};
  if constexpr (RUN_RANK > 0) {
    load_im2col<RUN_RANK, (MULTICAST > 1)>(ring.destination(), x, load.channel, corner.image, corner.at, moved);
  } else if constexpr (X_IN_PLANES) {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      load_box<(MULTICAST > 1)>(ring.destination(piece * walk.piece_bytes), x, corner.at[2] + piece * walk.piece_width,
                                load.channel, corner.image, 0);
  } else {
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
      load_box<(MULTICAST > 1)>(ring.destination(piece * walk.piece_bytes), x, load.channel,
                                corner.at[2] + moved[2] + piece * walk.piece_width, corner.image,
                                corner.at[1] + moved[1], corner.at[0] + moved[0]);
  }
}

__device__ inline void load_x(const TensorMap& x, const Tiles& tiles, const Walk& walk) {
  XRing ring{walk.x_slots};
  for (u32 tile = first_tile(); tile < tiles.count; tile += gridDim.x) {
    Origin corner = tiles.origin(tile);
    if constexpr (RUN_RANK > 0) {
      u32 pixel = corner.at[2];
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) corner.at[axis] = walk.run[axis].peel(pixel);
      corner.image = pixel;
    }
    tiles.move_to_input(corner, walk.stride, walk.padding);
    const Share share(walk, corner.phase);
    if (share.empty) corner.image = tiles.batch;
    Load load(walk, share);
    if constexpr (GROUP_AXIS && RUN_RANK == 0) {
      corner.at[0] = corner.group;  // the map has the groups on its D axis
    } else {
      load.channel += corner.group * walk.group_in;
    }
    if (tile == first_tile()) await_previous_kernel();

#pragma unroll 1
    for (int left = share.loads; left > 0; --left) {
      if (ring.claim(PIECES * walk.piece_bytes)) fetch_x(ring, x, walk, corner, load);
      load.advance(share);
      ring.advance();
    }
  }
  ring.drain();
}

// Starts the load of one step's weights. `tap` is its number in the filter.
__device__ inline void fetch_w(const WRing& ring, const TensorMap& w, const Tiles& tiles, const Origin& origin,
                               int in_channel, int tap) {
  if constexpr (W_TRANSPOSED) {
#pragma unroll
    for (int panel = 0; panel < PANELS; ++panel)
      load_box(ring.destination(panel * PANEL_BYTES), w, origin.channel + panel * PANEL_CHANNELS, tap, in_channel,
               origin.group);
  } else {
    load_box(ring.destination(), w, in_channel, tap, tiles.group_start(origin) + origin.channel, 0);
  }
}

__device__ inline void load_w(const TensorMap& w, const Tiles& tiles, const Walk& walk) {
  const int taps_high = walk.reloaded[1].value * SHIFTED_HIGH;
  const int taps_wide = walk.reloaded[2].value * SHIFTED_WIDE;
  WRing ring{walk.w_slots};
  for (u32 tile = first_tile(); tile < tiles.count; tile += gridDim.x) {
    const Origin origin = tiles.origin(tile);
    const Share share(walk, origin.phase);
    Load load(walk, share);
    if (tile == first_tile()) await_previous_kernel();

#pragma unroll 1
    for (int left = share.loads; left > 0; --left) {
#pragma unroll 1
      for (int down = 0; down < share.shifted_high; ++down)
#pragma unroll 1
        for (int across = 0; across < share.shifted_wide; ++across) {
          const int high = load.tap[1] + down, wide = load.tap[2] + across;
          const int tap = SCATTERS ? tiles.phases.filter_tap(origin.phase, load.tap[0], high, wide)
                                   : (load.tap[0] * taps_high + high) * taps_wide + wide;
          ring.claim(W_BYTES);
          fetch_w(ring, w, tiles, origin, load.channel, share.empty ? -1 : tap);
          ring.advance();
        }
      load.advance(share);
    }
    if constexpr (RESIDENT_WEIGHTS) return;
  }
}

// ---- Consumers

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
    const Share share(walk, tiles.origin(tile).phase);
    x.skip(share.loads);
    if constexpr (!RESIDENT_WEIGHTS) w.skip(share.loads * share.shifted_taps());
  }
};

// One step, at shifted tap number `tap` of the current load. Its products stay in flight while the next step's start.
__device__ inline void run_step(TileSums& sums, Rings& rings, const Walk& walk, const Share& share, int warpgroup,
                                u32 tap, bool is_first_load) {
  const u32 x = rings.x.address + share.shift_of(tap, walk);
  const bool first_step = is_first_load && tap == 0;
  if constexpr (DTYPE == F32) {
    add_f32_step(sums, x, rings.w.address, walk, [&] {
      if (tap == share.shifted_taps() - 1) rings.x.release_after_reads(rings.x.empty());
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
  const Share share(walk, tiles.origin(tile).phase);
  LongSum<TileSums> long_sum;
  if constexpr (DTYPE == F32) clear(sums);
  if constexpr (CONSUMERS > 1) await(barrier(TURN + consumer), handover_parity(consumer, round));

  rings.x_in_use = rings.w_in_use = 0;
  int left = share.loads;
#pragma unroll 1
  do {  // were the loop one that might not run, ptxas would serialise the products
    rings.x.await_full();
#pragma unroll(UNROLLS_TAPS ? SHIFTED_TAPS : 1)
    for (u32 tap = 0; tap < share.shifted_taps(); ++tap) {
      if (!RESIDENT_WEIGHTS || round == 0) rings.w.await_full();
      run_step(sums, rings, walk, share, warpgroup, tap, left >= share.loads);
      if (long_sum.ends_segment()) {
        await_sums(sums);
        long_sum.carry(sums);
        pin(sums);
      }
    }
    rings.next_x();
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

    if constexpr (SPLIT_K == 1) {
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
  if constexpr (SPLIT_K > 1 || MULTICAST > 1) {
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
