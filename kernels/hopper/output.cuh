// The ways from a tile's finished sums to the output. They are staged in shared memory, for TMA to store or, if the
// output breaks its 16-byte rule, for the threads to copy. A few channels go straight from the registers.
//
// Where TMA stores, it also loads a tile's residual into the staging buffer while the products run. Each thread reads
// its own elements there, and writes its outputs in their place.
#pragma once

#include "common/epilogue.cuh"
#include "common/store.cuh"
#include "hopper/tiles.cuh"

constexpr bool STAGES_OUTPUT = given::STAGES_OUTPUT;
constexpr int STAGING_ROW_BYTES = given::STAGING_ROW_BYTES;  // of one position, in one box of the staging buffer
// Groups take the place of the D axis in the tensor maps of x and y, so that TMA clips at a group's end.
constexpr bool GROUP_AXIS = given::GROUP_AXIS;
static_assert(STAGING_ROW_BYTES % 16 == 0);
static_assert(STAGES_OUTPUT || !TMA_STORES);

constexpr int BOX_CHANNELS = STAGING_ROW_BYTES / ELEMENT_BYTES;
constexpr bool STAGES_RESIDUAL = HAS_RESIDUAL && TMA_STORES;
static_assert(!(STAGES_RESIDUAL && OVERLAID));

// Of the output, and of a residual that is staged. They are unused unless TMA_STORES.
struct OutputMaps {
  TensorMap maps[1 + STAGES_RESIDUAL];

  const TensorMap& y() const { return maps[0]; }
  const TensorMap& residual() const { return maps[STAGES_RESIDUAL]; }
};

// The staging buffer is a row of boxes, each [position][BOX_CHANNELS], and each stored by one TMA instruction.
struct Staging {
  int offset, box_bytes;
  int moved_bytes;  // of a box, which TMA loads or stores
  // TMA steps over the other phases' pixels, which count towards its limit of 256. So a long row moves in pieces.
  int pieces, piece_width;

  // In bytes from the start of shared memory.
  u32 at(u32 position, u32 channel) const {
    const u32 byte = channel % BOX_CHANNELS * ELEMENT_BYTES;
    return offset + channel / BOX_CHANNELS * box_bytes + swizzled<STAGING_ROW_BYTES>(position, byte);
  }
  Element* element(u32 position, u32 channel) const {
    return reinterpret_cast<Element*>(shared_memory + at(position, channel));
  }

  // A consumer writes the buffer between these two. Consumers share it, as they never store at once.
  static void await_vacant(int consumer, int round) {
    if constexpr (OVERLAID) {
      sync_first_threads<CONSUMER_THREADS>();
    } else if constexpr (STAGES_RESIDUAL) {
      await(barrier(VACANT + consumer), round & 1);
    } else {
      await(barrier(VACANT + consumer), handover_parity(consumer, round));
    }
  }
  static void hand_over() {
    fence_async_proxy();
    arrive(barrier(STAGED));
  }

  // The swizzle repeats every 8 positions, so in these two what moves by multiples of 8 is added after it, as a
  // constant. For 16 bits: the row of a fragment that this lane names to ldmatrix and stmatrix.
  u32 matrix_row(const FragmentPlace& place) const {
    const u32 lane = lane_index(), row = place.row, column = place.column;
    return shared_address(shared_memory) +
           (PIXELS_ON_M ? at(row + lane % 16, column) : at(lane % 8, row + (lane & 8)) + column * STAGING_ROW_BYTES);
  }
  // For 32 bits: one of this thread's elements of a fragment.
  Element* element(const FragmentPlace& place, int half, int side) const {
    const u32 m = place.row + fragment_row(half), n = fragment_column(side), column = place.column;
    if constexpr (PIXELS_ON_M) return element(m, column % BOX_CHANNELS + n) + column / BOX_CHANNELS * (box_bytes / 4);
    return element(n, m) + column * BOX_CHANNELS;
  }

