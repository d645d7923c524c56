// Every built-in stage, in the order in which an element meets them.
#pragma once

#include "bias.hpp"
#include "conversion.hpp"
#include "join.hpp"
#include "maps.hpp"
#include "modulation.hpp"
#include "relu_mask.hpp"
#include "residual.hpp"
#include "second_dy.hpp"
#include "skip.hpp"
#include "sum.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace stages {

// These do nothing to an element's value. They are for a tag to name.

/// `subtract_mean = false`
struct rms : stage {
  static constexpr auto name = "rms";
};
struct least_length : stage {
  static constexpr auto name = "least_length";
};
struct sample_axes : stage {
  static constexpr auto name = "sample_axes";
};
struct padding : stage {
  static constexpr auto name = "padding";
};
/// Of any input.
struct upsampling : stage {
  static constexpr auto name = "upsampling";
};
struct plane_mean : stage {
  static constexpr auto name = "plane_mean";
};

} // namespace stages

namespace detail {

/// Keeps a place for the stage that a call brings itself: its activation, or a stage of the user's.
struct own_stage : stage {
  static constexpr auto name = "";
  template <class Kind, int Number>
  struct place : Kind {
    static constexpr auto name = "";
  };
  using operands = list<place<input, 0>, place<input, 1>, place<gradient, 0>, place<gradient, 1>>;
};

/// Before the statistics. Each adds to x. Their result is rounded and kept in place of x, so that they run only once.
using stages_of_x = type_list<stages::skip, stages::sum>;
/// They work through `channel_terms`.
using stages_of_channels = type_list<stages::bias, stages::skip, stages::modulation>;
/// After gamma, beta and those terms.
using stages_of_z = type_list<stages::scale_map, stages::scale_map_plus_one, stages::shift_map, stages::residual,
                              stages::relu_mask, own_stage, stages::residual_after_activation>;
/// In the order of `number_format`.
using stages_of_y = type_list<stages::to_f16, stages::to_bf16, stages::to_f32, stages::to_e4m3, stages::to_e5m2>;
/// Backward starts with these. Their result is rounded and kept in place of dy.
using stages_of_dy = type_list<stages::second_dy>;
using stages_of_statistics = type_list<stages::rms, stages::least_length>;
using stages_of_shape = type_list<stages::sample_axes, stages::padding>;

using all_stages =
    all_of_kind<stage, stages_of_x, stages_of_channels, stages_of_z, stages_of_dy, stages_of_statistics,
                stages_of_shape, stages_of_y, type_list<stages::join, stages::upsampling, stages::plane_mean>>;

} // namespace detail
NORMSHIFT_END_NAMESPACE
