// The parameters of the kernels that write the border of y, and that fold the border of dy.
#pragma once

#include "../../device/border_parameters.hpp"
#include "../validate/request.hpp"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// Cuts the channels into pieces and planes, in a way that suits all of these tensors. The first decides the order.
class border_cut {
public:
  border_cut(std::initializer_list<const untyped_view*> views, int element_bytes)
      : leader_((*views.begin())->desc), element_bytes_(element_bytes) {
    int64_t bits = leader_.sizes[1] * element_bytes;
    for (const untyped_view* view : views) {
      if (view->data == nullptr) continue;
      bits |= pack_lead(view->data) | (stride(view->desc, 1) == element_bytes ? 0 : 1);
      for (int axis = 0; axis < view->desc.rank; ++axis) bits |= axis == 1 ? 0 : stride(view->desc, axis);
    }
    piece_bytes_ = bits % pack_bytes == 0 ? pack_bytes : element_bytes;
    pixel_pieces_ = leader_.sizes[1] * element_bytes / piece_bytes_;
    if (stride(leader_, 1) != element_bytes) return;
    // A thread's batch of four loads should cover its share of a pixel, in runs of at least two sectors.
    pieces_ = pixel_pieces_;
    for (int64_t planes = 2; planes <= 4; ++planes) {
      if (pixel_pieces_ * piece_bytes_ % (planes * 2 * sector_bytes) == 0) pieces_ = pixel_pieces_ / planes;
    }
  }

  [[nodiscard]] border_tensor describe(const untyped_view& view) const {
    if (view.data == nullptr) return {};
    const int64_t piece_stride = piece_bytes_ == pack_bytes ? pack_bytes : stride(view.desc, 1);
    border_tensor tensor = {const_cast<char*>(static_cast<const char*>(view.data)), stride(view.desc, 0),
                            pieces_ * piece_stride, piece_stride};
    for (int axis = 2; axis < view.desc.rank; ++axis) tensor.strides[axis - 2] = stride(view.desc, axis);
    return tensor;
  }

  /// `pixels` must not be 0.
  [[nodiscard]] border_tiling tiling(int64_t pixels) const {
    const int64_t planes = pixel_pieces_ / pieces_;
    const int64_t threads = pieces_ * pixels * leader_.sizes[0];
    // A thread repeats its move in a batch of planes at least, and in more once there are threads to fill any device
    // twice.
    const int64_t run = round_up(ceil_div(planes, ceil_div(int64_t{1} << 19, threads)), border_batch(piece_bytes_));
    const int64_t runs = ceil_div(planes, run);
    return {make_divisor<uint64_t>(pieces_),
            make_divisor<uint64_t>(pieces_ * pixels),
            make_divisor<uint64_t>(runs),
            run,
            planes,
            threads * runs,
            piece_bytes_};
  }

private:
  [[nodiscard]] int64_t stride(const tensor_desc& desc, int axis) const {
    return desc.sizes[axis] > 1 ? desc.strides[axis] * element_bytes_ : 0;
  }

  const tensor_desc& leader_;
  int element_bytes_;
  int piece_bytes_;
  int64_t pixel_pieces_;
  int64_t pieces_ = 1;
};

template <class Parameters>
void describe_axes(const norm_request& request, Parameters& parameters) {
  const padding& border = request.padding;
  parameters.mode = border.mode;
  parameters.cached_frames = request.cached_frames;
  for (int axis = 0; axis + 2 < request.x().rank; ++axis) {
    const int64_t cached = axis == 0 ? request.cached_frames : 0;
    parameters.axes[axis] = {request.x().sizes[axis + 2] + cached, border.before[axis] - cached, border.after[axis]};
  }
}

/// Lists the slabs, and returns their pixels.
inline int64_t describe_slabs(const norm_request& request, bool has_row_ends, border_parameters& border) {
  int64_t pixels = 0;
  for (int own = 0; own <= max_border_axes; ++own) {
    int64_t count = has_row_ends && own == request.x().rank - 3 ? 0 : 1;
    for (int axis = 0; axis < max_border_axes; ++axis) {
      const border_axis& along = border.axes[axis];
      const int64_t written = along.size - (axis == 0 ? border.cached_frames : 0);
      int64_t size = axis < own ? written : along.before + along.size + along.after - (axis == own ? written : 0);
      if (own == max_border_axes && axis == 0)
        size = request.next_cache.data == nullptr ? 0 : request.next_cache.desc.sizes[2];
      border.slabs[own].sizes[axis] = make_divisor<uint64_t>(size);
      count *= size;
    }
    border.slabs[own].end = pixels += count;
  }
  return pixels;
}

/// The request must be a valid forward, whose y is not empty.
inline border_parameters make_border_parameters(const norm_request& request, bool has_row_ends) {
  border_parameters border;
  describe_axes(request, border);
  const int64_t pixels = describe_slabs(request, has_row_ends, border);
  if (pixels == 0) return border;
  const untyped_view& y = request.operands[result_operand];
  const border_cut cut({&y, &request.cache, &request.next_cache}, request.bytes_of(result_operand));
  border.tiling = cut.tiling(pixels);
  border.y = cut.describe(y);
  border.cache = cut.describe(request.cache);
  border.next_cache = cut.describe(request.next_cache);
  return border;
}

/// The request must be a valid backward, with a dx that is not empty.
inline border_fold_parameters make_fold_parameters(const norm_request& request) {
  const untyped_view* const operands = request.operands;
  const tensor_desc& x = request.x();
  border_fold_parameters fold;
  describe_axes(request, fold);
  for (int axis = 0; axis < max_border_axes; ++axis)
    fold.sizes[axis] = make_divisor<uint64_t>(axis + 2 < x.rank ? x.sizes[axis + 2] : 1);
  const border_cut cut({&operands[result_operand], &operands[dy_operand], &operands[dy2_operand]},
                       request.element_bytes);
  fold.tiling = cut.tiling(request.elements() / x.sizes[0] / x.sizes[1]);
  fold.dy = cut.describe(operands[dy_operand]);
  fold.dy2 = cut.describe(operands[dy2_operand]);
  fold.folded = cut.describe(operands[result_operand]);
  return fold;
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
