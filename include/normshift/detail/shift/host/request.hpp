// One untyped description of a shift in either direction: its checks, and its canonical form.
#pragma once

#include "../../host/footprints.hpp"
#include "../device/parameters.hpp"

#include <optional>

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

struct shift_request {
  untyped_view source; ///< x or dy.
  untyped_view target; ///< y or dx.
  untyped_view x;      ///< In backward, the activation's input.
  int element_bytes = 0;
  bool backward = false;
  bool reads_x = false;
  bool prepare_only = false;
  std::optional<known_norm<void>> norm = std::nullopt;
  bool float_parameters = false;

  [[nodiscard]] shift_work work() const {
    return norm ? shift_work::normalises : (reads_x ? shift_work::differentiates : shift_work::activates);
  }
  [[nodiscard]] shift_domain domain() const { return {source.desc.sizes[1], source.desc.rank - 2}; }
};

template <class T>
shift_request lower(const shift_forward_args<T>& args) {
  return {erase_type(args.x), erase_type(args.y), {}, bytes_of<T>, false, false, args.prepare_only};
}

template <class T, class Parameter>
shift_request lower(const shift_forward_args<T>& args, const known_norm<T, Parameter>& norm, bool float_parameters) {
  shift_request request = lower(args);
  request.norm = {norm.mean, norm.rstd, norm.gamma, norm.beta, norm.groups, norm.variance, norm.epsilon};
  request.float_parameters = float_parameters;
  return request;
}

template <class T>
shift_request lower(const shift_backward_args<T>& args, bool reads_x) {
  return {erase_type(args.dy),
          erase_type(args.dx),
          reads_x ? erase_type(args.x) : untyped_view{},
          bytes_of<T>,
          true,
          reads_x,
          args.prepare_only};
}

/// The tensors must be valid.
inline void check_norm(argument_checker& check, const shift_request& request, const known_norm<void>& norm) {
  const int64_t* const sizes = request.source.desc.sizes;
  check.require(norm.groups == 0 || (norm.groups > 0 && sizes[1] % norm.groups == 0),
                "norm.groups (%lld) must be 0 or divide channels (%lld)", printable(norm.groups), printable(sizes[1]));
  check.epsilon(norm.epsilon);
  if (!check.ok() || element_count(request.source.desc) == 0) return;
  check.require(norm.mean != nullptr && (norm.rstd == nullptr) != (norm.variance == nullptr),
                "a shift's norm needs its mean, and either rstd or variance");

  footprints memory;
  memory.tensor("y", memory_use::write, request.target, request.element_bytes);
  const auto add = [&](const char* name, const void* array, int64_t count, int bytes) {
    check.aligned(name, array, bytes);
    memory.array(name, memory_use::read, array, count * bytes);
  };
  const int64_t statistics = norm.groups == 0 ? sizes[1] : sizes[0] * norm.groups;
  const int real = statistic_bytes(request.element_bytes);
  const int parameter = request.float_parameters ? 4 : request.element_bytes;
  add("norm.mean", norm.mean, statistics, real);
  add("norm.rstd", norm.rstd, statistics, real);
  add("norm.variance", norm.variance, statistics, real);
  add("norm.gamma", norm.gamma, sizes[1], parameter);
  add("norm.beta", norm.beta, sizes[1], parameter);
  memory.require_apart(check);
}

inline status validate(const shift_request& request) {
  const named_view source{request.backward ? "dy" : "x", &request.source};
  const named_view target{request.backward ? "dx" : "y", &request.target};
  const named_view x{"x", &request.x};
  argument_checker check;
  check.tensor(source, source, 3, request.element_bytes);
  check.tensor(target, source, 3, request.element_bytes);
  if (request.reads_x) check.tensor(x, source, 3, request.element_bytes);
  check.distinct_elements(target);
  check.apart(target, {source, x}, request.element_bytes, /*in_place=*/false);
  if (request.norm && check.ok()) check_norm(check, request, *request.norm);
  return check.result();
}

/// The request must be valid.
inline status validate_table(const shift_request& request, const std::int32_t* offsets) {
  const shift_domain domain = request.domain();
  footprints memory;
  memory.tensor(request.backward ? "dx" : "y", memory_use::write, request.target, request.element_bytes);
  memory.array("offsets", memory_use::read, offsets, domain.channels * domain.spatial_axes * int64_t{sizeof *offsets});
  argument_checker check;
  memory.require_apart(check);
  return check.result();
}

/// The request must be valid.
inline shift_geometry canonicalise(const shift_request& request) {
  const tensor_desc& desc = request.source.desc;
  shift_geometry geometry;
  const auto describe = [&](const untyped_view& view, shift_tensor& tensor) {
    tensor.base = const_cast<char*>(static_cast<const char*>(view.data)); // Only the target is written.
    for (int axis = 0; axis < desc.rank; ++axis) {
      const int place = axis < depth_axis ? axis : axis + max_rank - desc.rank;
      geometry.sizes[place] = desc.sizes[axis];
      tensor.strides[place] = desc.sizes[axis] > 1 ? view.desc.strides[axis] : 0;
    }
  };
  describe(request.source, geometry.source);
  describe(request.target, geometry.target);
  describe(request.x, geometry.x);
  geometry.spatial_axes = desc.rank - 2;
  geometry.direction = request.backward ? -1 : 1;
  if (const std::optional<known_norm<void>>& norm = request.norm) {
    geometry.norm = {norm->mean,
                     norm->rstd != nullptr ? norm->rstd : norm->variance,
                     norm->gamma,
                     norm->beta,
                     norm->groups,
                     make_divisor<uint64_t>(norm->groups == 0 ? 1 : desc.sizes[1] / norm->groups),
                     norm->epsilon,
                     norm->rstd == nullptr,
                     request.float_parameters};
  }
  return geometry;
}

/// How far the pattern says that it moves along a spatial axis.
inline int64_t reach_along(const shift_geometry& geometry, const shift_hint& hint, int axis) {
  const int given = axis - (max_rank - geometry.spatial_axes);
  return given < 0 ? 0 : std::clamp<int64_t>(hint.reach.along[given], 0, geometry.sizes[axis] - 1);
}

/// Sorts axes from the innermost to the outermost, as this tensor has them in memory.
template <int Count>
void sort_by_stride(const shift_tensor& tensor, int (&axes)[Count]) {
  for (int sorted = 1; sorted < Count; ++sorted) {
    for (int i = sorted; i > 0 && tensor.strides[axes[i]] < tensor.strides[axes[i - 1]]; --i) {
      std::swap(axes[i], axes[i - 1]);
    }
  }
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
