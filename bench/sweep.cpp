#include "sweep.hpp"

#include "fixture.hpp"
#include "planner_view.hpp"

#include <algorithm>
#include <random>

namespace bench {
namespace {

struct candidate {
  int variant;
  double predicted;
};

std::vector<candidate> list_plans(const fixture& workbench, bool backward) {
  ns::plan_report report;
  ns::options options;
  options.report = &report;
  workbench.normshift(backward, options)(0, nullptr);
  harness::synchronize(nullptr);
  const ns::detail::planner_input input =
      planner_view(workbench.job(), backward, harness::plan_field(report.text, "registers"));
  std::vector<candidate> plans = {{0, 0}};
  for_each_candidate(input, [&](const ns::detail::norm_plan& plan) {
    plans.push_back({static_cast<int>(plans.size()), predict_microseconds(input, plan)});
  });
  return plans;
}

void keep_most_telling(std::vector<candidate>& plans, std::size_t count) {
  if (plans.size() <= count) return;
  std::stable_sort(plans.begin(), plans.end(),
                   [](const candidate& a, const candidate& b) { return a.predicted < b.predicted; });
  // Plans that are predicted to be hopeless would take most of the time.
  const auto hopeless = std::find_if(plans.begin() + static_cast<std::ptrdiff_t>(count), plans.end(),
                                     [&](const candidate& plan) { return plan.predicted > 2 * plans[1].predicted; });
  std::mt19937 random(static_cast<unsigned>(plans.size()));
  std::shuffle(plans.begin() + static_cast<std::ptrdiff_t>((count + 1) / 2), hopeless, random);
  plans.resize(count);
}

} // namespace

void sweep_plans(const workload& job, std::size_t most_plans, std::ostream& csv) {
  if (job.is_shift()) return; // It has one plan.
  const fixture workbench(job);
  for (const bool backward : {false, true}) {
    if (backward && !job.has_backward()) continue;
    std::vector<candidate> plans = list_plans(workbench, backward);
    keep_most_telling(plans, most_plans);
    const double floor = workbench.time(workbench.floor(backward), 5);
    for (const candidate& plan : plans) {
      ns::options options;
      ns::plan_report report;
      options.report = &report;
      options.plan_variant = plan.variant;
      const double time = workbench.time(workbench.normshift(backward, options), 1);
      csv << job.line << (backward ? ",backward," : ",forward,") << floor << ',' << time << ',' << plan.variant << ','
          << report.text << '\n';
    }
    csv.flush();
  }
}

} // namespace bench