  // These two are run by the whole warp.
  void read(Fragment& values, const FragmentPlace& place) const {
    Vector<2> pairs[2];
    if constexpr (IS_16_BIT) load_matrices<!PIXELS_ON_M>(pairs[0].words[0], pairs[1].words[0], matrix_row(place));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (!IS_16_BIT && PIXELS_ON_M) pairs[half] = Vector<2>::load(element(place, half, 0));
#pragma unroll
      for (int side = 0; side < 2; ++side)
        values[half][side] =
            IS_16_BIT || PIXELS_ON_M ? pairs[half][side] : Vector<1>::load(element(place, half, side))[0];
    }
  }
  void write(const Fragment& values, const FragmentPlace& place) const {
    if constexpr (IS_16_BIT) {
      store_matrices<!PIXELS_ON_M>(matrix_row(place), pack(values[0][0], values[0][1]),
                                   pack(values[1][0], values[1][1]));
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (PIXELS_ON_M) {
          Vector<2>::of(values[half]).store(element(place, half, 0));
        } else {
          Vector<1>::of(&values[half][0]).store(element(place, half, 0));
          Vector<1>::of(&values[half][1]).store(element(place, half, 1));
        }
      }
    }
  }

  // Calls visit(address, coordinates...) for each box of a tile that holds any of the output. Gives their number.
  template <class Visit>
  int for_boxes(const Tiles& tiles, const Origin& o, Visit visit) const {
    const int first_channel = o.channel + (GROUP_AXIS ? 0 : tiles.group_start(o));
    const int plane = GROUP_AXIS ? o.group : tiles.phases.output(o.phase, 0, o.at[0]);
    const int row = tiles.phases.output(o.phase, 1, o.at[1]);
    int boxes = 0;
#pragma unroll
    for (int channel = 0; channel < TILE_CHANNELS; channel += BOX_CHANNELS) {
      if (o.channel + channel >= tiles.out_channels) continue;
#pragma unroll 1
      for (int piece = 0; piece < (PHASED ? pieces : 1); ++piece) {
        const int position = piece * piece_width;
        visit(shared_address(shared_memory) + at(0, channel) + position * STAGING_ROW_BYTES, first_channel + channel,
              tiles.phases.output(o.phase, 2, o.at[2] + position), o.image, row, plane);
      }
      ++boxes;
    }
    return boxes;
  }

  // Makes the buffer over to the block's tile `number`. With a residual that is once it has arrived, and since the
  // buffer is free only briefly, the residual of the tile after is brought into the L2 meanwhile.
  void vacate(const OutputMaps& maps, const Tiles& tiles, u32 tile, u32 number) const {
    const u32 vacant = barrier(VACANT + number % CONSUMERS);
    if constexpr (!STAGES_RESIDUAL) return arrive(vacant);
    if (tile >= tiles.count) return;
    const int boxes = for_boxes(tiles, tiles.origin(tile), [&](u32 box, auto... coordinates) {
      load_box({box, vacant}, maps.residual(), coordinates...);
    });
    arrive_expecting(vacant, boxes * moved_bytes);
    if (tile + gridDim.x < tiles.count)
      for_boxes(tiles, tiles.origin(tile + gridDim.x),
                [&](u32, auto... coordinates) { prefetch_box(maps.residual(), coordinates...); });
  }

  // The whole job of the thread that stores. TMA drops what lies outside the output.
  void store_tiles(const OutputMaps& maps, const Tiles& tiles) const {
    if constexpr (STAGES_RESIDUAL) {
      prefetch_map(maps.residual());
      await_previous_kernel();
      vacate(maps, tiles, blockIdx.x, 0);
    }
    for (u32 tile = blockIdx.x, number = 0; tile < tiles.count; tile += gridDim.x, ++number) {
      const Origin origin = tiles.origin(tile);
      await(barrier(STAGED), number & 1);
      for_boxes(tiles, origin, [&](u32 box, auto... coordinates) { store_box(maps.y(), box, coordinates...); });
      await_store_reads();
      vacate(maps, tiles, tile + gridDim.x, number + 1);
    }
  }

  // Run by the consumer that staged the tile. LANES neighbours take one position: the fragments as they lie would write
  // each 32-byte sector in several parts, and the L2 sets the pace by those. The buffer is one box, and is not
  // swizzled.
  void copy_tile(const Tiles& tiles, const Origin& origin, int consumer, int round) const {
    constexpr int VECTORS = TILE_CHANNELS / Y_VECTOR;
    constexpr int LANES = VECTORS >= 64 ? 32 : VECTORS > 8 ? 16 : 8;
    constexpr int WARP_POSITIONS = 32 / LANES;  // in one step
    constexpr int STEP_POSITIONS = CONSUMER_WARPS * WARP_POSITIONS;
    constexpr int STEPS = ceil_div(TILE_POSITIONS, STEP_POSITIONS);
    const u32 lane = lane_index();
    const u32 first_position = threadIdx.x / 32 % CONSUMER_WARPS * WARP_POSITIONS;
    const int channel = lane % LANES * Y_VECTOR;
    const int remaining = min(tiles.out_channels - origin.channel, TILE_CHANNELS) - channel;
    const Element* from = element(first_position + lane / LANES, channel);
    await(barrier(STAGED), (round * CONSUMERS + consumer) & 1);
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
          Vector<Y_VECTOR>::load(from + (first + step) * STEP_POSITIONS * BOX_CHANNELS + i, i < wanted)
              .store_global(to + channel + i, i < wanted);
      }
    }
    arrive(barrier(VACANT + (consumer + 1) % CONSUMERS));
  }
};

// From the registers. Run by the whole warp.
inline void store_fragment(const Fragment& sums, const FragmentPlace& place, const Tiles& tiles, const Origin& origin) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if constexpr (PIXELS_ON_M) {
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
