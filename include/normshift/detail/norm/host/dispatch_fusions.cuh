// Takes a request's fusions off it one by one, until what is left is a call for one of the kernels.
#pragma once

#include "dispatch.cuh"
#include "launch/border.cuh"
#include "launch/pixels.cuh"
#include "shape/sums.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

template <class Layout>
struct with_fusions {};

template <class Layout>
inline constexpr bool is_layout<with_fusions<Layout>> = is_layout<Layout>;

template <class Layout>
struct for_group_norm<with_fusions<Layout>> {
  using type = with_fusions<group_norm_layout<Layout>>;
};

NORMSHIFT_BEGIN_LAUNCHERS

template <class Layout, class T, bool Backward, bool SmallGroups, class Activation>
class fused_call {
public:
  fused_call(const Activation& activation, cudaStream_t stream) : activation_(activation), stream_(stream) {}

  /// The request must be valid, and have no padding.
  status run(const norm_request& request, const workspace& scratch) const {
    if (request.sample_axes == 0 && !request.needs_fusing_build()) return on_one_axis(request, scratch);
    const sample_layout samples = find_sample_axes(request);
    if constexpr (SmallGroups) {
      // Several groups in a pixel that nothing else sets apart from a row are what the kernel for small groups is for.
      const bool has_rows =
          samples.count == 1 && request.groups > 1 && !request.needs_fusing_build() && request.x().strides[1] == 1;
      if (!has_rows) {
        if (auto result = run_on_pixels<T, Backward>(request, samples, activation_, scratch, stream_)) return *result;
      }
    }
    norm_request whole = along_one_axis(request, samples);
    if (samples.count == 1) return on_one_axis(whole, scratch);
    if (const std::optional<sample_gaps> gaps = find_sample_gaps(request, samples)) {
      if (auto result = over_gaps(whole, *gaps, scratch)) return *result;
    }
    return with_carry(whole, scratch, [&](const workspace& rest) {
      // A later run that had no plan would be found out only after the others were written.
      const bool may_have_no_plan = whole.options.schedule != schedule::automatic || whole.options.batch_invariant;
      if (may_have_no_plan) {
        if (status planned = for_each_run(whole, samples, [&](const auto& part) { return try_planning(part); });
            !planned.ok())
          return planned;
      }
      return for_each_run(whole, samples, [&](const auto& part) { return on_one_axis(part, rest); });
    });
  }

private:
  using plain = extra_builds<Layout>;
  using fusing = fusing_builds<Layout>;

  status on_one_axis(const norm_request& request, const workspace& scratch) const {
    if (!request.needs_fusing_build())
      return run_plain<plain, T, Backward, SmallGroups>(request, activation_, scratch, stream_);
    return run_plain<fusing, T, Backward, false>(with_sums_for_tiles(request), activation_, scratch, stream_);
  }

  status try_planning(const norm_request& request) const {
    const norm_request part = part_of_batch(with_sums_for_tiles(request), 0, samples_at_once(request));
    planned_call call;
    if (part.needs_fusing_build()) return plan_on_device<fusing, T, Backward, Activation>(part, stream_, true, call);
    return plan_on_device<plain, T, Backward, Activation>(part, stream_, true, call);
  }

  /// All the runs in one launch. Empty, with nothing launched, unless they are planes that can be taken in whole packs.
  std::optional<status> over_gaps(norm_request request, sample_gaps gaps, const workspace& scratch) const {
    if (request.summed || request.moving || request.options.batch_invariant ||
        samples_at_once(request) < request.x().sizes[0])
      return {};
    request.gaps = &gaps;
    planned_call call;
    if (!plan_on_device<fusing, T, Backward, Activation>(request, stream_, true, call).ok() ||
        call.input.problem.has(feature::skewed_planes))
      return {};
    return run_valid<fusing, T, Backward>(request, activation_, scratch, stream_);
  }

  const Activation& activation_;
  cudaStream_t stream_;
};

template <class Layout>
struct norm_dispatch<with_fusions<Layout>> {
  template <class T, bool Backward, bool SmallGroups, class Activation>
  static status run(const norm_request& request, const Activation& activation, const workspace& scratch,
                    cudaStream_t stream) {
    const fused_call<Layout, T, Backward, SmallGroups, Activation> call(activation, stream);
    if (!request.has_padding()) return call.run(request, scratch);
    if (Backward && request.padding.mode != padding_mode::zeros) {
      return {status_code::unsupported,
              "backward takes only padding_mode::zeros: add the border of dy to the pixels that it repeats first"};
    }
    const status result = call.run(without_padding(request), scratch);
    if constexpr (!Backward) {
      if (result.ok()) return write_border<T>(request, stream);
    }
    return result;
  }
};

NORMSHIFT_END_LAUNCHERS

} // namespace detail
NORMSHIFT_END_NAMESPACE
