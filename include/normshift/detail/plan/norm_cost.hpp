// Predicts a plan's time, as a soft maximum of four limits: DRAM, an SM's port to L2, instruction issue, and the chain
// of waits within one tile. Only the order of the predictions matters, so they also serve other devices.
#pragma once

#include "cost_weights.hpp"
#include "norm_candidates.hpp"

#include <cmath>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// How a plan's tiles fall on the SMs.
struct tile_spread {
  double tiles;
  double together; ///< Tiles that are under way at once.
  double sms;      ///< That get any.
};

inline tile_spread spread_tiles(const planner_input& input, const norm_plan& plan) {
  const int shared_bytes = lay_out_shared(input.problem, plan).bytes;
  const int64_t resident = (std::max)(1, resident_blocks(input.device, input.kernel, plan.threads(), shared_bytes));
  int64_t sms = input.device.sms;
  int64_t places = sms * resident;
  if (plan.schedule == schedule::cluster && plan.team_size() > 2) {
    // A cluster stays within a group of 16 or so SMs, and on most chips one such group is short of some.
    constexpr int64_t group = 16;
    const int64_t groups = std::max<int64_t>(1, sms / group);
    const auto clusters_in = [&](int64_t group_sms) {
      return group_sms < plan.team_size() ? 0 : group_sms * resident / plan.team_size();
    };
    places = std::max<int64_t>(1, (groups - 1) * clusters_in(group) + clusters_in(group - 6)) * plan.team_size();
    sms = (std::min)(sms, places / resident + 1);
  }
  const double tiles = static_cast<double>(slice_count(input.problem, plan)) * static_cast<double>(plan.team_size());
  const int64_t together = (std::min)(places, plan.blocks());
  return {tiles, static_cast<double>(together), static_cast<double>((std::min)(sms, together))};
}

inline double tensor_bytes(const norm_problem& problem) {
  const int row_bytes = problem.element_bytes * problem.step_elements() / problem.unit_columns();
  return static_cast<double>(problem.columns) * static_cast<double>(problem.rows) * row_bytes;
}

/// The share of the inputs that is read twice.
inline double share_read_twice(const norm_problem& problem, const norm_plan& plan) {
  if (!problem.reduces || !problem.applies) return 0;
  return keeps_on_chip(problem, plan) ? 1 - plan.depth / (std::max)(1.0, static_cast<double>(step_count(problem, plan)))
                                      : 1;
}

/// What L2 would have to hold for no second read to reach DRAM.
inline double bytes_awaiting_second_read(const planner_input& input, const norm_plan& plan) {
  const tile_spread spread = spread_tiles(input, plan);
  const double under_way = plan.schedule == schedule::two_kernels ? 1 : spread.together / spread.tiles;
  return tensor_bytes(input.problem) * input.problem.inputs() * share_read_twice(input.problem, plan) * under_way;
}

class cost_model {
public:
  cost_model(const planner_input& input, const norm_plan& plan, const cost_weights& weights)
      : input_(input), problem_(input.problem), plan_(plan), weights_(weights), spread_(spread_tiles(input, plan)),
        steps_(static_cast<double>(step_count(problem_, plan))), twice_(share_read_twice(problem_, plan)),
        launches_(plan.schedule == schedule::two_kernels ? 2 : 1) {}

  [[nodiscard]] double microseconds() const {
    const double waves = std::ceil(spread_.tiles / spread_.together);
    const double tiles_an_sm = std::ceil(spread_.tiles / spread_.sms);
    const double warps = static_cast<double>(plan_.threads()) / warp_size;
    const double tile_bytes = tensor_bytes(problem_) / spread_.tiles;

    const double port =
        tiles_an_sm * tile_bytes * tensors_moved(twice_) * waste(weights_.port_bytes_a_run) * weights_.port;
    const double issue = tiles_an_sm * warps * (steps_ * step_instructions() + tile_instructions()) * weights_.issue;
    const double stalls =
        tile_instructions() * (weights_.tile_latency + weights_.tile_warp_latency * warps) + folds() + exchange();
    const double chain = waves * (stalls + steps_ * (step_instructions() * weights_.step_latency + load_latency()));
    double sum = 0;
    for (const double limit : {dram(), port, issue, chain}) sum += limit * limit * limit;

    // Other blocks on the SM cover a part of a tile's stalls, less so when a grid keeps them all in step.
    const double cover = plan_.schedule == schedule::grid ? weights_.grid_cover : weights_.cover;
    const double exposed = stalls * (1 + (waves - 1) / (1 + cover * (spread_.together / spread_.sms - 1)));
    const double exposure = problem_.reduces ? weights_.exposed_stall : weights_.exposed_applying_stall;
    return std::cbrt(sum) * idleness() + exposure * exposed + weights_.exposed_issue * issue / waves + launches();
  }

private:
  /// Three SMs in four just saturate an H100's memory, but need not on a device with more bandwidth for each. So a
  /// tensor that has plenty for every SM is steered to plans that use them.
  [[nodiscard]] double idleness() const {
    const bool plenty = tensor_bytes(problem_) >= 65536.0 * input_.device.sms;
    return plenty && spread_.sms < 0.8 * input_.device.sms ? 1.2 : 1;
  }

