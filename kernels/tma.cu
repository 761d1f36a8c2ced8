// Implicit GEMM on Hopper: tensor maps feed shared memory, and wgmma multiplies. Any rank.
//
// Mapping. Output channels lie on wgmma's M axis and pixels on N, which takes any multiple of 8; or, with PIXELS_ON_M,
// the other way round, which suits channel counts that are no multiple of 64. The depth is walked in chunks of
// K_STEPS x 32 bytes of channels. For each chunk, a tap is reached in one of two ways:
//   reloaded  the x loader fetches the tile's pixels again, moved by the tap: as an im2col run or as a box
//   shifted   the box was loaded with its halo, and the operand starts some rows further on
// The host chooses the way for each axis. A "load" below is one chunk at one reloaded tap, and serves all shifted taps.
//
// Roles. One thread loads x, one loads w, one has TMA store; the consumers multiply. See tma_pipeline.cuh for the
// barriers. A block takes every gridDim-th tile. Where the depth is split, a cluster computes one tile, and each of its
// blocks a range of the loads.
//
// Each group of channels is a product with tiles of its own. With GROUP_AXIS, groups take the place of the depth in
// boxes of x and y, so that TMA clips at a group's end. Without it, and in im2col runs, a group is a range of the
// channels, and the host sees to it that no box passes its end.
//
// f32 takes x through registers, where it is split into tf32 parts; the weights arrive split, as two planes.
//
// Limits. Pointers and strides are multiples of 16 bytes, and the stride is at most 8.
// Constants: ROW_BYTES (the swizzle span), K_STEPS, SHIFTED_HIGH and SHIFTED_WIDE (taps), UNROLLS (their loop), RELOADS
// (whether any tap is reloaded), RUN_RANK (0 for boxes), PIECES (of a box wider than 256), RESIDENT (each weight has a
// slot of its own, and is loaded once), THREADS, BLOCKS_PER_SM, CONSUMER_REGISTERS, PRODUCER_REGISTERS, WALK_BYTES.

#include "tma_epilogue.cuh"
#include "tma_split_product.cuh"

constexpr int CHUNK_CHANNELS = K_STEPS * 32 / ELEMENT_BYTES;
constexpr int W_PLANE_BYTES = TILE_CHANNELS * ROW_BYTES, W_BYTES = (DTYPE == F32 ? 2 : 1) * W_PLANE_BYTES;

struct Walk {
  Slots x_slots, w_slots;
  Staging staging;  // its offset is the inbox's when the depth is split
  Divisor reloaded[3];
  Divisor run[3];  // the output's extents, for im2col runs, whose tiles are numbered as one flat row
  int stride[3], padding[3], dilation[3], loads, group_in;
  int shift_down, shift_across, group_pitch;  // in an x slot: bytes to the next tap, and to the next 8 columns
  int piece_width, piece_bytes;
};
static_assert(sizeof(Walk) == WALK_BYTES);

// The tiles of this block, and its loads of each.
struct Share {
  u32 first_tile = blockIdx.x / PARTS, part = blockIdx.x % PARTS, first_load;
  int loads;

  explicit Share(const Walk& walk)
      : first_load(walk.loads * part / PARTS), loads(walk.loads * (part + 1) / PARTS - first_load) {}
};

// A chunk of channels at a reloaded tap.
struct Load {
  int channel, tap[3] = {};

  Load(const Walk& walk, u32 number) {
#pragma unroll
    for (int axis = RELOADS ? 2 : -1; axis >= 0; --axis) tap[axis] = walk.reloaded[axis].peel(number);
    channel = number * CHUNK_CHANNELS;
  }

  void advance(const Walk& walk) {
#pragma unroll
    for (int axis = RELOADS ? 2 : -1; axis >= 0; --axis) {
      if (++tap[axis] < walk.reloaded[axis].value) return;
      tap[axis] = 0;
    }
    channel += CHUNK_CHANNELS;
  }
};

