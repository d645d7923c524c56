// What the host tells a norm kernel. Each part of the kernel takes references to its own fields in its constructor, and
// sees no others.
#pragma once

#include "../../../core/input_head.hpp"
#include "../../../core/line_layout.hpp"
#include "../reduce/parameters.hpp"
#include "builds.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A plan in the form that threads need, with every division prepared.
struct norm_tiling {
  divisor<uint32_t> team_size, column_splits;
  divisor<uint32_t> neighbours; ///< `threads_across` in a row-major tile, otherwise `threads_down`.
  divisor<uint32_t> sample_columns;
  int threads_across = 0;
  int threads_down = 0;
  int threads = 0;
  int fewest_steps = 0;
};

/// The sizes that a walker counts in its own `Index`.
template <class Index>
struct norm_extents {
  Index columns = 0;
  Index slice_columns = 0;
  Index longer_rows = 0; ///< Threads that start above this row take one step more than `fewest_steps`.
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

inline constexpr int max_row_axes = max_rank - 1;

/// Where one tensor keeps the matrix. Strides count bytes.
struct operand_layout {
  char* base = nullptr; ///< Null for a tensor that the call does not touch.
  int64_t sample_stride = 0;
  int64_t column_stride = 0;
  int64_t row_strides[max_row_axes] = {};
  axis_repeats repeats = {};
  int unused = 0;
};

/// The same in 32 bits, for the walkers that take packs.
struct packed_layout {
  char* base = nullptr;
  uint32_t sample_stride = 0; ///< In elements, since a column may start inside a pack.
  uint32_t column_stride = 0;
  uint32_t row_stride = 0;  ///< In packs. For planes, the gap between the end of one and the start of the next.
                            ///< A broadcast operand has the elements from one plane to the next.
  uint32_t step_stride = 0; ///< `row_stride` times `row_step`. These two may wrap: only sums of them are used.
};

struct plane_shape {
  int elements = 0;
  divisor<uint32_t> packs;
};

/// Who merges what on the way from threads to a domain's total.
struct reduction_layout {
  std::uint16_t partial_pitch = 0;
  std::uint8_t domain_subwarp_log2 = 0;
  std::uint8_t team_subwarp_log2 = 0;
  int messages = 0; ///< For each domain.
};

/// The same for group norm backward's sums over each column.
struct column_reduction {
  int subwarp_log2 = 0;
  int spare_threads = 0;
};

/// Byte offsets into a block's shared memory. `tile_memory` says what each array is.
struct shared_layout {
  int coefficients = 0;
  int thread_partials = 0;
  int counts = 0;
  int given = 0;
  int totals = 0;
  int results = 0;
  int mbarrier = 0; ///< The messages start `mbarrier_bytes` further on.
  // A common forward needs none of the rest.
  int dy_ring = 0; ///< The ring of x is at 0.
  int mask_ring = 0;
  int factors = 0;
  int column_partials = 0;
  int centred_partials = 0;
  int dx_terms = 0;
  int bytes = 0;
};

/// Those of a grid's roll call, just ahead of its messages. They start blank too, which is -1.
struct alignas(workspace_alignment) grid_counters {
  int present;
  int taken_turns;
  int ended_turns;
};

/// For the kernel that blanks a grid's workspace.
struct blanking_parameters {
  uint64_t* first = nullptr;
  int64_t words = 0;
  input_head x_head, dy_head;
};

/// The tiles' shares of group norm's gradients, in the workspace.
struct gradient_partials {
  uint64_t* pairs = nullptr;
  int64_t split_pairs = 0; ///< Samples times channels.
  int64_t first_pairs[gradient_kinds] = {};
  real_constant plane_size;
};

/// One operand of a packed walker. x, the result and dy have their `layout` earlier in the parameters too.
struct packed_record {
  packed_layout layout;
  int ring = 0; ///< Its byte offset in shared memory.
  /// In packs, and they may wrap. They are the columns walker's `feature::row_gaps`, and the first is the planes
  /// walker's `feature::sample_gaps`. A call that upsamples has the strides of its outer row axes here.
  uint32_t gaps[max_row_axes - 1] = {};
  /// For `feature::skewed_planes`: the pack that the tensor ends inside, if any, and how much of it may be read.
  const char* last_pack = nullptr;
  uint32_t last_bytes = 0;
  axis_repeats repeats = {};
};

/// One operand of the strided walker.
struct strided_record {
  operand_layout layout; ///< Along the axis of the lines its stride is from line to line.
  line_layout lines;
  uint32_t longest_stride = 0; ///< The lower half of that along the longest row axis.
  int ring = 0;
};

/// For `feature::skewed_planes`. They count elements, and are the same in every operand.
struct plane_skew {
  uint32_t lead = 0; ///< From `base`, which is rounded down to a pack, to the tensor's start.
  uint32_t skew = 0; ///< What is left over from the whole packs between two planes of a column.
};

/// For `feature::short_row`.
struct short_row {
  uint32_t number = 0;
  int columns = 0;
};

/// How columns map to channels where they are not one to one.
struct channel_map {
  divisor<uint32_t> channel_columns;
  divisor<uint32_t> pixel_columns;
  int pixel_lanes_log2 = 0; ///< So many of the lanes that merge a domain take different pixels of a row.
  int unused = 0;
};

/// The border at the ends of y's rows: one element, or none.
struct row_ends {
  std::uint16_t before = 0;
  std::uint16_t after = 0;
  padding_mode mode = padding_mode::zeros;
};

/// What the strided walker has in place of the packed walkers' 32-bit fields.
struct strided_layout {
  norm_extents<int64_t> extents;
  norm_slicing<int64_t> slicing;
  divisor<uint64_t> sample_columns;
  row_ends ends;
  int staging = 0;                                ///< Where in shared memory unaligned lines are staged.
  uint32_t last_valid = 0;                        ///< The elements of a line that is the last along its axis.
  uint32_t last_line = ~0U;                       ///< Which that is, if the axis is the innermost,
  uint32_t first_last_row = ~0U;                  ///< or the first row that is one, if it is the outermost.
  divisor<uint32_t> row_sizes[max_row_axes];      ///< The axis of the lines counts those.
  divisor<uint64_t> wide_row_sizes[max_row_axes]; ///< In their place with `feature::wide_rows`.
};

/// The first read of each 64 bytes stalls a warp for some 150 cycles, one after another. So fields are in the order in
/// which a common call needs them. Add new ones to the last group.
struct norm_parameters {
  // For the first loads.
  launch_needs needs;
  norm_tiling tiling;
  norm_extents<int> extents;
  packed_layout x;
  column_sources sources;
  norm_slicing<int> slicing;
  divisor<uint32_t> run_columns;
  plane_shape plane;
  int depth = 0;

