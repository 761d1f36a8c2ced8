// Compares a range of the outputs with the reference. Where the range reaches beyond the output, it checks that the
// guard band there still holds all ones. It has an epilogue of its own, and shares none with what it checks.

#include "common/activation_names.cuh"
#include "common/ptx.cuh"

struct Findings {
  u64 last_wrong;  // one more than its index, counted from the start of the first guard band
  u32 worst;       // the bits of an error's share of its bound, which order as the float does. NaN counts as infinite
  float expected;  // of the range's first output
};

struct Check {
  const Element* bias;  // null if there is none, as is the next
  const Element* residual;
  const float* expected;  // the sums from output number `first` on
  i64 first, begin, end;  // the last two bound the range
  i64 outputs, guard, channels;
  int activation, residual_after;  // the second says whether the residual follows the activation
  float negative_slope, relative, absolute;
};

// By the definitions.
__device__ inline float activated(float x, const Check& c) {
  if (c.activation == RELU) return x < 0 ? 0 : x;
  if (c.activation == RELU6) return x < 0 ? 0 : x > 6 ? 6 : x;
  if (c.activation == LEAKY_RELU) return x < 0 ? c.negative_slope * x : x;
  if (c.activation == SILU) return x * __frcp_rn(1 + expf(-x));
  if (c.activation == GELU) return x * normcdff(x);
  if (c.activation == GELU_TANH) return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
  if (c.activation == HARDSWISH) return x < -3 ? 0 : x > 3 ? x : x * (x + 3) * (1.f / 6);
  if (c.activation == SIGMOID) return __frcp_rn(1 + expf(-x));
  if (c.activation == TANH) return tanhf(x);
  return x;
}

__device__ inline float expected_at(i64 i, const Check& c) {
  const float sum = c.expected[i - c.first] + (c.bias ? Vector<1>::load(c.bias + i % c.channels)[0] : 0);
  const float residual = c.residual ? Vector<1>::load(c.residual + i)[0] : 0;
  return c.residual_after ? activated(sum, c) + residual : activated(sum + residual, c);
}

// A weight gradient of very many pixels can outgrow f16. An infinity stands for any sum that rounds to it.
__device__ inline float error_of(float found, float expected) {
  constexpr float F16_OVERFLOW = 65520;
  if (DTYPE == F16 && isinf(found)) found = copysignf(fmaxf(F16_OVERFLOW, fabsf(expected)), found);
  return fabsf(found - expected);
}

extern "C" __global__ void verify(const Element* y, Findings* findings, const Check c) {
  await_previous_kernel();
  const float infinity = __uint_as_float(0x7f800000);
  float worst = 0;
  u64 last_wrong = 0;
#pragma unroll 2
  for (i64 i = c.begin + i64(blockIdx.x) * blockDim.x + threadIdx.x; i < c.end; i += gridDim.x * blockDim.x) {
    const Vector<1> found = Vector<1>::load(y + i);
    float share = found.words[0] == Element(~0u) ? 0 : infinity;
    if (i >= 0 && i < c.outputs) {
      const float expected = expected_at(i, c);
      if (i == c.first) findings->expected = expected;
      share = fminf(infinity, __fdividef(error_of(found[0], expected), c.relative * fabsf(expected) + c.absolute));
    }
    worst = fmaxf(worst, share);
    if (share > 1) last_wrong = i + c.guard + 1;
  }
  const u32 warp_worst = __reduce_max_sync(~0u, __float_as_uint(worst));
  if (lane_index() == 0) atomicMax(&findings->worst, warp_worst);
  if (last_wrong) atomicMax(&findings->last_wrong, last_wrong);
}
