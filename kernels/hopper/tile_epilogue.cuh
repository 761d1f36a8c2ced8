// The epilogue of a tile whose sums lie in wgmma's fragments.
#pragma once

#include "hopper/output.cuh"
#include "hopper/recompute.cuh"

// values[index], without the local memory that a run-time index would cost.
template <class Value, int COUNT>
__device__ inline Value pick(const Value (&values)[COUNT], int index) {
  Value picked = values[0];
#pragma unroll
  for (int i = 1; i < COUNT; ++i) {
    const Value candidate = values[i];
    if (index == i) picked = candidate;
  }
  return picked;
}

// The terms of a tile's channels, loaded before its main loop. With channels on M, a thread has two of each product.
// With channels on N it has too many to hold, so each lane holds every 32nd, and hands them round.
struct TileEpilogue {
  static constexpr int HELD = PIXELS_ON_M ? ceil_div(TILE_CHANNELS, 32) : 2 * M_REPEATS;
  const Epilogue& epilogue;
  ChannelTerms held[HELD];

  __device__ TileEpilogue(const Epilogue& epilogue, const Tiles& tiles, const Origin& origin) : epilogue(epilogue) {
#pragma unroll
    for (int i = 0; i < HELD; ++i) {
      const int in_tile = PIXELS_ON_M ? 32 * i + lane_index() : first_row(i / 2) + fragment_row(i % 2);
      const int channel = origin.channel + in_tile;
      held[i] = epilogue.terms(tiles.group_start(origin) + channel, channel < tiles.out_channels);
    }
  }

  // `channel` counts through all groups.
  __device__ const Element* residual_at(const Tiles& tiles, u32 pixel, int channel) const {
    return epilogue.residual +
           (Y_IN_PLANES ? tiles.residual_planes.offset(pixel, channel) : pixel * epilogue.residual_pitch + channel);
  }

  // Calls visit(half, side, address) for each of this thread's outputs in a fragment that has a residual.
  template <class Visit>
  __device__ void for_residuals(const FragmentPlace& place, const Tiles& tiles, const Origin& origin,
                                Visit visit) const {
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const Tiles::Pixel pixel = tiles.pixel(origin, place.position(half, side));
        const int channel = origin.channel + place.channel(half, side);
        if (HAS_RESIDUAL && pixel.exists && channel < tiles.out_channels)
          visit(half, side, residual_at(tiles, pixel.number, tiles.group_start(origin) + channel));
      }
  }

  // The rest is run by the whole warp.
  __device__ void finish(Fragment& sums, const FragmentPlace& place, const Fragment& residual) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {  // a fragment has two of this thread's channels, each at two positions
      const ChannelTerms terms = PIXELS_ON_M
                                     ? pick(held, place.column / 32).of_lane(place.column % 32 + fragment_column(i))
                                     : pick(held, 2 * place.repeat + i);
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int half = PIXELS_ON_M ? j : i, side = PIXELS_ON_M ? i : j;
        sums[half][side] = epilogue.finish(sums[half][side], terms, residual[half][side]);
      }
    }
  }

  // With the residual from global memory.
  __device__ void finish(Fragment& sums, const FragmentPlace& place, const Tiles& tiles, const Origin& origin) const {
    Fragment residual = {};
    for_residuals(place, tiles, origin,
                  [&](int half, int side, const Element* from) { residual[half][side] = Vector<1>::load(from)[0]; });
    finish(sums, place, residual);
  }

  // A consumer's part in storing its tile number `round`. A batch of fragments is finished before any of it is
  // written, so that no load waits for a store. An epilogue that needs registers of its own takes small batches.
  __device__ void finish_and_store(TileSums& sums, const Staging& staging, const Tiles& tiles, const Origin& origin,
                                   int consumer, int round) const {
    constexpr bool READS_BUFFER = STAGES_RESIDUAL || (HAS_RESIDUAL && Y_IN_PLANES);
    constexpr int BATCH = READS_BUFFER || ACTIVATION_IS_CURVED ? 4 : TILE_FRAGMENTS;
    if constexpr (READS_BUFFER) staging.await_vacant(consumer, round);
    if constexpr (READS_BUFFER && Y_IN_PLANES) fetch_residual_planes(staging, epilogue.residual, tiles, origin);
#pragma unroll
    for (int first = 0; first < TILE_FRAGMENTS; first += BATCH) {
      const int end = least(first + BATCH, TILE_FRAGMENTS);
#pragma unroll
      for (int number = first; number < end; ++number) {
        Fragment& fragment = sums[number / FRAGMENTS][number % FRAGMENTS];
        if constexpr (READS_BUFFER) {
          Fragment residual;
          staging.read(residual, FragmentPlace(number));
          finish(fragment, FragmentPlace(number), residual);
        } else {
          finish(fragment, FragmentPlace(number), tiles, origin);
        }
      }

      if (STAGES_OUTPUT && !READS_BUFFER && first == 0) staging.await_vacant(consumer, round);
#pragma unroll
      for (int number = first; number < end; ++number) {
        const Fragment& fragment = sums[number / FRAGMENTS][number % FRAGMENTS];
        if constexpr (STAGES_OUTPUT) {
          staging.write(fragment, FragmentPlace(number));
        } else {
          store_fragment(fragment, FragmentPlace(number), tiles, origin);
        }
      }
    }
    if constexpr (TMA_STORES) staging.hand_over();
    if constexpr (STAGES_OUTPUT && !TMA_STORES) store_by_threads(staging, tiles, origin, consumer, round);
  }
};

// See recompute.cuh. `fragments` are the tile's from number `first` on, every `step`-th.
template <int PRODUCT_FRAGMENTS = 1, class Fragments>
__device__ inline void recompute_in_tile(Fragments& fragments, const Originals& originals, const Tiles& tiles, u32 tile,
                                         u32 first = 0, u32 step = 1) {
  recompute_non_finite<PRODUCT_FRAGMENTS>(fragments, originals, [&](u32 fragment, int half, int side) {
    const Origin origin = tiles.origin(tile);  // in here, so that finite data does not pay for it
    const FragmentPlace place(first + fragment * step);
    const Tiles::Pixel pixel = tiles.pixel(origin, place.position(half, side));
    const int channel = origin.channel + place.channel(half, side);
    return OutputIndex{pixel.exists && channel < tiles.out_channels, pixel.number, tiles.group_start(origin) + channel};
  });
}
