// What the host tells a norm kernel. The first read of each 64 bytes stalls a warp for some 150 cycles, one after
// another. So fields are packed in the order in which a plain call needs them, and what only rare calls need comes
// last.
#pragma once

#include "../plan/norm_memory.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// What one launch does. A whole call reduces, settles and applies, and two kernels split that between them.
struct norm_stages {
  bool across : 1;
  bool joined : 1;   ///< A row has several pixels.
  bool reshaped : 1; ///< A batch norm's channel is spread over neighbouring columns, or over samples.
  bool wide : 1;     ///< A tile may have more columns than threads.
  bool batch_norm : 1;
  bool modulated : 1;        ///< There is a bias, a scale or a shift.
  bool float_parameters : 1; ///< Otherwise gamma and beta have the element type.
  bool own_totals : 1;       ///< As `norm_request::needs_own_totals`.
  bool given_rstd : 1;       ///< Rather than a variance.
  bool lone_elements : 1;    ///< The domains are known to have one element each.
  bool shrinks_far : 1;      ///< Epsilon hides the small variances that underflow when x is shrunk a lot.
  bool ragged : 1;           ///< Planes start or end inside a pack.
  bool repeats : 1;          ///< A team may take more than one slice.

  bool reduces : 1; ///< Walks down the rows.
  bool merges : 1;  ///< Folds what that gave into domains.
  bool warps_publish : 1;
  bool clustered : 1;
  bool posts : 1;    ///< Leaves its partial sums in the mailbox.
  bool collects : 1; ///< Takes its team's from there.
  bool relays : 1;
  bool settles : 1;        ///< Turns totals into results.
  bool records_totals : 1; ///< Writes them out too, or moves running statistics by them.
  bool applies : 1;

  bool sums_parameters : 1; ///< These three are group norm's gradients, by `pending_kind`.
  bool sums_modulation : 1;
  bool sums_bias : 1;
  bool one_row_part : 1;
  bool finishes : 1; ///< Completes those sums itself, to spare a kernel.
  bool has_dependent : 1;

  bool drops_inputs : 1;  ///< L2 gives up an input's lines first, once they have been read for the last time.
  bool drops_outputs : 1; ///< Likewise an output's, so that they do not push out what will be read again.
  int first_dropped_step; ///< On the walk down.
};

/// A plan in the form that threads need, with every division prepared.
struct norm_tiling {
  divisor<uint32_t> team_size, column_parts;
  divisor<uint32_t> neighbours; ///< `units` if threads lie across the rows, otherwise `lanes`.
  divisor<uint32_t> sample_columns;
  int units = 0;
  int lanes = 0;
  int threads = 0;
  int fewest_steps = 0;
};

/// The sizes that a walker counts in its own `Index`.
template <class Index>
struct norm_extents {
  Index columns = 0;
  Index slice_columns = 0;
  Index longer_lanes = 0; ///< Threads that start above this row take one step more than `fewest_steps`.
  Index row_step = 0;
};

/// How domains fall to slices, and slices to teams.
template <class Index>
struct norm_slicing {
  Index domains = 0;
  Index slices = 0;
  int teams = 0;
  int slice_domains = 0;
};

/// An `operand_layout` as the packed walkers want it.
struct packed_layout {
  char* base = nullptr;
  uint32_t sample_stride = 0; ///< In elements.
  uint32_t column_stride = 0;
  uint32_t row_stride = 0;  ///< In packs. For planes, the gap between the end of one and the start of the next.
  uint32_t step_stride = 0; ///< `row_stride` times `row_step`. These two may wrap: only sums of them are used.
};

/// The small arrays that every call reads. Each may be null.
struct column_sources {
  const void* gamma = nullptr;
  const void* beta = nullptr;
  const void* mean = nullptr;   ///< The statistics to use, or the running ones to update.
  const void* spread = nullptr; ///< rstd or a variance.
};

struct modulation_sources {
  sample_channel_view<const void> bias, scale, shift;
};

/// Who merges what. Crews are given as powers of two.
struct norm_folds {
  unit_kind units = unit_kind::within_run;
  int deposit_pitch = 0;
  int domain_crew = 0;
  int team_crew = 0;
  int letters = 0; ///< For each domain.
};

/// The same for group norm backward's sums over each column.
struct column_folds {
  int crew = 0;
  int spare_threads = 0;
};

/// A float or a double, whichever the kernel computes in. Narrowing is slow enough on a GPU to leave it to the host.
struct real_constant {
  uint64_t bits = 0;
};

/// What turns a domain's own total into its result.
struct domain_constants {
  real_constant epsilon;
  real_constant mean_weight; ///< These two are 0 where the elements are too few.
  real_constant variance_weight;
};

/// Where group norm's gradients wait for their last sum.
struct pending_pairs {
  uint64_t* pairs = nullptr;
  int64_t count = 0;
  int64_t part_pairs = 0; ///< Samples times channels.
  int64_t first_pairs[pending_kinds] = {};
  real_constant plane_size;
};

/// The rest of what `finish_gradients` needs.
struct finishing_work {
  int64_t workers = 0;
  int first_block = 0; ///< Of those that do it.
  pending_layout layout;
  divisor<uint64_t> channels;
};

/// What the strided walker has in place of the packed walkers' 32-bit fields.
struct strided_layout {
  norm_extents<int64_t> extents;
  norm_slicing<int64_t> slicing;
  divisor<uint64_t> sample_columns;
  int row_axes = 0;
  int64_t run_elements = 0;                      ///< Along the innermost row axis.
  divisor<uint64_t> row_sizes[max_row_axes - 1]; ///< The innermost in steps.
  operand_layout operands[operand_count];
  uint64_t element_spacings[operand_count] = {};
};

struct norm_parameters {
  // For the first loads.
  norm_stages stages = {};
  norm_tiling tiling;
  norm_extents<int> extents;
  packed_layout x;
  column_sources sources;
  norm_slicing<int> slicing;
  divisor<uint32_t> run_columns;
  int plane_elements = 0;
  divisor<uint32_t> plane_packs;
  int depth = 0;

  // For the rest of a plain forward.
  packed_layout result;
  void* saved_mean = nullptr;
  void* saved_rstd = nullptr;
  domain_constants constants;
  norm_folds folds;
  shared_layout shared;

  // For a plain backward, and for a grid.
  packed_layout dy;
  uint64_t* mailbox = nullptr;
  column_folds column_sums;
  pending_pairs pending;

  // For some calls.
  domain_statistics statistics;
  channel_gradients gradients;
  modulation_sources modulation;
  uint64_t* relayed_totals = nullptr;
  divisor<uint32_t> channel_columns;
  divisor<uint32_t> copy_columns;
  packed_layout residual, dresidual;
  std::uint8_t* relu_mask = nullptr;
  NORMSHIFT_NAMESPACE::residual_mode residual_mode = residual_mode::none;
  bool has_given_sums = false;
  finishing_work finishing;
  strided_layout strided;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
