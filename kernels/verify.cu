// Compares every output with the reference, and checks that the guard bands around the output still hold all ones.
//
// Findings: the worst error as a share of its bound (NaN counts as infinite), and one more than the index of the last
// element that is out of bounds, counted from the start of the first band.

#include "epilogue.cuh"
#include "ptx.cuh"

struct Findings {
  u64 last_wrong;
  u32 worst;  // the bits of a float, which order as it does where it is not negative
};

struct Check {
  const float* expected;
  Findings* findings;
  i64 count, guard, channels;
  float relative, absolute;
};

extern "C" __global__ void verify(const Element* y, const Element* bias, const Check c) {
  await_previous_kernel();
  const float infinity = __uint_as_float(0x7f800000);
  float worst = 0;
  u64 last_wrong = 0;
#pragma unroll 4
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x - c.guard; i < c.count + c.guard;
       i += gridDim.x * blockDim.x) {
    const Vector<1> found = Vector<1>::load(y + i);
    float share = found.words[0] == Element(~0u) ? 0 : infinity;
    if (i >= 0 && i < c.count) {
      const float expected = c.expected[i] + (bias ? bias_at(bias, i % c.channels, true) : 0);
      share = fminf(infinity, __fdividef(fabsf(found[0] - expected), c.relative * fabsf(expected) + c.absolute));
    }
    worst = fmaxf(worst, share);
    if (share > 1) last_wrong = i + c.guard + 1;
  }
  const u32 warp_worst = __reduce_max_sync(~0u, __float_as_uint(worst));
  if (lane_index() == 0) atomicMax(&c.findings->worst, warp_worst);
  if (last_wrong) atomicMax(&c.findings->last_wrong, last_wrong);
}
