// A scatter, which is a data gradient or a transposed layer, as forward convolutions of stride 1.
//
// Output i of an axis takes tap t from input (i + padding - t x dilation) / stride, where that is whole. So the outputs
// that lie a stride apart, a phase, all take the same taps, in reverse order. The host describes phase 0, which has the
// most taps, as a forward problem. Another phase has a padding of its own, and may have one tap less, or none.
//
// The weights are those of the layer whose gradient this is: [input channel][tap][output channel of the group].
#pragma once

#include "common/divisor.cuh"

constexpr bool SCATTERS = given::SCATTERS;
constexpr bool PHASED = given::PHASED;  // there is more than one phase
static_assert(SCATTERS || !PHASED);

struct AxisPhase {
  int first_output;
  int taps, padding;
  int first_filter_tap;  // which of the filter's taps its own first is
};

// Axes are (D, H, W).
struct Phase {
  AxisPhase axes[3];

  __device__ bool has_tap(int deep, int high, int wide) const {
    return !PHASED || (deep < axes[0].taps & high < axes[1].taps & wide < axes[2].taps);
  }
};

struct ScatterAxis {
  Divisor stride;
  Divisor tap_step;  // from one of a phase's taps to the next, in the filter
  int extent;        // of the output
  int taps, dilation;
  int gap;                     // a phase's dilation
  int whole_padding, surplus;  // the padding is whole_padding x stride - surplus

  // Phase t is the one that tap t lands on, as far as those differ. The phases after them have no taps.
  __device__ AxisPhase phase(u32 number) const {
    if constexpr (!PHASED) return {0, taps, 0, taps - 1};
    const int tap = tap_step.peel(number);
    u32 strides = tap * dilation + number + surplus;
    const int first_output = stride.peel(strides);
    u32 later_taps = max(taps - 1 - tap, 0);
    tap_step.peel(later_taps);
    const int own_taps = number == 0 && tap < taps ? later_taps + 1 : 0;
    return {first_output, own_taps, int(strides - whole_padding + later_taps * gap),
            int(tap + later_taps * tap_step.value)};
  }
};

struct Phases {
  ScatterAxis axes[3];
  Divisor count;

  __device__ Phase phase(u32 number) const {
    Phase found;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) found.axes[axis] = axes[axis].phase(axes[axis].stride.peel(number));
    return found;
  }

  // Where output `at` of a phase lies in the whole output.
  __device__ int output(const Phase& phase, int axis, int at) const {
    return PHASED ? at * axes[axis].stride.value + phase.axes[axis].first_output : at;
  }

  __device__ int filter_taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }

  // The number in the filter of one of a phase's taps.
  __device__ int filter_tap(const Phase& phase, int deep, int high, int wide) const {
    const int own[3] = {deep, high, wide};
    int number = 0;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const int step = PHASED ? axes[axis].tap_step.value : 1;
      number = number * axes[axis].taps + phase.axes[axis].first_filter_tap - own[axis] * step;
    }
    return number;
  }
};
