// Where TMA cannot store a tile, the threads do. An output that breaks its 16-byte rule, or lies channels first, is
// copied from the staging buffer. A few channels go straight from the registers.
#pragma once

#include "hopper/staging.cuh"

// From the buffer to a tensor, or else back. A thread takes Y_VECTOR positions through the channels, and LANES
// neighbours take one channel.
template <bool OUTWARDS, class Pointer>
__device__ inline void copy_planes(const Staging& staging, Pointer tensor, const Planes& planes, const Tiles& tiles,
                                   const Origin& origin) {
  constexpr int VECTORS = TILE_POSITIONS / Y_VECTOR;
  constexpr int LANES = VECTORS > 64 ? 128 : VECTORS > 32 ? 64 : VECTORS > 16 ? 32 : VECTORS > 8 ? 16 : 8;
  constexpr int STEP_CHANNELS = CONSUMER_THREADS / LANES;
  constexpr int STEPS = ceil_div(TILE_CHANNELS, STEP_CHANNELS);
  constexpr int AT_ONCE = least(STEPS, OUTWARDS || Y_VECTOR < PER_CHUNK ? 8 : 4);  // reads that a thread has in flight
  const int first_channel = threadIdx.x % CONSUMER_THREADS / LANES;
  const int remaining = min(tiles.out_channels - origin.channel, TILE_CHANNELS) - first_channel;
  const i64 step_pitch = STEP_CHANNELS * planes.channel_pitch;
#pragma unroll 1
  for (u32 position = threadIdx.x % LANES * Y_VECTOR; position < TILE_POSITIONS; position += LANES * Y_VECTOR) {
    const Tiles::Pixel pixel = tiles.pixel(origin, position);
    const int wanted = pixel.exists ? remaining : 0;
    Element* staged = staging.element(first_channel, 0) + position;
    Pointer in_tensor =
        tensor + planes.offset(pixel.number, tiles.group_start(origin) + origin.channel + first_channel);
#pragma unroll 1
    for (int first = 0; first < wanted; first += AT_ONCE * STEP_CHANNELS, in_tensor += AT_ONCE * step_pitch) {
      Vector<Y_VECTOR> values[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const int channel = first + i * STEP_CHANNELS;
        const Element* from = OUTWARDS ? staged + channel * ROW_LENGTH : in_tensor + i * step_pitch;
        values[i] = Vector<Y_VECTOR>::load(from, channel < wanted);
      }
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        const int channel = first + i * STEP_CHANNELS;
        if constexpr (OUTWARDS) {
          values[i].store_global(in_tensor + i * step_pitch, channel < wanted);
        } else {
          if (channel < wanted) values[i].store(staged + channel * ROW_LENGTH);
        }
      }
    }
  }
}

// From the buffer to a channels-last output. LANES neighbours take one position.
__device__ inline void copy_pixels(const Staging& staging, const Tiles& tiles, const Origin& origin) {
  constexpr int VECTORS = TILE_CHANNELS / Y_VECTOR;
  constexpr int LANES = VECTORS >= 64 ? 32 : VECTORS > 8 ? 16 : 8;
  constexpr int WARP_POSITIONS = 32 / LANES;  // in one step
  constexpr int STEP_POSITIONS = CONSUMER_WARPS * WARP_POSITIONS;
  constexpr int STEPS = ceil_div(TILE_POSITIONS, STEP_POSITIONS);
  const u32 lane = lane_index();
  const u32 first_position = threadIdx.x / 32 % CONSUMER_WARPS * WARP_POSITIONS;
  const int channel = lane % LANES * Y_VECTOR;
  const int remaining = min(tiles.out_channels - origin.channel, TILE_CHANNELS) - channel;
  const Element* from = staging.element(first_position + lane / LANES, channel);
#pragma unroll 1
  for (int first = 0; first < STEPS; first += LANES) {
    // Each lane finds one of the warp's next 32 positions.
    const u32 position = first_position + (first + lane / WARP_POSITIONS) * STEP_POSITIONS + lane % WARP_POSITIONS;
    const Tiles::Target own = tiles.target(origin, position);
    const u64 start = own.channels ? u64(own.y + origin.channel) : 0;
#pragma unroll(VECTORS <= 3 * LANES ? 8 : 4)
    for (int step = 0; step < least(LANES, STEPS); ++step) {
      if (first + step >= STEPS) break;
      Element* to = reinterpret_cast<Element*>(__shfl_sync(~0u, start, step * WARP_POSITIONS + lane / LANES));
      const int wanted = to ? remaining : 0;
#pragma unroll
      for (int i = 0; i < TILE_CHANNELS; i += LANES * Y_VECTOR)
        Vector<Y_VECTOR>::load(from + (first + step) * STEP_POSITIONS * ROW_LENGTH + i, i < wanted)
            .store_global(to + channel + i, i < wanted);
    }
  }
}

