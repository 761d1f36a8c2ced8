// The epilogue: all that happens to a finished sum before it is rounded, once, and stored.
//
//     activation(scale x sum + bias + residual)    or    activation(scale x sum + bias) + residual
//
// Every convolution kernel starts its sums at zero, and passes each through `finish`. What a problem lacks compiles
// out.
#pragma once

#include "common/activation.cuh"

enum { ABSENT, AS_ELEMENT, AS_F32 };  // how the scale and the bias are stored
constexpr int SCALE = given::SCALE;
constexpr int BIAS = given::BIAS;
enum { NO_RESIDUAL, BEFORE_ACTIVATION, AFTER_ACTIVATION };
constexpr int RESIDUAL = given::RESIDUAL;
static_assert(SCALE <= AS_F32 && BIAS <= AS_F32 && RESIDUAL <= AFTER_ACTIVATION);

constexpr bool HAS_RESIDUAL = RESIDUAL != NO_RESIDUAL;

// What the epilogue needs of one output channel. A kernel that has the registers loads it before its main loop, which
// keeps the trip to memory off its tail.
struct ChannelTerms {
  float scale, bias;

  // Those that another lane holds. Run by the whole warp.
  __device__ ChannelTerms of_lane(int lane) const {
    return {SCALE != ABSENT ? __shfl_sync(~0u, scale, lane) : 0, BIAS != ABSENT ? __shfl_sync(~0u, bias, lane) : 0};
  }
};

template <int STORED>
__device__ inline float load_term(const void* terms, int channel, bool exists) {
  if constexpr (STORED == AS_F32) return exists ? static_cast<const float*>(terms)[channel] : 0;
  return Vector<1>::load(static_cast<const Element*>(terms) + channel, STORED != ABSENT && exists)[0];
}

// The residual may be the output itself, so whoever stores an element has read it before.
struct Epilogue {
  const void* scale;
  const void* bias;
  const Element* residual;
  i64 residual_pitch;  // elements from one pixel to the next
  float negative_slope;

  // Nothing is read for a channel that does not exist.
  __device__ ChannelTerms terms(int channel, bool exists) const {
    return {load_term<SCALE>(scale, channel, exists), load_term<BIAS>(bias, channel, exists)};
  }

  __device__ float finish(float sum, ChannelTerms terms, float residual) const {
    if constexpr (SCALE != ABSENT) sum *= terms.scale;
    if constexpr (BIAS != ABSENT) sum += terms.bias;
    if constexpr (RESIDUAL == BEFORE_ACTIVATION) sum += residual;
    sum = activate(sum, negative_slope);
    return RESIDUAL == AFTER_ACTIVATION ? sum + residual : sum;
  }
};
