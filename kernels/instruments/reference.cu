// A convolution's sums in fp64, in any direction, without the epilogue. It checks cuDNN and stands in for it, so it is
// plain, and shares no geometry with the other kernels. Tensors are dense.
//
// The layer is a plain one: windows[n, o, k] sums image[n, o * stride - padding + tap * dilation, c] * filter[k, tap,
// c]. GATHER computes that. SCATTER sums the same pairs of places into the image, and WGRAD into the filter.
// BIAS_GRADIENT sums each channel of `windows`.
//
// It works on a range of the outputs, from number `first` on. With `indices`, its i-th output is number indices[i] of
// that range, and it writes by how much `claimed` is off there. Else it writes output i of the range.
//
// Mapping. A sum is cut into pieces: a tap each, or a run of pixels. `splits` threads of one block take an output's
// pieces in turn, and their shares are added in order. Neighbouring threads have neighbouring outputs.

#include "common/ptx.cuh"

enum { GATHER, SCATTER, WGRAD, BIAS_GRADIENT };
constexpr int OPERATION = given::OPERATION;
constexpr int THREADS = given::THREADS;
constexpr int RUN_PIXELS = 128;

struct Layer {
  const Element* image;  // the one of these three that is computed is not read
  const Element* filter;
  const Element* windows;
  i64 batch, image_channels, window_channels, groups;
  i64 size[3], out[3], taps[3], stride[3], padding[3], dilation[3];  // `size` is the image's, and `out` the windows'
};

struct Outputs {
  const i64* indices;
  const float* claimed;
  float* result;
  i64 first, count;
  int splits;  // divides THREADS
};

// A place in a tensor of the shape [outer, *extents, channels].
struct Place {
  i64 outer, at[3], channel;

  __device__ static Place of(i64 index, const i64 (&extents)[3], i64 channels) {
    Place place;
    place.channel = index % channels;
    index /= channels;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      place.at[axis] = index % extents[axis];
      index /= extents[axis];
    }
    place.outer = index;
    return place;
  }

  __device__ i64 index(const i64 (&extents)[3], i64 channels) const {
    return (((outer * extents[0] + at[0]) * extents[1] + at[1]) * extents[2] + at[2]) * channels + channel;
  }
};

__device__ inline double value(const Element* element) { return Vector<1>::load(element)[0]; }

__device__ inline double dot(const Element* a, i64 a_step, const Element* b, i64 b_step, i64 terms) {
  double sum = 0;
#pragma unroll 8
  for (i64 i = 0; i < terms; ++i) sum += value(a + i * a_step) * value(b + i * b_step);
  return sum;
}

// Where in the image a window's tap lies, on one axis.
__device__ inline i64 under(i64 window, i64 tap, int axis, const Layer& s) {
  return window * s.stride[axis] - s.padding[axis] + tap * s.dilation[axis];
}

__device__ inline double gather(i64 output, int split, int splits, const Layer& s) {
  const i64 group_image = s.image_channels / s.groups, group_windows = s.window_channels / s.groups;
  const Place window = Place::of(output, s.out, s.window_channels);
  Place pixel{window.outer, {}, window.channel / group_windows * group_image};
  double sum = 0;
  for (i64 piece = split; piece < s.taps[0] * s.taps[1] * s.taps[2]; piece += splits) {
    Place tap = Place::of(piece, s.taps, 1);
    tap.outer = window.channel;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      pixel.at[axis] = under(window.at[axis], tap.at[axis], axis, s);
      inside &= pixel.at[axis] >= 0 && pixel.at[axis] < s.size[axis];
    }
    if (!inside) continue;
    const Element* weights = s.filter + tap.index(s.taps, group_image);
    sum += dot(s.image + pixel.index(s.size, s.image_channels), 1, weights, 1, group_image);
  }
  return sum;
}

