// The ways from a tile's finished sums to the output. They are staged in shared memory, for TMA to store or, if the
// output breaks its 16-byte rule or lies channels first, for the threads to copy. A few channels go straight from the
// registers.
//
// Where TMA stores, it also loads a tile's residual into the staging buffer while the products run. Each thread reads
// its own elements there, and writes its outputs in their place. A residual in planes is put there by the threads.
#pragma once

#include "common/epilogue.cuh"
#include "common/store.cuh"
#include "hopper/tiles.cuh"

constexpr bool STAGES_OUTPUT = given::STAGES_OUTPUT;
constexpr int STAGING_ROW_BYTES = given::STAGING_ROW_BYTES;  // in one box of the staging buffer
// Groups take the place of the D axis in the tensor maps of x and y, so that TMA clips at a group's end.
constexpr bool GROUP_AXIS = given::GROUP_AXIS;
static_assert(STAGING_ROW_BYTES % 16 == 0);
static_assert(STAGES_OUTPUT || !TMA_STORES);

// A row of the staging buffer is some channels of a position. For an output in planes, it is a channel's positions.
constexpr bool ROWS_ON_M = PIXELS_ON_M != Y_IN_PLANES;
constexpr int ROW_LENGTH = STAGING_ROW_BYTES / ELEMENT_BYTES;
constexpr bool STAGES_RESIDUAL = HAS_RESIDUAL && TMA_STORES;
static_assert(!(STAGES_RESIDUAL && OVERLAID));

// Of the output, and of a residual that is staged. They are unused unless TMA_STORES.
struct OutputMaps {
  TensorMap maps[1 + STAGES_RESIDUAL];

  __device__ const TensorMap& y() const { return maps[0]; }
  __device__ const TensorMap& residual() const { return maps[STAGES_RESIDUAL]; }
};

// The staging buffer is a row of boxes, each [row][ROW_LENGTH], and each stored by one TMA instruction.
struct Staging {
  int offset, box_bytes;
  int moved_bytes;  // of a box, which TMA loads or stores
  // TMA steps over the other phases' pixels, which count towards its limit of 256. So a long row moves in pieces.
  int pieces, piece_width;

  // In bytes from the start of shared memory.
  __device__ u32 at(u32 row, u32 in_row) const {
    const u32 byte = in_row % ROW_LENGTH * ELEMENT_BYTES;
    return offset + in_row / ROW_LENGTH * box_bytes + swizzled<STAGING_ROW_BYTES>(row, byte);
  }
  __device__ Element* element(u32 row, u32 in_row) const {
    return reinterpret_cast<Element*>(shared_memory + at(row, in_row));
  }

  // A consumer writes the buffer between these two. Consumers share it, as they never store at once.
  __device__ static void await_vacant(int consumer, int round) {
    if constexpr (OVERLAID) {
      sync_first_threads<CONSUMER_THREADS>();
    } else if constexpr (STAGES_RESIDUAL) {
      await(barrier(VACANT + consumer), round & 1);
    } else {
      await(barrier(VACANT + consumer), handover_parity(consumer, round));
    }
  }
  __device__ static void hand_over() {
    fence_async_proxy();
    arrive(barrier(STAGED));
  }
  // A consumer that empties the buffer itself reads it between these two.
  __device__ static void await_all_staged(int consumer, int round) {
    arrive(barrier(STAGED));
    await(barrier(STAGED), (round * CONSUMERS + consumer) & 1);
  }
  __device__ static void pass_on(int consumer) { arrive(barrier(VACANT + (consumer + 1) % CONSUMERS)); }

  // The swizzle repeats every 8 rows, so in these two what moves by multiples of 8 is added after it, as a
  // constant. For 16 bits: the row of a fragment that this lane names to ldmatrix and stmatrix.
  __device__ u32 matrix_row(const FragmentPlace& place) const {
    const u32 lane = lane_index(), row = place.row, column = place.column;
    return shared_address(shared_memory) +
           (ROWS_ON_M ? at(row + lane % 16, column) : at(lane % 8, row + (lane & 8)) + column * STAGING_ROW_BYTES);
  }
  // For 32 bits: one of this thread's elements of a fragment.
  __device__ Element* element(const FragmentPlace& place, int half, int side) const {
    const u32 m = place.row + fragment_row(half), n = fragment_column(side), column = place.column;
    if constexpr (ROWS_ON_M) return element(m, column % ROW_LENGTH + n) + column / ROW_LENGTH * (box_bytes / 4);
    return element(n, m) + column * ROW_LENGTH;
  }

