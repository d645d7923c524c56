#include "sweep.hpp"

#include <algorithm>
#include <iomanip>
#include <sstream>

namespace bench {
namespace {

/// Planning looks at a pointer only to see whether it is there, and how it is aligned.
buffers unused_buffers(const workload& job) {
  alignas(16) static char anywhere[16];
  const auto at = [&](const placement& placed) -> void* {
    return anywhere + static_cast<std::size_t>(placed.offset) * size_of(job.element) % 16;
  };
  buffers set;
  set.x = at(job.x);
  set.dx = at(job.dx);
  set.y = set.dy = at(job.y);
  set.dgamma = set.dbeta = set.embedding = set.dembedding = anywhere;
  if (job.residual) set.residual = set.dresidual = set.y;
  if (job.uses_mask()) set.mask = anywhere;
  return set;
}

} // namespace

double swept_workload::best() const {
  return std::min_element(microseconds.begin(), microseconds.end(),
                          [](const auto& a, const auto& b) { return a.second < b.second; })
      ->second;
}

double swept_workload::slowdown(const ns::detail::norm_plan& plan) const {
  const auto timed = microseconds.find(name_of(plan));
  if (timed == microseconds.end())
    throw std::runtime_error("the sweep has no time for plan " + name_of(plan) + " of " + job.name +
                             ": record it again");
  return timed->second / best();
}

std::vector<double> slowdowns_of_picks(const std::vector<swept_workload>& sweep, const ns::detail::tuning& tuned,
                                       bool held_out) {
  std::vector<double> slowdowns;
  for (const swept_workload& swept : sweep) {
    if (swept.is_held_out() == held_out) slowdowns.push_back(swept.slowdown(cheapest_plan(swept.input, tuned).value()));
  }
  return slowdowns;
}

std::string name_of(const ns::detail::norm_plan& plan) {
  constexpr std::string_view schedules = "-tbcg";
  const bool is_grid = plan.schedule == ns::schedule::grid;
  std::string name = schedules.at(static_cast<std::size_t>(plan.schedule)) + std::to_string(plan.threads_across);
  for (const int choice : {plan.threads_down, plan.row_splits, plan.depth}) name += '/' + std::to_string(choice);
  if (plan.stash > 0) name += '+' + std::to_string(plan.stash);
  return is_grid ? name + '/' + std::to_string(plan.teams) : name;
}

std::string to_row(const swept_workload& swept) {
  std::ostringstream row;
  row << swept.job.line << (swept.backward ? ",backward," : ",forward,") << swept.input.kernel.registers << ','
      << swept.input.device.l2_bytes << ',' << swept.input.device.dram_bytes_per_ns << ',' << std::setprecision(4);
  const char* separator = "";
  for (const auto& [plan, time] : swept.microseconds) row << std::exchange(separator, " ") << plan << '=' << time;
  return row.str();
}

std::vector<swept_workload> read_sweep(const std::string& path) {
  const csv_table table = read_csv(path);
  const std::vector<workload> jobs = parse_workloads(table);
  std::vector<swept_workload> sweep;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const csv_row& row = table.rows[i];
    swept_workload swept = {jobs[i], row.keyword("pass") == "backward", {}, {}};
    ns::detail::launch_limits limits;
    const auto number = [&](const char* name) { return static_cast<int>(row.whole_number(name, row.keyword(name))); };
    limits.kernel.registers = number("registers");
    limits.device.l2_bytes = number("l2_bytes");
    limits.device.dram_bytes_per_ns = number("dram_bytes_per_ns");
    swept.input = plan_of(make_norm_call(swept.job, unused_buffers(swept.job), swept.backward), limits).input;
    std::istringstream times(row.keyword("microseconds"));
    for (std::string plan; std::getline(times >> std::ws, plan, '=');) {
      if (!(times >> swept.microseconds[plan])) row.refuse("microseconds", "plan " + plan + " has no time");
    }
    sweep.push_back(swept);
  }
  return sweep;
}

} // namespace bench