__device__ inline double scatter(i64 output, int split, int splits, const Layer& s) {
  const i64 group_image = s.image_channels / s.groups, group_windows = s.window_channels / s.groups;
  const i64 taps = s.taps[0] * s.taps[1] * s.taps[2];
  const Place pixel = Place::of(output, s.size, s.image_channels);
  Place window{pixel.outer, {}, pixel.channel / group_image * group_windows};
  double sum = 0;
  for (i64 piece = split; piece < taps; piece += splits) {
    Place tap = Place::of(piece, s.taps, 1);
    tap.outer = window.channel;
    tap.channel = pixel.channel % group_image;
    bool lands = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const i64 distance = pixel.at[axis] - under(0, tap.at[axis], axis, s);
      window.at[axis] = distance / s.stride[axis];
      lands &= distance >= 0 && distance % s.stride[axis] == 0 && window.at[axis] < s.out[axis];
    }
    if (!lands) continue;
    const Element* weights = s.filter + tap.index(s.taps, group_image);
    sum += dot(s.windows + window.index(s.out, s.window_channels), 1, weights, taps * group_image, group_windows);
  }
  return sum;
}

// How many windows of a row have this tap before `column` of the image.
__device__ inline i64 windows_before(i64 column, i64 tap, const Layer& s) {
  return min(s.out[2], (max(0ll, column - under(0, tap, 2, s)) + s.stride[2] - 1) / s.stride[2]);
}

__device__ inline double wgrad(i64 output, int split, int splits, const Layer& s) {
  const i64 group_image = s.image_channels / s.groups, group_windows = s.window_channels / s.groups;
  const Place tap = Place::of(output, s.taps, group_image);
  const i64 begin = windows_before(0, tap.at[2], s), end = windows_before(s.size[2], tap.at[2], s);
  const i64 runs[3] = {s.out[0], s.out[1], (end - begin + RUN_PIXELS - 1) / RUN_PIXELS};
  const i64 image_channel = tap.outer / group_windows * group_image + tap.channel;
  double sum = 0;
  for (i64 piece = split; piece < s.batch * runs[0] * runs[1] * runs[2]; piece += splits) {
    Place window = Place::of(piece, runs, 1);
    window.at[2] = begin + window.at[2] * RUN_PIXELS;
    window.channel = tap.outer;
    Place pixel{window.outer, {}, image_channel};
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      pixel.at[axis] = under(window.at[axis], tap.at[axis], axis, s);
      inside &= pixel.at[axis] >= 0 && pixel.at[axis] < s.size[axis];
    }
    if (!inside) continue;
    sum += dot(s.image + pixel.index(s.size, s.image_channels), s.stride[2] * s.image_channels,
               s.windows + window.index(s.out, s.window_channels), s.window_channels,
               min(i64(RUN_PIXELS), end - window.at[2]));
  }
  return sum;
}

__device__ inline double bias_gradient(i64 channel, int split, int splits, const Layer& s) {
  const i64 pixels = s.batch * s.out[0] * s.out[1] * s.out[2];
  double sum = 0;
#pragma unroll 8
  for (i64 pixel = split; pixel < pixels; pixel += splits)
    sum += value(s.windows + pixel * s.window_channels + channel);
  return sum;
}

__device__ inline double share_of(i64 output, int split, int splits, const Layer& s) {
  if constexpr (OPERATION == GATHER) return gather(output, split, splits, s);
  if constexpr (OPERATION == SCATTER) return scatter(output, split, splits, s);
  if constexpr (OPERATION == WGRAD) return wgrad(output, split, splits, s);
  if constexpr (OPERATION == BIAS_GRADIENT) return bias_gradient(output, split, splits, s);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    reference(const __grid_constant__ Layer layer, const Outputs outputs) {
  double* shares = reinterpret_cast<double*>(shared_memory);  // one a thread
  const int per_block = THREADS / outputs.splits;
  const int split = threadIdx.x / per_block;
  const i64 i = i64(blockIdx.x) * per_block + threadIdx.x % per_block;
  const bool exists = i < outputs.count;
  await_previous_kernel();

  const i64 in_range = exists && outputs.indices ? outputs.indices[i] : i;
  shares[threadIdx.x] = exists ? share_of(outputs.first + in_range, split, outputs.splits, layer) : 0;
  __syncthreads();
  if (!exists || split > 0) return;
  double sum = 0;
  for (int thread = threadIdx.x; thread < THREADS; thread += per_block) sum += shares[thread];
  outputs.result[i] = outputs.indices ? outputs.claimed[in_range] - sum : sum;
}