inline void load_x(const TensorMap& x, const Tiles& tiles, const Walk& walk, const Share& share) {
  XRing ring{walk.x_slots};
  for (u32 tile = share.first_tile; tile < tiles.count; tile += gridDim.x) {
    Origin o = tiles.origin(tile);
    u32 flat = o.at[2];
#pragma unroll
    for (int axis = 2; axis >= 0; --axis)
      o.at[axis] = (RUN_RANK ? walk.run[axis].peel(flat) : o.at[axis]) * walk.stride[axis] - walk.padding[axis];
    Load load(walk, share.first_load);
    if constexpr (GROUP_AXIS && !RUN_RANK) o.at[0] = o.group;
    if constexpr (!GROUP_AXIS || RUN_RANK) load.channel += o.group * walk.group_in;
    if (tile == share.first_tile) await_previous_kernel();

#pragma unroll 1
    for (int left = share.loads; left > 0; --left, load.advance(walk), ring.advance()) {
      const int moved[3] = {load.tap[0] * walk.dilation[0], load.tap[1] * walk.dilation[1],
                            load.tap[2] * walk.dilation[2]};
      if (!ring.claim(PIECES * walk.piece_bytes)) continue;
      if constexpr (RUN_RANK > 0)
        load_im2col<RUN_RANK, XRing::MULTICAST>(ring.destination(), x, load.channel, flat, o.at, moved);
#pragma unroll
      for (int piece = 0; piece < (RUN_RANK > 0 ? 0 : PIECES); ++piece)
        load_box<XRing::MULTICAST>(ring.destination(piece * walk.piece_bytes), x, load.channel,
                                   o.at[2] + moved[2] + piece * walk.piece_width, o.n, o.at[1] + moved[1],
                                   o.at[0] + moved[0]);
    }
  }
  ring.drain();
}

inline void load_w(const TensorMap& w, const Tiles& tiles, const Walk& walk, const Share& share) {
  const int taps_high = walk.reloaded[1].value * SHIFTED_HIGH, taps_wide = walk.reloaded[2].value * SHIFTED_WIDE;
  WRing ring{walk.w_slots};
  for (u32 tile = share.first_tile; tile < tiles.count; tile += gridDim.x) {
    const Origin o = tiles.origin(tile);
    const int out_channel = tiles.group_start(o) + o.channel;
    Load load(walk, share.first_load);
    if (tile == share.first_tile) await_previous_kernel();

#pragma unroll 1
    for (int left = share.loads; left > 0; --left, load.advance(walk)) {
      const int tap = (load.tap[0] * taps_high + load.tap[1]) * taps_wide + load.tap[2];
#pragma unroll 1
      for (int h = 0; h < SHIFTED_HIGH; ++h)
#pragma unroll 1
        for (int q = 0; q < SHIFTED_WIDE; ++q, ring.advance()) {
          ring.claim(W_BYTES);
          load_box(ring.destination(), w, load.channel, tap + h * taps_wide + q, out_channel, 0);
        }
    }
    if constexpr (RESIDENT) return;
  }
}

// Starts the products of one tap and chunk. `x` and `w` are addresses in shared memory.
inline void multiply(TileSums& sums, u32 x, u32 w, int group, int group_pitch) {
  const Operand weights = Operand::at<ROW_BYTES>(w);
  if constexpr (DTYPE == F32) {
    const u32 column = first_row(0) + lane_index() % 16;
    const u32 row = (x + column / 8 * group_pitch) / ROW_BYTES + column % 8;
    u32 a[K_STEPS][4];
#pragma unroll
    for (int k = 0; k < K_STEPS; ++k) load_matrices(a[k], swizzled<ROW_BYTES>(row, 32 * k + lane_index() / 16 * 16));
    add_split_product(sums[0], a,
                      [&](int k, bool low) { return weights.plus_chunks(2 * k + low * W_PLANE_BYTES / 16); });
  } else {
    const Operand pixels = Operand::at<ROW_BYTES>(x, group_pitch);
    const Operand a = PIXELS_ON_M ? pixels : weights, b = PIXELS_ON_M ? weights : pixels;
    const u32 block_chunks = (PIXELS_ON_M ? group_pitch : 8 * ROW_BYTES) / 2;  // 8 groups of rows, in 16 bytes
    begin_products();
#pragma unroll
    for (int k = 0; k < K_STEPS; ++k)
#pragma unroll
      for (int block = 0; block < M_BLOCKS; ++block)
        wgmma(sums[block], a.plus_chunks((group * M_BLOCKS + block) * block_chunks + 2 * k), b.plus_chunks(2 * k));
    commit_products();
  }
}

