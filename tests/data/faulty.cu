// A 1D convolution of x[LENGTH + 2, 8] with w[8, 3, 8], with the fault that FAULT names.
enum { NONE, TRAP, SPIN, NOTHING, PAST_THE_END, DROPPED_TAP, BORDER, READS_BESIDE };

extern "C" __global__ void faulty(const float* x, const float* w, float* y) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  const int pixel = blockIdx.x, k = threadIdx.x, last = gridDim.x - 1;
  if (FAULT == TRAP) __trap();
  while (FAULT == SPIN) __nanosleep(1000);
  if (FAULT == NOTHING) return;
  float sum = FAULT == READS_BESIDE ? 0 * x[8 * pixel - 1] : 0;
  const int taps = FAULT == DROPPED_TAP || (FAULT == BORDER && pixel == last && k == 0) ? 2 : 3;
  for (int i = 0; i < 8 * taps; ++i) sum += x[8 * pixel + i] * w[24 * k + i];
  y[8 * pixel + k] = sum;
  if (FAULT == PAST_THE_END && pixel == last && k == 0) y[8 * pixel + 8] = 0;
}
