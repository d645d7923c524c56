// Where a thread is, and how it meets the others: in a warp, a block, a cluster, a grid and the next kernel.
#pragma once

#include "compiler.cuh"

#include <cooperative_groups.h>
#include <cub/util_ptx.cuh>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

NORMSHIFT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
NORMSHIFT_DEVICE int block_threads() { return static_cast<int>(blockDim.x); }
NORMSHIFT_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
NORMSHIFT_DEVICE int grid_blocks() { return static_cast<int>(gridDim.x); }

NORMSHIFT_DEVICE void sync_block() { __syncthreads(); }

/// The value of the thread `distance` places up, or one's own at the warp's end. The whole warp must call.
template <class T>
NORMSHIFT_DEVICE T shuffle_down(const T& value, int distance) {
  return cub::ShuffleDown<warp_size>(value, distance, warp_size - 1, 0xffffffffU);
}

template <class T>
NORMSHIFT_DEVICE T shuffle_from_first(const T& value) {
  return cub::ShuffleIndex<warp_size>(value, 0, 0xffffffffU);
}

/// Publishes this block's shared memory to its cluster. A full release would also wait for global stores to land.
NORMSHIFT_DEVICE void cluster_arrive() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;\n"
               "barrier.cluster.arrive.relaxed;" ::
                   : "memory");
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

NORMSHIFT_DEVICE void cluster_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

/// The same place in the shared memory of another block of the cluster.
template <class T>
NORMSHIFT_DEVICE const T* in_cluster_block(const T* shared, [[maybe_unused]] int rank) {
#if __CUDA_ARCH__ >= 900
  return static_cast<const T*>(__cluster_map_shared_rank(shared, static_cast<unsigned>(rank)));
#else
  return shared;
#endif
}

/// The two halves of a cooperative launch's barrier. Each is also a block barrier.
NORMSHIFT_DEVICE uint32_t grid_arrive() { return cooperative_groups::this_grid().barrier_arrive(); }
NORMSHIFT_DEVICE void grid_wait(uint32_t ticket) { cooperative_groups::this_grid().barrier_wait(+ticket); }

/// Called in each turn of a loop that waits for another block.
NORMSHIFT_DEVICE void keep_waiting() {}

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
