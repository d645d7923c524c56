// Predicts a plan's time. While its tiles stream, that is a soft maximum of four limits: DRAM, an SM's link to L2,
// instruction issue, and one thread's chain of waits. To that come the stalls between the walks, and the launches.
#pragma once

#include "hopper_tuning.hpp"
#include "input.hpp"

#include <cmath>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

class cost_model {
public:
  /// Works out all that is the same for every plan.
  cost_model(const planner_input& input, const tuning& numbers)
      : input_(input), problem_(input.problem), tuned_(numbers), bytes_(tensor_bytes(problem_)),
        walks_((problem_.has(feature::reduces) ? 1 : 0) + (problem_.has(feature::applies) ? 1 : 0)) {
    const double activations = problem_.cheap_activation ? 0 : (problem_.backward ? walks_ : 1);
    const double each = tuned_.element_instructions * (problem_.backward ? 2 : 1) * walks_ +
                        tuned_.activation_instructions * activations;
    // Arithmetic in double has half the rate, and takes twice the instructions.
    plain_step_ =
        walks_ * tuned_.step_instructions + each * problem_.step_elements * (problem_.element_bytes == 8 ? 4 : 1);
    if ((problem_.stages & (bit_of(residual_operand) | bit_of(dresidual_operand) | set_of<own_stage::operands>)) != 0)
      plain_step_ += tuned_.residual_instructions;
  }

  [[nodiscard]] double nanoseconds(const norm_plan& plan, const final_sum_layout& final_sums) const {
    const tile_spread spread = spread_tiles(input_, plan);
    const double waves = std::ceil(spread.tiles / spread.together);
    const double tiles_per_sm = std::ceil(spread.tiles / spread.sms);
    const double blocks_per_sm = spread.together / spread.sms;
    const double warps = static_cast<double>(plan.threads()) / warp_size;
    const auto steps = static_cast<double>(plan.steps);
    const double twice = share_read_twice(problem_, plan);
    const double step = step_instructions(plan, twice);
    const memory_run run = run_of(plan);

    const double link = tiles_per_sm * bytes_ / spread.tiles * tensors_moved(twice) *
                        (1 + run.weight * tuned_.sm_run_bytes * (1 + run.split_ends)) / tuned_.sm_bytes_per_ns;
    const double issue = tiles_per_sm * warps * (steps * step + tile_instructions(plan)) * tuned_.issue_ns;
    const double wait = problem_.walker == walker_kind::strided
                            ? tuned_.line_load_ns
                            : tuned_.load_ns / lookahead_of(problem_.backward, *plan.build);
    const double loading_walks = problem_.queued_inputs > 0 ? walks_ : 1 + twice;
    const double chain = waves * steps * (step * tuned_.instruction_ns + wait * loading_walks);
    double cubes = 0;
    for (const double limit : {dram(plan, spread, run, twice), link, issue, chain}) cubes += limit * limit * limit;

    // All blocks stall together on their first tiles. After that the others on an SM hide a part.
    const bool is_grid = plan.schedule == schedule::grid;
    const double overlap = is_grid ? tuned_.grid_overlap : tuned_.overlap;
    const double unless_grid = problem_.has(feature::reduces) ? 1 : tuned_.streaming_stall_share;
    const double later_waves = (waves - 1) * (is_grid ? tuned_.prefetched_stall_share : unless_grid);
    const double stalls = (tuned_.tile_ns + block_stalls(plan) + exchange(plan, spread)) *
                          (1 + later_waves / (1 + overlap * (blocks_per_sm - 1)));
    const int spare_blocks = final_sum_blocks(input_, plan, final_sums);
    const double work =
        std::cbrt(cubes) * (1 + crowding(plan, final_sums, spare_blocks) + lockstep(plan, blocks_per_sm)) + stalls +
        last_steps(plan, step) + tuned_.warp_launch_ns * std::ceil(blocks_per_sm) * warps +
        (is_grid ? tuned_.grid_launch_ns : 0) + further_work(plan, final_sums, spare_blocks);
    return (std::max)(work, plan.schedule == schedule::cluster ? cluster_start_ns * spread.tiles : 0);
  }

private:
  /// For each block. An H100 starts them hardly faster, however little they do, which is a third of its usual rate.
  static constexpr double cluster_start_ns = 2.5;

  struct memory_run {
    double weight;     ///< What turns a cost for each run into one for each byte.
    double split_ends; ///< 1 if it shares a sector with another tile's, and a half if it shares a line.
  };

  [[nodiscard]] bool has_whole_rows(const norm_plan& plan) const {
    return tile_columns(problem_, plan) >= problem_.sample_columns;
  }

