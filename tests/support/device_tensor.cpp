#include "device_tensor.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace support {
namespace {

constexpr char guard_byte = -1; // NaN in every type.
constexpr std::size_t guard_bytes = 256;

} // namespace

int64_t product(const shape& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

placement place_in_order(const shape& sizes, const std::vector<std::size_t>& order, const shape& padding) {
  placement place{shape(sizes.size())};
  int64_t stride = 1;
  for (const std::size_t axis : order) {
    place.strides[axis] = stride;
    stride *= sizes[axis] + (padding.empty() ? 0 : padding[axis]);
  }
  return place;
}

placement channels_first(const shape& sizes, const shape& padding) {
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  return place_in_order(sizes, order, padding);
}

placement channels_last(const shape& sizes, const shape& padding) {
  std::vector<std::size_t> order = {1};
  for (std::size_t axis = sizes.size() - 1; axis >= 2; --axis) order.push_back(axis);
  order.push_back(0);
  return place_in_order(sizes, order, padding);
}

placement random_placement(const shape& sizes, std::mt19937_64& random) {
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  shape padding;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    padding.push_back(random() % 3 == 0 ? static_cast<int64_t>(random() % 3) : 0);
  placement place = place_in_order(sizes, order, padding);
  place.offset = static_cast<int64_t>(random() % 9);
  return place;
}

device_tensor::device_tensor(dtype element, const shape& sizes, const placement& place, role use) : element_(element) {
  const shape strides = place.strides.empty() ? channels_first(sizes).strides : place.strides;
  desc_ = ns::make_desc(static_cast<int>(sizes.size()), sizes.data(), strides.data());
  const std::size_t guard = use == role::output ? guard_bytes : 0;
  const std::size_t start = guard + static_cast<std::size_t>(place.offset) * size_of(element);

  offsets_ = {start};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t repeat_log2 = place.repeat_log2.empty() ? 0 : place.repeat_log2[axis];
    if (repeat_log2 != 0) desc_.repeat_log2[axis - 2] = static_cast<std::uint8_t>(repeat_log2);
    std::vector<std::size_t> longer;
    longer.reserve(offsets_.size() * static_cast<std::size_t>(sizes[axis]));
    for (const std::size_t outer : offsets_) {
      for (int64_t i = 0; i < sizes[axis]; ++i)
        longer.push_back(outer + static_cast<std::size_t>((i >> repeat_log2) * strides[axis]) * size_of(element));
    }
    offsets_ = std::move(longer);
  }
  bytes_ = (offsets_.empty() ? start + 1 : offsets_.back() + size_of(element)) + guard;
  memory_ = harness::allocate(bytes_);
  data_ = memory_.get() + start;
}

/// Then only the elements themselves are ever copied.
bool device_tensor::is_sparse() const {
  return bytes_ > (std::size_t{1} << 28) && offsets_.size() < (std::size_t{1} << 20);
}

std::vector<char> device_tensor::download() const {
  std::vector<char> bytes(bytes_);
  if (bytes_ > 0) harness::copy_to_host(bytes.data(), memory_.get(), bytes_);
  return bytes;
}

values device_tensor::write(const values& content) const {
  if (is_sparse()) {
    for (std::size_t i = 0; i < offsets_.size(); ++i) {
      double bits = 0;
      encode(element_, content[i], &bits);
      harness::copy_to_device(memory_.get() + offsets_[i], &bits, size_of(element_));
    }
    return read();
  }
  std::vector<char> bytes(bytes_, guard_byte);
  for (std::size_t i = 0; i < offsets_.size(); ++i) encode(element_, content[i], &bytes[offsets_[i]]);
  harness::copy_to_device(memory_.get(), bytes.data(), bytes_);
  values stored(offsets_.size());
  for (std::size_t i = 0; i < offsets_.size(); ++i) stored[i] = decode(element_, &bytes[offsets_[i]]);
  return stored;
}

void device_tensor::clear() const {
  if (bytes_ > 0 && !is_sparse()) harness::fill_bytes(memory_.get(), guard_byte, bytes_);
}

values device_tensor::read() const {
  values content(offsets_.size());
  const std::vector<char> bytes = is_sparse() ? std::vector<char>() : download();
  for (std::size_t i = 0; i < offsets_.size(); ++i) {
    double bits = 0;
    if (bytes.empty()) harness::copy_to_host(&bits, memory_.get() + offsets_[i], size_of(element_));
    content[i] = decode(element_, bytes.empty() ? static_cast<const void*>(&bits) : &bytes[offsets_[i]]);
  }
  return content;
}

bool device_tensor::surroundings_intact() const {
  if (is_sparse()) return true;
  std::vector<char> bytes = download();
  for (const std::size_t offset : offsets_) std::memset(&bytes[offset], guard_byte, size_of(element_));
  return bytes == std::vector<char>(bytes_, guard_byte);
}

bool device_tensor::untouched() const { return download() == std::vector<char>(bytes_, guard_byte); }

} // namespace support
