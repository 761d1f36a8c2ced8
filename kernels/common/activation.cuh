// The activations, in fp32. Each passes NaN on, and treats infinities as PyTorch does.
#pragma once

#include "common/activation_names.cuh"
#include "common/element.cuh"

constexpr int ACTIVATION = given::ACTIVATION;
static_assert(ACTIVATION >= IDENTITY && ACTIVATION <= TANH);
constexpr bool ACTIVATION_IS_CURVED = ACTIVATION >= SILU;

// fmaxf and fminf would drop a NaN.
__device__ inline float at_least(float value, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}
__device__ inline float at_most(float value, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

// The hardware's own approximations, good to about the last place.
__device__ inline float power_of_two(float exponent) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return exponent;
}
__device__ inline float reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Rounding x log2(e) costs up to 2^-17 of the result, which only an fp32 output would show.
__device__ inline float logistic(float x) {
  constexpr float LOG2_E = 1.44269504f;
  return reciprocal(1 + (IS_16_BIT ? power_of_two(-LOG2_E * x) : expf(-x)));
}

__device__ inline float activate(float x, float negative_slope) {
  constexpr float SQRT_HALF = 0.70710678f, SQRT_2_OVER_PI = 0.79788456f;
  if constexpr (ACTIVATION == RELU) return at_least(x, 0);
  if constexpr (ACTIVATION == RELU6) return at_most(at_least(x, 0), 6);
  if constexpr (ACTIVATION == LEAKY_RELU) return x > 0 ? x : x * negative_slope;
  if constexpr (ACTIVATION == SILU) return x * logistic(x);
  if constexpr (ACTIVATION == GELU) return 0.5f * x * (1 + erff(SQRT_HALF * x));
  // (1 + tanh(u)) / 2 is logistic(2u), which does not cancel where u is negative.
  if constexpr (ACTIVATION == GELU_TANH) return x * logistic(2 * SQRT_2_OVER_PI * x * (1 + 0.044715f * x * x));
  if constexpr (ACTIVATION == HARDSWISH) return x * __saturatef((x + 3) * (1.f / 6));
  if constexpr (ACTIVATION == SIGMOID) return logistic(x);
  if constexpr (ACTIVATION == TANH) return tanhf(x);
  return x;
}