  [[nodiscard]] memory_run run_of(const norm_plan& plan) const {
    const bool row_major = problem_.has(feature::row_major);
    const int64_t down = std::min<int64_t>(plan.threads_down, problem_.run_rows);
    // A part of a row is no better aligned than the rows, which start `pitch` bytes apart.
    const auto run = [&](int64_t bytes, double share, int64_t pitch = 0) {
      const int64_t ends = bytes | pitch;
      return memory_run{share * (ends % 64 == 0 ? tuned_.whole_burst_share : 1) / static_cast<double>(bytes),
                        (ends % 32 != 0 ? 1 : 0) + (ends % 128 != 0 ? 0.5 : 0)};
    };
    const bool strided = problem_.walker == walker_kind::strided;
    if (!row_major && !strided && !problem_.has(feature::skewed_planes))
      return run(down * pack_bytes, tuned_.plane_run_share);
    // Planes that are no longer than a step start and end inside sectors, which are whole only if the tile has their
    // neighbours too.
    const memory_run downwards =
        down < problem_.run_rows
            ? run(down * pack_bytes, tuned_.plane_run_share)
            : memory_run{tuned_.short_plane_share / static_cast<double>(down * pack_bytes * plan.threads_across), 1.5};
    if (!row_major) return downwards;
    const int64_t threads =
        plan.threads_across * (has_whole_rows(plan) ? down * (strided ? problem_.step_elements : 1) : 1);
    const memory_run across =
        strided
            ? run(threads * problem_.element_bytes, tuned_.line_run_share)
            : run(threads * pack_bytes, 1, has_whole_rows(plan) ? 0 : problem_.sample_columns * problem_.element_bytes);
    if (!problem_.has(feature::crossed | feature::transposed)) return across;
    const memory_run other = strided ? downwards : run(down * problem_.element_bytes, tuned_.transposed_run_share);
    return {(across.weight * (strided ? 1 : tuned_.crossing_run_share) + other.weight) / 2,
            (across.split_ends + other.split_ends) / 2};
  }

  [[nodiscard]] double tensors_moved(double read_again) const {
    return problem_.kept_inputs * (1 + read_again) + problem_.queued_inputs + problem_.outputs;
  }

  [[nodiscard]] double dram(const norm_plan& plan, const tile_spread& spread, const memory_run& run,
                            double twice) const {
    const double pressure =
        bytes_awaiting_second_read(problem_, plan, spread) / (input_.device.l2_bytes * tuned_.l2_share);
    const double misses = pressure * pressure / (1 + pressure + pressure * pressure);
    const bool one_wave = spread.together >= spread.tiles;
    double tensors = tensors_moved(twice * (tuned_.l2_hit_share + (1 - tuned_.l2_hit_share) * misses)) *
                     (1 + run.weight * (one_wave ? tuned_.one_wave_run_share : 1) *
                              (tuned_.dram_run_bytes + tuned_.split_sector_bytes * run.split_ends));
    if ((problem_.stages & masking_stages) != 0 && problem_.has(feature::row_major) && !has_whole_rows(plan))
      tensors += (one_wave ? tuned_.mask_row_bytes : tuned_.late_mask_row_bytes) *
                 (problem_.backward ? tuned_.mask_read_share : 1) / (plan.threads_across * pack_bytes);
    if (problem_.walker == walker_kind::strided && !has_whole_rows(plan))
      tensors += shared_sector_bytes(plan, one_wave) / (plan.threads_across * problem_.element_bytes);
    return bytes_ * tensors * (1 + drift(plan)) / input_.device.dram_bytes_per_ns;
  }

  /// What a strided tile's part of a row costs for the sectors that it shares with its neighbours.
  [[nodiscard]] double shared_sector_bytes(const norm_plan& plan, bool one_wave) const {
    if (problem_.has(feature::ragged)) return one_wave ? tuned_.split_sector_bytes : tuned_.late_sector_bytes;
    if (!problem_.has(feature::row_major) || plan.threads_across * problem_.element_bytes % sector_bytes == 0) return 0;
    if (!problem_.writes_across) return tuned_.cut_read_bytes;
    return one_wave ? tuned_.cut_write_bytes : tuned_.late_sector_bytes;
  }

  /// Short tiles that the hardware hands out keep all SMs busy to the end, and keep their accesses close together.
  [[nodiscard]] double drift(const norm_plan& plan) const {
    if (plan.schedule == schedule::grid) return tuned_.long_walk_loss + (plan.stash > 0 ? tuned_.stash_loss : 0);
    const auto steps = static_cast<double>(plan.steps);
    const bool refills = !problem_.has(feature::reduces) && plan.steps > lookahead_of(problem_.backward, *plan.build);
    return tuned_.long_walk_loss * steps / (steps + long_lookahead) + (refills ? tuned_.refill_loss : 0);
  }