  [[nodiscard]] double tensors_moved(double read_again) const {
    return problem_.inputs() * (1 + read_again) + problem_.outputs +
           (!problem_.backward && problem_.reads_residual ? 1 : 0);
  }

  [[nodiscard]] bool has_whole_rows() const {
    return int64_t{plan_.units} * problem_.unit_columns() >= problem_.sample_columns;
  }

  /// Each run of neighbouring bytes costs a little extra, and more if it shares its end sectors with other blocks.
  [[nodiscard]] double waste(double bytes_a_run) const {
    const double access = problem_.pack_elements() * problem_.element_bytes;
    const double lanes = std::min<double>(plan_.lanes, static_cast<double>(problem_.run_rows));
    const double run = access * (problem_.across ? plan_.units * (has_whole_rows() ? lanes : 1) : lanes);
    const double split =
        (std::fmod(run, 32) != 0 ? weights_.split_sector : 0) + (std::fmod(run, 128) != 0 ? weights_.split_line : 0);
    return 1 + bytes_a_run * (problem_.across ? 1 : weights_.plane_run) * (1 + split + weights_.short_run / run) / run;
  }

  /// In tensors. A narrow tile has only a few bytes of each sector of the ReLU mask.
  [[nodiscard]] double mask_waste() const {
    if (!problem_.has_mask || !problem_.across || has_whole_rows()) return 0;
    return (problem_.backward ? weights_.mask_read : weights_.mask_write) / plan_.units;
  }

  /// Short tiles that the hardware hands out keep all SMs busy to the end, and keep the accesses close together.
  [[nodiscard]] double drift() const {
    const auto share = [](double amount, double half) { return amount / (amount + half); };
    if (problem_.reduces)
      return 1 + weights_.long_tile * (plan_.schedule == schedule::grid ? 1 : share(steps_, weights_.short_tile));
    const double refills = steps_ > lookahead(problem_, plan_) ? weights_.refill : 0;
    return 1 + refills +
           weights_.long_applying_tile * share(steps_, weights_.short_applying_tile) *
               share(tensor_bytes(problem_), weights_.small_tensor);
  }

  [[nodiscard]] double dram() const {
    const double pressure = bytes_awaiting_second_read(input_, plan_) / (input_.device.l2_bytes * weights_.useful_l2);
    const double misses = pressure * pressure / (1 + pressure + pressure * pressure);
    const double read_again = twice_ * (weights_.l2_hit + (1 - weights_.l2_hit) * misses);
    const double tensors = tensors_moved(read_again) * waste(weights_.dram_bytes_a_run) + mask_waste();
    return tensor_bytes(problem_) * tensors * weights_.dram * drift();
  }

  [[nodiscard]] double step_instructions() const {
    const double walks = (problem_.reduces ? 1 : 0) + (problem_.applies ? 1 : 0);
    const double activations = problem_.cheap_activation ? 0 : (problem_.backward ? walks : 1);
    const double per_element =
        (problem_.backward ? weights_.backward_element : 4) * walks + weights_.activation * activations;
    const double extras =
        problem_.walker == walker_kind::strided ? weights_.strided_step : (is_general() ? weights_.general_step : 0);
    return per_element * problem_.step_elements() * (problem_.element_bytes == 8 ? weights_.double_element : 1) +
           walks * (weights_.step + extras + (problem_.ragged ? weights_.ragged_step : 0));
  }

  [[nodiscard]] double tile_instructions() const {
    const double column_share = static_cast<double>(tile_columns(problem_, plan_)) / plan_.threads();
    const double general = (is_general() ? weights_.general_tile : 0) + (problem_.ragged ? weights_.ragged_tile : 0);
    if (!problem_.reduces) return weights_.applying_tile + general + weights_.applying_column * column_share;
    const double scan = kind_of_units(problem_) == unit_kind::straddling ? weights_.straddling_unit * merge() : 0;
    return launches_ * (weights_.tile + general + weights_.tile_column * column_share) + scan +
           (problem_.column_sums() ? weights_.column_sums * problem_.unit_columns() : 0);
  }

