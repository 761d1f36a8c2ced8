// PTX wrappers for sm_80 and up. Shared memory is named by its 32-bit address.
#pragma once

#include "common/element.cuh"

extern __shared__ __align__(1024) char shared_memory[];

__device__ inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
__device__ inline int lane_index() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the value is the same across the warp.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// Under programmatic dependent launch (PDL) a kernel starts while the one before it still runs. No tensor is touched
// before this.
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  // Any earlier, and blocks of several waiting kernels would pile up unevenly on the SMs.
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline u64 clock_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// A chunk, of which only the first `bytes` are read. Zeros fill it up.
__device__ inline void copy_async_part(u32 to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
// Writes zeros where not `wanted`, and then `from` is not read. Only a whole chunk can bypass the L1.
template <int BYTES, bool THROUGH_L1 = false>
__device__ inline void copy_async(u32 to, const void* from, bool wanted) {
  if constexpr (BYTES == 16 && !THROUGH_L1) {
    copy_async_part(to, from, wanted ? 16 : 0);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
                 "r"(wanted ? BYTES : 0)
                 : "memory");
  }
}
// For data that is not read again, and so is the first to leave the L2.
template <int BYTES>
__device__ inline void copy_async_last_use(u32 to, const void* from) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  if constexpr (BYTES == 16) {
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "l"(policy)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::cache_hint [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(BYTES),
                 "l"(policy)
                 : "memory");
  }
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING>
__device__ inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// The 128 bytes of this line are undefined afterwards.
__device__ inline void discard_line(const void* line) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
}
__device__ inline void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
