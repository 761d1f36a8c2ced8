// Keeping NaN and infinity to the outputs that depend on them.
//
// Some kernels fill up their products with zero weights, and 0 x infinity is NaN. f32 scales its operands, which can
// overflow. Either makes a sum non-finite that should not be, and never the reverse. So these kernels test their sums,
// and compute each non-finite one again, term by term. Finite data pays only for the test.
#pragma once

#include "common/geometry.cuh"
#include "common/mma.cuh"
#include "common/scatter.cuh"

// The problem on the caller's own memory, before any repacking.
struct Originals {
  const Element* x;
  const Element* w;
  Geometry geometry;
};

// One element of the output. Pixels are numbered through the whole batch, and channels through all groups.
struct OutputIndex {
  bool exists;
  u32 pixel;
  int channel;
};

// These two stop at the first NaN, so an input that is full of them costs one term an output.
__device__ inline float gathered_sum(const Originals& originals, u32 pixel, int channel) {
  const Geometry& g = originals.geometry;
  const Element* w = originals.w + i64(channel) * g.depth;
  double sum = 0;
#pragma unroll 1
  for (u32 first = 0; first < g.depth && sum == sum; first += g.group_in.value) {
    u32 tap = first;
    g.group_in.peel(tap);
    u32 sample = pixel;
    const Element* x = originals.x + u32(channel) / g.group_out * g.group_in.value;
    bool inside = true;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      const int corner = g.out[axis].peel(sample) * g.stride[axis] - g.padding[axis];
      const int at = corner + g.taps[axis].peel(tap) * g.dilation[axis];
      inside &= g.covers(axis, at);
      x += at * g.x_stride[axis];
    }
    if (!inside) continue;
    x += sample * g.x_batch_stride;
#pragma unroll 1
    for (u32 c = 0; c < g.group_in.value && sum == sum; ++c)
      sum += double(Vector<1>::load(x + c)[0]) * Vector<1>::load(w + first + c)[0];
  }
  return sum;
}

__device__ inline float scattered_sum(const Originals& originals, u32 pixel, int channel) {
  const Geometry& g = originals.geometry;
  const i64 first_in = u32(channel) / g.group_out * g.group_in.value,
            in_channel_pitch = i64(g.filter_taps()) * g.group_out;
  const Element* w = originals.w + first_in * in_channel_pitch + u32(channel) % g.group_out;
  double sum = 0;
#pragma unroll 1
  for (u32 tap = 0; tap < g.filter_taps() && sum == sum; ++tap, w += g.group_out) {
    u64 source;
    if (!g.find_source(source, pixel, tap)) continue;
    const Element* x = originals.x + source + first_in;
#pragma unroll 1
    for (u32 c = 0; c < g.group_in.value && sum == sum; ++c)
      sum += double(Vector<1>::load(x + c)[0]) * Vector<1>::load(w + c * in_channel_pitch)[0];
  }
  return sum;
}

// Whether an array of Fragments has a sum that is not finite. A non-finite input reaches a whole row of a product,
// so one column speaks for all its PRODUCT_FRAGMENTS; an overflow in f32 does not. Taken as factors, two sums cost one
// instruction, and an overflow there is only a false alarm.
template <int PRODUCT_FRAGMENTS, class Sums>
__device__ inline bool any_non_finite(Sums& sums) {
  constexpr int COUNT = sizeof(Sums) / sizeof(Fragment);
  const auto& fragments = reinterpret_cast<Fragment(&)[COUNT]>(sums);
  float probes[4] = {};  // several, so that none waits for itself
  if constexpr (DTYPE == F32) {
#pragma unroll
    for (int i = 0; i < 2 * COUNT; ++i) {
      const float* row = fragments[i / 2][i % 2];
      probes[i % 4] = fmaf(row[0], row[1], probes[i % 4]);
    }
    return !is_finite((probes[0] + probes[1]) + (probes[2] + probes[3]));
  } else {
#pragma unroll
    for (int i = 0; i < COUNT / PRODUCT_FRAGMENTS; ++i) {
      const Fragment& first = fragments[i * PRODUCT_FRAGMENTS];
      probes[i % 2] = fmaf(first[0][0], first[1][0], probes[i % 2]);
    }
    return !is_finite(COUNT > PRODUCT_FRAGMENTS ? probes[0] + probes[1] : probes[0]);
  }
}

// Run by a whole warp. `sums` is an array of Fragments, of which PRODUCT_FRAGMENTS in a row come from the same inputs.
// `index_of(fragment, half, side)` says which output a sum is.
template <int PRODUCT_FRAGMENTS, class Sums, class IndexOf>
__device__ inline void recompute_non_finite(Sums& sums, const Originals& originals, IndexOf index_of) {
  auto& values = flat(sums);
  constexpr int COUNT = sizeof(Sums) / sizeof(float);
  if (__builtin_expect(!__any_sync(~0u, any_non_finite<PRODUCT_FRAGMENTS>(sums)), true)) return;

  // Registers cannot be indexed at run time, so the values rotate through the first.
#pragma unroll 1
  for (u32 i = 0; i < COUNT; ++i) {
    float value = values[0];
    if (!is_finite(value)) {
      const OutputIndex output = index_of(i / 4, i / 2 % 2, i % 2);
      if (output.exists && SCATTERS) value = scattered_sum(originals, output.pixel, output.channel);
      if (output.exists && !SCATTERS) value = gathered_sum(originals, output.pixel, output.channel);
    }
    __syncwarp();
#pragma unroll
    for (int j = 0; j < COUNT - 1; ++j) values[j] = values[j + 1];
    values[COUNT - 1] = value;
  }
}
