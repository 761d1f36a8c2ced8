// The staging buffer, in which a tile's outputs wait in shared memory, and the thread that has TMA store them.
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
};
