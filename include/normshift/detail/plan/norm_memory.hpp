// The memory that a plan takes: a block's shared memory, and the workspace.
#pragma once

#include "norm_plan.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// One block's partial sums for one domain, as they cross to another block.
constexpr int letter_bytes(int element_bytes) { return 4 * statistic_bytes(element_bytes); }

inline constexpr int inbox_bytes = 32;

/// Byte offsets into a block's shared memory. `tile_memory` says what each array is.
struct shared_layout {
  int coefficients = 0;
  int deposits = 0;
  int counts = 0;
  int given = 0;
  int totals = 0;
  int results = 0;
  int inbox = 0; ///< Its letters start `inbox_bytes` further on.
  // A plain forward needs none of the rest.
  int dy_ring = 0; ///< The ring of x is at 0.
  int side_ring = 0;
  int factors = 0;
  int column_deposits = 0;
  int centred_deposits = 0;
  int bias_terms = 0;
  int bytes = 0;
};

/// The distance between the deposits of two segments. Where each column is one, it is odd, so that a unit's many
/// stores do not meet in one bank. Elsewhere a run's deposits have to follow each other without a gap.
inline int deposit_pitch(const norm_problem& problem, const norm_plan& plan) {
  return kind_of_units(problem) == unit_kind::own_runs ? plan.lanes | 1 : plan.lanes;
}

inline shared_layout lay_out_shared(const norm_problem& problem, const norm_plan& plan) {
  shared_layout layout;
  const auto take = [&layout](int64_t bytes) {
    const int offset = layout.bytes;
    layout.bytes += static_cast<int>(round_up(bytes, 32));
    return offset;
  };
  const int64_t slots = int64_t{plan.depth} * plan.threads();
  const int64_t residual_slots =
      problem.backward ? slots : (std::min)(plan.depth, +short_lookahead) * int64_t{plan.threads()};
  const int64_t mask_bytes = problem.backward && problem.has_mask ? slots * 4 : 0;
  take(slots * pack_bytes);
  layout.dy_ring = take(problem.backward ? slots * pack_bytes : 0);
  layout.side_ring = take(problem.reads_residual ? residual_slots * pack_bytes : mask_bytes);

  const int64_t real = statistic_bytes(problem.element_bytes);
  const int64_t columns = tile_columns(problem, plan);
  const int64_t padded_unit = problem.unit_columns() | 1;
  const int64_t domains = plan.slice_domains;
  layout.coefficients = take(plan.units * padded_unit * 4 * real);
  layout.results = take((domains + domains / problem.unit_columns()) * 2 * real);
  if (!problem.reduces) return layout;

  const unit_kind units = kind_of_units(problem);
  const int64_t segments = plan.units + (units == unit_kind::within_run ? 0 : domains * problem.copies);
  const int64_t counted = units == unit_kind::own_runs ? plan.units : segments;
  const int64_t pitch = warps_publish(problem, plan) ? 0 : deposit_pitch(problem, plan);
  layout.deposits = take(segments * pitch * 2 * real);
  layout.counts = take(problem.backward ? 0 : counted * pitch * real);
  layout.given = take(domains * 2 * real);
  layout.totals = take(domains * (problem.backward ? 2 : 3) * real);
  if (plan.schedule == schedule::cluster || warps_publish(problem, plan))
    layout.inbox = take(inbox_bytes + domains * team_job(problem, plan).items * letter_bytes(problem.element_bytes));
  if (problem.column_sums()) {
    layout.factors = take(columns * 4 * real);
    layout.column_deposits = take(plan.threads() * padded_unit * 2 * real);
  }
  if (problem.bias_sums) {
    layout.centred_deposits = take(plan.threads() * padded_unit * real);
    layout.bias_terms = take(columns * 2 * real);
  }
  // Last, as `sum_in_stretches` expects: three sums for each of a thread's columns, or two and a count.
  const int64_t thread_sums = problem.backward ? 3 * problem.unit_columns() : 2 * problem.unit_columns() + 1;
  if (step_count(problem, plan) > stretch_steps && kind_of_kernel(problem, plan) == kernel_kind::general)
    take(plan.threads() * thread_sums * real);
  return layout;
}

/// Group norm's gradients wait for their last sum in pairs: dgamma and dbeta, dscale and dshift, and dbias alone.
enum pending_kind : int { pending_parameters, pending_modulation, pending_bias, pending_kinds };

inline constexpr int pending_batch = 16;

/// A matrix of pairs whose rows have to be added up. It has no outputs if the call has no such gradient, or if the
/// tiles can write it themselves.
struct pending_sum {
  int64_t outputs = 0;
  int64_t items = 0;
  int64_t first_pair = 0;
  int64_t first_worker = 0;
  int crew_log2 = 0;

  [[nodiscard]] int64_t end_pair() const { return first_pair + outputs * items; }
  [[nodiscard]] int64_t end_worker() const { return first_worker + round_up(outputs << crew_log2, warp_size); }
};

struct pending_layout {
  pending_sum sums[pending_kinds];

  [[nodiscard]] int64_t pairs() const { return sums[pending_kinds - 1].end_pair(); }
  [[nodiscard]] int64_t workers() const { return sums[pending_kinds - 1].end_worker(); }
};

/// With no row parts, which is how an empty tensor gets here, every sum comes out as 0.
inline pending_layout lay_out_pending(int64_t samples, int64_t channels, int64_t row_parts,
                                      const bool (&wanted)[pending_kinds]) {
  pending_layout layout;
  pending_sum previous;
  for (int kind = 0; kind < pending_kinds; ++kind) {
    pending_sum& sum = layout.sums[kind];
    sum.first_pair = previous.end_pair();
    sum.first_worker = previous.end_worker();
    const bool over_batch = kind == pending_parameters;
    if (wanted[kind] && (over_batch || row_parts != 1)) {
      sum.outputs = over_batch ? channels : samples * channels;
      sum.items = over_batch ? samples * row_parts : row_parts;
      sum.crew_log2 = crew_job(warp_size, 1, sum.items, pending_batch).crew_log2;
    }
    previous = sum;
  }
  return layout;
}

inline pending_layout lay_out_pending(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.column_sums()) return {};
  return lay_out_pending(problem.columns / problem.sample_columns, problem.sample_columns / problem.copies,
                         plan.row_parts, {problem.parameter_sums, problem.modulation_sums, problem.bias_sums});
}

inline constexpr int workspace_alignment = 32;

/// Byte offsets into the workspace, once that is aligned.
struct workspace_layout {
  int64_t relayed_totals = 0; ///< The mailbox is at 0.
  int64_t pending = 0;
  int64_t bytes = 0; ///< With room to align.
};

inline workspace_layout lay_out_workspace(const norm_problem& problem, const norm_plan& plan) {
  const int64_t part_bytes = problem.domains() * letter_bytes(problem.element_bytes);
  workspace_layout layout;
  layout.relayed_totals = uses_mailbox(plan) ? part_bytes * plan.team_size() : 0;
  layout.pending = layout.relayed_totals + (relays_totals(plan) ? part_bytes : 0);
  layout.bytes = layout.pending + lay_out_pending(problem, plan).pairs() * 2 * statistic_bytes(problem.element_bytes);
  if (layout.bytes > 0) layout.bytes += workspace_alignment;
  return layout;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
