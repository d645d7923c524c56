#include "sweep.hpp"

#include "fixture.hpp"
#include "planner_view.hpp"

#include <algorithm>
#include <random>

namespace normshift {
inline namespace v0_1_0 {
namespace detail {
extern int shift_tune[8];
}
} // namespace v0_1_0
} // namespace normshift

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
  const ns::detail::planner_input input = planner_view(workbench.job(), backward, plan_field(report.text, "registers"));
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
  const fixture workbench(job);
  if (job.is_shift()) { // TEMP
    int* t = ns::detail::shift_tune;
    const double floor = workbench.time(workbench.floor(false), 5);
    auto go = [&] {
      csv << job.line << ",forward," << floor << ',' << workbench.time(workbench.normshift(false), 3) << ",0,tune";
      for (int i = 0; i < 8; ++i) csv << ' ' << t[i];
      csv << '\n';
    };
    go();
    if (job.desc.strides[1] != 1) {
      for (int s : {1, 2, 3, 4}) {
        t[0] = s;
        go();
      }
    } else if (job.op == op::temporal_shift) {
      for (int c : {4, 8, 16, 32})
        for (int p : {4, 8, 16})
          for (int th : {128, 512})
            for (int n : {0, 1}) {
              t[2] = c;
              t[4] = p;
              t[5] = th;
              t[6] = n;
              go();
            }
    } else
      for (int c : {2, 4, 8})
        for (int h : {150, 220, 300, 440}) {
          t[2] = c;
          t[3] = h;
          go();
        }
    std::fill(t, t + 8, 0);
    return;
  }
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
