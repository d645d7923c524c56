#include "survey.hpp"

#include <cmath>
#include <optional>
#include <random>

namespace bench {
namespace {

using std::int64_t;

/// The standard library's distributions differ between compilers, so these use the engine's bits alone.
class dice {
public:
  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[engine_() % values.size()];
  }

  /// Each doubling is as likely as any other.
  int64_t between(double low, double high) {
    return static_cast<int64_t>(low * std::pow(high / low, static_cast<double>(engine_()) / std::mt19937::max()));
  }

  /// Most sizes in real models are round.
  int64_t size(double low, double high, int64_t multiple) {
    const int64_t any = between(low, high);
    return among({true, true, false}) ? (any + multiple - 1) / multiple * multiple : any;
  }

private:
  std::mt19937 engine_{2027}; // NOLINT(*-random-generator-seed): every run should time the same problems.
};

/// Empty if the sizes that it drew make no ordinary problem.
std::optional<std::string> draw_problem(dice& roll) {
  const std::string op = roll.among(
      {"group_norm", "group_norm", "group_norm", "batch_norm", "batch_norm", "batch_norm_inference", "shift"});
  const bool last = roll.among({false, true});
  std::string layout =
      roll.among({"channels", "channels", "channels", "channels", "strided", "crop", "padded", "mixed"});
  layout = layout == "mixed" ? (last ? "last_to_first" : "first_to_last") : layout + (last ? "_last" : "_first");
  const std::string dtype = roll.among({"f16", "bf16", "f32"});
  const std::string activation = op == "shift" ? "identity" : roll.among({"relu", "silu"});

  const int axes = op == "shift" ? 2 : roll.among({0, 1, 2, 2, 2, 2, 3});
  if (axes == 0 && layout.rfind("channels", 0) != 0) return {};
  const int64_t channels = roll.size(8, 4096, 32);
  std::string spatial = axes == 0 ? "1" : "";
  int64_t plane = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t side = axes == 1 ? roll.size(8, 16384, 8) : roll.size(2, axes == 2 ? 512 : 64, 4);
    spatial += (axis == 0 ? "" : "x") + std::to_string(side);
    plane *= side;
  }
  const int64_t sample_bytes = channels * plane * (dtype == "f32" ? 4 : 2);
  const int64_t samples = (roll.between(4e6, 64e6) + sample_bytes - 1) / sample_bytes;
  const auto groups = roll.among<int64_t>({1, 8, 32, 32, channels});
  const bool has_groups = op == "group_norm";
  const int64_t domain_size = has_groups ? channels / groups * plane : samples * plane;
  if (samples * sample_bytes > 128000000 || domain_size < 8 || (has_groups && channels % groups != 0)) return {};
  return join_csv({op, layout, dtype, std::to_string(samples), std::to_string(channels), spatial,
                   has_groups ? std::to_string(groups) : "", activation, op == "shift" ? "3" : ""});
}

} // namespace

csv_table survey_table(std::size_t problems) {
  dice roll;
  std::string text = "op,layout,dtype,n,c,spatial,groups,activation,kernel_size\n";
  while (problems > 0) {
    const std::optional<std::string> line = draw_problem(roll);
    if (!line) continue;
    text += *line + '\n';
    --problems;
  }
  return parse_csv(text, "the survey");
}

} // namespace bench