inline void consume(const Element* bias, Element* y, const Tiles& tiles, const Walk& walk, const Share& share,
                    int warp) {
  constexpr int SHIFTED = SHIFTED_HIGH * SHIFTED_WIDE;
  const int team = TEAMS > 1 ? warp / TEAM_WARPS : 0, group = GROUPS > 1 ? warp / 4 % GROUPS : 0;
  XRing x{walk.x_slots};
  WRing w{walk.w_slots};
  const auto skip_tile = [&] { x.skip(share.loads), RESIDENT ? void() : w.skip(share.loads * SHIFTED); };
  if (team > 0) skip_tile();
  if (share.part > 0) bias = nullptr;
  await_previous_kernel();

  for (u32 tile = share.first_tile + team * gridDim.x, round = 0; tile < tiles.count;
       tile += TEAMS * gridDim.x, ++round) {
    const Origin origin = tiles.origin(tile);
    TileSums sums;
    start_at_bias(sums, bias, tiles, origin);
    if constexpr (TEAMS > 1) await(barrier(TURN + team), handover_parity(team, round));

    // A step's slots are released during the next one, once its products are done.
    u32 x_used = 0, w_used = 0;
    int left = share.loads;
#pragma unroll 1
    do {  // were the loop one that might not run, ptxas would serialise the products
      x.await_full();
#pragma unroll(UNROLLS ? SHIFTED : 1)
      for (u32 tap = 0; tap < SHIFTED; ++tap) {
        if (!RESIDENT || round == 0) w.await_full();
        const u32 shift = tap / SHIFTED_WIDE * walk.shift_down + tap % SHIFTED_WIDE * walk.shift_across;
        multiply(sums, x.address + shift, w.address, group, walk.group_pitch);
        if (!RESIDENT || tap == 0) await_products<1>();
        if (tap == 0) x.release(x_used, left < share.loads);
        if (!RESIDENT) w.release(w_used, tap > 0 || left < share.loads);
        w_used = w.empty();
        RESIDENT ? w.step() : w.advance();
      }
      x_used = x.empty();
      x.advance();
    } while (--left > 0);
    if constexpr (RESIDENT) w.seek(0);
    if constexpr (TEAMS > 1) arrive_as_warp(barrier(TURN + (team ^ 1))), skip_tile();
    await_products<0>();
#pragma unroll
    for (Sums& block : sums) pin(block);
    x.release(x_used), w.release(w_used, !RESIDENT);

    if constexpr (PARTS > 1) return reduce_and_store(sums, walk.staging.offset, share.part, y, tiles, origin);
    if constexpr (PARTS == 1) store_sums(sums, walk.staging, y, tiles, origin, team, round);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    tma(const __grid_constant__ TensorMap x, const __grid_constant__ TensorMap w,
        const __grid_constant__ TensorMap y_map, const Element* bias, Element* y, const __grid_constant__ Tiles tiles,
        const __grid_constant__ Walk walk) {
  const int warp = warp_index();
  if (warp >= CONSUMER_WARPS && elect_one()) {
    if (warp == X_LOADER) prefetch_map(x);
    if (warp == W_LOADER) prefetch_map(w);
    if (warp == STORER && TMA_STORES) prefetch_map(y_map);
  }
  init_barriers(warp, walk.x_slots.count.value, walk.w_slots.count.value);
  (PARTS > 1 || SHARERS > 1) ? sync_cluster() : __syncthreads();

  const Share share(walk);
  if (warp < CONSUMER_WARPS) {
    if constexpr (CONSUMER_REGISTERS > 0) raise_registers<CONSUMER_REGISTERS>();
    consume(bias, y, tiles, walk, share, warp);
  } else {
    if constexpr (CONSUMER_REGISTERS > 0) lower_registers<PRODUCER_REGISTERS>();
    if (!elect_one()) return;
    if (warp == X_LOADER) load_x(x, tiles, walk, share);
    if (warp == W_LOADER) load_w(w, tiles, walk, share);
    if (warp == STORER && TMA_STORES) walk.staging.store_tiles(y_map, tiles);
  }
}
