// What a call of <normshift/jit.hpp> has as values, where the other calls have template arguments. Needs no CUDA.
#pragma once

#include "tensor.hpp"

#include <array>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct function_text {
  std::string type, source;
  std::size_t bytes, alignment; ///< Of its state.

  bool operator<(const function_text& other) const {
    return std::tie(type, source, bytes, alignment) < std::tie(other.type, other.source, other.bytes, other.alignment);
  }
};

/// Equal texts get one address, which lasts. So a call tells them apart by that.
inline const function_text* interned(function_text text) {
  static std::mutex mutex;
  static auto* const all = new std::set<function_text>;
  const std::scoped_lock lock(mutex);
  return &*all->insert(std::move(text)).first;
}

} // namespace detail

namespace jit {

enum class element_type { f16, bf16, f32, f64 };

enum class activation { identity, relu, leaky_relu, relu6, silu, gelu, gelu_tanh, hardswish, mish };

inline constexpr std::array<std::string_view, 9> activation_names = {
    "identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish"};

/// An activation, a stage or a shift's pattern.
class function {
  struct no_state {};

public:
  function() : function(activation::identity) {}

  /// Only leaky ReLU reads the slope.
  function(activation built_in, double negative_slope = 0.01) { // NOLINT(*-explicit-*)
    static const auto texts = [] {
      std::array<const detail::function_text*, activation_names.size()> all = {};
      for (std::size_t i = 0; i < all.size(); ++i) {
        const std::string type = "normshift::" + std::string(activation_names[i]);
        all[i] = i == static_cast<std::size_t>(activation::leaky_relu) ? text_of<slopes>(type, "")
                                                                       : text_of<no_state>(type, "");
      }
      return all;
    }();
    if (static_cast<std::size_t>(built_in) < texts.size()) text_ = texts[static_cast<std::size_t>(built_in)];
    const slopes both = {negative_slope, static_cast<float>(negative_slope)};
    std::memcpy(state_, &both, sizeof both);
  }

  /// One of your own: `source` defines `type`, as it would for nvcc. If that has data members, `state` is a struct with
  /// the same ones. Keep the result, since this takes a lock. Its state may differ from call to call at no cost.
  template <class State = no_state>
  function(std::string_view type, std::string_view source, const State& state = {})
      : text_(text_of<State>(type, source)) {
    static_assert(std::is_trivially_copyable_v<State> && sizeof state <= sizeof state_ && alignof(State) <= 8,
                  "a state must be trivially copyable, of at most 64 bytes, and aligned to at most 8");
    std::memcpy(state_, &state, sizeof state);
  }

  [[nodiscard]] bool is(activation built_in) const { return text_ == function(built_in).text_; }

  // For the library's own calls.
  [[nodiscard]] const detail::function_text* text() const { return text_; }
  [[nodiscard]] const void* state() const { return state_; }

private:
  /// The members of `leaky_relu`.
  struct slopes {
    double wide;
    float narrow;
  };

  template <class State>
  static const detail::function_text* text_of(std::string_view type, std::string_view source) {
    return detail::interned(
        {std::string(type), std::string(source), std::is_empty_v<State> ? 0 : sizeof(State), alignof(State)});
  }

  const detail::function_text* text_ = nullptr;
  char state_[64] = {};
};

/// How much of a norm call its kernels are compiled for. The first two give the same plans and the same bits.
enum class specialisation {
  exact,           ///< Its types, its stages and its schedule, with any sizes.
  constant_shapes, ///< Its sizes, strides and alignments too. Each new shape is a new kernel.
  general,         ///< Its types. These are the kernels of `with_fusions`, as far as that has its stages.
};

class compile_queue;

struct config {
  element_type element = element_type::f32;
  bool float_parameters = false;                   ///< Otherwise gamma, beta and their gradients have the element type.
  function activation = jit::activation::identity; ///< Or a stage, with these tensors:
  tensor_view<const void> inputs[2] = {};
  tensor_view<void> gradients[2] = {};

  jit::specialisation specialisation = specialisation::exact;

  /// Times the plans of a norm that has not been tuned yet, and keeps the fastest for all later calls and processes.
  /// That waits for the stream, and allocates. Results are those of one call.
  bool tunes = false;

  /// If not null, the call launches nothing, and leaves the kernels that it lacks to `queue->finish()`.
  compile_queue* queue = nullptr;
};

} // namespace jit
NORMSHIFT_END_NAMESPACE
