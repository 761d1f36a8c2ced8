// A plain 2D convolution in f16, channels last. A thread computes one output channel of PIXELS pixels of a row.

#include <cuda_fp16.h>

#include "given.cuh"  // the parameters that my_kernel.py passes

using namespace given;

extern "C" __global__ void my_kernel(const half* x, const half* w, half* y, int height, int width, int out_width) {
  const int channel = blockIdx.x % CHANNEL_TILES * blockDim.x + threadIdx.x;
  const int first_column = blockIdx.x / CHANNEL_TILES * PIXELS;
  const int row = blockIdx.y;
  const long long image = blockIdx.z;
  if (channel >= OUT_CHANNELS) return;

  float sums[PIXELS] = {};
  for (int tap = 0; tap < TAPS * TAPS; ++tap) {
    const int in_row = row * STRIDE + tap / TAPS - PADDING;
    if (in_row < 0 || in_row >= height) continue;
    const half* weights = w + (channel * TAPS * TAPS + tap) * IN_CHANNELS;
    const half* inputs = x + (image * height + in_row) * width * IN_CHANNELS;
    for (int i = 0; i < IN_CHANNELS; ++i)
      for (int pixel = 0; pixel < PIXELS; ++pixel) {
        const int column = (first_column + pixel) * STRIDE + tap % TAPS - PADDING;
        if (column >= 0 && column < width) sums[pixel] += float(weights[i]) * float(inputs[column * IN_CHANNELS + i]);
      }
  }
  half* outputs = y + (image * gridDim.y + row) * out_width * OUT_CHANNELS + channel;
  for (int pixel = 0; pixel < PIXELS; ++pixel)
    if (first_column + pixel < out_width) outputs[(first_column + pixel) * OUT_CHANNELS] = sums[pixel];
}
