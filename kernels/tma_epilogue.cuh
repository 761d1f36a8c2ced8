// The ways from a `tma` kernel's sums to the output: staged in shared memory, for TMA to store or, if the output breaks
// its 16-byte rule, for the threads to copy; straight from registers; or added up over a cluster first.
// Constants: GROUP_AXIS (see tma.cu), STAGES_OUTPUT, STAGE_ROW (the bytes of one pixel in one block of the staging
// buffer), PARTS (of the depth), and OVERLAID (the block has one tile, so its staging buffer or inbox lies over the
// rings).
#pragma once

#include "epilogue.cuh"
#include "tma_pipeline.cuh"

using TileSums = Sums[M_BLOCKS];
constexpr int FRAGMENTS = WGMMA_N / 8;  // 16 x 8 pieces in a warp's share of one product
constexpr int STAGE_CHANNELS = STAGE_ROW / ELEMENT_BYTES;

// The first of the 16 rows that this warp holds of its product number `block`.
inline int first_row(int block) {
  const int warp = threadIdx.x / 32 % TEAM_WARPS;
  return (warp / 4 * M_BLOCKS + block) * 64 + warp % 4 * 16;
}

inline void start_at_bias(TileSums& sums, const Element* bias, const Tiles& tiles, const Origin& origin) {
#pragma unroll
  for (int i = 0; i < M_BLOCKS * WGMMA_N / 2; ++i) sums[i / (WGMMA_N / 2)][i % (WGMMA_N / 2)] = 0;
  if (bias) {
    // A thread's sums lie in two rows of each product, and in two columns of each fragment.
#pragma unroll
    for (int i = 0; i < 2 * (PIXELS_ON_M ? FRAGMENTS : M_BLOCKS); ++i) {
      const int row = first_row(i / 2) + i % 2 * 8 + lane_index() / 4,
                column = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      const int channel = origin.channel + (PIXELS_ON_M ? column : row);
      const float start = bias_at(bias, tiles.group_start(origin) + channel, channel < tiles.out_channels);
#pragma unroll
      for (int j = 0; j < 2 * (PIXELS_ON_M ? M_BLOCKS : FRAGMENTS); ++j) {
        if constexpr (PIXELS_ON_M) sums[j / 2][i / 2 * 4 + j % 2 * 2 + i % 2] = start;
        if constexpr (!PIXELS_ON_M) sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2] = start;
      }
    }
  }
#pragma unroll
  for (Sums& block : sums) pin(block);
}

// The staging buffer is a row of blocks, each [column][STAGE_CHANNELS]: the box of one TMA store.
struct Staging {
  int offset, block_bytes;

  u32 at(u32 column, u32 channel) const {
    const u32 byte = channel % STAGE_CHANNELS * ELEMENT_BYTES;
    return offset + channel / STAGE_CHANNELS * block_bytes + swizzled<STAGE_ROW>(column, byte);
  }

  // A team writes the buffer between these two. The teams share it, as they never store at once.
  static void await_vacant(int team, int round) {
    OVERLAID ? sync_first_threads<TEAM_THREADS>() : await(barrier(VACANT + team), handover_parity(team, round));
  }
  static void hand_over() { fence_async_proxy(), arrive(barrier(STAGED)); }

