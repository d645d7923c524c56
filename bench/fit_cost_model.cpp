// normshift_fit SWEEP.csv [HELD_OUT.csv]
//
// Fits the planner's cost weights to a sweep from normshift_bench, and prints them in the order of `cost_weights`. It
// also says how far the plan that the model would pick is from the best one timed, before the fit and after.
#include "planner_view.hpp"

#include <cstdio>
#include <iostream>

namespace bench {
namespace {

using ns::detail::cost_weights;
using ns::detail::norm_plan;

constexpr std::size_t weight_count = sizeof(cost_weights) / sizeof(double);
using vector = std::array<double, weight_count>;

struct timed_plan {
  norm_plan plan;
  double microseconds;
};

struct timed_workload {
  std::string name;
  ns::detail::planner_input input;
  std::vector<timed_plan> plans;
  double best = 1e300;
};

std::vector<timed_workload> read_sweep(const std::string& path) {
  std::vector<timed_workload> sweep;
  const csv_table table = read_csv(path);
  const std::vector<workload> jobs = parse_workloads(table);
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const csv_row& row = table.rows[i];
    if (row.text("plan").find("registers=") == std::string::npos) continue;
    if (row.text("variant") == "0") {
      const workload& job = jobs[i];
      const int registers = harness::plan_field(row.text("plan"), "registers");
      sweep.push_back(
          {job.name + '/' + row.text("pass"), planner_view(job, row.text("pass") == "backward", registers), {}});
    }
    sweep.back().plans.push_back({harness::parse_plan(row.text("plan")), std::stod(row.text("normshift_us"))});
    sweep.back().best = std::min(sweep.back().best, sweep.back().plans.back().microseconds);
  }
  return sweep;
}

/// The fit works on logarithms, which keeps every weight positive.
cost_weights weights_of(vector logarithms) {
  for (double& value : logarithms) value = std::exp(value);
  cost_weights weights;
  std::memcpy(static_cast<void*>(&weights), logarithms.data(), sizeof weights);
  return weights;
}

/// What the planner would lose against the best plan, if it picked with a little chance in it. That makes it smooth.
double expected_loss(const timed_workload& job, const std::vector<double>& predicted) {
  constexpr double blur = 0.015;
  const double lowest = *std::min_element(predicted.begin(), predicted.end());
  double chances = 0;
  double loss = 0;
  for (std::size_t i = 0; i < predicted.size(); ++i) {
    const double chance = std::pow(lowest / predicted[i], 1 / blur);
    chances += chance;
    loss += chance * std::log(job.plans[i].microseconds / job.best);
  }
  return loss / chances;
}

/// Errors in the logarithm of time. What counts most is the order within a workload, and there of the good plans.
std::vector<double> residuals(const std::vector<timed_workload>& sweep, const vector& logarithms, const vector& start) {
  const cost_weights weights = weights_of(logarithms);
  std::vector<double> errors;
  std::vector<double> predicted;
  for (const timed_workload& job : sweep) {
    const std::size_t first = errors.size();
    double shared_error = 0;
    double total_importance = 0;
    const auto importance = [&](const timed_plan& timed) {
      return std::max(0.15, std::pow(job.best / timed.microseconds, 4));
    };
    predicted.clear();
    for (const timed_plan& timed : job.plans) {
      predicted.push_back(predict_microseconds(job.input, timed.plan, weights));
      errors.push_back(std::log(predicted.back() / timed.microseconds));
      shared_error += errors.back() * importance(timed);
      total_importance += importance(timed);
    }
    for (std::size_t i = 0; i < job.plans.size(); ++i) {
      errors[first + i] =
          (errors[first + i] - 0.8 * shared_error / total_importance) * std::sqrt(importance(job.plans[i]));
    }
    // Fitted on half the workloads, 50 did best on the other half.
    errors.push_back(std::sqrt(50 * (expected_loss(job, predicted) + 0.01)));
  }
  // A weight that the data says little about stays near where it was.
  for (std::size_t i = 0; i < weight_count; ++i) errors.push_back(0.1 * (logarithms.at(i) - start.at(i)));
  return errors;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// For a positive definite matrix.
vector solve(std::array<vector, weight_count> matrix, vector right) {
  for (std::size_t pivot = 0; pivot < weight_count; ++pivot) {
    for (std::size_t row = 0; row < weight_count; ++row) {
      const double factor = row == pivot ? 0 : matrix[row][pivot] / matrix[pivot][pivot];
      for (std::size_t column = 0; column < weight_count; ++column)
        matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  for (std::size_t i = 0; i < weight_count; ++i) right[i] /= matrix[i][i];
  return right;
}

/// Levenberg and Marquardt's method, from the present weights.
cost_weights fit(const std::vector<timed_workload>& sweep) {
  const cost_weights present;
  vector start;
  std::memcpy(start.data(), &present, sizeof present);
  for (double& value : start) value = std::log(value);

  vector point = start;
  double damping = 1;
  for (int round = 0; round < 25; ++round) {
    const std::vector<double> errors = residuals(sweep, point, start);
    std::array<std::vector<double>, weight_count> slopes;
    for (std::size_t i = 0; i < weight_count; ++i) {
      vector nudged = point;
      nudged[i] -= 1e-4;
      slopes[i] = residuals(sweep, nudged, start);
      for (std::size_t k = 0; k < errors.size(); ++k) slopes[i][k] = (errors[k] - slopes[i][k]) / 1e-4;
    }
    for (int attempt = 0; attempt < 8; ++attempt) {
      std::array<vector, weight_count> matrix = {};
      vector gradient = {};
      for (std::size_t i = 0; i < weight_count; ++i) {
        for (std::size_t j = 0; j < weight_count; ++j)
          matrix[i][j] = dot(slopes[i], slopes[j]) + (i == j ? damping : 0);
        gradient[i] = dot(slopes[i], errors);
      }
      vector next = solve(matrix, gradient);
      for (std::size_t i = 0; i < weight_count; ++i) next[i] = point[i] - next[i];
      const std::vector<double> next_errors = residuals(sweep, next, start);
      const bool better = dot(next_errors, next_errors) < dot(errors, errors);
      damping *= better ? 0.3 : 5;
      if (!better) continue;
      point = next;
      break;
    }
  }
  return weights_of(point);
}

void judge(const char* title, const std::vector<timed_workload>& sweep, const cost_weights& weights, bool list_misses) {
  double total = 0;
  double worst = 1;
  for (const timed_workload& job : sweep) {
    const auto picked =
        std::min_element(job.plans.begin(), job.plans.end(), [&](const timed_plan& a, const timed_plan& b) {
          return predict_microseconds(job.input, a.plan, weights) < predict_microseconds(job.input, b.plan, weights);
        });
    const double ratio = picked->microseconds / job.best;
    total += ratio;
    worst = std::max(worst, ratio);
    if (!list_misses || ratio < 1.1) continue;
    std::array<char, 256> text = {};
    print_plan(job.input, picked->plan, text.data(), text.size());
    std::printf("  %.2f %s: %s\n", ratio, job.name.c_str(), text.data());
  }
  std::printf("%s: over %zu workloads the pick is %.1f%% from the best on average, and %.0f%% at worst\n", title,
              sweep.size(), 100 * (total / static_cast<double>(sweep.size()) - 1), 100 * (worst - 1));
}

} // namespace
} // namespace bench

int main(int count, char** arguments) {
  try {
    if (count < 2 || count > 3) throw std::runtime_error("usage: normshift_fit SWEEP.csv [HELD_OUT.csv]");
    const auto sweep = bench::read_sweep(arguments[1]);
    const bench::cost_weights weights = bench::fit(sweep);
    bench::judge("present weights", sweep, {}, false);
    bench::judge("fitted weights", sweep, weights, true);
    if (count == 3) {
      const auto held_out = bench::read_sweep(arguments[2]);
      bench::judge("held out, present weights", held_out, {}, false);
      bench::judge("held out, fitted weights", held_out, weights, false);
    }
    bench::vector values;
    std::memcpy(values.data(), &weights, sizeof weights);
    std::printf("weights:");
    for (const double value : values) std::printf(" %.3g", value);
    std::printf("\n");
  } catch (const std::exception& error) {
    std::cerr << "normshift_fit: " << error.what() << '\n';
    return 2;
  }
}
