// 3xTF32: a product at full fp32 accuracy on the tensor cores, as low x high + high x low + high x high.
//
// Where a scaled operand or a product overflows, the sum is not finite: the kernel must recompute those.
#pragma once

#include "hopper/wgmma.cuh"

// sums += a b^T over STEPS k-steps. `a` holds fp32 values; `b(k_step, low)` gives one of the weights' Tf32Parts.
// Tensor cores truncate as they add, an error that grows with the sum. So each call starts from zero, takes the small
// terms first, and leaves the long sum to the fp32 cores, which round to nearest.
// `meanwhile()` runs while the products do.
template <int STEPS, class Weights, class Meanwhile>
__device__ inline void add_tf32x3_product(ProductSums& sums, const u32 (&a)[STEPS][4], Weights b, Meanwhile meanwhile) {
  u32 high[STEPS][4], low[STEPS][4];
#pragma unroll
  for (int k = 0; k < STEPS; ++k)
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Tf32Parts parts = tf32_parts(a[k][word]);
      high[k][word] = parts.high;
      low[k][word] = parts.low;
    }

  ProductSums scaled;
  begin_products();
#pragma unroll
  for (int k = 0; k < STEPS; ++k) {
    wgmma(scaled, low[k], b(k, false), k > 0);
    wgmma(scaled, high[k], b(k, true));
  }
#pragma unroll
  for (int k = 0; k < STEPS; ++k) wgmma(scaled, high[k], b(k, false));
  commit_products();
  meanwhile();
  await_sums(scaled);

  constexpr float UNSCALE = 1 / (TF32_PARTS_SCALE * TF32_PARTS_SCALE);
#pragma unroll
  for (int i = 0; i < 4 * FRAGMENTS; ++i) flat(sums)[i] = fmaf(flat(scaled)[i], UNSCALE, flat(sums)[i]);
  pin(sums);
}