  void fill(const TileSums& sums, int team, int round) const {
    const u32 lane = lane_index();
    await_vacant(team, round);
#pragma unroll
    for (int block = 0; block < M_BLOCKS; ++block)
#pragma unroll
      for (int j = 0; j < FRAGMENTS; ++j) {
        const float* sum = sums[block] + 4 * j;
        const u32 row = first_row(block);
        if constexpr (HALF) {
          const u32 to = PIXELS_ON_M ? at(row + lane % 16, 8 * j) : at(lane % 8, row + (lane & 8)) + 8 * j * STAGE_ROW;
          store_matrices<!PIXELS_ON_M>(shared_address(shared_memory) + to, pack(sum[0], sum[1]), pack(sum[2], sum[3]));
        } else {
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            const u32 m = row + lane / 4 + 8 * half, n = lane % 4 * 2;
            const auto element = [](u32 to) { return reinterpret_cast<Element*>(shared_memory + to); };
            if constexpr (PIXELS_ON_M) {
              Vector<2>::of(sum + 2 * half)
                  .store(element(at(m, 8 * j % STAGE_CHANNELS + n)) + 8 * j / STAGE_CHANNELS * (block_bytes / 4));
            } else {
              Vector<1>::of(sum + 2 * half).store(element(at(n, m)) + 8 * j * STAGE_CHANNELS);
              Vector<1>::of(sum + 2 * half + 1).store(element(at(n + 1, m)) + 8 * j * STAGE_CHANNELS);
            }
          }
        }
      }
    hand_over();
  }

  // The whole job of the thread that stores. TMA drops what lies outside the output.
  void store_tiles(const TensorMap& y, const Tiles& tiles) const {
    for (u32 tile = blockIdx.x, number = 0; tile < tiles.count; tile += gridDim.x, ++number) {
      const Origin o = tiles.origin(tile);
      const int first = o.channel + (GROUP_AXIS ? 0 : tiles.group_start(o)), plane = GROUP_AXIS ? o.group : o.at[0];
      await(barrier(STAGED), number & 1);
#pragma unroll
      for (int channel = 0; channel < TILE_CHANNELS; channel += STAGE_CHANNELS)
        if (o.channel + channel < tiles.out_channels)
          store_box(y, shared_address(shared_memory) + at(0, channel), first + channel, o.at[2], o.n, o.at[1], plane);
      await_store_reads();
      arrive(barrier(VACANT + (number + 1) % TEAMS));
    }
  }

  // After `fill`, by the same team. LANES neighbours take one pixel: the fragments as they lie would write each
  // 32-byte sector in several parts, and the L2 sets the pace by those. The buffer is one block, and is not swizzled.
  void copy_tile(Element* y, const Tiles& tiles, const Origin& origin, int team, int round) const {
    constexpr int VECTORS = TILE_CHANNELS / Y_VECTOR, LANES = VECTORS >= 64 ? 32 : VECTORS > 8 ? 16 : 8;
    constexpr int WARP_STEP = 32 / LANES, STEP = TEAM_WARPS * WARP_STEP, STEPS = ceil_div(TILE_COLUMNS, STEP);
    const u32 lane = lane_index(), first_column = threadIdx.x / 32 % TEAM_WARPS * WARP_STEP;
    const int channel = lane % LANES * Y_VECTOR;
    const int remaining = min(tiles.out_channels - origin.channel, TILE_CHANNELS) - channel;
    const Element* from = reinterpret_cast<const Element*>(shared_memory + at(first_column + lane / LANES, channel));
    await(barrier(STAGED), (round * TEAMS + team) & 1);
#pragma unroll 1
    for (int first = 0; first < STEPS; first += LANES) {
      // Each lane finds one of the warp's next 32 pixels.
      const auto own = tiles.pixel(y, origin, first_column + (first + lane / WARP_STEP) * STEP + lane % WARP_STEP);
      const u64 start = own.channels ? u64(own.y + origin.channel) : 0;
#pragma unroll(VECTORS <= 3 * LANES ? 8 : 4)
      for (int step = 0; step < least(LANES, STEPS); ++step) {
        if (first + step >= STEPS) break;
        Element* to = reinterpret_cast<Element*>(__shfl_sync(~0u, start, step * WARP_STEP + lane / LANES));
        const int wanted = to ? remaining : 0;
#pragma unroll
        for (int i = 0; i < TILE_CHANNELS; i += LANES * Y_VECTOR)
          Vector<Y_VECTOR>::load(from + (first + step) * STEP * STAGE_CHANNELS + i, i < wanted)
              .store_global(to + channel + i, i < wanted);
      }
    }
    arrive(barrier(VACANT + (team + 1) % TEAMS));
  }
};

