// Group norm's last step: adds up the tiles' shares of the gradients of gamma, beta, scale, shift and bias.
#pragma once

#include "column_sums.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A small tensor's time is all latency, so this waits for the tiles as late as it can, once it has its addresses. In a
/// grid they are other blocks, and it waits for their letters.
template <class T>
NORMSHIFT_DEVICE void finish_gradients(const norm_parameters& parameters) {
  constexpr unsigned pause = 200;
  const finishing_work& work = parameters.finishing;
  const pending_sum* const sums = work.layout.sums;
  // Neighbouring warps of workers are in different blocks, so that few workers still spread over many SMs.
  const int64_t blocks = grid_blocks() - work.first_block;
  const int64_t warp = same_in_warp(thread_index() / warp_size) * blocks + (block_index() - work.first_block);
  NORMSHIFT_NO_UNROLL
  for (int64_t leader = warp * warp_size; leader < work.workers; leader += blocks * block_threads()) {
    const int64_t worker = leader + thread_index() % warp_size;
    int kind = pending_parameters;
    unrolled<pending_kinds - 1>([&](int i) { kind += leader >= sums[i + 1].first_worker ? 1 : 0; });
    const pending_sum& sum = sums[kind];
    const int crew = 1 << sum.crew_log2;
    const int64_t output = (worker - sum.first_worker) >> sum.crew_log2;
    const int64_t member = worker & (crew - 1);
    const bool has_output = output < sum.outputs;
    registers<gradient_target<T>, 2> targets;
    if (has_output && member == 0) {
      const auto [sample, channel] = divide(output, work.channels);
      targets = targets_of<T>(parameters, kind, sample, channel);
    }
    const int64_t count = has_output ? (sum.items - member + crew - 1) >> sum.crew_log2 : 0;
    const int64_t first = sum.first_pair + member * sum.outputs + output;

    wait_for_previous_kernel();
    const auto own =
        pending_letter<statistic_t<T>>::template collect<pending_batch, long_total<real_pair<statistic_t<T>>>>(
            parameters.pending.pairs, first, crew * sum.outputs, count, pause);
    const auto total = merge_crew(own, sum.crew_log2);
    targets[0].write(total.first);
    targets[1].write(total.second);
  }
}

inline constexpr int finishing_threads = 128;

NORMSHIFT_BEGIN_LAUNCHERS

template <class T>
NORMSHIFT_KERNEL(finishing_threads)
void finish_gradients_kernel(const NORMSHIFT_GRID_CONSTANT norm_parameters parameters) {
  if constexpr (NORMSHIFT_HAS_KERNELS) finish_gradients<T>(parameters);
}

NORMSHIFT_END_LAUNCHERS
} // namespace detail
NORMSHIFT_END_NAMESPACE
