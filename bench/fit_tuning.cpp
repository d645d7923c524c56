// normshift_fit SWEEP.csv... [TUNING.hpp]
//
// Fits one set of the cost model's numbers to the sweeps of one or more cards, and says how far the planner's picks are
// from the best plans, before and after. Given hopper_tuning.hpp, it writes the new numbers there.
#include "sweep.hpp"

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <random>
#include <regex>
#include <sstream>

namespace bench {
namespace {

using ns::detail::norm_plan;
using ns::detail::tuning;
using numbers = std::array<double, sizeof(tuning) / sizeof(double)>;

tuning tuning_of(const numbers& values) {
  tuning typed = {};
  std::memcpy(&typed, values.data(), sizeof typed);
  return typed;
}

struct timed_plan {
  norm_plan plan;
  ns::detail::final_sum_layout final_sums;
  double log_time;     ///< Of nanoseconds.
  double log_slowdown; ///< Against the best.
};

struct example {
  ns::detail::planner_input input;
  double weight;
  std::vector<timed_plan> shortlist;
};

void add_examples(const std::vector<swept_workload>& sweep, std::vector<example>& examples) {
  for (const swept_workload& swept : sweep) {
    if (swept.is_held_out()) continue;
    // Layers of real models count for more than shapes that are there to cover the space.
    example each = {swept.input, swept.job.model == "coverage" ? 1.0 : 5.0, {}};
    for_each_candidate(swept.input, ns::detail::search_scope::shortlist,
                       [&](const norm_plan& plan, const auto& workspace) {
                         const double slowdown = swept.slowdown(plan);
                         each.shortlist.push_back({plan, workspace.final_sums, std::log(1000 * slowdown * swept.best()),
                                                   std::log(slowdown)});
                       });
    if (!each.shortlist.empty()) examples.push_back(each);
  }
}

/// What the pick loses if predictions are only good to within `blur`, which makes this smooth. The errors of the good
/// plans' predictions count too, or the numbers would no longer measure what they name.
double loss_of(const example& each, const tuning& tuned, double blur) {
  const ns::detail::cost_model model(each.input, tuned);
  std::vector<double> predicted;
  predicted.reserve(each.shortlist.size());
  for (const timed_plan& timed : each.shortlist)
    predicted.push_back(std::log(model.nanoseconds(timed.plan, timed.final_sums)));
  const double lowest = *std::min_element(predicted.begin(), predicted.end());
  double chances = 0, lost = 0, importances = 0, errors = 0, squares = 0;
  for (std::size_t i = 0; i < predicted.size(); ++i) {
    const timed_plan& timed = each.shortlist[i];
    const double chance = std::exp((lowest - predicted[i]) / blur);
    chances += chance;
    // One large miss is worse than several small ones, but one that no numbers can mend must not outweigh the rest.
    const double miss = std::min(timed.log_slowdown, 0.25);
    lost += chance * miss * (1 + 20 * miss);
    const double importance = std::max(0.1, std::exp(-4 * timed.log_slowdown));
    const double error = predicted[i] - timed.log_time;
    importances += importance;
    errors += importance * error;
    squares += importance * error * error;
  }
  // An error that all of a workload's plans share changes no pick.
  return lost / chances + (squares - 0.85 * errors * errors / importances) / importances;
}

/// A random search, since the loss has many local minima. Each round scales a few numbers, and keeps that if it helps.
numbers fit(const std::vector<example>& examples, const numbers& start) {
  std::mt19937 random(examples.size());
  std::normal_distribution<double> normal;
  numbers point = start;
  for (const double blur : {0.012, 0.006, 0.003}) {
    const auto loss = [&](const numbers& values) {
      double total = 0;
      for (const example& each : examples) total += each.weight * loss_of(each, tuning_of(values), blur);
      // A number that the sweep says little about stays near where it was.
      for (std::size_t i = 0; i < values.size(); ++i) total += 0.1 * std::pow(std::log(values.at(i) / start.at(i)), 2);
      return total;
    };
    double lowest = loss(point);
    for (int round = 0; round < 8000; ++round) {
      numbers tried = point;
      const double reach = round % 2 == 0 ? 0.25 : 0.06;
      for (int changed = 0; changed <= round % 3; ++changed)
        tried.at(random() % tried.size()) *= std::exp(reach * normal(random));
      if (const double lost = loss(tried); lost < lowest) {
        lowest = lost;
        point = tried;
      }
    }
  }
  return point;
}

void judge(const std::string& title, const std::vector<swept_workload>& sweep, const tuning& tuned) {
  for (const bool held_out : {false, true}) {
    const std::vector<double> slowdowns = slowdowns_of_picks(sweep, tuned, held_out);
    if (slowdowns.empty()) continue;
    const double mean =
        std::accumulate(slowdowns.begin(), slowdowns.end(), 0.0) / static_cast<double>(slowdowns.size());
    std::printf("%s, %zu passes %s: picks are %.1f%% slower than the best on average, and %.0f%% at worst\n",
                title.c_str(), slowdowns.size(), held_out ? "held out" : "fitted to", 100 * (mean - 1),
                100 * (*std::max_element(slowdowns.begin(), slowdowns.end()) - 1));
  }
}

/// The header has each number on a line of its own, in order, before a comment with its name.
void write_numbers(const std::string& path, const numbers& values) {
  std::ifstream header(path);
  std::ostringstream text;
  const std::regex number_line(" +[0-9.e+-]+, +(//.*)");
  std::size_t next = 0;
  std::smatch match;
  for (std::string line; std::getline(header, line);) {
    if (!std::regex_match(line, match, number_line)) {
      text << line << '\n';
    } else if (++next <= values.size()) {
      std::ostringstream number;
      number << std::setprecision(4) << values.at(next - 1) << ',';
      text << "    " << std::left << std::setw(11) << number.str() << match[1] << '\n';
    }
  }
  if (next != values.size()) throw std::runtime_error(path + " does not have a line for each number of `tuning`");
  if (!(std::ofstream(path) << text.str())) throw std::runtime_error("cannot write " + path);
}

} // namespace
} // namespace bench

int main(int count, char** arguments) {
  try {
    std::vector<std::string> paths(arguments + 1, arguments + count);
    const bool writes = !paths.empty() && std::filesystem::path(paths.back()).extension() == ".hpp";
    if (writes) paths.pop_back();
    if (paths.empty()) throw std::runtime_error("usage: normshift_fit SWEEP.csv... [TUNING.hpp]");
    std::map<std::string, std::vector<bench::swept_workload>> sweeps;
    std::vector<bench::example> examples;
    for (const std::string& path : paths) bench::add_examples(sweeps[path] = bench::read_sweep(path), examples);
    bench::numbers values;
    std::memcpy(values.data(), &ns::detail::hopper_tuning, sizeof values);
    for (const auto& [path, sweep] : sweeps) bench::judge(path + " before", sweep, bench::tuning_of(values));
    values = bench::fit(examples, values);
    for (const auto& [path, sweep] : sweeps) bench::judge(path + " after", sweep, bench::tuning_of(values));
    if (writes) bench::write_numbers(arguments[count - 1], values);
  } catch (const std::exception& error) {
    std::cerr << "normshift_fit: " << error.what() << '\n';
    return 2;
  }
}
