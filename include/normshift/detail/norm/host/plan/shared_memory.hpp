// Lays out a block's shared memory: the rings, and then the arrays of `tile_memory`.
#pragma once

#include "plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The distance between the partials of two segments. Where each column is one, it is odd, so that a thread's many
/// stores do not meet in one bank. Elsewhere a domain's partials have to follow each other without a gap.
inline int partial_pitch(const norm_problem& problem, const norm_plan& plan) {
  return problem.has(feature::own_domains) ? plan.threads_down | 1 : plan.threads_down;
}

/// What each step of `depth` costs. Backward keeps a word of the ReLU mask with each pack, but not with a line.
inline int ring_step_bytes(const norm_problem& problem, const norm_plan& plan) {
  const bool keeps_mask =
      problem.backward && (problem.stages & masking_stages) != 0 && problem.walker != walker_kind::strided;
  return plan.threads() * (problem.kept_inputs * pack_bytes + (keeps_mask ? 4 : 0));
}

/// Lines are not queued in shared memory.
inline int queue_bytes(const norm_problem& problem, const norm_plan& plan, int depth) {
  return problem.walker == walker_kind::strided
             ? 0
             : (std::min)(depth, lookahead_of(problem.backward, *plan.build)) * plan.threads() * pack_bytes;
}

/// After the rings: for `store_line`, or a step of each transposed output among the operands before `end`.
inline int staging_bytes(const norm_problem& problem, const norm_plan& plan, int end = operand_count) {
  int bytes = problem.walker == walker_kind::strided ? line_staging_bytes : 0;
  for (int which = 0; problem.has(feature::transposed) && which < end; ++which) {
    if (problem.access_of(which) == operand_access::written && problem.has(transposition_of(which)))
      bytes += pack_bytes;
  }
  return plan.threads() * bytes;
}

inline int ring_bytes(const norm_problem& problem, const norm_plan& plan, int depth) {
  return depth * ring_step_bytes(problem, plan) + problem.queued_inputs * queue_bytes(problem, plan, depth) +
         staging_bytes(problem, plan);
}

inline int staging_offset(const norm_problem& problem, const norm_plan& plan) {
  return ring_bytes(problem, plan, plan.depth) - staging_bytes(problem, plan);
}

/// Where an operand's ring starts. That of the mask follows them all, as if it were `operand_count`.
NORMSHIFT_OUT_OF_LINE inline int ring_offset(const norm_problem& problem, const norm_plan& plan, int which) {
  int offset = 0;
  for (int before = 0; before < which; ++before) {
    const operand_access access = problem.access_of(before);
    if (access == operand_access::both_walks) offset += plan.depth * plan.threads() * pack_bytes;
    if (access == operand_access::first_walk || access == operand_access::second_walk)
      offset += queue_bytes(problem, plan, plan.depth);
  }
  return offset;
}

/// The arrays alone, from byte `start` on.
NORMSHIFT_OUT_OF_LINE inline shared_layout lay_out_arrays(const norm_problem& problem, const norm_plan& plan,
                                                          int start) {
  shared_layout layout;
  layout.bytes = start;
  const auto take = [&layout](int64_t bytes) {
    return std::exchange(layout.bytes, layout.bytes + static_cast<int>(round_up(bytes, 32)));
  };
  const int64_t real = statistic_bytes(problem.element_bytes);
  const int64_t columns = tile_columns(problem, plan);
  const int64_t padded_columns = problem.thread_columns | 1;
  const int64_t domains = plan.slice_domains;
  layout.coefficients = take(plan.threads_across * padded_columns * 4 * real);
  layout.results = take((domains + plan.slice_domains / problem.thread_columns) * 2 * real);
  if (problem.has(feature::sums_columns)) {
    layout.factors = take(columns * 4 * real);
    layout.column_partials = take(plan.threads() * padded_columns * 2 * real);
  }
  if (problem.has(feature::sums_dx)) {
    layout.centred_partials = take(plan.threads() * padded_columns * real);
    layout.dx_terms = take(columns * 2 * real);
  }
  if (!problem.has(feature::reduces)) return layout;

  const bool several_domains = problem.has(feature::own_domains | feature::straddling);
  const int64_t segments = plan.threads_across + (several_domains ? domains * problem.joined_pixels : 0);
  const int64_t counted = problem.has(feature::own_domains) ? plan.threads_across : segments;
  const int64_t pitch = sends_by_warp(problem, plan) ? 0 : partial_pitch(problem, plan);
  layout.thread_partials = take(segments * pitch * 2 * real);
  layout.counts = take(problem.backward ? 0 : counted * pitch * real);
  layout.given = take(domains * 2 * real);
  layout.totals = take(domains * (problem.backward ? 2 : 3) * real);
  if (plan.schedule == schedule::cluster || sends_by_warp(problem, plan))
    layout.mbarrier =
        take(mbarrier_bytes + domains * messages_per_domain(problem, plan) * message_bytes(problem.element_bytes));
  // Last, as `sum_in_chunks` expects: three sums for each of a thread's columns, or two, a count and a mask.
  const int64_t thread_sums = problem.backward ? 3 * problem.thread_columns : 2 * problem.thread_columns + 2;
  if (plan.steps > chunk_steps && plan.build->has_chunks()) take(plan.threads() * thread_sums * real);
  return layout;
}

inline shared_layout lay_out_shared(const norm_problem& problem, const norm_plan& plan) {
  shared_layout layout = lay_out_arrays(problem, plan, ring_bytes(problem, plan, plan.depth));
  layout.dy_ring = ring_offset(problem, plan, dy_operand);
  layout.mask_ring = ring_offset(problem, plan, operand_count);
  return layout;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
