// A strided tensor on the device, set among bytes that no call may change.
#pragma once

#include <harness/calls.hpp>
#include <harness/device.hpp>

#include <random>
#include <vector>

namespace support {

using harness::dtype;
using std::int64_t;

using shape = std::vector<int64_t>;
/// A tensor's values in the order N, C, spatial, whatever its strides are.
using values = std::vector<double>;

int64_t product(const shape& sizes);

struct placement {
  shape strides;      ///< Empty for packed channels-first.
  int64_t offset = 0; ///< Elements past an aligned address.
  // NOLINTNEXTLINE(readability-redundant-member-init): so that an initialiser list may leave it out.
  shape repeat_log2 = {}; ///< By axis, for an input that is upsampled.
};

/// `order` lists the axes from the innermost. Each gets `padding[axis]` unused places at its end.
placement place_in_order(const shape& sizes, const std::vector<std::size_t>& order, const shape& padding = {});
placement channels_first(const shape& sizes, const shape& padding = {});
placement channels_last(const shape& sizes, const shape& padding = {});
/// Any order of axes, with gaps and at any alignment.
placement random_placement(const shape& sizes, std::mt19937_64& random);

enum class role {
  input,  ///< Ends where its allocation does, so that a sanitizer sees a read past it.
  output, ///< Has guard bands on both sides.
};

class device_tensor {
public:
  device_tensor() = default;
  device_tensor(dtype element, const shape& sizes, const placement& place, role use);

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] dtype element() const { return element_; }
  [[nodiscard]] const ns::tensor_desc& desc() const { return desc_; }
  /// Equal for elements that share an address.
  [[nodiscard]] std::size_t offset_of(std::size_t element) const { return offsets_[element]; }
  [[nodiscard]] ns::tensor_view<void> view() const { return {data_, desc_}; }
  [[nodiscard]] ns::tensor_view<const void> const_view() const { return {data_, desc_}; }

  /// Also resets the bytes around the elements. Returns what the tensor then holds: rounded, and with one value for
  /// elements that share an address.
  values write(const values& content) const; // NOLINT(modernize-use-nodiscard): not every caller needs it.
  /// Fills the elements too with the guard's pattern, which is NaN.
  void clear() const;
  [[nodiscard]] values read() const;
  /// The whole allocation.
  [[nodiscard]] std::vector<char> download() const;
  [[nodiscard]] bool surroundings_intact() const;
  [[nodiscard]] bool untouched() const;

private:
  [[nodiscard]] bool is_sparse() const;

  dtype element_ = dtype::f32;
  ns::tensor_desc desc_;
  std::vector<std::size_t> offsets_; // Of each element, in bytes from the allocation's start.
  harness::device_memory memory_;
  std::size_t bytes_ = 0;
  char* data_ = nullptr;
};

} // namespace support
