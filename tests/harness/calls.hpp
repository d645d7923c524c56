// The public calls with their template arguments as run-time values, so that tests and benchmarks are plain C++. Their
// kernels come from NVRTC, or from an instance file that nvcc or the CPU's compiler has compiled once.
#pragma once

#include "elements.hpp"

#include <normshift/batch_norm_args.hpp>
#include <normshift/group_norm_args.hpp>
#include <normshift/jit_config.hpp>
#include <normshift/shift_args.hpp>
#include <normshift/status.hpp>

#include <cuda_runtime_api.h>

#include <array>
#include <optional>
#include <string_view>
#include <variant>

namespace ns = normshift;

namespace harness {

/// `custom` stands for a user's own functor: z * z / 2 + z.
enum class activation { identity, relu, leaky_relu, relu6, silu, gelu, gelu_tanh, hardswish, mish, custom };
inline constexpr std::array<std::string_view, 10> activation_names = {
    "identity", "relu", "leaky_relu", "relu6", "silu", "gelu", "gelu_tanh", "hardswish", "mish", "custom"};

// Argument structs hold only pointers to their element type, so those of `void` have the layout of any other.
using group_forward = ns::group_norm_forward_args<void>;
using group_backward = ns::group_norm_backward_args<void>;
using batch_forward = ns::batch_norm_forward_args<void>;
using batch_inference = ns::batch_norm_inference_args<void>;
using batch_backward = ns::batch_norm_backward_args<void>;

template <class Args>
inline constexpr bool is_backward = std::is_same_v<Args, group_backward> || std::is_same_v<Args, batch_backward>;

enum class phase { fused, reduce, apply };

/// Other ways to make the same call.
enum class route {
  usual,
  own_stage,   ///< A stage of the user's does the work of a residual before SiLU.
  exact_tag,   ///< The tag names a residual, the ReLU mask, a modulation and a second dy.
  plain_tag,   ///< A layout tag alone.
  every_stage, ///< The tag names them all.
};

/// Which kernels a call gets. The last three are NVRTC's, and `mixed` is nvcc's where there are any, else `general`.
enum class kernels { nvcc, mixed, general, exact, constant_shapes };
inline constexpr std::array<std::string_view, 5> kernels_names = {"nvcc", "mixed", "general", "exact",
                                                                  "constant_shapes"};

/// Throws on any other name.
kernels kernels_named(std::string_view name);

struct compiling {
  harness::kernels kernels = kernels::exact;
  bool tunes = false;
  ns::jit::compile_queue* queue = nullptr;
};

/// What a new call starts with. Its kernels are those that NORMSHIFT_KERNELS names, if that is set. A program without
/// jit_instance.cpp has only those of its instances, as has any call with a tag.
compiling& default_compiling();

struct norm_call {
  dtype element = dtype::f32;
  bool float_parameters = false;
  harness::activation activation = activation::identity;
  std::variant<group_forward, group_backward, batch_forward, batch_inference, batch_backward> args;
  harness::phase phase = phase::fused;
  harness::route route = route::usual;
  harness::compiling compiling = default_compiling();
  void* totals = nullptr;      ///< What `phase::reduce` writes.
  ns::shared_sums<void> whole; ///< What backward's `phase::apply` reads.
  ns::workspace workspace;
  cudaStream_t stream = nullptr;
};

/// `custom` stands for a user's own functor, without `check` or `hint`: channel c moves c % 7 - 3 + axis on each axis.
enum class pattern_kind { shiftnet, temporal, axial, four_way, table, custom };

struct pattern {
  pattern_kind kind = pattern_kind::shiftnet;
  std::int64_t size = 3; ///< The kernel size, shift size, divisor or reach.
  std::int64_t dilation = 1;
  int axis = 0;
  const std::int32_t* table = nullptr;
};

struct shift_call {
  dtype element = dtype::f32;
  harness::activation activation = activation::identity;
  harness::pattern pattern;
  std::variant<ns::shift_forward_args<void>, ns::shift_backward_args<void>> args;
  cudaStream_t stream = nullptr;
  harness::compiling compiling = default_compiling();
  std::optional<ns::known_norm<void>> norm = std::nullopt; ///< For forward. Its parameters have the element type.
};

/// These throw if no instance that serves the call was linked.
ns::status invoke(const norm_call& call);
ns::status invoke(const shift_call& call);

std::size_t workspace_bytes(const norm_call& call);
std::size_t relu_mask_bytes(dtype element, const ns::tensor_desc& x);

ns::status merge_moments(dtype element, const ns::merge_moments_args<void>& args, cudaStream_t stream);
ns::status variance_from_rstd(dtype element, const void* rstd, void* variance, std::int64_t count, double epsilon);

/// The newest that the instances were compiled for, such as 900.
int compiled_architecture();

struct call_plan;

/// Kernels for one element type. Those with no activation or pattern of their own choose at run time, and serve the
/// calls that no other instance does.
template <class Call>
struct instance {
  dtype element;
  std::optional<harness::activation> activation;
  std::optional<pattern_kind> pattern;
  ns::status (*invoke)(const Call&);
  ns::status (*plan)(const Call&, call_plan&) = nullptr; ///< Only norms have one.
  bool has_fusions = false;
  harness::route route = route::usual;
};

/// NVRTC's counterpart of all instances.
struct jit_calls {
  ns::status (*norm)(const norm_call&) = nullptr;
  ns::status (*plan)(const norm_call&, call_plan&) = nullptr;
  ns::status (*shift)(const shift_call&) = nullptr;
  ns::status (*merge)(dtype, const ns::merge_moments_args<void>&, cudaStream_t) = nullptr;
  ns::status (*convert)(dtype, const void* rstd, void* variance, std::int64_t count, double epsilon) = nullptr;
};
inline jit_calls linked_jit;

inline bool prefers_jit(const compiling& how) { return linked_jit.norm != nullptr && how.kernels > kernels::mixed; }

bool add_instance(const instance<norm_call>& kernels) noexcept;
bool add_instance(const instance<shift_call>& kernels) noexcept;

} // namespace harness