  /// What the blocks of a grid lose to the others on their SMs.
  [[nodiscard]] double crowding(const norm_plan& plan, const final_sum_layout& sums, int spare_blocks) const {
    if (plan.schedule != schedule::grid || plan.blocks() <= input_.grid_sms) return 0;
    const int64_t polled =
        spare_blocks == 0 ? 0 : (std::min)(sums.pairs / spare_blocks, int64_t{plan.threads()} * final_sum_batch);
    return tuned_.uneven_team_loss * std::log2(static_cast<double>(plan.team_size())) +
           tuned_.polling_loss * static_cast<double>(polled);
  }

  /// What the transposing walker loses to its barriers, and to copies that straddle lines of shared memory.
  [[nodiscard]] double lockstep(const norm_plan& plan, double blocks_per_sm) const {
    if (!problem_.has(feature::transposed)) return 0;
    const bool is_even = (plan.threads_down & (plan.threads_down - 1)) == 0;
    return tuned_.lockstep_loss / blocks_per_sm + (is_even ? 0 : tuned_.uneven_run_loss);
  }

  [[nodiscard]] double step_instructions(const norm_plan& plan, double twice) const {
    if (problem_.walker == walker_kind::strided) return plain_step_ + tuned_.line_instructions * tensors_moved(twice);
    const int extras = (plan.build->is_general() ? 1 : 0) + (problem_.has(feature::ragged | feature::row_gaps) ? 1 : 0);
    return (plain_step_ + walks_ * extras * tuned_.general_step_instructions) *
           (problem_.has(feature::transposed) ? tuned_.transposing_factor : 1);
  }

  [[nodiscard]] double tile_instructions(const norm_plan& plan) const {
    const double columns = tuned_.column_instructions * tile_columns(problem_, plan) / plan.threads() +
                           (problem_.walker == walker_kind::strided ? tuned_.strided_tile_instructions : 0);
    if (!problem_.has(feature::reduces))
      return tuned_.streaming_tile_factor * tuned_.tile_instructions + tuned_.streaming_column_share * columns;
    return (plan.schedule == schedule::two_kernels ? 2 : 1) * (tuned_.tile_instructions + columns) +
           (problem_.has(feature::straddling) ? tuned_.straddling_instructions : 0) +
           (problem_.has(feature::sums_columns) ? tuned_.column_sum_instructions * problem_.thread_columns : 0);
  }

  /// With nothing to reduce, a thread's last loads arrive together, and DRAM is idle while it works through them.
  [[nodiscard]] double last_steps(const norm_plan& plan, double step) const {
    if (problem_.has(feature::reduces)) return 0;
    const int64_t in_flight = std::min<int64_t>(plan.steps, lookahead_of(problem_.backward, *plan.build));
    return static_cast<double>(in_flight) * step * tuned_.last_instruction_ns;
  }

  /// A block's barriers, and its merging of partials between them.
  [[nodiscard]] double block_stalls(const norm_plan& plan) const {
    if (!problem_.has(feature::reduces)) return tuned_.streaming_warp_ns * plan.threads() / warp_size;
    const double barriers = tuned_.barrier_warp_ns * plan.threads() / warp_size;
    if (sends_by_warp(problem_, plan)) return barriers;
    const subwarp_job job = domain_job(problem_, plan);
    const int64_t rounds = ceil_div(int64_t{plan.slice_domains} << job.subwarp_log2, plan.threads());
    const int64_t batches = ceil_div(job.items, int64_t{partial_batch} << job.subwarp_log2);
    return barriers + tuned_.batch_ns * static_cast<double>(rounds * batches);
  }

  [[nodiscard]] double exchange(const norm_plan& plan, const tile_spread& spread) const {
    const auto team = static_cast<double>(plan.team_size());
    if (plan.schedule == schedule::cluster)
      return team * (tuned_.cluster_block_ns + tuned_.cluster_message_ns * plan.slice_domains);
    if (!uses_global_messages(plan)) return 0;
    return tuned_.message_trip_ns * (scatters_reduction(plan) ? 2 : 1) + tuned_.team_doubling_ns * std::log2(team) +
           tuned_.message_read_ns * team * static_cast<double>(domains_to_merge(plan)) * spread.together;
  }

  /// A second launch of the tiles, and final sums that no spare blocks take meanwhile.
  [[nodiscard]] double further_work(const norm_plan& plan, const final_sum_layout& sums, int spare_blocks) const {
    const double second_launch = plan.schedule == schedule::two_kernels ? tuned_.launch_ns : 0;
    if (sums.workers == 0 || spare_blocks > 0) return second_launch;
    return second_launch + (sums_in_grid(problem_, plan, sums) ? tuned_.grid_final_sum_ns : tuned_.launch_ns) +
           tuned_.final_sum_pair_ns * static_cast<double>(sums.pairs);
  }

  const planner_input& input_;
  const norm_problem& problem_;
  tuning tuned_;
  double bytes_;
  double walks_;
  double plain_step_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
