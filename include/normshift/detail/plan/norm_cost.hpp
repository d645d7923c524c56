// Predicts a plan's time.
#pragma once

#include "norm_candidates.hpp"

#include <cmath>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

inline double predict_microseconds(const planner_input& input, const norm_plan& plan) {
  const norm_problem& problem = input.problem;
  const double steps = static_cast<double>(step_count(problem, plan));
  const double tiles = static_cast<double>(slice_count(problem, plan)) * static_cast<double>(plan.team_size());
  const int resident = resident_blocks(input.device, input.kernel, plan.threads(), lay_out_shared(problem, plan).bytes);
  const double sms = input.device.sms;
  const double waves = std::ceil(tiles / std::min(sms * resident, static_cast<double>(plan.blocks())));
  const double inputs = problem.backward ? 2 : 1;
  const double kept = plan.schedule == schedule::two_kernels ? 0 : plan.depth / std::max(1.0, steps);
  const double passes = inputs + problem.outputs + (problem.reduces ? inputs * (1 - kept) * 0.8 : 0);
  const double run = (problem.across ? plan.units : plan.lanes) * problem.pack_elements() * problem.element_bytes;
  const double pack = problem.pack_elements() * problem.element_bytes * (1 + 16 / run + 512 / (run * run));
  const double memory = tiles * plan.units * plan.lanes * steps * pack * passes / 2.9e6;
  const double sm = std::ceil(tiles / sms) * plan.threads() * (steps * passes + 6) * 16 / 4e4;
  double latency = 1.5 + steps * 0.15;
  if (plan.schedule == schedule::cluster) latency += 0.6;
  if (uses_mailbox(plan)) latency += 1.5 + static_cast<double>(plan.team_size()) * plan.slice_domains * 0.0005;
  const double fixed = plan.schedule == schedule::two_kernels ? 3 : 0;
  return fixed + std::sqrt(std::pow(std::max(memory, sm), 2) + std::pow(waves * latency, 2));
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
