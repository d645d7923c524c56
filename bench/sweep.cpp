#include "sweep.hpp"

#include "../tests/harness/cuda_check.hpp"
#include "../tests/harness/graph.hpp"
#include "fixture.hpp"

#include <algorithm>
#include <cstring>
#include <random>

namespace normshift {
inline namespace v0_1_0 {
namespace detail {
extern int norm_hints;
extern int shift_tune[8];
} // namespace detail
} // namespace v0_1_0
} // namespace normshift

namespace bench {
namespace {

struct candidate {
  int variant;
  double predicted;
  std::string text;
};

/// Calls are captured and thrown away, which gets their plans without running them.
std::vector<candidate> list_plans(const fixture& workbench, bool backward) {
  const harness::owned_stream stream = harness::make_stream();
  std::vector<candidate> plans;
  ns::plan_report report;
  ns::options options;
  options.report = &report;
  harness::check_cuda(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal));
  for (; options.plan_variant <= report.variants; ++options.plan_variant) {
    workbench.normshift(backward, options)(0, stream.get());
    plans.push_back({options.plan_variant, std::stod(std::strrchr(report.text, '=') + 1), report.text});
  }
  cudaGraph_t captured = nullptr;
  harness::check_cuda(cudaStreamEndCapture(stream.get(), &captured));
  harness::check_cuda(cudaGraphDestroy(captured));
  return plans;
}

void keep_most_telling(std::vector<candidate>& plans, std::size_t count) {
  if (plans.size() <= count) return;
  std::stable_sort(plans.begin(), plans.end(),
                   [](const candidate& a, const candidate& b) { return a.predicted < b.predicted; });
  // Plans that are predicted to be hopeless would take most of the time.
  const auto hopeless = std::find_if(plans.begin() + static_cast<std::ptrdiff_t>(count), plans.end(),
                                     [&](const candidate& plan) { return plan.predicted > 2 * plans[0].predicted; });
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
    if (job.desc.strides[1] != 1) {
      for (int s : {1, 2, 3, 4, 8})
        for (int p : {0, 1}) {
          t[0] = s;
          t[1] = p;
          go();
        }
    } else
      for (int c : {4, 8, 16})
        for (int h : {18, 36, 54, 72, 110})
          for (int p : {8, 16, 32})
            for (int th : {128, 256, 512}) {
              t[2] = c;
              t[3] = h;
              t[4] = p;
              t[5] = th;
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
    std::vector<std::pair<double, const candidate*>> timed;                   // TEMP
    ns::detail::norm_hints = job.bytes() * (backward ? 2 : 1) > 30e6 ? 7 : 0; // TEMP
    for (const candidate& plan : plans) {
      ns::options options;
      options.plan_variant = plan.variant;
      const double time = workbench.time(workbench.normshift(backward, options), 1);
      timed.push_back({time, &plan});
      csv << job.line << (backward ? ",backward," : ",forward,") << floor << ',' << time << ',' << plan.variant << ','
          << plan.text << '\n';
    }
    std::sort(timed.begin(), timed.end()); // TEMP
    for (int h = 0; h < 8; ++h) {
      ns::detail::norm_hints = h;
      ns::options options;
      options.plan_variant = timed[0].second->variant;
      csv << job.line << (backward ? ",backward," : ",forward,") << floor << ','
          << workbench.time(workbench.normshift(backward, options), 5) << ',' << -1 - h << ',' << timed[0].second->text
          << '\n';
    }
    csv.flush();
  }
}

} // namespace bench