  // For the rest of a forward.
  packed_layout result;
  saved_statistics saved;
  domain_constants constants;
  int first_evicted_step = 0;
  reduction_layout reduction;
  shared_layout shared;

  int unused = 0;

  // For a backward, and for a grid.
  packed_layout dy;
  uint64_t* messages = nullptr;
  column_reduction column_sums;
  gradient_partials partials;

  // For some calls.
  domain_statistics statistics;
  channel_gradients gradients;
  matrix_sources matrices;
  uint64_t* shared_totals = nullptr;
  channel_map channels;
  std::uint8_t* mask = nullptr;
  final_sum_work final_sums;
  divisor<uint32_t>
      gap_rows[max_row_axes - 1]; ///< After which each of `packed_record::gaps` comes, or the axes' sizes.
  plane_skew skew;
  int stash = 0;
  int next_tile_steps = 0; ///< Those that a block of a grid prefetches while it waits for its team.
  int patience = 0;        ///< How often a block of a grid looks for the others before it gives up on them.
  conversion_parameters conversion;
  int64_t join = 0;               ///< The first channel of x2 and dx2.
  int joins_sum = 0;              ///< Not 0 if a sum waits in dx and dx2.
  divisor<uint32_t> column_lines; ///< The transposing walker's packs in each column of a step.
  short_row last_row;
};

struct strided_parameters : norm_parameters {
  strided_layout strided;
};

// Where the groups above end. Parameters start 16 bytes into a cache line, so these fill the lines that they touch.
inline constexpr int first_loads_end = NORMSHIFT_OFFSETOF(norm_parameters, result);
inline constexpr int forward_end =
    NORMSHIFT_OFFSETOF(norm_parameters, shared) + NORMSHIFT_OFFSETOF(shared_layout, dy_ring);
inline constexpr int grid_forward_end = NORMSHIFT_OFFSETOF(norm_parameters, column_sums);
inline constexpr int backward_end = NORMSHIFT_OFFSETOF(norm_parameters, statistics);
inline constexpr int gradients_end = NORMSHIFT_OFFSETOF(norm_parameters, matrices);
static_assert(first_loads_end <= 200 && forward_end <= 304 && grid_forward_end <= 368 && backward_end <= 432,
              "a common call would wait for one more cache line of parameters");

} // namespace detail
NORMSHIFT_END_NAMESPACE