// One warp's 16 x 8 fragment, from registers.
inline void store_fragment(Element* y, const Tiles& tiles, const Origin& origin, int row, int column,
                           const float* sum) {
  const int g = lane_index() / 4, t = lane_index() % 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (PIXELS_ON_M) {
      const int channel = origin.channel + column + 2 * t;
      const auto to = tiles.pixel(y, origin, row + g + 8 * half);
      store_channels<2>(to.y + channel, sum + 2 * half, to.channels - channel);
    } else if constexpr (HALF && Y_VECTOR > 1) {
      const Vector<2> pair{transpose_matrix(pack(sum[2 * half], sum[2 * half + 1]))};
      const int channel = origin.channel + row + 8 * half + 2 * t;
      const auto to = tiles.pixel(y, origin, column + g);
      pair.store_global(to.y + channel, channel < to.channels);
    } else {
      const int channel = origin.channel + row + 8 * half + g;
      const auto left = tiles.pixel(y, origin, column + 2 * t), right = tiles.pixel(y, origin, column + 2 * t + 1);
      store_apart(sum + 2 * half, left.y + channel, channel < left.channels, right.y + channel,
                  channel < right.channels);
    }
  }
}

// A team's part in storing its tile number `round`, where the depth is not split.
inline void store_sums(const TileSums& sums, const Staging& staging, Element* y, const Tiles& tiles,
                       const Origin& origin, int team, int round) {
  if constexpr (STAGES_OUTPUT) {
    staging.fill(sums, team, round);
    if constexpr (!TMA_STORES) staging.copy_tile(y, tiles, origin, team, round);
  } else {
#pragma unroll
    for (int block = 0; block < M_BLOCKS; ++block)
#pragma unroll
      for (int j = 0; j < FRAGMENTS; ++j)
        store_fragment(y, tiles, origin, first_row(block), 8 * j, sums[block] + 4 * j);
  }
}

// Each block of the cluster holds the tile's sums over a part of the depth. Fragment f belongs to block f % PARTS,
// which receives it from every block into its inbox, [f / PARTS][sender][thread], and adds in the order of the senders.
inline void reduce_and_store(const TileSums& sums, int inbox, u32 part, Element* y, const Tiles& tiles,
                             const Origin& origin) {
  constexpr int COUNT = M_BLOCKS * FRAGMENTS, BYTES = 16 * TEAM_THREADS;
  float4* mine = reinterpret_cast<float4*>(shared_memory + inbox) + threadIdx.x;
  const u32 owned = (COUNT - part + PARTS - 1) / PARTS;
  if (threadIdx.x == 0) arrive_expecting(barrier(RECEIVED), owned * (PARTS - 1) * BYTES);
  if constexpr (OVERLAID) sync_cluster();

#pragma unroll
  for (int f = 0; f < COUNT; ++f) {
    const float* sum = sums[f / FRAGMENTS] + f % FRAGMENTS * 4;
    float4* to = mine + (f / PARTS * PARTS + part) * TEAM_THREADS;
    if (f % PARTS == part) {
      *to = {sum[0], sum[1], sum[2], sum[3]};
    } else {
      send(address_in_block(shared_address(to), f % PARTS), address_in_block(barrier(RECEIVED), f % PARTS), sum);
    }
  }

  await_cluster(barrier(RECEIVED), 0);
#pragma unroll
  for (int i = 0; i < ceil_div(COUNT, PARTS); ++i) {
    const u32 f = i * PARTS + part;
    if (i == COUNT / PARTS && f >= COUNT) break;
    float total[4] = {};
#pragma unroll
    for (int sender = 0; sender < PARTS; ++sender) {
      const float4 term = mine[(i * PARTS + sender) * TEAM_THREADS];
      total[0] += term.x, total[1] += term.y, total[2] += term.z, total[3] += term.w;
    }
    store_fragment(y, tiles, origin, first_row(f / FRAGMENTS), f % FRAGMENTS * 8, total);
  }
}