  [[nodiscard]] bool is_general() const { return kind_of_kernel(problem_, plan_) == kernel_kind::general; }
  [[nodiscard]] double merge() const { return problem_.backward ? 1 : weights_.moment_merge; }

  /// In batches merged one after another, with a level of shuffles as a part of one.
  [[nodiscard]] double depth_of(const crew_job& job, int64_t outputs, int batch) const {
    const int64_t rounds = ceil_div(outputs << job.crew_log2, plan_.threads());
    const int64_t batches = ceil_div(job.items, int64_t{batch} << job.crew_log2);
    return static_cast<double>(rounds) * (static_cast<double>(batches) + weights_.shuffle_level * job.crew_log2);
  }

  [[nodiscard]] double folds() const {
    if (!problem_.reduces) return 0;
    const double domains = warps_publish(problem_, plan_)
                               ? weights_.warp_fold
                               : depth_of(domain_job(problem_, plan_), plan_.slice_domains, deposit_batch);
    const double columns =
        depth_of(column_job(problem_, plan_), tile_columns(problem_, plan_) / problem_.copies, deposit_batch);
    return weights_.domain_fold * domains * merge() + (problem_.column_sums() ? weights_.column_fold * columns : 0);
  }

  [[nodiscard]] double load_latency() const {
    if (problem_.walker == walker_kind::strided) return weights_.strided_latency * (1 + twice_);
    return weights_.load_latency * ((problem_.reduces && problem_.applies ? 1 : 0.5) + twice_) /
           lookahead(problem_, plan_);
  }

  [[nodiscard]] double exchange() const {
    if (!problem_.reduces || (plan_.team_size() == 1 && launches_ == 1)) return 0;
    const auto team = static_cast<double>(plan_.team_size());
    const bool relays = relays_totals(plan_);
    const int64_t domains = relays ? ceil_div(plan_.slice_domains, plan_.team_size()) : plan_.slice_domains;
    const double depth = depth_of(team_job(problem_, plan_), domains, letters_at_once(problem_, plan_)) * merge();
    if (plan_.schedule == schedule::cluster)
      return weights_.cluster + (weights_.cluster_block + weights_.cluster_traffic * plan_.slice_domains) * team +
             weights_.cluster_letter * depth;
    return (launches_ == 1 ? weights_.mailbox : 0) + (relays ? weights_.relay : 0) +
           weights_.mailbox_level * std::log2(team) + weights_.mailbox_letter * depth +
           weights_.mailbox_traffic * team * static_cast<double>(domains) * spread_.together;
  }

  [[nodiscard]] double launches() const {
    double time = weights_.launch + weights_.block_launch * spread_.together * launches_;
    time += weights_.warp_launch * std::ceil(spread_.together / spread_.sms) * plan_.threads() / warp_size;
    if (plan_.schedule == schedule::cluster) time += weights_.cluster_launch;
    if (plan_.schedule == schedule::grid) time += weights_.grid_launch;
    if (launches_ > 1) time += weights_.second_launch;
    if (plan_.schedule == schedule::grid) time += weights_.grid_block * static_cast<double>(plan_.blocks());
    if (finishing_blocks(input_, plan_) > 0) {
      time += weights_.finish_beside;
    } else if (const pending_layout pending = lay_out_pending(problem_, plan_); pending.workers() > 0) {
      time += (plan_.schedule == schedule::grid ? weights_.finish_in_grid : weights_.finish_kernel) +
              weights_.finish_entry * static_cast<double>(pending.pairs()) +
              weights_.finish_depth * static_cast<double>(pending.sums[pending_parameters].items);
    }
    // A grid hands these in while it waits for its last sums.
    if ((problem_.modulation_sums || problem_.bias_sums) && plan_.schedule != schedule::grid) time += weights_.fusion;
    return time;
  }

  const planner_input& input_;
  const norm_problem& problem_;
  const norm_plan& plan_;
  const cost_weights& weights_;
  tile_spread spread_;
  double steps_;
  double twice_;
  double launches_;
};

inline double predict_microseconds(const planner_input& input, const norm_plan& plan,
                                   const cost_weights& weights = {}) {
  return cost_model(input, plan, weights).microseconds();
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
