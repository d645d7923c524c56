#include "record_sweep.hpp"

#include "fixture.hpp"
#include "sweep.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>

namespace bench {
namespace {

using ns::detail::norm_plan;
using ns::detail::search_scope;
using ns::detail::workspace_layout;

struct candidate {
  std::string name;
  int variant;
  double predicted;
};

/// With the pick for a call that may not use a grid, as one beside NCCL.
std::set<std::string> shortlist_of(ns::detail::planner_input input) {
  std::set<std::string> names;
  for_each_candidate(input, search_scope::shortlist,
                     [&](const norm_plan& plan, const workspace_layout&) { names.insert(name_of(plan)); });
  names.insert(name_of(choose_plan(input).value()));
  input.grid_sms = 0;
  names.insert(name_of(choose_plan(input).value()));
  return names;
}

std::vector<candidate> fastest_first(const ns::detail::planner_input& input) {
  const ns::detail::cost_model model(input, ns::detail::hopper_tuning);
  std::vector<candidate> plans;
  for_each_candidate(input, search_scope::everything, [&](const norm_plan& plan, const workspace_layout& workspace) {
    plans.push_back({name_of(plan), static_cast<int>(plans.size()) + 1, model.nanoseconds(plan, workspace.final_sums)});
  });
  std::stable_sort(plans.begin(), plans.end(),
                   [](const candidate& a, const candidate& b) { return a.predicted < b.predicted; });
  return plans;
}

} // namespace

void record_sweep(const workload& job, std::size_t others, std::ostream& csv) {
  if (job.is_shift()) return; // It has one plan.
  const bool fuses =
      job.is_summed() || job.has(stage::second_dy, stage::rms) || job.has_border() || job.sample_axes() != 0;
  if (fuses) throw std::runtime_error(job.name + ": a sweep lists only the plans of calls without fusions");
  const fixture workbench(job);
  for (const bool backward : {false, true}) {
    if (backward && !job.has_backward()) continue;
    swept_workload swept = {job, backward, plan_of(make_norm_call(job, workbench.sets().front(), backward)).input, {}};
    const std::set<std::string> shortlist = shortlist_of(swept.input);
    std::map<double, std::string> rest;
    std::size_t others_timed = 0;
    for (const candidate& plan : fastest_first(swept.input)) {
      const bool listed = shortlist.count(plan.name) != 0;
      if (!listed && others_timed++ >= others) continue;
      ns::options options;
      options.plan_variant = plan.variant;
      const double time = workbench.time(workbench.normshift(backward, options), 3);
      if (listed) {
        swept.microseconds[plan.name] = time;
      } else {
        rest[time] = plan.name;
      }
    }
    if (!rest.empty()) swept.microseconds[rest.begin()->second] = rest.begin()->first;
    csv << to_row(swept) << '\n' << std::flush;
  }
}

} // namespace bench
