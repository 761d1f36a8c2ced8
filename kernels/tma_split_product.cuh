// A product at full fp32 accuracy on the tensor cores, from three tf32 products: low x high, high x low, high x high.
#pragma once

#include "hopper.cuh"

// sums += a b^T over STEPS steps of 32 bytes. `a` holds fp32 fragments; `b(step, low)` gives a part of the weights.
// Tensor cores truncate as they add, an error that grows with the sum. So each call starts from zero, takes the small
// terms first, and leaves the long sum to the fp32 cores, which round to nearest.
template <int STEPS, class Weights>
inline void add_split_product(Sums& sums, const u32 (&a)[STEPS][4], Weights b) {
  u32 high[STEPS][4], low[STEPS][4];
#pragma unroll
  for (int i = 0; i < 4 * STEPS; ++i) {
    const Parts parts = split_tf32(a[i / 4][i % 4]);
    high[i / 4][i % 4] = parts.high, low[i / 4][i % 4] = parts.low;
  }
  Sums partial;
  begin_products();
#pragma unroll
  for (int step = 0; step < STEPS; ++step) {
    wgmma(partial, low[step], b(step, false), step > 0);
    wgmma(partial, high[step], b(step, true));
  }
#pragma unroll
  for (int step = 0; step < STEPS; ++step) wgmma(partial, high[step], b(step, false));
  finish_products(partial);
#pragma unroll
  for (int i = 0; i < WGMMA_N / 2; ++i) sums[i] += partial[i];
  pin(sums);
}