  // These two are run by the whole warp.
  __device__ void read(Fragment& values, const FragmentPlace& place) const {
    Vector<2> pairs[2];
    if constexpr (IS_16_BIT) load_matrices<!ROWS_ON_M>(pairs[0].words[0], pairs[1].words[0], matrix_row(place));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if constexpr (!IS_16_BIT && ROWS_ON_M) pairs[half] = Vector<2>::load(element(place, half, 0));
#pragma unroll
      for (int side = 0; side < 2; ++side)
        values[half][side] =
            IS_16_BIT || ROWS_ON_M ? pairs[half][side] : Vector<1>::load(element(place, half, side))[0];
    }
  }
  __device__ void write(const Fragment& values, const FragmentPlace& place) const {
    if constexpr (IS_16_BIT) {
      store_matrices<!ROWS_ON_M>(matrix_row(place), pack(values[0][0], values[0][1]), pack(values[1][0], values[1][1]));
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (ROWS_ON_M) {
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
  __device__ int for_boxes(const Tiles& tiles, const Origin& o, Visit visit) const {
    const int first_channel = o.channel + (GROUP_AXIS ? 0 : tiles.group_start(o));
    const int plane = GROUP_AXIS ? o.group : tiles.phases.output(o.phase, 0, o.at[0]);
    const int row = tiles.phases.output(o.phase, 1, o.at[1]);
    int boxes = 0;
#pragma unroll
    for (int channel = 0; channel < TILE_CHANNELS; channel += ROW_LENGTH) {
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
  __device__ void vacate(const OutputMaps& maps, const Tiles& tiles, u32 tile, u32 number) const {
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
  __device__ void store_tiles(const OutputMaps& maps, const Tiles& tiles) const {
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

  // Run by the consumer that staged the tile. The fragments as they lie would write each 32-byte sector in several
  // parts, and the L2 sets the pace by those. The buffer is one box, and is not swizzled.
  __device__ void store_by_threads(const Tiles& tiles, const Origin& origin, int consumer, int round) const {
    await_all_staged(consumer, round);
    if constexpr (Y_IN_PLANES) {
      copy_planes<true>(tiles.y, tiles.y_planes, tiles, origin);
    } else {
      copy_pixels(tiles, origin);
    }
    pass_on(consumer);
  }

  // Run by the consumer that the buffer is vacant for.
  __device__ void fetch_residual_planes(const Element* residual, const Tiles& tiles, const Origin& origin) const {
    copy_planes<false>(residual, tiles.residual_planes, tiles, origin);
    sync_first_threads<CONSUMER_THREADS>();
  }

  // From the buffer to a tensor, or else back. A thread takes Y_VECTOR positions through the channels, and LANES
  // neighbours take one channel.
  template <bool OUTWARDS, class Pointer>
  __device__ void copy_planes(Pointer tensor, const Planes& planes, const Tiles& tiles, const Origin& origin) const {
    constexpr int VECTORS = TILE_POSITIONS / Y_VECTOR;
    constexpr int LANES = VECTORS > 64 ? 128 : VECTORS > 32 ? 64 : VECTORS > 16 ? 32 : VECTORS > 8 ? 16 : 8;
    constexpr int STEP_CHANNELS = CONSUMER_THREADS / LANES;
    constexpr int STEPS = ceil_div(TILE_CHANNELS, STEP_CHANNELS);
    constexpr int AT_ONCE =
        least(STEPS, OUTWARDS || Y_VECTOR < PER_CHUNK ? 8 : 4);  // reads that a thread has in flight
    const int first_channel = threadIdx.x % CONSUMER_THREADS / LANES;
    const int remaining = min(tiles.out_channels - origin.channel, TILE_CHANNELS) - first_channel;
    const i64 step_pitch = STEP_CHANNELS * planes.channel_pitch;
#pragma unroll 1
    for (u32 position = threadIdx.x % LANES * Y_VECTOR; position < TILE_POSITIONS; position += LANES * Y_VECTOR) {
      const Tiles::Pixel pixel = tiles.pixel(origin, position);
      const int wanted = pixel.exists ? remaining : 0;
      Element* staged = element(first_channel, 0) + position;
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

  // LANES neighbours take one position.
  __device__ void copy_pixels(const Tiles& tiles, const Origin& origin) const {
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
};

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
