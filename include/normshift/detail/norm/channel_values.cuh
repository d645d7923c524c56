// Reads and writes the small arrays: gamma, beta, the [N, C] matrices and their gradients.
#pragma once

#include "tile.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// A value whose load has been issued. Widening it, which would stall the thread, is left until it is needed.
template <class T>
class pending_value {
public:
  using real = statistic_t<T>;

  NORMSHIFT_DEVICE void load_from(const T* address) { bits_ = *reinterpret_cast<const element_bits*>(address); }

  NORMSHIFT_DEVICE void load(const void* array, int64_t index, bool is_float = false) {
    if (array == nullptr) return;
    if (is_float) {
      bits_ = static_cast<const uint32_t*>(array)[index];
    } else {
      load_from(static_cast<const T*>(array) + index);
    }
  }

  NORMSHIFT_DEVICE void load(const sample_channel_view<const void>& matrix, int64_t sample, int64_t channel) {
    load(matrix.data, sample * matrix.row_stride + channel);
  }

  /// 0 if nothing was loaded.
  NORMSHIFT_DEVICE real get(bool is_float = false) const {
    if (is_float) return bit_cast<float>(static_cast<uint32_t>(bits_));
    return widen(bit_cast<T>(static_cast<element_bits>(bits_)));
  }

private:
  using word = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  using element_bits = std::conditional_t<sizeof(T) == 2, std::uint16_t, word>;
  word bits_ = 0;
};

/// What a channel of one sample does to the normalised value.
template <class T>
class channel_values {
public:
  using real = statistic_t<T>;

  NORMSHIFT_DEVICE explicit channel_values(const norm_parameters& parameters)
      : inputs_(parameters.channels), modulated_(parameters.modulated) {}

  NORMSHIFT_DEVICE void load_affine(int64_t channel) {
    gamma_.load(inputs_.gamma, channel, inputs_.float_parameters);
    beta_.load(inputs_.beta, channel, inputs_.float_parameters);
  }

  NORMSHIFT_DEVICE void load(int64_t sample, int64_t channel) {
    load_affine(channel);
    if (!modulated_) return;
    bias_.load(inputs_.bias, sample, channel);
    scale_.load(inputs_.scale, sample, channel);
    shift_.load(inputs_.shift, sample, channel);
  }

  NORMSHIFT_DEVICE real gamma() const { return inputs_.gamma == nullptr ? 1 : gamma_.get(inputs_.float_parameters); }
  NORMSHIFT_DEVICE real beta() const { return beta_.get(inputs_.float_parameters); }

  /// With the modulation folded in, and without the statistics.
  NORMSHIFT_DEVICE column_coefficients<real> coefficients() const {
    const real modulation = 1 + scale_.get();
    return {-bias_.get(), gamma() * modulation, beta() * modulation + shift_.get(), 1};
  }

private:
  const channel_inputs& inputs_;
  bool modulated_;
  pending_value<T> gamma_, beta_, bias_, scale_, shift_;
};

/// All that a column reads before its rows.
template <class T>
struct column_inputs {
  channel_values<T> channel;
  real_pair<statistic_t<T>> given = {}; ///< The domain's statistics: those to use, or the running ones to update.
};

template <class Real>
NORMSHIFT_DEVICE Real read_or_zero(const void* array, int64_t index) {
  return array == nullptr ? 0 : static_cast<const Real*>(array)[index];
}

template <class Real>
NORMSHIFT_DEVICE void write_if_wanted(void* array, int64_t index, const Real& value) {
  if (array != nullptr) static_cast<Real*>(array)[index] = value;
}

template <class T>
NORMSHIFT_DEVICE void write_if_wanted(const sample_channel_view<void>& matrix, int64_t sample, int64_t channel,
                                      statistic_t<T> value) {
  write_if_wanted(matrix.data, sample * matrix.row_stride + channel, narrow<T>(value));
}

template <class T>
NORMSHIFT_DEVICE void write_parameter_gradients(const norm_parameters& parameters, int64_t channel,
                                                statistic_t<T> dgamma, statistic_t<T> dbeta) {
  const channel_gradients& gradients = parameters.gradients;
  const bool is_float = parameters.channels.float_parameters;
  const auto write = [&](void* array, statistic_t<T> gradient) {
    pending_value<T> before;
    if (gradients.accumulate) before.load(array, channel, is_float);
    const auto value = before.get(is_float) + static_cast<statistic_t<T>>(gradients.gradient_scale) * gradient;
    if (is_float) {
      write_if_wanted(array, channel, static_cast<float>(value));
    } else {
      write_if_wanted(array, channel, narrow<T>(value));
    }
  };
  write(gradients.dgamma, dgamma);
  write(gradients.dbeta, dbeta);
}

} // namespace detail
NORMSHIFT_END_NAMESPACE
