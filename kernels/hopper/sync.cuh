// PTX wrappers for sm_90a: mbarriers, fences, clusters, and the handing over of registers.
#pragma once

#include "common/ptx.cuh"

// True in one lane of a converged warp. Unlike a test of the lane, it lets what follows stay in uniform registers.
__device__ inline bool elect_one() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

__device__ inline void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
// Returns once the phase of this parity is complete. On a fresh barrier parity 1 counts as complete.
__device__ inline void await(u32 barrier, int parity) {
  asm volatile("{.reg .pred p; L: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra L;}" ::"r"(barrier),
               "r"(parity)
               : "memory");
}
// The same, for a phase that other blocks of the cluster complete.
__device__ inline void await_cluster(u32 barrier, int parity) {
  asm volatile(
      "{.reg .pred p; L: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1; @!p bra L;}" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}
__device__ inline void arrive(u32 barrier, bool wanted = true) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(barrier),
               "r"(int(wanted))
               : "memory");
}
// On a barrier anywhere in the cluster.
__device__ inline void arrive_in_cluster(u32 barrier, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared::cluster.b64 _, [%0];}" ::"r"(barrier),
               "r"(int(wanted))
               : "memory");
}
__device__ inline void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Orders this thread's own reads and writes of shared memory before what TMA and wgmma do there later.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
template <int THREADS>
__device__ inline void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

// Whether it holds in any thread of this warpgroup. All of them must ask.
__device__ inline bool any_in_warpgroup(bool condition) {
  int any;
  asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; bar.red.or.pred p, %2, 128, p; selp.b32 %0, 1, 0, p;}"
               : "=r"(any)
               : "r"(int(condition)), "r"(2 + threadIdx.x / 128));
  return any;
}

// Threads that have exited count as arrived.
__device__ inline void sync_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::
                   : "memory");
}
__device__ inline u32 address_in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// Writes 16 bytes into a block of the cluster, and counts them on a barrier there.
__device__ inline void send(u32 to, u32 barrier, float4 values) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w)
      : "memory");
}

template <int COUNT>
__device__ inline void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ inline void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
