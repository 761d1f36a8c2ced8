// The end of a tile of a few output channels.
//
// A narrow wgmma takes as long as its 64 pixels take to read, whatever its width. So the taps of a filter row lie side
// by side on N, and one product multiplies a pixel by all of them: column `channel` x TAPS_ON_N + `tap` of a position
// is that tap's term of the output which lies `tap` dilations to the left. The tile's positions include its halo. The
// terms meet in the staging buffer, which holds them in fp32, a column after the other.
#pragma once

#include "hopper/tile_epilogue.cuh"
#include "tma/walk.cuh"

static_assert(TAPS_ON_N == 1 || (PIXELS_ON_M && SHIFTED_WIDE == 1 && SPLIT_K == 1 && !TMA_STORES && !SCATTERS));

constexpr int COLUMN_PITCH = TILE_POSITIONS + 4;  // the four lanes of a fragment's row then write different banks

// Run by the consumer. A thread adds up and stores all channels of a position.
__device__ inline void add_taps_and_store(const TileSums& sums, const TileEpilogue& tile_epilogue, const Walk& walk,
                                          const Tiles& tiles, const Origin& origin, int consumer, int round) {
  float* terms = reinterpret_cast<float*>(shared_memory + walk.staging.offset);
  Staging::await_vacant(consumer, round);
#pragma unroll
  for (int number = 0; number < TILE_FRAGMENTS; ++number) {
    const FragmentPlace place(number);
#pragma unroll
    for (int half = 0; half < 2; ++half)
#pragma unroll
      for (int side = 0; side < 2; ++side)
        terms[place.channel(half, side) * COLUMN_PITCH + place.position(half, side)] =
            sums[number / FRAGMENTS][number % FRAGMENTS][half][side];
  }
  Staging::await_all_staged(consumer, round);

  constexpr int CHANNELS = W_ROWS / TAPS_ON_N;
  const Epilogue& epilogue = tile_epilogue.epilogue;
#pragma unroll 1
  for (u32 position = threadIdx.x % CONSUMER_THREADS; position < TILE_POSITIONS; position += CONSUMER_THREADS) {
    const Tiles::Pixel pixel = tiles.pixel(origin, position);
    const float* first_terms = terms + (pixel.exists ? position : 0);
    float outputs[CHANNELS];
#pragma unroll
    for (int channel = 0; channel < CHANNELS; ++channel) {
      float sum = 0;
#pragma unroll
      for (int tap = 0; tap < TAPS_ON_N; ++tap)
        sum += first_terms[(channel * TAPS_ON_N + tap) * COLUMN_PITCH + tap * walk.dilation[2].value];
      const Element* residual = tile_epilogue.residual_at(tiles, pixel.number, tiles.group_start(origin) + channel);
      outputs[channel] = epilogue.finish(sum, tile_epilogue.held[0].of_lane(channel),
                                         Vector<1>::load(residual, HAS_RESIDUAL && pixel.exists)[0]);
    }
    constexpr int RUN = Y_IN_PLANES ? 1 : Y_VECTOR;
#pragma unroll
    for (int channel = 0; channel < CHANNELS; channel += RUN)
      Vector<RUN>::of(outputs + channel)
          .store_global(tiles.output_at(pixel.number, tiles.group_start(origin) + channel), pixel.exists);
  }
  Staging::pass_on(consumer);
}
