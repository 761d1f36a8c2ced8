// The two threads of `tma` that have TMA fill the rings: one with x, and one with the weights. See tma.cu.
#pragma once

#include "tma/walk.cuh"

// Starts one load of x. `corner` is where the tile's first tap lies in the input.
__device__ inline void fetch_x(const XRing& ring, const TensorMap& x, const Walk& walk, const Origin& corner,
                               const Load& load) {
  int moved[3];
#pragma unroll
  for (int axis = 0; axis < 3; ++axis) moved[axis] = load.tap[axis] * walk.dilation[axis].value;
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
    const Share share(walk, tiles, corner);
    if constexpr (RUN_RANK > 0) {
      u32 pixel = corner.at[2];
#pragma unroll
      for (int axis = 2; axis >= 0; --axis) corner.at[axis] = walk.run[axis].peel(pixel);
      corner.image = pixel;
    }
    tiles.move_to_input(corner, walk.stride, walk.padding);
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
      load_box<(W_MULTICAST > 1)>(ring.destination(panel * PANEL_BYTES), w, origin.channel + panel * PANEL_CHANNELS,
                                  tap, in_channel, origin.group);
  } else {
    load_box<(W_MULTICAST > 1)>(ring.destination(), w, in_channel, tap, tiles.group_start(origin) + origin.channel, 0);
  }
}

__device__ inline void load_w(const TensorMap& w, const Tiles& tiles, const Walk& walk) {
  WRing ring{walk.w_slots};
  for (u32 tile = first_tile(); tile < tiles.count; tile += gridDim.x) {
    const Origin origin = tiles.origin(tile);
    const Share share(walk, tiles, origin);
    Load load(walk, share);
    if (tile == first_tile()) await_previous_kernel();

#pragma unroll 1
    for (int left = share.loads; left > 0; --left) {
      const Shifts shifts = load.shifts(walk, share);
#pragma unroll 1
      for (int down = 0; down < shifts.high; ++down)
#pragma unroll 1
        for (int across = 0; across < shifts.wide; ++across) {
          const int high = load.shifted_tap(walk, 1, down), wide = load.shifted_tap(walk, 2, across);
          const int tap = SCATTERS ? tiles.phases.filter_tap(origin.phase, load.tap[0], high, wide)
                                   : (load.tap[0] * walk.taps[1] + high) * walk.taps[2] + wide;
          if (ring.claim(W_BYTES)) fetch_w(ring, w, tiles, origin, load.channel, share.empty ? -1 : tap);
          ring.advance();
        }
      load.advance(share);
    }
    if constexpr (RESIDENT_WEIGHTS) return;
  }
  ring.drain();
}
