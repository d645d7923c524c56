// Where a thread is, and how it meets the others: in a warp, a block, a cluster, a grid and the next kernel.
#pragma once

#include "memory.cuh"

#include <cooperative_groups.h>
#include <cub/util_ptx.cuh>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
NORMSHIFT_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
NORMSHIFT_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
NORMSHIFT_DEVICE int grid_blocks() { return static_cast<int>(gridDim.x); }

/// A value that the whole warp has in common. Told so, the compiler need not provide for a branch on it to split a
/// warp.
NORMSHIFT_DEVICE int same_in_warp(int value) { return __shfl_sync(0xffffffffU, value, 0); }

NORMSHIFT_DEVICE int hidden_from_optimiser(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

NORMSHIFT_DEVICE void sync_block() { __syncthreads(); }

/// The value of the thread `distance` places up, or one's own at the warp's end. The whole warp must call.
template <class T>
NORMSHIFT_DEVICE T shuffle_down(const T& value, int distance) {
  return cub::ShuffleDown<warp_size>(value, distance, warp_size - 1, 0xffffffffU);
}

/// The two halves of a cluster's barrier. It orders nothing but `open_inbox` before `send_to_inbox`.
NORMSHIFT_DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

NORMSHIFT_DEVICE void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

/// An inbox is a word of shared memory that counts the bytes which the blocks of a cluster have sent to this one.
NORMSHIFT_DEVICE void open_inbox([[maybe_unused]] uint64_t* inbox, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
               "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
               "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(inbox)),
               "r"(bytes)
               : "memory");
#endif
}

/// Stores to `place` in the shared memory of block `rank`, and counts that in its inbox.
NORMSHIFT_DEVICE void send_to_inbox([[maybe_unused]] uint64_t* inbox, [[maybe_unused]] int rank,
                                    [[maybe_unused]] uint64_t* place, [[maybe_unused]] uint64_t low,
                                    [[maybe_unused]] uint64_t high) {
#if __CUDA_ARCH__ >= 900
  asm volatile("{ .reg .b32 inbox, place;\n"
               "mapa.shared::cluster.u32 inbox, %0, %2;\n"
               "mapa.shared::cluster.u32 place, %1, %2;\n"
               "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b64 [place], {%3, %4}, [inbox]; }" ::"r"(
                   shared_address(inbox)),
               "r"(shared_address(place)), "r"(rank), "l"(low), "l"(high)
               : "memory");
#endif
}

// The senders release their bytes at the scope of the cluster, so the wait has to acquire at that. Done in the wait
// itself that also empties L1. From CUDA 12.8 on a fence can do it for shared memory alone, at no cost.
#if CUDART_VERSION >= 12080
#define NORMSHIFT_INBOX_ORDER "relaxed"
#define NORMSHIFT_INBOX_FENCE "fence.acquire.sync_restrict::shared::cluster.cluster;"
#else
#define NORMSHIFT_INBOX_ORDER "acquire"
#define NORMSHIFT_INBOX_FENCE ""
#endif

/// Returns once all the bytes have come.
NORMSHIFT_DEVICE void wait_for_inbox([[maybe_unused]] uint64_t* inbox) {
#if __CUDA_ARCH__ >= 900
  uint32_t full = 0;
  while (full == 0) {
    asm volatile("{ .reg .pred full;\n"
                 "mbarrier.try_wait.parity." NORMSHIFT_INBOX_ORDER ".cluster.shared::cta.b64 full, [%1], 0;\n"
                 "selp.u32 %0, 1, 0, full; }"
                 : "=r"(full)
                 : "r"(shared_address(inbox))
                 : "memory");
  }
  asm volatile(NORMSHIFT_INBOX_FENCE ::: "memory");
#endif
}

/// The two halves of a cooperative launch's barrier. Each is also a block barrier.
NORMSHIFT_DEVICE uint32_t grid_arrive() { return cooperative_groups::this_grid().barrier_arrive(); }
NORMSHIFT_DEVICE void grid_wait(uint32_t ticket) { cooperative_groups::this_grid().barrier_wait(+ticket); }

/// Called in each turn of a loop that waits for another block.
NORMSHIFT_DEVICE void keep_waiting(unsigned nanoseconds) {
  if (nanoseconds > 0) sleep_for(nanoseconds);
}

NORMSHIFT_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns at once unless the launch was `dependent`.
NORMSHIFT_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