// Run by the consumer that staged the tile. The fragments as they lie would write each 32-byte sector in several
// parts, and the L2 sets the pace by those. The buffer is one box, and is not swizzled.
__device__ inline void store_by_threads(const Staging& staging, const Tiles& tiles, const Origin& origin, int consumer,
                                        int round) {
  Staging::await_all_staged(consumer, round);
  if constexpr (Y_IN_PLANES) {
    copy_planes<true>(staging, tiles.y, tiles.y_planes, tiles, origin);
  } else {
    copy_pixels(staging, tiles, origin);
  }
  Staging::pass_on(consumer);
}

// Run by the consumer that the buffer is vacant for.
__device__ inline void fetch_residual_planes(const Staging& staging, const Element* residual, const Tiles& tiles,
                                             const Origin& origin) {
  copy_planes<false>(staging, residual, tiles.residual_planes, tiles, origin);
  sync_first_threads<CONSUMER_THREADS>();
}

// A thread's two neighbouring sums of a fragment, into planes.
__device__ inline void store_in_planes(const float (&sums)[2], int half, const FragmentPlace& place, const Tiles& tiles,
                                       const Origin& origin) {
  Element* to[2];
  bool wanted[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const Tiles::Pixel pixel = tiles.pixel(origin, place.position(half, side));
    const int channel = origin.channel + place.channel(half, side);
    to[side] = tiles.output_at(pixel.number, tiles.group_start(origin) + channel);
    wanted[side] = pixel.exists && channel < tiles.out_channels;
  }
  if constexpr (!PIXELS_ON_M && Y_VECTOR > 1) {
    Vector<2>::of(sums).store_global(to[0], wanted[0]);
  } else {
    store_apart(sums, to[0], wanted[0], to[1], wanted[1]);
  }
}

// From the registers. Run by the whole warp.
__device__ inline void store_fragment(const Fragment& sums, const FragmentPlace& place, const Tiles& tiles,
                                      const Origin& origin) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (Y_IN_PLANES) {
      store_in_planes(sums[half], half, place, tiles, origin);
    } else if constexpr (PIXELS_ON_M) {
      const int channel = origin.channel + place.channel(half, 0);
      const Tiles::Target to = tiles.target(origin, place.position(half, 0));
      store_channels<2>(to.y + channel, sums[half], to.channels - channel);
    } else if constexpr (IS_16_BIT && Y_VECTOR > 1) {
      // Transposed, the thread has two channels of one position.
      const Vector<2> pair{transpose_matrix(pack(sums[half][0], sums[half][1]))};
      const int channel = origin.channel + place.row + 8 * half + fragment_column(0);
      const Tiles::Target to = tiles.target(origin, place.column + fragment_row(0));
      pair.store_global(to.y + channel, channel < to.channels);
    } else {
      const int channel = origin.channel + place.channel(half, 0);
      const Tiles::Target left = tiles.target(origin, place.position(half, 0));
      const Tiles::Target right = tiles.target(origin, place.position(half, 1));
      store_apart(sums[half], left.y + channel, channel < left.channels, right.y + channel, channel < right.channels);
    }
  }
}
